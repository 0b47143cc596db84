//! The names of kinds and objects, and what a request points at.

use std::fmt;

use percent_encoding::percent_decode_str;

use crate::{Request, admin::segment};

/// Stands for a run's own namespace wherever runs are compared.
pub(crate) const HOME: &str = "<namespace>";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Kind {
    pub(crate) group: String,
    pub(crate) plural: String,
}

/// An object's place. With an empty name, it is that of a collection.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) kind: Kind,
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) key: Key,
    pub(crate) version: String,
    pub(crate) subresource: Option<String>,
}

impl Kind {
    pub(crate) fn new(group: &str, plural: &str) -> Self {
        Self { group: group.into(), plural: plural.into() }
    }

    pub(crate) fn of(request: &Request) -> Option<Self> {
        Some(Self::new(request.group_version()?.0, request.resource()?))
    }

    pub(crate) fn is(&self, group: &str, plural: &str) -> bool {
        self.group == group && self.plural == plural
    }

    pub(crate) fn is_lease(&self) -> bool {
        self.is("coordination.k8s.io", "leases")
    }

    /// Events say what happened, and may repeat. Reviews are questions, and store nothing.
    pub(crate) fn is_state(&self) -> bool {
        let passing = ["events.k8s.io", "authentication.k8s.io", "authorization.k8s.io"];
        !self.is("", "events") && !passing.contains(&self.group.as_str())
    }
}

impl Key {
    /// This key as every run has it, whatever its own namespace is called.
    pub(crate) fn portable(&self, home: &str) -> Self {
        let namespace = self.namespace.as_ref().map(|namespace| namespace.replace(home, HOME));
        Self { kind: self.kind.clone(), namespace, name: self.name.replace(home, HOME) }
    }

    pub(crate) fn named(&self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self.clone() }
    }
}

impl Target {
    /// `None` for discovery, and for all else that is no resource.
    pub(crate) fn of(request: &Request) -> Option<Self> {
        let name = percent_decode_str(request.name().unwrap_or_default()).decode_utf8_lossy();
        let (kind, namespace) = (Kind::of(request)?, request.namespace().map(Into::into));
        Some(Self {
            key: Key { kind, namespace, name: name.into() },
            version: request.group_version()?.1.into(),
            subresource: request.subresource().map(Into::into),
        })
    }

    pub(crate) fn new(key: Key, version: &str) -> Self {
        Self { key, version: version.into(), subresource: None }
    }

    pub(crate) fn at(self, subresource: &str) -> Self {
        Self { subresource: Some(subresource.into()), ..self }
    }

    /// The path at which discovery describes its group and version.
    pub(crate) fn api_path(&self) -> String {
        match self.key.kind.group.as_str() {
            "" => format!("/api/{}", self.version),
            group => format!("/apis/{group}/{}", self.version),
        }
    }

    pub(crate) fn path(&self) -> String {
        let Key { kind, namespace, name } = &self.key;
        let mut segments = vec![self.api_path()];
        segments.extend(namespace.iter().map(|namespace| format!("namespaces/{namespace}")));
        segments.push(kind.plural.clone());
        segments.extend((!name.is_empty()).then(|| segment(name)));
        segments.extend(self.subresource.clone());
        segments.join("/")
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.plural)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        if !self.name.is_empty() {
            write!(f, "/{}", self.name.escape_debug())?;
        }
        match &self.namespace {
            Some(namespace) if namespace != HOME => write!(f, " in {namespace}"),
            _ => Ok(()),
        }
    }
}
