//! One watch, and how far it has got.

use std::collections::BTreeSet;

use crate::model::KindId;

/// Writes and listed objects' turns that may come before a first list is complete. More would slow
/// that list, whose rest may have what is most urgent. Changes that happen meanwhile do not wait.
const EARLY_WORK: u64 = 256;

/// One watch.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FeedKey {
    pub(crate) role: Role,
    pub(crate) kind: KindId,
    /// `None` for all of them.
    pub(crate) namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// A kind in a namespace that is served.
    Main,
    /// The metadata of what the main feed does not see, for the objects that have left it with our
    /// marks. It runs once in each term, and then for as long as any of those is owed something.
    Leftovers,
    /// The metadata of a related kind in a namespace that is not served, while somebody needs it.
    Demanded,
}

#[derive(Default)]
pub(crate) struct Feed {
    /// A feed with another serial is another task, which starts with a list.
    pub(crate) serial: u64,
    /// It has delivered a whole list, and the kind has been served since.
    pub(crate) listed: bool,
    /// It has all that was written before the term of this epoch began.
    pub(crate) epoch: u64,
    /// The work since it was last whole.
    early_work: u64,
    pub(crate) trouble: Option<FeedTrouble>,
    /// If it is [shared](super::sharing), the namespaces that it speaks for.
    pub(crate) members: Option<BTreeSet<String>>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct FeedTrouble {
    pub(crate) text: String,
    pub(crate) forbidden: bool,
    /// Its kind is optional and absent.
    pub(crate) excused: bool,
}

impl Feed {
    pub(super) fn new(serial: u64) -> Self {
        Self { serial, ..Self::default() }
    }

    pub(super) fn shared(serial: u64, members: BTreeSet<String>) -> Self {
        Self { members: Some(members), ..Self::new(serial) }
    }

    /// Whether it speaks for a namespace that it watches.
    pub(super) fn covers(&self, namespace: Option<&str>) -> bool {
        self.members.as_ref().is_none_or(|all| namespace.is_some_and(|name| all.contains(name)))
    }

    /// Whether anything relies on it. Nothing does on a shared feed that has no members.
    pub(crate) fn is_used(&self) -> bool {
        self.members.as_ref().is_none_or(|members| !members.is_empty())
    }

    /// Notes the end of a list, and says whether the feed was not whole before.
    pub(super) fn end_list(&mut self) -> bool {
        self.early_work = 0;
        !std::mem::replace(&mut self.listed, true)
    }

    /// Whether the work must wait for the rest of the list.
    pub(super) fn is_outpaced(&self) -> bool {
        self.early_work >= EARLY_WORK
    }

    pub(super) fn count_work(&mut self) {
        self.early_work += 1;
    }

    pub(crate) fn is_excused(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.excused)
    }

    pub(crate) fn is_forbidden(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.forbidden)
    }
}

impl FeedKey {
    pub(crate) fn new(role: Role, kind: KindId, namespace: Option<&str>) -> Self {
        Self { role, kind, namespace: namespace.map(str::to_owned) }
    }

    pub(super) fn as_role(&self, role: Role) -> Self {
        Self { role, ..self.clone() }
    }
}
