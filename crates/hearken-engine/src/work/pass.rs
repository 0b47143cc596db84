//! One object's turn with a worker: ask the registry, do what it says, and ask again.

use std::{sync::Arc, time::Duration};

use hearken_registry::{Cause, Decision, Object, Parked, Presence, Situation};
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Instrument as _;

use super::{
    Class,
    board::{Job, Next},
    handling::Handling,
};
use crate::{
    Error,
    cluster::{Api, Attempt, Failure, Found, Version, Writer},
    core::Core,
    error::guard,
    report::{is_terminating, outline},
};

/// State writes in a row that may leave the registry wanting another. More means that something,
/// such as a mutating webhook, is undoing them.
const MOST_REWRITES: u32 = 4;

/// Why a turn ended early.
pub(super) enum Halt {
    /// Nothing can be done until the object changes.
    Parked(&'static str, String),
    /// A request failed. What it was for is kept, and tried again.
    Request(Failure),
    /// A filter panicked.
    Filter(Error),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Request(failure)
    }
}

impl From<Parked> for Halt {
    fn from(parked: Parked) -> Self {
        let reason = if matches!(parked, Parked::State(_)) { "BadState" } else { "Undecodable" };
        Self::Parked(reason, parked.to_string())
    }
}

/// Gives the object back when dropped, so that neither a panic nor a cancellation can lose it.
pub(super) struct Pass {
    core: Arc<Core>,
    job: Job,
    handling: Option<Box<Handling>>,
    next: Next,
    _work: TaskTrackerToken,
}

impl Pass {
    pub(super) fn new(core: Arc<Core>, job: Job, handling: Option<Box<Handling>>) -> Self {
        // What stands if the turn never gets to say otherwise.
        let next = Next { at: Some(Instant::now() + Duration::from_secs(1)), ..Next::default() };
        Self { _work: job.tenure.work.token(), core, job, handling, next }
    }

    pub(super) async fn run(mut self) {
        let Self { core, job, handling: Some(handling), next, .. } = &mut self else { return };
        handling.unfinished = true;
        let mut turn = Turn { core, job, handling, parsed: None };
        let work = async {
            let ended = turn.work().await;
            turn.wind_up(ended).await
        };
        let work = work.instrument(super::span(&job.kind, &job.key.1));
        if let Some(wanted) = job.tenure.lost.run_until_cancelled(work).await {
            *next = wanted;
        }
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.core.board.give_back(&self.job, self.handling.take(), std::mem::take(&mut self.next));
    }
}

pub(super) struct Turn<'a> {
    pub(super) core: &'a Arc<Core>,
    pub(super) job: &'a Job,
    pub(super) handling: &'a mut Handling,
    parsed: Option<Version>,
}

impl<'a> Turn<'a> {
    /// Each handler runs once at most, so that an object which is always due takes turns.
    async fn work(&mut self) -> Result<Next, Halt> {
        let (mut called, mut rewrites, mut conflicts) = (Vec::new(), 0, 0);
        // The version that the last state write led to, unless somebody else had a part in it.
        let mut written = None;
        // News does not cut short a wait that the server asked for.
        if let Some(until) = self.handling.throttled.take().filter(|until| *until > Instant::now())
        {
            let retry_after = Some(until.saturating_duration_since(Instant::now()));
            return Err(
                Failure { retry_after, ..Failure::other("the server asked us to wait") }.into()
            );
        }
        loop {
            self.refresh().await?;
            self.empty_outbox().await?;
            if called.is_empty() && self.job.kind.set.has(Cause::RawEvent) {
                Box::pin(self.run_raw_events()).await;
            }
            if self.handling.is_gone() && !self.handling.met {
                return Ok(Next::default());
            }
            let decision = self.decide()?;
            // A daemon ends before its finalizer goes, and before delete handlers run.
            self.stop_daemons(&decision).await;
            if let Some(patch) = &decision.write {
                if rewrites >= MOST_REWRITES {
                    // Each edit by somebody else may call for a write of its own.
                    if written.as_deref() != Some(self.handling.object.resource_version()) {
                        return Ok(Next { now: Some(Class::Fresh), ..Next::default() });
                    }
                    return Err(Failure::invalid("the state that was written does not stay").into());
                }
                let landed = self.write_state(patch, conflicts).await?;
                let version = self.handling.object.resource_version();
                written = (landed && conflicts == 0).then(|| version.to_owned());
                match landed {
                    true => (rewrites, conflicts) = (rewrites + 1, 0),
                    false => conflicts += 1,
                }
                continue;
            }

            let mut next = Next {
                at: decision.wake_at.map(|at| self.core.clock.instant(at)),
                ..Next::default()
            };
            if !self.job.tenure.is_open() {
                return Ok(Next { now: Some(self.job.class), ..next });
            }
            self.start_daemons(&decision)?;
            let Some(urgency) = decision.calls.iter().map(|call| urgency(call.cause)).min() else {
                return Ok(next);
            };
            let yields = urgency == Class::Idle && self.job.class == Class::Backlog;
            let Some(call) =
                decision.calls.into_iter().find(|c| !yields && !called.contains(&c.handler))
            else {
                next.now = Some(urgency);
                return Ok(next);
            };
            called.push(call.handler);
            rewrites = 0;
            self.core.board.note_writes_done(&self.job.key);
            self.run_call(call).await;
        }
    }

    /// Takes in the news, and finds out what became of an object that went missing.
    pub(super) async fn refresh(&mut self) -> Result<(), Failure> {
        self.core.board.with_inbox(&self.job.key, |inbox| self.handling.absorb(inbox));
        match self.handling.presence {
            Some(_) => Ok(()),
            // Boxed, like all that is rare, to keep the task of every other turn small.
            None => Box::pin(self.look_up()).await,
        }
    }

    async fn look_up(&mut self) -> Result<(), Failure> {
        let Job { key, kind, .. } = self.job;
        let presence = match Api::new(&self.core.gate, &kind.resource).find(&key.1).await? {
            Found::Object(raw) if raw.uid() == self.handling.object.uid() => {
                self.handling.advance(raw, true);
                self.parsed = None;
                let covered = !kind.has_given_stream
                    && kind.feed(key.1.namespace()).is_some()
                    && self
                        .version()
                        .is_ok_and(|version| kind.selector.accepts(&version.object) == Ok(true));
                // If it is back already, the watch is about to say so.
                self.handling.watched = covered;
                if covered { Presence::Served } else { Presence::OutOfScope }
            }
            Found::Object(_) | Found::Absent => Presence::Gone,
            Found::Unserved => {
                // It may well still exist, so nothing that is hard to undo may follow from this.
                self.handling.met &= !kind.set.writes();
                Presence::Gone
            }
        };
        self.handling.presence = Some(presence);
        Ok(())
    }

    /// The newest version, parsed.
    pub(super) fn version(&mut self) -> Result<Version, Halt> {
        let raw = &self.handling.object;
        let current =
            self.parsed.take().filter(|parsed| std::ptr::eq(parsed.raw.json(), raw.json()));
        let version = current.map_or_else(|| Version::parse(raw.clone()), Ok);
        let version = version.map_err(|error| Halt::Parked("Undecodable", error.to_string()))?;
        Ok(self.parsed.insert(version).clone())
    }

    fn decide(&mut self) -> Result<Decision, Halt> {
        let (object, set) = (self.version()?.object, &self.job.kind.set);
        let handling = &mut *self.handling;
        match handling.rested_on.take() {
            Some(version) if std::ptr::eq(version.json(), handling.object.json()) => {
                handling.tracker.recall(set, &object);
            }
            // It parsed before, or the tracker could not have rested on it.
            Some(version) => {
                Version::parse(version)
                    .iter()
                    .for_each(|v| handling.tracker.recall(set, &v.object));
            }
            None => {}
        }
        if std::mem::take(&mut handling.rolled_back) {
            handling.tracker.roll_back(set, &object);
        }
        let was_deleted = |uid: &str| self.core.board.was_deleted(uid);
        let mut situation = Situation::at(self.core.clock.now());
        (situation.presence, situation.was_deleted) =
            (handling.presence.unwrap_or_default(), &was_deleted);
        handling.met = true;
        let decision =
            guard(|| handling.tracker.decide(set, &object, situation)).map_err(Halt::Filter)??;

        // An object that no handler could read gets no finalizer, but finished work is stored.
        if !(handling.tracker.has_unsaved_results() && decision.write.is_some()) {
            for position in
                decision.calls.iter().map(|call| call.handler).chain(decision.daemons.clone())
            {
                let fits = guard(|| (set[position].action.fits)(&object)).map_err(Halt::Filter)?;
                fits.map_err(Parked::from)?;
            }
        }
        Ok(decision)
    }

    pub(super) fn writer(&self) -> Writer<'a> {
        Writer { core: self.core, kind: &self.job.kind, tenure: &self.job.tenure }
    }

    /// Says whether the write landed. If not, the object has moved on and must be decided anew.
    pub(super) async fn write_state(
        &mut self,
        patch: &Value,
        conflicts: u32,
    ) -> Result<bool, Halt> {
        let mut patch = patch;
        // A request goes to the status or to the rest, and kopf's state may be in both. The rest
        // goes first: it holds what replaces the progress that leaves the status.
        let status = patch.get("status").map(|status| serde_json::json!({ "status": status }));
        if let (Some(status), Some(metadata)) = (&status, patch.get("metadata")) {
            let (base, rest) = (self.version()?, serde_json::json!({ "metadata": metadata }));
            let attempt = self.writer().attempt(&base, &rest, conflicts).await?;
            let undisturbed = matches!(attempt, Attempt::Landed { alone: true, .. });
            self.note(attempt);
            if !undisturbed {
                return Ok(false);
            }
            patch = status;
        }
        let base = self.version()?;
        let attempt = self.writer().attempt(&base, patch, conflicts).await?;
        let landed = matches!(attempt, Attempt::Landed { .. });
        if landed {
            self.handling.tracker.saved();
        }
        self.note(attempt);
        Ok(landed)
    }

    /// Learns from a write's response, which is how the engine reads its own writes.
    pub(super) fn note(&mut self, attempt: Attempt) {
        let version = match attempt {
            Attempt::Gone => return self.handling.presence = Some(Presence::Gone),
            Attempt::Landed { version, alone: true } => {
                let from = self.handling.object.resource_version();
                self.handling.tracker.wrote(from, version.raw.resource_version());
                version
            }
            Attempt::Landed { version, .. } | Attempt::Overtaken(version) => version,
        };
        self.handling.advance(version.raw.clone(), true);
        self.parsed = Some(version);
    }

    /// The object, or failing that enough of it to address an Event to.
    pub(super) fn subject(&mut self) -> Object {
        let parsed = self.version().map(|version| version.object);
        parsed.unwrap_or_else(|_| outline(&self.job.kind.resource, &self.handling.object))
    }

    pub(super) fn complain(&mut self, reason: &'static str, message: &str) {
        let object = self.subject();
        self.core.complain(&self.job.tenure.access.client, &object, reason, message);
    }

    async fn wind_up(&mut self, ended: Result<Next, Halt>) -> Next {
        // However the turn ended: there may be no more news of this object to stop them.
        if self.is_departing() || self.handling.presence == Some(Presence::OutOfScope) {
            self.stop_daemons(&Decision::default()).await;
        }
        let setbacks = std::mem::take(&mut self.handling.setbacks);
        let parked = self.handling.parked.take();
        let next = match ended {
            Ok(next) => {
                if let (None, Some(Version { raw, object })) =
                    (&self.handling.rested_on, &self.parsed)
                    && self.handling.tracker.rest(&self.job.kind.set, object)
                {
                    self.handling.rested_on = Some(raw.clone());
                }
                next
            }
            Err(Halt::Parked(reason, mut message)) => {
                if is_terminating(&self.handling.object) && !self.handling.is_gone() {
                    message = format!("its deletion is blocked until it is repaired: {message}");
                }
                if parked.as_ref() != Some(&message) {
                    self.complain(reason, &message);
                }
                self.handling.parked = Some(message);
                Next::default()
            }
            Err(Halt::Filter(error)) => {
                self.complain("FilterFailed", &format!("a filter {error}"));
                match self.handling.is_gone() {
                    true => Next::default(),
                    false => {
                        self.back_off(setbacks, Duration::from_secs(1), Duration::from_secs(300))
                    }
                }
            }
            Err(Halt::Request(failure)) => self.after_failure(setbacks, &failure),
        };
        self.handling.unfinished = next.now.is_some() || next.at.is_some();
        self.handling.memos.take_if(|memos| memos.is_unused());
        next
    }

    /// Whether the object is gone, or being deleted where that means that its life is over.
    pub(super) fn is_departing(&self) -> bool {
        self.handling.is_gone()
            || (self.job.kind.set.writes() && is_terminating(&self.handling.object))
    }

    fn after_failure(&mut self, setbacks: u32, failure: &Failure) -> Next {
        let (first, kind) = (Duration::from_millis(100), &self.job.kind);
        // A refusal is about this object. Anything else is about the operator.
        if failure.is_rejection() {
            self.complain("WriteRefused", &format!("cannot store its state: {failure}"));
            return self.back_off(setbacks, Duration::from_secs(1), Duration::from_secs(300));
        }
        tracing::debug!(error = failure.to_string(), "a request failed and will be retried");
        let longest = Duration::from_secs(if failure.is(403) { 5 } else { 2 });
        let mut next = self.back_off(setbacks, first, longest);
        self.handling.throttled = failure.retry_after.map(|delay| Instant::now() + delay);
        next.at = next.at.max(self.handling.throttled);
        // One failure is routine, and a conflict is not a failure of ours.
        if failure.is(403) || (setbacks > 0 && !failure.is(409)) {
            let name = &self.job.key.1;
            let place =
                name.namespace().map(|ns| format!(" in namespace {ns:?}")).unwrap_or_default();
            let cause = failure.to_string().replace(&format!(" {:?} is", name.name()), " is");
            let cause = crate::report::redact(&cause, &self.subject());
            next.failing = Some(format!("cannot write {kind}{place}: {cause}"));
        }
        next
    }

    fn back_off(&mut self, setbacks: u32, first: Duration, longest: Duration) -> Next {
        self.handling.setbacks = setbacks.saturating_add(1);
        let delay = first.saturating_mul(1 << setbacks.min(16)).min(longest);
        Next {
            at: Some(Instant::now() + delay.mul_f64(1.0 - fastrand::f64() / 4.0)),
            ..Next::default()
        }
    }
}

fn urgency(cause: Cause) -> Class {
    match cause {
        Cause::Resume => Class::Idle,
        Cause::Timer => Class::Backlog,
        // Reconcilers too: one that is due again as its call ends has been overtaken by a change.
        _ => Class::Fresh,
    }
}
