//! What the drivers keep beside an object between its turns.

use std::{collections::BTreeMap, sync::Arc};

use hearken_supervisor::ChildId;
use hearken_watch::RawObject;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use crate::{
    cache::Values,
    handler::Signal,
    model::{Redactor, StopReason},
};

pub(super) struct Extras {
    pub(super) memos: Values,
    pub(super) redactor: Redactor,
    /// By their handlers' positions.
    pub(super) daemons: BTreeMap<usize, DaemonTask>,
    /// Keeps the daemons' view of the object up to date.
    pub(super) live: Option<watch::Sender<RawObject>>,
}

/// A daemon's latest task. Dropping this stops it.
pub(super) struct DaemonTask {
    pub(super) signal: Arc<Signal>,
    /// What its attempts have finished.
    pub(super) steps: Arc<Mutex<BTreeMap<String, Value>>>,
    pub(super) id: ChildId,
    pub(super) supervisor: hearken_supervisor::Handle,
}

impl Extras {
    pub(super) fn new(operators: &Redactor) -> Box<Self> {
        let redactor = operators.for_object();
        Box::new(Self { memos: Values::default(), redactor, daemons: BTreeMap::new(), live: None })
    }

    /// Whether dropping it would lose nothing.
    pub(super) fn is_unused(&self) -> bool {
        self.daemons.is_empty() && self.memos.is_unused() && self.redactor.is_unused()
    }

    pub(super) fn publish(&self, newest: &RawObject) {
        self.live.iter().for_each(|live| {
            live.send_if_modified(|shown| {
                std::mem::replace(shown, newest.clone()).resource_version()
                    != newest.resource_version()
            });
        });
    }
}

impl Drop for DaemonTask {
    fn drop(&mut self) {
        self.signal.raise(StopReason::HandOver);
        drop(self.supervisor.remove(self.id));
    }
}
