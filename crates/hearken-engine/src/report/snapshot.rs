//! The engine at one moment, which is all that health and metrics are made from.

use std::{collections::BTreeMap, time::Duration};

use hearken_watch::Status;

use crate::model::{KindId, Load};

pub(crate) struct Snapshot {
    /// Whether the kinds and namespaces to watch are known.
    pub(crate) planned: bool,
    pub(crate) watches: Vec<WatchSnapshot>,
    /// Each kind that is given by name, and why it is not served, if it is required and is not.
    pub(crate) discovery: BTreeMap<String, Option<String>>,
    /// The label of each kind whose objects are handled.
    pub(crate) kinds: Vec<(KindId, String)>,
    pub(crate) load: Load,
    /// The right that calls lack, for their children or their reads.
    pub(crate) denial: Option<String>,
    /// The calls under way: what, and for how long.
    pub(crate) calls: Vec<(String, Duration)>,
    pub(crate) daemons: usize,
    /// How many other clusters are open, by their state.
    pub(crate) clusters: Vec<(&'static str, usize)>,
}

pub(crate) struct WatchSnapshot {
    pub(crate) kind: String,
    pub(crate) namespace: Option<String>,
    pub(crate) used_for: WatchUse,
    /// `None` until it has started.
    pub(crate) status: Option<Status>,
    /// How long it has been applying its present event.
    pub(crate) busy_for: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WatchUse {
    /// Following the namespaces that a glob or a selector matches.
    Scope,
    /// A kind in a namespace that is served.
    Kind {
        required: bool,
    },
    Leftovers,
    Dependencies,
}
