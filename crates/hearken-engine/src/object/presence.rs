//! Whether the object is still there, and which version of it is the newest.

use hearken_registry::{Cause, Situation, Tracker};
use hearken_watch::RawObject;

use super::{Exchange, Machine, Step, lifecycle::Presence, step::Halt};
use crate::model::{
    Code, Edits, Failure, Notice, Reply, Request, StopReason, Verify, Version, guard, is_newer,
    is_terminating,
};

impl<'a, A: Code> Machine<'a, A> {
    pub(super) fn notice(&mut self, notice: Notice) {
        self.running.iter_mut().for_each(|running| running.unverified = false);
        let (gone, verify) = (self.life.memory.presence == Presence::Gone, self.life.memory.verify);
        match notice {
            Notice::Version { raw, listed } => {
                self.life.memory.watched = true;
                if gone {
                    return;
                }
                // Until it is known to exist, what we hold may be no more than its metadata.
                let is_known = self.life.memory.presence == Presence::Exists;
                let is_better = match is_known {
                    true => is_newer(&raw, &self.life.object),
                    false => !is_older(&raw, &self.life.object),
                };
                if verify.is_none() && is_better {
                    self.life.object = raw;
                    self.life.memory.presence = Presence::Exists;
                }
                self.life.memory.pending.iter_mut().for_each(|pending| pending.last_seen = None);
                // We may have followed it out of the watch's sight, and finished with it there.
                if !listed && self.is_returning() {
                    self.life.memory.verify = verify.max(Some(Verify::Outdated));
                }
            }
            Notice::Missing { last, deleted } => {
                self.life.memory.watched = false;
                self.life.memory.presence = match last {
                    _ if deleted || gone => Presence::Gone,
                    Some(_) => Presence::Dropped,
                    None => Presence::Unknown,
                };
                self.saw_last(last);
            }
            Notice::Outside(raw) if !gone && is_newer(&raw, &self.life.object) => {
                self.life.memory.presence = Presence::Unknown;
            }
            Notice::Outside(_) => {}
        }
    }

    pub(super) fn replaced(&mut self, last: Option<RawObject>) {
        (self.life.memory.presence, self.life.memory.watched) = (Presence::Gone, false);
        self.saw_last(last);
    }

    /// Delete handlers get the last version that the watch showed. It counts only once the object
    /// is known to be gone: of one that has left, the watch shows old content under a new version.
    fn saw_last(&mut self, last: Option<RawObject>) {
        let earlier = self.life.memory.pending.as_mut().and_then(|it| it.last_seen.take());
        match last.or(earlier).filter(|last| is_newer(last, &self.life.object)) {
            Some(last) if self.life.memory.presence == Presence::Gone => self.life.object = last,
            Some(last) if self.needs_read() => self.life.memory.pending().last_seen = Some(last),
            _ => {}
        }
    }

    /// Whether an object that is new to us carries our marks, on a watch that can hide it.
    fn is_returning(&mut self) -> bool {
        (self.kind.is_filtered() && !self.life.memory.tracker.has_begun())
            && self.version().is_ok_and(|version| self.kind.set.storage().marks(&version.object))
    }

    pub(super) fn needs_read(&self) -> bool {
        matches!(self.life.memory.presence, Presence::Unknown | Presence::Dropped)
            || self.life.memory.verify.is_some()
    }

    pub(super) fn read(&mut self) -> Step {
        self.exchange = Some(Exchange::Read);
        Step::Request(Request::Read)
    }

    pub(super) fn locate(&mut self, reply: Reply) {
        let verify = self.life.memory.verify;
        let presence = match reply {
            Reply::Object(raw) if raw.uid() == self.life.object.uid() => {
                let replaced =
                    verify == Some(Verify::Restored) && raw.json() != self.life.object.json();
                let before = std::mem::replace(&mut self.life.object, raw);
                if replaced || is_older(&self.life.object, &before) {
                    self.roll_back();
                }
                Presence::Exists
            }
            Reply::Object(_) | Reply::Absent => Presence::Gone,
            // No finalizer holds an observed object, so its CRD may go right after it.
            Reply::Unserved
                if self.life.memory.presence == Presence::Dropped && !self.kind.set.writes() =>
            {
                Presence::Gone
            }
            Reply::Unserved if self.must_await_kind() => {
                let message = format!("the cluster does not serve {}", self.kind);
                return self.fail_read(Failure { code: Some(404), ..Failure::other(message) });
            }
            Reply::Unserved => {
                self.life.memory.tracker = Default::default();
                self.life.memory.pending.iter_mut().for_each(|pending| pending.outbox = None);
                Presence::Unserved
            }
            Reply::Failed(failure) => return self.fail_read(failure),
        };
        (self.life.memory.presence, self.life.memory.verify) = (presence, None);
        self.saw_last(None);
    }

    /// Whether a 404 for the whole kind is only a reason to ask again: the watch has not confirmed
    /// it, or there is work to record once the kind returns, perhaps in another version.
    fn must_await_kind(&self) -> bool {
        let unrecorded = self.running.is_some() || self.life.memory.has_unrecorded_work();
        self.life.memory.watched || (unrecorded && !self.conditions.excused)
    }

    fn fail_read(&mut self, failure: Failure) {
        match &mut self.running {
            Some(running) => running.unverified = true,
            None => self.halt = Some(Halt::Request(failure)),
        }
    }

    /// The server holds an older version than we did, as it does only after a restore.
    pub(super) fn roll_back(&mut self) {
        // Its edits are for a version that was lost. The call itself still counts, so that the
        // handler is asked to undo it.
        if let Some(outbox) = self.life.memory.pending.as_mut().and_then(|p| p.outbox.as_mut()) {
            outbox.edits = Edits::default();
        }
        if let Ok(version) = self.version() {
            let tracker = &mut self.life.memory.tracker;
            let _reported_at_the_decision =
                guard(|| tracker.roll_back(&self.kind.set, &version.object));
        }
    }

    /// Starts from what an owner would have had in memory as the object lost our marks. That is
    /// right only if no owner has acted since, so it takes a loss that none would have caused, and
    /// that any would have made good.
    pub(super) fn recall(&mut self, marked: RawObject, bare: RawObject) {
        let mut tracker = Tracker::default();
        let mut wants_write = |raw: RawObject| {
            let situation = self.situation_of(&raw, hearken_registry::Presence::Served);
            let object =
                Version::parse(raw.clone()).ok().filter(|it| !it.object.is_terminating())?.object;
            let decision =
                guard(|| tracker.decide(&self.kind.set, &object, situation)).ok()?.ok()?;
            let leaves = decision.calls.iter().any(|call| call.cause == Cause::Leave);
            let is_ahead = tracker.pending_state(&self.kind.set, &object).is_some();
            (!leaves).then_some((decision.write.is_some(), is_ahead))
        };
        if matches!(
            (wants_write(marked), wants_write(bare)),
            (Some((false, _)), Some((true, _) | (_, true)))
        ) {
            self.life.memory.tracker = tracker;
        }
    }

    /// Takes back what the tracker gave up at the end of the last turn.
    pub(super) fn reload(&mut self) {
        if self.life.memory.tracker.is_unloaded()
            && let Ok(version) = self.version()
        {
            let tracker = &mut self.life.memory.tracker;
            let _reported_at_the_decision =
                guard(|| tracker.reload(&self.kind.set, &version.object));
        }
    }

    /// Whether the object is gone, or being deleted where that means that its life is over.
    pub(super) fn is_departing(&self) -> bool {
        self.life.memory.is_gone() || (self.kind.set.writes() && is_terminating(&self.life.object))
    }

    /// Why work must stop on an object that [is departing](Self::is_departing).
    pub(super) fn departure(&self) -> StopReason {
        match self.life.memory.presence {
            Presence::Unserved => StopReason::Left,
            _ => StopReason::Deleted,
        }
    }

    /// Whether no handler applies, whatever its filter says.
    pub(super) fn is_out_of_scope(&self) -> bool {
        self.conditions.out_of_scope || (self.kind.given && !self.life.memory.watched)
    }

    /// Whether it exists where its watch does not see it, and is not about to come back.
    pub(super) fn has_left(&mut self) -> bool {
        let hidden = |machine: &mut Self| {
            machine.version().is_ok_and(|v| machine.kind.selector.accepts(&v.object) != Ok(true))
        };
        !self.life.memory.watched
            && self.life.memory.presence == Presence::Exists
            && (self.is_out_of_scope() || hidden(self))
    }

    /// What the tracker cannot tell from the newest version, which is `raw`, once that is parsed.
    pub(crate) fn situation<'r>(&self, raw: &'r RawObject) -> Situation<'r>
    where
        'a: 'r,
    {
        use hearken_registry::Presence::{Gone, OutOfScope, Served};
        let presence = match self.life.memory.is_gone() {
            true => Gone,
            false if self.is_out_of_scope() => OutOfScope,
            false => Served,
        };
        self.situation_of(raw, presence)
    }

    fn situation_of<'r>(
        &self,
        raw: &'r RawObject,
        presence: hearken_registry::Presence,
    ) -> Situation<'r>
    where
        'a: 'r,
    {
        let mut situation = Situation::at(self.now);
        situation.presence = presence;
        situation.scope = self.kind.scope.as_deref();
        situation.managed_fields = raw.managed_fields();
        situation
    }
}

pub(super) fn is_older(version: &RawObject, than: &RawObject) -> bool {
    is_newer(than, version) && !is_newer(version, than)
}
