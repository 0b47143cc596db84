//! How objects are told apart.

use std::{fmt, sync::Arc};

use hearken_watch::RawObject;

/// `namespace/name`, or just the name for cluster-scoped kinds. Neither part may hold a slash.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Name(Arc<str>);

impl Name {
    pub(crate) fn new(namespace: Option<&str>, name: &str) -> Self {
        Self(
            namespace.map_or_else(|| name.into(), |namespace| format!("{namespace}/{name}").into()),
        )
    }

    pub(crate) fn of(object: &RawObject) -> Self {
        Self::new(object.namespace(), object.name())
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.0.split_once('/').map(|(namespace, _)| namespace)
    }

    pub(crate) fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }

    /// Whether a watch of `namespace`, or of everything, covers this name.
    pub(crate) fn is_within(&self, namespace: Option<&str>) -> bool {
        namespace.is_none() || namespace == self.namespace()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_debug().fmt(f)
    }
}

/// Stands for one resource for as long as the engine runs, whichever version of it is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct KindId(pub(crate) u32);

/// A name among all kinds. Keys sort by kind, and then by namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) kind: KindId,
    pub(crate) name: Name,
}

impl Key {
    /// No later than any key of this kind in `namespace`, or in all.
    pub(crate) fn first(kind: KindId, namespace: Option<&str>) -> Self {
        Self { kind, name: Name::new(namespace, "") }
    }

    pub(crate) fn is_within(&self, kind: KindId, namespace: Option<&str>) -> bool {
        self.kind == kind && self.name.is_within(namespace)
    }
}
