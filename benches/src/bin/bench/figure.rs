//! What is measured, and on what.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::markdown::count;

/// The sizes that the targets are set for.
pub(crate) const JUDGED_OBJECTS: u32 = 20_000;
pub(crate) const JUDGED_OWNERS: u32 = 2000;

pub(crate) const PER_NAMESPACE: usize = 2;

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Workload {
    Backlog,
    BacklogEdit,
    Edits,
    Idle,
    Restart,
    Relists,
    Children,
    // Its samples are those of backlogs, on other cases.
    Growth,
    Replay,
    Faults,
}

impl Workload {
    pub(crate) fn title(self, case: Case) -> String {
        format!("{}, {}", self.name(), case.title())
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Backlog => "Backlog",
            Self::BacklogEdit => "Edit in a backlog",
            Self::Edits => "Edit to handler",
            Self::Idle => "Idle",
            Self::Restart => "Restart",
            Self::Relists => "Five relists",
            Self::Children => "Children",
            Self::Growth => "Growth",
            Self::Replay => "Replay",
            Self::Faults => "Faults",
        }
    }
}

/// What an operator is set to work on.
#[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Case {
    Objects(u32),
    Owners(u32, Phase),
    /// Served with `-A`.
    Namespaces(u32),
    /// The same namespaces, served with a glob.
    Glob(u32),
    Large {
        objects: u32,
        kibibytes: u32,
    },
    Replayed(u32),
}

impl Case {
    pub(crate) fn objects(self) -> usize {
        match self {
            Self::Namespaces(namespaces) | Self::Glob(namespaces) => {
                PER_NAMESPACE * namespaces as usize
            }
            Self::Objects(objects)
            | Self::Owners(objects, _)
            | Self::Large { objects, .. }
            | Self::Replayed(objects) => objects as usize,
        }
    }

    pub(crate) fn tenfold(self) -> Self {
        match self {
            Self::Objects(objects) => Self::Objects(10 * objects),
            Self::Owners(owners, phase) => Self::Owners(10 * owners, phase),
            Self::Namespaces(namespaces) => Self::Namespaces(10 * namespaces),
            Self::Glob(namespaces) => Self::Glob(10 * namespaces),
            Self::Large { objects, kibibytes } => {
                Self::Large { objects, kibibytes: 10 * kibibytes }
            }
            Self::Replayed(objects) => Self::Replayed(10 * objects),
        }
    }

    pub(crate) fn title(self) -> String {
        match self {
            Self::Objects(objects) | Self::Replayed(objects) => {
                format!("{} objects", count(objects))
            }
            Self::Owners(owners, phase) => format!("{} owners, {}", count(owners), phase.name()),
            Self::Namespaces(namespaces) => format!("{} namespaces", count(namespaces)),
            Self::Glob(namespaces) => format!("{} namespaces by a glob", count(namespaces)),
            Self::Large { objects, kibibytes } => {
                format!("{} objects of {kibibytes} KiB", count(objects))
            }
        }
    }
}

/// A part of the children workload, or their sum.
#[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Phase {
    Create,
    Ready,
    Churn,
    Restart,
    All,
}

impl Phase {
    fn name(self) -> &'static str {
        ["create", "ready", "churn", "restart", "all phases"][self as usize]
    }
}

macro_rules! figures {
    ($($figure:ident, $workload:ident, $title:literal, $unit:literal;)*) => {
        #[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
        #[serde(rename_all = "kebab-case")]
        pub(crate) enum Figure { $($figure),* }

        impl Figure {
            pub(crate) const ALL: &[Self] = &[$(Self::$figure),*];

            pub(crate) fn workload(self) -> Workload {
                [$(Workload::$workload),*][self as usize]
            }

            pub(crate) fn title(self) -> &'static str {
                [$($title),*][self as usize]
            }

            pub(crate) fn unit(self) -> &'static str {
                [$($unit),*][self as usize]
            }
        }
    };
}

figures! {
    BacklogCpu, Backlog, "Operator's CPU per object", "ms";
    BacklogRss, Backlog, "Peak RSS", "MiB";
    Writes, Backlog, "Writes per object", "";
    ApiserverCpu, Backlog, "API server's CPU per object", "ms";
    EtcdCpu, Backlog, "etcd's CPU per object", "ms";
    ServersCpu, Backlog, "Servers' CPU per object", "ms";
    Drain, Backlog, "Time to drain", "s";
    BacklogRepeats, Backlog, "Repeated calls, in all samples", "";
    BacklogEdit, BacklogEdit, "Longest time to the handler", "s";
    EditP50, Edits, "p50", "ms";
    EditP99, Edits, "p99", "ms";
    EditRepeats, Edits, "Repeated calls, in all samples", "";
    IdleCpu, Idle, "Share of a core", "%";
    Restart, Restart, "Time to the new object", "s";
    RestartCpu, Restart, "CPU per object", "ms";
    RestartRss, Restart, "Peak RSS", "MiB";
    RestartRepeats, Restart, "Repeated calls, in all samples", "";
    RelistCpu, Relists, "CPU per object and relist", "ms";
    RelistRss, Relists, "Peak RSS", "MiB";
    RelistRepeats, Relists, "Repeated calls, in all samples", "";
    PhaseCpu, Children, "Operator's CPU per owner", "ms";
    PhaseRss, Children, "Peak RSS", "MiB";
    PhaseApiserverCpu, Children, "API server's CPU per owner", "ms";
    PhaseEtcdCpu, Children, "etcd's CPU per owner", "ms";
    PhaseServersCpu, Children, "Servers' CPU per owner", "ms";
    PhaseRequests, Children, "Requests per owner", "";
    PhaseWrites, Children, "Writes per owner", "";
    PhaseCalls, Children, "Calls per owner", "";
    PhaseTime, Children, "Time to the last call", "s";
    ReplayCpu, Replay, "CPU per object", "µs";
    ReplayRss, Replay, "Peak RSS", "MiB";
}

impl Figure {
    pub(crate) const REPEATS: [Self; 4] =
        [Self::BacklogRepeats, Self::RestartRepeats, Self::EditRepeats, Self::RelistRepeats];
}
