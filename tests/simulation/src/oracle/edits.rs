//! What must hold of every change that the operator has made to a ConfigMap or a Secret.

use serde_json::Value;

use super::{Case, Rule, Violation, cases};
use crate::{
    Child, Operator,
    children::{FIRST, SECOND, SHORT_SIZE, Set, controller, is_ready, is_terminating, size_of},
    journal::{Author, Edit, Moment},
    world::World,
};

type Wrong = Option<(Rule, &'static str)>;

pub(super) fn wrong<'a>(
    operator: &'a Operator,
    world: &'a World,
) -> impl Iterator<Item = Violation> {
    let edits = world.journal.edits.iter().filter(|edit| matches!(edit.by, Author::Process(_)));
    let wrong = edits.filter_map(move |edit| {
        let (rule, text) = judge(operator, world, edit)?;
        Some(rule.broken(format!("at {} ms {} {text}", edit.at.ms, edit.change.key)))
    });
    wrong.chain(cases(operator, world).filter_map(Case::unfinished_cleanup))
}

fn judge(operator: &Operator, world: &World, edit: &Edit) -> Wrong {
    let (before, after) = (edit.before(), edit.after());
    let child = Child::at(&edit.change.key).map(|(_, child)| child);
    let Some(child) = child.filter(|child| may_write(operator, world, *child, edit)) else {
        return Some((Rule::Stranger, "was written, and is somebody else's"));
    };
    let kept = after.filter(|after| !is_terminating(after) || before.is_some_and(is_terminating));
    if child == Child::Password {
        let is_replaced =
            before.is_some_and(|old| kept.is_none_or(|new| new["data"] != old["data"]));
        return is_replaced.then_some((Rule::Generated, "was replaced"));
    }
    let owner = kept.or(before).and_then(controller);
    let case = cases(operator, world).find(|case| Some(case.life.uid.as_str()) == owner);
    match (case, kept) {
        (Some(case), Some(written)) => case.early_stage(child, written, edit.at),
        (Some(case), None) => case.wrong_deletion(child, edit.at),
        // An adoption begins with a patch of `managedFields`.
        (None, Some(_)) => None,
        (None, None) => Some((Rule::Stranger, "was deleted, and is no Widget's")),
    }
}

fn may_write(operator: &Operator, world: &World, child: Child, edit: &Edit) -> bool {
    let Some(before) = edit.before() else { return true };
    let is_birth = |other: &&Edit| {
        other.after().is_some_and(|first| first["metadata"]["uid"] == before["metadata"]["uid"])
    };
    let is_users =
        world.journal.edits.iter().find(is_birth).is_some_and(|it| it.by == Author::User);
    let adopts = child != Child::Password && operator.handlers.iter().any(|handler| handler.adopts);
    match controller(before) {
        Some(owner) => {
            world.journal.lives.iter().any(|life| life.uid == owner)
                && edit.after().is_none_or(|after| controller(after) == Some(owner))
        }
        None => !is_users || adopts,
    }
}

impl<'a> Case<'a> {
    fn early_stage(self, child: Child, written: &Value, at: Moment) -> Wrong {
        let mut first = self.versions_of(Child::First(0), at).flatten();
        let is_early = matches!(child, Child::Second(_))
            && !first.any(|first| {
                is_ready(first)
                    && size_of(first) == size_of(written)
                    && controller(first) == controller(written)
            });
        is_early.then_some((Rule::Stages, "was written before the first stage was ready"))
    }

    fn wrong_deletion(self, child: Child, at: Moment) -> Wrong {
        let mut calls = self.life.calls.iter().filter(|it| self.handler(it.callee).has_children);
        let Some(call) = calls.rfind(|call| call.began < at) else {
            return Some((Rule::Prune, "was deleted with no call"));
        };
        let (size, is_second) = (call.view().essence.size, matches!(child, Child::Second(_)));
        if call.callee.deletes {
            let is_early = !is_second && self.has_any(SECOND, at);
            return is_early
                .then_some((Rule::Stages, "was deleted before the second stage had gone"));
        }
        let text = if !call.succeeded() || call.ended.is_some_and(|(ended, _)| at < ended) {
            "was pruned by a call that had not succeeded"
        } else if is_second && size == SHORT_SIZE {
            "was pruned from a set that the call did not reach"
        } else if child.is_wanted(size) {
            "was pruned, and is wanted"
        } else {
            return None;
        };
        Some((Rule::Prune, text))
    }

    fn unfinished_cleanup(self) -> Option<Violation> {
        let cleanups = self.life.calls.iter().filter(|call| {
            call.callee.deletes && call.succeeded() && self.handler(call.callee).has_stages
        });
        let mut ends = cleanups.filter_map(|call| Some((call.callee, call.ended?.0)));
        let (callee, _) =
            ends.find(|(_, at)| self.has_any(FIRST, *at) || self.has_any(SECOND, *at))?;
        Some(self.broken_by(Rule::Stages, callee, "was told that children had gone, which had not"))
    }

    fn has_any(self, set: Set, at: Moment) -> bool {
        let mut present = set.into_iter().filter_map(|child| self.versions_of(child, at).last()?);
        present.any(|child| controller(child) == Some(self.life.uid.as_str()))
    }

    /// All that has had this child's name until then, with `None` for each deletion.
    fn versions_of(self, child: Child, until: Moment) -> impl Iterator<Item = Option<&'a Value>> {
        let (key, edits) = (child.key(&self.life.name), self.world.journal.edits.iter());
        edits.filter(move |edit| edit.at < until && edit.change.key == key).map(Edit::after)
    }
}
