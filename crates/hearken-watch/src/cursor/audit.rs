//! Compares a consistent list with the table while the watch goes on changing the table.
//!
//! A difference is not yet a fault, since the change may be on its way. It is a debt, which the
//! watch pays by delivering that change.
//!
//! The server answers a consistent list from etcd up to Kubernetes 1.30, or if etcd is older than
//! 3.4.31 or 3.5.13. From 1.31 the first page comes from its watch cache, once that has reached
//! etcd's version, and from 1.34 later pages come from a snapshot of the cache. So a cache that
//! lags never answers, but one with the current version and the wrong content goes unnoticed. From
//! 1.34 the server's own `DetectCacheInconsistency` looks for that.

use std::collections::HashMap;

use super::{Mark, Page};
use crate::{
    object::Identity,
    table::Table,
    version::{is_up_to, precedes},
};

pub(super) struct Audit {
    pub(super) began: Mark,
    /// Of the page that is being read.
    pub(super) token: String,
    /// Whether an overdue echo caused it.
    pub(super) suspicious: bool,
    /// The cursor before the first request, below which the server cannot honestly be.
    floor: String,
    /// The version of the list.
    snapshot: String,
    debts: HashMap<Box<str>, Debt>,
    /// Deletions since the audit began, with their versions: later pages still show those objects.
    deleted: HashMap<Box<str>, Box<str>>,
}

enum Debt {
    Reach(Box<str>),
    Delete,
}

#[derive(PartialEq, Eq)]
pub(super) enum Finding {
    MorePages,
    Complete,
    RolledBack,
}

impl Audit {
    pub(super) fn new(began: Mark, suspicious: bool, floor: &str) -> Self {
        let (token, snapshot, debts, deleted) = Default::default();
        Self { began, token, suspicious, floor: floor.to_owned(), snapshot, debts, deleted }
    }

    /// The watch has passed every version up to the floor. After an outage, news with such a
    /// version is therefore from another history, though it could also be a missed change.
    pub(super) fn on_page(&mut self, page: Page, table: &Table, after_outage: bool) -> Finding {
        if precedes(&page.version, &self.floor) {
            return Finding::RolledBack;
        }
        self.snapshot = page.version;
        for object in &page.objects {
            let listed = object.identity();
            let owed = match table.mark(listed.key()) {
                Some(held) if held.text == listed.text => false,
                Some(held) if precedes(&self.snapshot, held.version()) => false,
                Some(held) if precedes(listed.version(), held.version()) => {
                    return Finding::RolledBack;
                }
                Some(_) => true,
                None => {
                    self.deleted.get(listed.key()).is_none_or(|at| precedes(at, listed.version()))
                }
            };
            if owed && after_outage && is_up_to(listed.version(), &self.floor) {
                return Finding::RolledBack;
            }
            if owed {
                self.debts.insert(listed.key().into(), Debt::Reach(listed.version().into()));
            }
        }
        self.token = page.token;
        if !self.token.is_empty() {
            return Finding::MorePages;
        }
        for held in table.unmarked().filter(|held| !precedes(&self.snapshot, held.version())) {
            self.debts.entry(held.key().into()).or_insert(Debt::Delete);
        }
        Finding::Complete
    }

    /// The watch has delivered a change, and the table shows it already.
    pub(super) fn on_change(&mut self, object: Identity<'_>, deleted: bool, table: &Table) {
        if deleted {
            self.deleted.insert(object.key().into(), object.version().into());
        }
        let paid = match self.debts.get(object.key()) {
            Some(Debt::Reach(version)) => !precedes(object.version(), version),
            Some(Debt::Delete) => deleted,
            None => {
                // It came and went before the list was taken, so its deletion is on its way too.
                let listed = self.token.is_empty();
                if listed && !deleted && precedes(object.version(), &self.snapshot) {
                    self.debts.insert(object.key().into(), Debt::Delete);
                }
                false
            }
        };
        if paid {
            self.debts.remove(object.key());
            table.mark(object.key());
        }
    }

    pub(super) fn is_paid(&self) -> bool {
        self.debts.is_empty()
    }

    /// Whether a watch at `cursor` has passed all that the list showed, so no payment can come.
    pub(super) fn is_passed_by(&self, cursor: &str) -> bool {
        precedes(&self.snapshot, cursor)
    }
}
