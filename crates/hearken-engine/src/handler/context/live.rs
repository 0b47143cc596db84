//! A daemon's view of its object.

use std::{fmt, sync::Arc};

use hearken_watch::RawObject;
use tokio::sync::watch;

use super::Context;
use crate::{cache::Watchable, model::decode};

/// An object that keeps itself up to date. A version that does not decode is passed over.
pub struct Live<K> {
    last: Arc<K>,
    versions: Option<watch::Receiver<RawObject>>,
}

impl<K: Watchable> Live<K> {
    pub(crate) fn new(last: Arc<K>, cx: &Context) -> Self {
        Self { last, versions: cx.0.live.clone() }
    }

    /// An object that never changes, for tests.
    pub fn fixed(object: K) -> Self {
        Self { last: Arc::new(object), versions: None }
    }

    /// The newest version.
    pub fn get(&mut self) -> Arc<K> {
        if self.versions.as_ref().is_some_and(|versions| versions.borrow().has_changed()) {
            self.take();
        }
        Arc::clone(&self.last)
    }

    /// Waits for a version that this view has not returned yet, which after a deletion is for
    /// ever: select on [`Context::stopped`] too. Cancel safe.
    pub async fn changed(&mut self) -> Arc<K> {
        while let Some(versions) = &mut self.versions
            && versions.changed().await.is_ok()
        {
            if self.take() {
                return Arc::clone(&self.last);
            }
        }
        std::future::pending().await
    }

    fn take(&mut self) -> bool {
        let raw = self.versions.as_mut().map(|versions| versions.borrow_and_update().clone());
        let decoded = raw.and_then(|raw| decode(&raw).ok());
        decoded.map(|object| self.last = Arc::new(object)).is_some()
    }
}

impl<K> fmt::Debug for Live<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Live").finish_non_exhaustive()
    }
}
