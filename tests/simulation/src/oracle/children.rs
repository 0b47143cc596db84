//! Whether the children are as a Widget wants them, as far as its reconciler can get.

use serde_json::Value;

use super::Case;
use crate::{
    Child, Trouble,
    children::{
        FIRST, SECOND, SHORT_SIZE, controller, is_ready, is_terminating, labelled_owner, size_of,
    },
    journal::{Call, Outcome},
    widget::OPERATOR,
};

/// What keeps a call from getting past some children, from the least to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    /// One is not ready, or has yet to go.
    Wait,
    /// Somebody else's object has the name of one.
    Namesake,
    /// The operator has left something undone.
    Debt,
}

impl<'a> Case<'a> {
    /// Whether all is applied and pruned that a successful call stands for.
    pub(super) fn has_all_children(self, call: &Call) -> bool {
        self.build(call).is_ok()
    }

    /// The trouble that the children cause, once all before it has been done.
    pub(super) fn trouble_with_children(self, call: &Call) -> Option<Trouble> {
        let handler = self.handler(call.callee);
        let result = match call.callee.deletes {
            true if handler.has_stages => self.take_down(),
            false if handler.has_children => self.build(call),
            _ => Ok(()),
        };
        match result.err()? {
            Obstacle::Wait => Some(Trouble::Sleeps),
            Obstacle::Namesake => Some(Trouble::Fails),
            Obstacle::Debt => None,
        }
    }

    fn build(self, call: &Call) -> Result<(), Obstacle> {
        let (has_stages, size) = (self.handler(call.callee).has_stages, call.view().essence.size);
        let apply = |set: &[Child]| {
            let wanted = set.iter().filter(|child| child.is_wanted(size));
            wanted.filter_map(|child| self.obstacle(call, *child)).max().map_or(Ok(()), Err)
        };
        if has_stages {
            apply(&[Child::Password])?;
        }
        apply(&FIRST)?;
        if has_stages && !self.namesake(Child::First(0)).is_some_and(is_ready) {
            return Err(Obstacle::Wait);
        }
        let second = if has_stages && size != SHORT_SIZE { &SECOND[..] } else { &[] };
        apply(second)?;
        let unwanted = FIRST.iter().chain(second).filter(|child| !child.is_wanted(size));
        let is_pruned = unwanted.filter_map(|child| self.child(*child)).all(is_terminating);
        if is_pruned { Ok(()) } else { Err(Obstacle::Debt) }
    }

    fn take_down(self) -> Result<(), Obstacle> {
        [SECOND, FIRST].into_iter().try_for_each(|set| {
            let left = set.into_iter().filter_map(|child| self.child(child));
            let obstacle =
                |child| if is_terminating(child) { Obstacle::Wait } else { Obstacle::Debt };
            left.map(obstacle).max().map_or(Ok(()), Err)
        })
    }

    fn obstacle(self, call: &Call, child: Child) -> Option<Obstacle> {
        let Some(found) = self.namesake(child) else { return Some(Obstacle::Debt) };
        match controller(found) {
            Some(owner) if owner != self.life.uid => Some(Obstacle::Namesake),
            Some(_) => {
                let is_right = labelled_owner(found) == Some(self.life.uid.as_str())
                    && (child == Child::Password
                        || size_of(found) == Some(call.view().essence.size));
                (!is_right && !is_terminating(found)).then_some(Obstacle::Debt)
            }
            // What is being deleted is not written, so nothing shows whether it was taken for ours.
            None if is_terminating(found) => (call.outcome()
                == Some(Outcome::Troubled(Trouble::Fails)))
            .then_some(Obstacle::Namesake),
            None if self.must_take(call, child, found) => Some(Obstacle::Debt),
            None => Some(Obstacle::Namesake),
        }
    }

    /// Whether an object with no owner is to be adopted, or is a child that a user has replaced.
    /// If that has none of our fields left, only a process that remembers it can tell.
    fn must_take(self, call: &Call, child: Child, found: &Value) -> bool {
        let versions = self.world.journal.edits.iter().filter_map(|edit| edit.after());
        let same =
            versions.filter(|version| version["metadata"]["uid"] == found["metadata"]["uid"]);
        let was_ours = same.filter_map(controller).next_back() == Some(self.life.uid.as_str());
        (self.handler(call.callee).adopts && child != Child::Password)
            || (was_ours && self.world.server.has_applied(OPERATOR, &child.key(&self.life.name)))
    }

    /// Whatever has this child's name.
    fn namesake(self, child: Child) -> Option<&'a Value> {
        self.world.server.get(&child.key(&self.life.name))
    }

    fn child(self, child: Child) -> Option<&'a Value> {
        self.namesake(child).filter(|found| controller(found) == Some(self.life.uid.as_str()))
    }
}
