//! The life of one object, which is one uid, as a machine that is told the time.
//!
//! [`Machine::step`] takes what has happened and answers with the one thing to do next. The
//! registry's tracker says which handler is due. This folder decides all that lies around that:
//! whether the object is still there, what is written and in which order, when to try again, and
//! when nothing is owed any more.
//!
//! - A turn that ends with work owed ends with a [`Trouble`] that says why.
//! - An object is forgotten only by [`Step::Forget`].
//! - Each write has an author, and wakes every reconciler but that one.

mod calls;
mod conditions;
mod daemons;
mod decide;
mod events;
mod halt;
mod lifecycle;
mod pace;
mod patch;
mod presence;
mod step;
#[cfg(test)]
mod tests;
mod urgency;
mod write;
mod writing;

use hearken_registry::Object;
use jiff::Timestamp;
pub(crate) use lifecycle::{Lifecycle, MOST_EVENTS, Memory};
pub(crate) use step::{Conditions, Input, Invocation, Purpose, Report, Step};
pub(crate) use urgency::{is_edit, looks_changed, may_look_changed};
pub(crate) use write::{End, Write};

use self::step::Halt;
use crate::model::{
    Class, Code, Edits, Error, Failure, FinishedStep, Request, Served, Trouble, Version, outline,
};

/// One turn in an object's life. What must outlast the turn is in the [`Lifecycle`].
pub(crate) struct Machine<'a, A> {
    kind: &'a Served<A>,
    life: &'a mut Lifecycle,
    class: Class,
    /// Whether the kind has turned out to have no status subresource. The caller keeps it.
    pub(crate) inline_status: bool,
    /// What was wrong with the object as its last call began, such as the failure that it retries.
    /// It is worked out only after a turn that a failure has cut short, which hides all else.
    pub(crate) trouble: Option<Trouble>,
    now: Timestamp,
    conditions: Conditions,
    parsed: Option<Version>,
    /// The request that is out, or the write that has more to send.
    exchange: Option<Exchange>,
    running: Option<Box<Running>>,
    /// Why the turn must end, once nothing is running.
    halt: Option<Halt>,
    tally: Tally,
    reports: Vec<Report>,
}

enum Exchange {
    Read,
    /// A write, and its next request unless that is out.
    Write(Box<Write>, Option<Request>),
}

/// The call that is being made.
struct Running {
    invocation: Invocation,
    since: Timestamp,
    /// When to say that an edit waits behind it.
    complain_at: Option<Timestamp>,
    flush: Option<Flush>,
    /// A read has failed, so the next waits for further news.
    unverified: bool,
}

/// A running call's request to write what it has so far.
enum Flush {
    Edits(Edits, Option<FinishedStep>),
    State,
    Answered(Result<(), (Error, Edits)>),
}

/// What this turn has done so far, which bounds what it may still do.
#[derive(Default)]
struct Tally {
    called: Vec<usize>,
    /// How many more raw events it handles, once it has begun on them.
    events: Option<usize>,
    /// State writes since the last call, and conflicts since the last of those.
    rewrites: u32,
    conflicts: u32,
    /// The version that the last state write led to, unless somebody else had a part in it.
    written: Option<String>,
    /// The server has refused the state of this object, which is being deleted.
    refusal: Option<Failure>,
    /// It has written the conditions of a pause or a deletion.
    announced: bool,
}

impl<'a, A: Code> Machine<'a, A> {
    /// Begins a turn that waited in the queue as `class`.
    pub(crate) fn new(kind: &'a Served<A>, life: &'a mut Lifecycle, class: Class) -> Self {
        let mut machine = Self {
            kind,
            life,
            class,
            inline_status: false,
            trouble: None,
            now: Timestamp::UNIX_EPOCH,
            conditions: Conditions::default(),
            parsed: None,
            exchange: None,
            running: None,
            halt: None,
            tally: Tally::default(),
            reports: Vec::new(),
        };
        machine.reload();
        machine
    }

    /// Takes in what has happened since the last step, with the answer to that step first, and
    /// says what to do next. It runs the user's filters.
    pub(crate) fn step(
        &mut self,
        inputs: impl IntoIterator<Item = Input>,
        conditions: Conditions,
        now: Timestamp,
    ) -> Step {
        self.hear(inputs, conditions, now);
        self.advance().unwrap_or_else(|halt| self.halted(halt))
    }

    /// The first half of a [`step`](Self::step), for a caller that wants to look before it goes on.
    pub(crate) fn hear(
        &mut self,
        inputs: impl IntoIterator<Item = Input>,
        conditions: Conditions,
        now: Timestamp,
    ) {
        (self.now, self.conditions) = (now, conditions);
        inputs.into_iter().for_each(|input| self.absorb(input));
    }

    fn absorb(&mut self, input: Input) {
        match input {
            Input::Noticed(notice) => self.notice(notice),
            Input::Replaced { last } => self.replaced(last),
            Input::Verify(why) => self.life.memory.verify = self.life.memory.verify.max(Some(why)),
            Input::Stripped { marked, bare } => self.recall(marked, bare),
            Input::Event(event, raw) => self.queue_event(event, raw),
            Input::Woken { handler, by } => self.wake(handler, by),
            Input::Replied(reply) => match self.exchange.take() {
                Some(Exchange::Write(write, _)) => self.continue_write(write, Some(reply)),
                Some(Exchange::Read) => self.locate(reply),
                None => {}
            },
            Input::Flush { edits, step } => {
                if let Some(running) = &mut self.running {
                    running.flush = Some(Flush::Edits(edits, step));
                }
            }
            Input::Returned { outcome, edits } => self.returned(outcome, edits),
            Input::DaemonEnded { handler, outcome } => self.daemon_ended(handler, &outcome),
        }
    }

    /// The order of an object's work: find out where it stands, write what the last call left,
    /// tell the raw event handlers, and only then ask what is due.
    fn advance(&mut self) -> Result<Step, Halt> {
        loop {
            if let Some(request) = self.next_request() {
                return Ok(Step::Request(request));
            }
            let step = if self.running.is_some() {
                self.attend_call()
            } else if let Some(stop) = self.suspend_daemons() {
                Some(stop)
            } else if let Some(halt) = self.halt.take().or_else(|| self.throttled()) {
                return Err(halt);
            } else if self.needs_read() {
                Some(self.read())
            } else if self.life.memory.outbox().is_some() {
                self.empty_outbox()
            } else if let Some(step) = self.next_event() {
                Some(step)
            } else {
                self.decide()?
            };
            if let Some(step) = step {
                return Ok(step);
            }
        }
    }

    pub(crate) fn life(&self) -> &Lifecycle {
        self.life
    }

    /// What should be logged, counted or posted since this was last called.
    pub(crate) fn take_reports(&mut self) -> Vec<Report> {
        std::mem::take(&mut self.reports)
    }

    /// The object, or failing that enough of it to address an Event to.
    pub(crate) fn subject(&mut self) -> Object {
        let parsed = self.version().map(|version| version.object);
        parsed.unwrap_or_else(|_| outline(&self.kind.resource, &self.life.object))
    }

    /// The newest version, parsed.
    fn version(&mut self) -> Result<Version, Halt> {
        let raw = &self.life.object;
        let current =
            self.parsed.take().filter(|parsed| std::ptr::eq(parsed.raw.json(), raw.json()));
        let version = current.map_or_else(|| Version::parse(raw.clone()), Ok);
        let version = version.map_err(|error| Halt::Parked("Undecodable", error.to_string()))?;
        Ok(self.parsed.insert(version).clone())
    }

    fn complain(&mut self, reason: &'static str, message: impl Into<String>) {
        self.reports.push(Report::Trouble { reason, message: message.into() });
    }
}

/// The trouble that is told first.
fn worst(troubles: impl IntoIterator<Item = Option<Trouble>>) -> Option<Trouble> {
    troubles.into_iter().flatten().max_by_key(|trouble| trouble.reason)
}
