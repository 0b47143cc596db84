//! What the scheduler holds for one name.

use super::{
    inbox::Inbox,
    packer::{Loan, Stored},
};
use crate::{
    model::{Class, Key},
    object::Memory,
};

pub(super) struct Entry<X> {
    pub(super) key: Key,
    pub(super) shard: u32,
    /// The last that the watch said of this name is that it has it.
    pub(super) watched: bool,
    /// Its text has a sign that it may show an unhandled change.
    pub(super) suspect: bool,
    /// It came without our marks.
    pub(super) unmarked: bool,
    pub(super) state: State<X>,
    /// Boxed, since most objects have no news most of the time.
    pub(super) inbox: Option<Box<Inbox>>,
}

pub(super) enum State<X> {
    /// There is only what the inbox says.
    Vacant,
    /// No worker has had it in this term.
    Unhandled(Stored, Arrival),
    /// Between turns.
    Handled(Stored, Memory, Option<Box<X>>),
    Running {
        /// How urgent the news is that came meanwhile.
        news: Option<Class>,
        /// What the worker puts back no longer counts, except for the object itself.
        void: bool,
        /// The version that the worker was given, as it was packed.
        loan: Option<Box<Loan>>,
    },
}

/// How an object came to be waiting for its first turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arrival {
    Listed,
    Watched,
    /// It was here before this term, so raw event handlers have yet to hear of it.
    Inherited,
}

impl<X> Entry<X> {
    pub(super) fn new(key: Key, shard: u32) -> Self {
        Self {
            key,
            shard,
            watched: false,
            suspect: false,
            unmarked: false,
            state: State::Vacant,
            inbox: None,
        }
    }

    pub(super) fn inbox(&mut self) -> &mut Inbox {
        self.inbox.get_or_insert_default()
    }
}

impl<X> State<X> {
    pub(super) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::Vacant)
    }

    pub(super) fn object(&self) -> Option<&Stored> {
        match self {
            Self::Unhandled(object, _) | Self::Handled(object, ..) => Some(object),
            Self::Vacant | Self::Running { .. } => None,
        }
    }

    /// Whether a call's result has yet to be written.
    pub(super) fn is_unrecorded(&self) -> bool {
        matches!(self, Self::Handled(_, memory, _) if memory.has_unrecorded_work())
    }

    /// Whether it needs one turn even in a pause: to stop its daemons, or to be forgotten, since
    /// names that come and go would pile up.
    pub(super) fn must_wind_down(&self) -> bool {
        match self {
            Self::Vacant => true,
            Self::Handled(_, memory, _) => memory.has_running_daemons(),
            Self::Unhandled(..) | Self::Running { .. } => false,
        }
    }

    /// Whether a pause holds it back.
    pub(super) fn waits_in_pause(&self) -> bool {
        !self.must_wind_down() && !self.is_unrecorded()
    }

    /// Whatever it has in the table.
    pub(super) fn stored_mut(&mut self) -> Option<&mut Stored> {
        match self {
            Self::Unhandled(object, _) | Self::Handled(object, ..) => Some(object),
            Self::Running { loan, .. } => loan.as_mut().map(|loan| &mut loan.stored),
            Self::Vacant => None,
        }
    }
}
