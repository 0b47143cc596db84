//! What really happened in a run, written down by the model and by the handlers themselves.

use std::fmt;

use hearken_engine::EventType;
use serde_json::Value;

use crate::{
    Fault, Kind, Trouble,
    operator::Callee,
    server::{Change, Key},
    widget::{Essence, View},
};

/// A point in a run. `tick` orders those of the same millisecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub(crate) ms: u64,
    pub(crate) tick: u64,
}

#[derive(Default)]
pub(crate) struct Journal {
    pub(crate) lives: Vec<Life>,
    pub(crate) terms: Vec<Term>,
    pub(crate) faults: Vec<Strike>,
    pub(crate) edits: Vec<Edit>,
    pub(crate) applies: Vec<Apply>,
    pub(crate) pages: Vec<Page>,
    /// What may wake any reconciler that has `refers_to` or a channel.
    pub(crate) wake_ups: Vec<Moment>,
    /// The last request that was neither a watch nor about a Lease.
    pub(crate) last_request: Moment,
    /// The last step of the script, change of a term, or change to a child or a Secret.
    pub(crate) last_stir: Moment,
}

/// Who made a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Author {
    User,
    Collector,
    Process(usize),
}

/// A change to a ConfigMap or a Secret.
pub(crate) struct Edit {
    pub(crate) at: Moment,
    pub(crate) by: Author,
    pub(crate) change: Change,
}

/// An apply that a process has sent, whatever became of it.
pub(crate) struct Apply {
    pub(crate) at: Moment,
    pub(crate) process: usize,
    pub(crate) key: Key,
    pub(crate) body: Value,
    pub(crate) landed: bool,
    pub(crate) was_answered: bool,
}

/// A page of a list with which a watch begins.
pub(crate) struct Page {
    pub(crate) at: Moment,
    pub(crate) process: usize,
    pub(crate) kind: Kind,
    pub(crate) is_first: bool,
}

/// One Widget, which is one uid.
pub(crate) struct Life {
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) origin: Origin,
    /// Never empty.
    pub(crate) versions: Vec<Version>,
    pub(crate) gone: Option<(Moment, Author)>,
    pub(crate) calls: Vec<Call>,
    /// When its name was sent to the `woken_by` streams.
    pub(crate) nudges: Vec<Moment>,
    /// The times that the operator had settled while it was neither paused nor terminating.
    pub(crate) rests: Vec<Rest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    New,
    /// It was created with another object's record.
    Copy,
    /// The same, and marked as restored.
    Restored,
}

pub(crate) struct Version {
    pub(crate) at: Moment,
    pub(crate) by: Author,
    pub(crate) view: View,
    pub(crate) changes_record: bool,
}

pub(crate) struct Rest {
    pub(crate) at: Moment,
    pub(crate) view: View,
    /// Whether a create handler was unfinished, which holds update handlers back.
    pub(crate) creating: bool,
}

#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) callee: Callee,
    pub(crate) process: usize,
    /// `None` if the process did not own the object.
    pub(crate) term: Option<usize>,
    pub(crate) began: Moment,
    pub(crate) ended: Option<(Moment, Outcome)>,
    pub(crate) given: Given,
    /// The version of the Secret that it read, if it found one.
    pub(crate) secret: Option<u64>,
    pub(crate) inputs: Option<Inputs>,
    /// Whether its step's work ran.
    pub(crate) ran_step: bool,
    /// The size that its step gave, once that was stored. For a daemon, the last that it saw.
    pub(crate) step: Option<i64>,
}

/// What the engine told a call.
#[derive(Debug, Default)]
pub(crate) struct Given {
    pub(crate) view: View,
    pub(crate) key: String,
    pub(crate) old: Option<Essence>,
    pub(crate) event: Option<EventType>,
    pub(crate) is_copy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Succeeded,
    /// An error or a panic that a retry gets past.
    Failed,
    Troubled(Trouble),
    Cancelled,
}

/// One process's ownership of one shard.
pub(crate) struct Term {
    pub(crate) process: usize,
    pub(crate) shard: u32,
    pub(crate) names: Vec<&'static str>,
    pub(crate) began: Moment,
    pub(crate) ended: Option<Moment>,
    pub(crate) crashed: bool,
}

pub(crate) struct Strike {
    pub(crate) fault: Fault,
    pub(crate) replica: Option<usize>,
    pub(crate) began: Moment,
    pub(crate) until_ms: u64,
}

impl Journal {
    /// The term in which a Widget of this name is owned now.
    pub(crate) fn term_of(&self, name: &str) -> Option<usize> {
        self.terms.iter().rposition(|term| term.ended.is_none() && term.names.contains(&name))
    }

    /// The faults that were in force at some time between the two.
    pub(crate) fn faults_between(&self, from_ms: u64, to_ms: u64) -> impl Iterator<Item = Fault> {
        let overlaps =
            move |strike: &&Strike| strike.began.ms <= to_ms && from_ms <= strike.until_ms;
        self.faults.iter().filter(overlaps).map(|strike| strike.fault)
    }
}

impl Edit {
    pub(crate) fn before(&self) -> Option<&Value> {
        self.change.before.as_ref().map(|stored| &stored.json)
    }

    pub(crate) fn after(&self) -> Option<&Value> {
        self.change.after.as_ref().map(|stored| &stored.json)
    }
}

impl Life {
    pub(crate) fn latest(&self) -> &View {
        &self.versions[self.versions.len() - 1].view
    }

    pub(crate) fn calls_of(&self, callee: Callee) -> impl DoubleEndedIterator<Item = &Call> {
        self.calls.iter().filter(move |call| call.callee == callee)
    }

    /// The versions from one to another, both included.
    pub(crate) fn views(&self, from: u64, to: u64) -> impl Iterator<Item = &View> {
        let views = self.versions.iter().map(|version| &version.view);
        views.filter(move |view| (from..=to).contains(&view.version))
    }

    /// Whether it has ever had a record that the operator did not write for it.
    pub(crate) fn had_foreign_record(&self) -> bool {
        self.origin == Origin::Restored || self.was_undone_after(Moment::default())
    }

    pub(crate) fn was_undone_after(&self, moment: Moment) -> bool {
        let mut later = self.versions.iter().skip(1).filter(|version| version.at > moment);
        later.any(|version| version.by == Author::User && version.changes_record)
    }
}

impl Call {
    pub(crate) fn view(&self) -> &View {
        &self.given.view
    }

    pub(crate) fn outcome(&self) -> Option<Outcome> {
        self.ended.map(|(_, outcome)| outcome)
    }

    pub(crate) fn succeeded(&self) -> bool {
        self.outcome() == Some(Outcome::Succeeded)
    }
}

impl fmt::Display for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{} key={:.6}", self.view.version, self.key)?;
        self.event.iter().try_for_each(|event| write!(f, " {event:?}"))?;
        self.old.iter().try_for_each(|old| write!(f, " old.size={}", old.size))?;
        f.write_str(if self.is_copy { " copy" } else { "" })
    }
}

/// The answers to a call's two tracked reads, by their versions.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Inputs {
    pub(crate) got: Option<u64>,
    pub(crate) listed: Vec<u64>,
}
