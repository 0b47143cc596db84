//! Which delete handlers and cleanups an object is owed, and so whether our finalizer stays.
//!
//! A handler is owed from when it matches, with the finalizer on, until it has run or a leave
//! handler has. Mostly the finalizer alone tells that. Where several handlers share it, each that
//! has a filter also has an entry in the record, which is idle while it is not owed.

use super::{
    Tracker, Unsaved,
    draft::{Draft, Wake},
};
use crate::{Cause, Handler, HandlerSet, record::Entry};

/// What memory says of our finalizer. It may differ from the object, which anybody can edit.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Hold {
    state: State,
    /// A leave handler has finished, and nothing has been released for that yet.
    pub(super) leave_finished: bool,
    /// The object has been seen out of scope, with the mark that says that we follow it there.
    pub(super) marked: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Off,
    On,
    /// It is still on the object, but stands for nothing.
    Releasing,
}

impl Hold {
    pub(super) fn observe(&mut self, on_object: bool) {
        self.state = match (self.state, on_object) {
            (State::Off, true) => State::On,
            (State::Releasing, false) => State::Off,
            (state, _) => state,
        };
    }

    pub(super) fn is_releasing(&self) -> bool {
        self.state == State::Releasing
    }

    pub(super) fn want(&mut self, wanted: bool) {
        if self.state != State::Off {
            self.state = if wanted { State::On } else { State::Releasing };
        }
    }
}

/// Whether the handler stays owed when the object stops matching.
fn outlasts<A>(set: &HandlerSet<A>, handler: &Handler<A>) -> bool {
    handler.cause.is_deletion() && handler.finalizer && !handler.release_on_leave && set.writes()
}

/// Whether the finalizer alone cannot tell that the handler is owed.
fn is_ambiguous<A>(set: &HandlerSet<A>, handler: &Handler<A>) -> bool {
    outlasts(set, handler)
        && !handler.filter.is_empty()
        && set.iter().filter(|handler| handler.finalizer).count() > 1
}

impl Tracker {
    /// Whether [`owed_deletions`](Self::owed_deletions) has entries to make for an object that has
    /// no record: the finalizer is wanted or stays, and cannot tell for whom.
    pub(super) fn needs_deletion_entries<A>(&self, draft: &Draft<'_, A>) -> bool {
        let stays = self.hold.state == State::On && !self.hold.leave_finished;
        draft.set.iter().any(|handler| is_ambiguous(draft.set, handler))
            && (stays || draft.matching().any(|(_, handler)| handler.finalizer))
    }

    /// Whether the handler is owed a call at the deletion, whatever its filter says.
    pub(super) fn outlasts_filter<A>(&self, set: &HandlerSet<A>, handler: &Handler<A>) -> bool {
        let idle = self.entry(handler).is_some_and(|entry| entry.idle);
        self.hold.state == State::On && outlasts(set, handler) && !idle
    }

    pub(super) fn has_deletion_entries(&self) -> bool {
        let mut entries = self.record.iter().flat_map(|record| &record.entries);
        entries.any(|entry| entry.has(Cause::Delete) || entry.has(Cause::Cleanup))
    }

    fn entry<A>(&self, handler: &Handler<A>) -> Option<&Entry> {
        self.record.as_ref()?.get(handler.cause, &handler.id)
    }

    /// The positions of the delete handlers and cleanups that are owed.
    pub(super) fn owed_deletions<A>(&mut self, draft: &mut Draft<'_, A>) -> Vec<usize> {
        let set = draft.set;
        let explained = draft.matching().any(|(_, handler)| handler.finalizer);
        let released = !draft.leaving && std::mem::take(&mut self.hold.leave_finished);
        let mut owed = Vec::new();
        for (position, handler, matches) in draft.all().filter(|(_, h, _)| h.cause.is_deletion()) {
            // With no entry, the finalizer is for the handlers that match, if there are any.
            let known = self.entry(handler).is_some();
            let outlasting = self.outlasts_filter(set, handler) && (known || !explained);
            let is_owed = matches || (outlasting && !released);
            owed.extend(is_owed.then_some(position));

            if known || (is_ambiguous(set, handler) && (explained || is_owed)) {
                let entry = self.record_for(draft.object).entry(handler);
                if std::mem::replace(&mut entry.idle, !is_owed) == is_owed || !known {
                    self.mark(if is_owed { Unsaved::Obligation } else { Unsaved::Bookkeeping });
                }
            }
        }
        owed
    }

    /// Only a backup that was taken during a deletion has any. The next deletion is another.
    pub(super) fn forget_deletion_progress(&mut self) {
        let entries = self.record.iter_mut().flat_map(|record| &mut record.entries);
        let mut changed = false;
        for entry in entries.filter(|e| e.has(Cause::Delete) || e.has(Cause::Cleanup)) {
            changed |= std::mem::take(&mut entry.done) | entry.progress.take().is_some();
        }
        self.mark(Unsaved::bookkeeping_if(changed));
    }

    /// Plans the delete handlers and cleanups, and says whether any is unfinished.
    pub(super) fn plan_deletion<A>(&mut self, draft: &mut Draft<'_, A>) -> bool {
        // Leave handlers no longer run, so those that have finished may not be all of them.
        self.hold.leave_finished = false;
        let mut unfinished = false;
        for position in self.owed_deletions(draft) {
            let handler = &draft.set[position];
            let (wake, wakes) = match handler.cause {
                Cause::Cleanup => {
                    let run = self.recurring.run(position, handler, draft.now);
                    (run.wake(draft.object.version()), run.wakes)
                }
                _ => (Wake::No, 0),
            };
            let entry = self.record_for(draft.object).entry(handler);
            if !entry.done {
                let progress = entry.progress.as_deref_mut();
                draft.offer(position, progress, None, wake, |call| call.wakes = wakes);
                unfinished = true;
            }
        }
        unfinished
    }
}
