//! A write that follows one of ours waits until the watch has shown that one.
//!
//! The API server applies a patch to the object in its watch cache. If that is behind, it finds the
//! conflict only afterwards, reads etcd and does all the work again. And on a busy server, writes
//! that never wait leave the watch ever further behind, until changes are late and the server ends it.

use std::time::Duration;

use hearken_watch::RawObject;

use crate::model::{Notice, is_newer};

/// A watch that takes longer is stalled or far behind. Writes then go on, at this pace.
pub(super) const PATIENCE: Duration = Duration::from_millis(250);

/// One turn's last write, and the last version that the watch has shown it. Either may come first.
#[derive(Default)]
pub(super) struct Echo {
    written: Option<RawObject>,
    shown: Option<RawObject>,
}

impl Echo {
    pub(super) fn expect(&mut self, written: Option<RawObject>) {
        self.written = written;
    }

    pub(super) fn hear(&mut self, notice: &Notice) {
        match notice {
            Notice::Version { raw, .. } => self.shown = Some(raw.clone()),
            Notice::Missing { .. } | Notice::Outside(_) => self.written = None,
        }
    }

    pub(super) fn is_owed(&self) -> bool {
        let is_shown = |written: &RawObject| {
            self.shown.as_ref().is_some_and(|shown| {
                shown.resource_version() == written.resource_version() || is_newer(shown, written)
            })
        };
        self.written.as_ref().is_some_and(|written| !is_shown(written))
    }
}
