//! Runs the machine on a copy of an object, with every write landing and no code called.

use std::time::Duration;

use hearken_registry::{Call, Cause, Outcome};
use hearken_watch::RawObject;
use jiff::Timestamp;

use crate::{
    handler::Callback,
    model::{
        Class, Edits, EventType, Failure, Next, Notice, Patch, Reason, Reply, Request, Served,
        Trouble, Version,
    },
    object::{Conditions, Input, Lifecycle, Machine, Report, Step},
};

/// Steps for each handler. The bound is for a filter that changes its mind each time it is asked.
const STEPS_EACH: usize = 16;

/// What a start would do for an object.
#[derive(Default)]
pub(super) struct Rehearsal {
    /// Each call, and when. What repeats for ever, such as a timer, is here once.
    pub(super) calls: Vec<(Call, Timestamp)>,
    /// The trouble of its first turn, unless that made a call.
    pub(super) trouble: Option<Trouble>,
    /// Why nothing more would be done.
    pub(super) parked: Option<String>,
}

/// How a new owner hears of an object: from its watch, from the list of what that hides, or never.
pub(super) fn first_news(kind: &Served<Callback>, raw: &RawObject) -> Option<Vec<Input>> {
    let object = Version::parse(raw.clone()).ok().map(|version| version.object);
    if let Some(hidden) = object.filter(|object| kind.selector.accepts(object) == Ok(false)) {
        return kind
            .set
            .storage()
            .marks(&hidden)
            .then(|| vec![Input::Noticed(Notice::Outside(raw.clone()))]);
    }
    let listed = Input::Noticed(Notice::Version { raw: raw.clone(), listed: true });
    Some(Vec::from_iter(
        [listed]
            .into_iter()
            .chain(kind.hears_events().then(|| Input::Event(EventType::Listed, None))),
    ))
}

impl Rehearsal {
    pub(super) fn of(
        kind: &Served<Callback>,
        life: Lifecycle,
        inputs: Vec<Input>,
        out_of_scope: bool,
        start: Timestamp,
    ) -> Self {
        Self::run(
            kind,
            life,
            inputs,
            || Conditions { out_of_scope, ..Conditions::default() },
            start,
        )
    }

    /// What holds back an object that is served, before any handler has had another try. A paused
    /// machine tells just that: it neither writes nor calls, and its first turn is its last.
    pub(super) fn trouble_of(
        kind: &Served<Callback>,
        raw: &RawObject,
        news: Vec<Input>,
        now: Timestamp,
    ) -> Option<Trouble> {
        let paused = || Conditions { held: true, paused: true, ..Conditions::default() };
        Self::run(kind, Lifecycle::new(raw.clone()), news, paused, now).trouble
    }

    fn run(
        kind: &Served<Callback>,
        mut life: Lifecycle,
        mut inputs: Vec<Input>,
        conditions: impl Fn() -> Conditions,
        start: Timestamp,
    ) -> Self {
        let (mut rehearsal, mut now) = (Self::default(), start);
        let mut machine = Machine::new(kind, &mut life, Class::Fresh);
        for _ in 0..STEPS_EACH * (kind.set.len() + 1) {
            match machine.step(inputs.drain(..), conditions(), now) {
                Step::Request(request) => {
                    inputs.push(Input::Replied(answer(&machine.life().object, request)))
                }
                Step::Call(invocation) => {
                    // What repeats is left waiting for ever, so that it comes due only once.
                    let outcome = match invocation.call.cause {
                        Cause::Timer | Cause::Reconcile => {
                            Outcome::Waiting { message: String::new(), delay: Duration::MAX }
                        }
                        _ => Outcome::done(),
                    };
                    inputs.push(Input::Returned { outcome, edits: Edits::default() });
                    rehearsal.calls.push((Call::clone(&invocation.call), now));
                }
                Step::StartDaemon(invocation) => {
                    rehearsal.calls.push((Call::clone(&invocation.call), now))
                }
                Step::Wait(wait) => {
                    let panicked =
                        |it: &Report| matches!(it, Report::Trouble { reason: "FilterFailed", .. });
                    let is_stuck = machine.take_reports().iter().any(panicked);
                    let parked =
                        wait.trouble.as_ref().filter(|it| is_stuck || it.reason == Reason::Parked);
                    rehearsal.parked = parked.map(|trouble| trouble.detail.clone());
                    if now == start && rehearsal.calls.is_empty() {
                        rehearsal.trouble = wait.trouble;
                    }
                    match wait.next {
                        Next::At(later) if later < Timestamp::MAX && !is_stuck => now = later,
                        Next::Turn(_) => {}
                        _ => break,
                    }
                    machine = Machine::new(kind, &mut life, Class::Fresh);
                }
                Step::Forget => break,
                Step::Continue { .. }
                | Step::Flushed(_)
                | Step::Cancel(_)
                | Step::StopDaemons(..) => {}
            }
        }
        rehearsal
    }
}

fn answer(object: &RawObject, request: Request) -> Reply {
    let Request::Write { patch: Patch::Merge(patch), .. } = request else {
        return Reply::Object(object.clone());
    };
    let written = Version::parse(object.clone()).and_then(|version| {
        let mut json = version.object.json().clone();
        json_patch::merge(&mut json, &patch);
        RawObject::from_resource(&json)
    });
    written.map_or_else(|error| Reply::Failed(Failure::invalid(error)), Reply::Object)
}
