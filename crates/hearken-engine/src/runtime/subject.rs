//! The object that the present task works for, so that a request can be traced back to it
//! whichever client it went through.

use std::sync::Arc;

use hearken_watch::RawObject;

use super::site::Site;
use crate::model::Redactor;

pub(super) struct Subject {
    pub(super) site: Arc<Site>,
    pub(super) object: RawObject,
    pub(super) redactor: Redactor,
}

tokio::task_local! {
    static CURRENT: Subject;
}

impl Subject {
    pub(super) fn new(site: &Arc<Site>, object: &RawObject, redactor: &Redactor) -> Self {
        Self { site: Arc::clone(site), object: object.clone(), redactor: redactor.clone() }
    }

    pub(super) fn around<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    /// `None` outside the work on an object.
    pub(super) fn with<T>(visit: impl FnOnce(&Self) -> T) -> Option<T> {
        CURRENT.try_with(visit).ok()
    }
}

/// The user's code is about to write through the client, which the mirror will learn of only
/// from a watch.
pub(super) fn writes_by_hand() {
    Subject::with(|Subject { site, .. }| {
        site.runtime
            .work
            .lock(|state| state.deps.wrote_by_hand(&site.key, site.runtime.clock.now()));
    });
}
