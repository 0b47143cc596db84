//! The description of one handler.

use std::fmt;

use crate::{FieldPath, Filter, Kind, Match, Retry, Schedule};

/// What makes a handler run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The object is new, or has begun to match.
    Create,
    /// The object differs from the version that this handler last finished on.
    Update,
    /// A field appeared, changed or went away, at creation too.
    Field,
    /// The object is being deleted.
    Delete,
    /// The object still exists, but no longer matches.
    Leave,
    /// The object was handled before this process came to own it.
    Resume,
    /// Anything about the object, or about what it depends on, may have changed.
    Reconcile,
    /// A reconciled object is being deleted.
    Cleanup,
    /// A [`Schedule`] came due.
    Timer,
    /// The object exists: a task runs for as long as it does.
    Daemon,
    /// The watch delivered an event.
    RawEvent,
    /// The object feeds a store, an index or another object's wake-up. Never a call.
    Index,
}

impl Cause {
    /// The lower-case name, as it appears in logs, metrics and stored state.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Field => "field",
            Self::Delete => "delete",
            Self::Leave => "leave",
            Self::Resume => "resume",
            Self::Reconcile => "reconcile",
            Self::Cleanup => "cleanup",
            Self::Timer => "timer",
            Self::Daemon => "daemon",
            Self::RawEvent => "event",
            Self::Index => "index",
        }
    }

    /// Whether an object that matches such a handler needs a stored record.
    pub fn keeps_state(self) -> bool {
        use Cause::{Create, Delete, Field, Leave, Resume, Update};
        matches!(self, Create | Update | Field | Delete | Leave | Resume)
    }

    /// Whether such a handler runs when the object is deleted.
    pub fn is_deletion(self) -> bool {
        matches!(self, Self::Delete | Self::Cleanup)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// When something should run, and the caller's `action` to run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Handler<A> {
    /// The kind that it handles.
    pub kind: Kind,
    /// What makes it run.
    pub cause: Cause,
    /// Unique for its kind and cause. Stored state is filed under it.
    pub id: String,
    /// Which objects it applies to.
    pub filter: Filter,
    /// The one field that an update or field handler follows.
    pub field: Option<FieldPath>,
    /// What the followed value must have been, for a change to count.
    pub old: Option<Match>,
    /// What the followed value must have become, for a change to count.
    pub new: Option<Match>,
    /// What happens after a failure.
    pub retry: Retry,
    /// When a timer ticks, a reconciler repeats or a daemon starts.
    pub schedule: Schedule,
    /// Whether matching objects get the finalizer. On for delete handlers and cleanups.
    pub finalizer: bool,
    /// Whether an object that stops matching is owed no call at its deletion any more.
    pub release_on_leave: bool,
    /// Whether a delete, cleanup or leave handler that gives up counts as finished.
    pub release_on_give_up: bool,
    /// Whether a resume handler or a reconciler also runs for an object that is being deleted.
    pub while_deleting: bool,
    /// Whether it only observes: progress stays in memory and objects are never written.
    pub read_only: bool,
    /// Whether the cluster may lack the kind.
    pub optional: bool,
    /// Whatever the caller runs.
    pub action: A,
}

impl<A> Handler<A> {
    /// A handler for every object of a kind, with the default retry policy.
    pub fn new(kind: Kind, cause: Cause, id: impl Into<String>, action: A) -> Self {
        Self {
            kind,
            cause,
            id: id.into(),
            filter: Filter::default(),
            field: None,
            old: None,
            new: None,
            retry: Retry::default(),
            schedule: Schedule::default(),
            finalizer: cause.is_deletion(),
            release_on_leave: false,
            release_on_give_up: false,
            while_deleting: false,
            read_only: false,
            optional: false,
            action,
        }
    }

    /// As much of it as a storage may depend on.
    pub(crate) fn outline(&self) -> Handler<()> {
        Handler {
            filter: self.filter.clone(),
            field: self.field.clone(),
            read_only: self.read_only,
            ..Handler::new(self.kind.clone(), self.cause, &self.id, ())
        }
    }

    /// What is wrong with this handler, seen alone.
    pub(crate) fn mistakes(&self) -> Vec<String> {
        // Ids become metric labels and log fields, so they need no escaping anywhere.
        let plain = |c: char| c.is_ascii_graphic() && !"\"\\".contains(c);
        let follows = |keys| self.field.as_ref().is_some_and(|field| field.is(keys));
        let is_for_pods = matches!(self.kind.to_string().as_str(), "pods" | "pod" | "po");
        let rules = [
            (
                self.id.is_empty() || self.id.len() > 253 || !self.id.chars().all(plain),
                "an id has 1 to 253 ASCII characters, without spaces, quotes or backslashes",
            ),
            (self.cause == Cause::Field && self.field.is_none(), "it needs a field"),
            (
                self.field.is_none() && (self.old.is_some() || self.new.is_some()),
                "a condition on the old or new value needs a field",
            ),
            (
                follows(&["metadata"]) || follows(&["metadata", "resourceVersion"]),
                "its field changes with every write; follow something narrower",
            ),
            (
                self.read_only && self.cause == Cause::Resume,
                "an observer remembers nothing across restarts, so it has nothing to resume",
            ),
            (
                is_for_pods && self.filter.selected_fields().any(|it| it.is(&["status", "podIPs"])),
                "the server takes status.podIPs for empty in every Pod: select by status.podIP",
            ),
        ];
        let broken = rules.into_iter().filter(|(broken, _)| *broken).map(|(_, rule)| rule);
        let policies = broken.chain(self.retry.mistake()).chain(self.schedule.mistake());
        policies
            .map(str::to_owned)
            .chain(self.kind.mistake())
            .chain(self.filter.mistakes())
            .collect()
    }
}

impl<A> fmt::Display for Handler<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} handler {:?} for {}", self.cause, self.id, self.kind)
    }
}
