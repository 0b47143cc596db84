//! The news of one name that no worker has seen.

use std::{collections::VecDeque, sync::Arc};

use hearken_watch::RawObject;

use crate::{
    model::{EventType, Notice, Verify, is_newer},
    object::{Input, Lifecycle, MOST_EVENTS},
};

#[derive(Default)]
pub(super) struct Inbox {
    pub(super) notice: Option<Notice>,
    /// The last version of an earlier object, which the notice of its successor has displaced.
    predecessor: Option<RawObject>,
    pub(super) verify: Option<Verify>,
    /// For raw event handlers. An event with no object is about the last known version.
    pub(super) events: VecDeque<(EventType, Option<RawObject>)>,
    /// The handlers that were woken, each with the last thing that woke it.
    wakes: Vec<(usize, Arc<str>)>,
    /// The ends of its daemons, and what was seen of it before this term.
    pub(super) reports: Vec<Input>,
}

impl Inbox {
    pub(super) fn is_empty(&self) -> bool {
        self.notice.is_none()
            && self.verify.is_none()
            && self.events.is_empty()
            && self.wakes.is_empty()
            && self.reports.is_empty()
    }

    pub(super) fn file(&mut self, notice: Notice) {
        if let Some(Notice::Version { raw, .. } | Notice::Missing { last: Some(raw), .. }) =
            &self.notice
            && notice.subject().is_some_and(|subject| subject.uid() != raw.uid())
        {
            self.predecessor.get_or_insert_with(|| raw.clone());
        }
        self.notice = Some(match (notice, self.notice.take()) {
            // That the watch has lost it is the greater news, and causes a read too.
            (Notice::Outside(_), Some(missing @ Notice::Missing { deleted: false, .. })) => missing,
            (Notice::Missing { last: None, deleted }, Some(earlier)) => {
                Notice::Missing { last: earlier.subject().cloned(), deleted }
            }
            (notice, _) => notice,
        });
    }

    pub(super) fn note_event(&mut self, notice: &Notice, was_watched: bool) {
        let event = match notice {
            Notice::Version { listed: true, .. } => EventType::Listed,
            Notice::Version { .. } if was_watched => EventType::Modified,
            Notice::Version { .. } => EventType::Added,
            Notice::Missing { .. } => EventType::Deleted,
            Notice::Outside(_) => return,
        };
        self.events.truncate(MOST_EVENTS - 1);
        self.events.push_back((event, notice.subject().cloned()));
    }

    /// Makes a list the first that raw event handlers hear of `object`.
    pub(super) fn announce(&mut self, object: &RawObject) {
        match self.events.front_mut() {
            Some((event @ EventType::Modified, _)) => *event = EventType::Listed,
            Some((EventType::Listed, _)) => {}
            _ => self.events.push_front((EventType::Listed, Some(object.clone()))),
        }
    }

    pub(super) fn wake(&mut self, handler: usize, by: &Arc<str>) {
        self.wakes.retain(|(woken, _)| *woken != handler);
        self.wakes.push((handler, Arc::clone(by)));
    }

    /// Takes the news that is about this life. What is about a successor stays, for its own turn.
    pub(super) fn take(&mut self, life: &Lifecycle) -> Vec<Input> {
        let other = self
            .notice
            .as_ref()
            .and_then(Notice::subject)
            .filter(|it| it.uid() != life.object.uid());
        // If we met this object outside the watch, the watch may still be telling of a predecessor.
        let in_order = !life.memory.is_outside() || self.verify.is_some();
        let successor = other.filter(|it| in_order || is_newer(it, &life.object)).cloned();
        let mut inputs = Vec::new();
        let last = self.predecessor.take().filter(|last| last.uid() == life.object.uid());
        if successor.is_some() {
            inputs.push(Input::Replaced { last });
        } else {
            let ours = self
                .notice
                .take()
                .filter(|it| it.subject().is_none_or(|it| it.uid() == life.object.uid()));
            inputs.extend(self.verify.take().map(Input::Verify));
            inputs.extend(ours.map(Input::Noticed));
        }

        let is_successors = |about: &Option<RawObject>| {
            about.as_ref().zip(successor.as_ref()).is_some_and(|(a, b)| a.uid() == b.uid())
        };
        let ours = self.events.iter().take_while(|(_, about)| !is_successors(about)).count();
        inputs.extend(self.events.drain(..ours).map(|(event, about)| Input::Event(event, about)));
        inputs.extend(self.wakes.drain(..).map(|(handler, by)| Input::Woken { handler, by }));
        inputs.append(&mut self.reports);
        inputs
    }
}
