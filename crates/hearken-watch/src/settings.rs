//! What a watch asks for, and how it follows that.

use std::time::Duration;

use kube_core::ApiResource;

/// Which objects are asked for.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    pub(crate) resource: ApiResource,
    pub(crate) namespace: Option<String>,
    pub(crate) labels: String,
    pub(crate) fields: String,
    pub(crate) metadata_only: bool,
    pub(crate) managed_fields: bool,
}

/// How they are followed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub(crate) page_size: u32,
    pub(crate) audit_interval: Option<Duration>,
    pub(crate) strategy: ListStrategy,
    pub(crate) optional: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            page_size: 500,
            audit_interval: Some(Duration::from_secs(600)),
            strategy: ListStrategy::default(),
            optional: false,
        }
    }
}

/// How a watch reads the objects that already exist.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ListStrategy {
    /// In pages, which every server supports.
    #[default]
    Paged,
    /// As a watch with `sendInitialEvents`, which costs the server less memory. If that fails the
    /// list is paged, and a server that does not support it is not asked again. It needs the
    /// server's `WatchList` feature, and a recent etcd.
    Streamed,
}
