//! Which kind of object a handler is for.

use std::{
    any::{Any, TypeId},
    fmt,
};

use kube_core::{ApiResource, ClusterResourceScope, Resource, discovery::Scope};

/// The API server's own groups below `k8s.io`. Other groups there, such as the Gateway API's, are
/// custom.
const BUILT_IN: [&str; 16] = [
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "authentication",
    "authorization",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
];

/// Whether an API group is that of custom resources, and not one of Kubernetes' own.
pub fn is_custom_group(group: &str) -> bool {
    // The API server requires a dot in a custom group.
    group.contains('.') && !group.strip_suffix(".k8s.io").is_some_and(|it| BUILT_IN.contains(&it))
}

/// A kind of object: known exactly, or to be found through discovery.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// One resource at one version.
    Exact(ApiResource, Scope),
    /// A plural, singular, kind or short name, optionally followed by `.group` or
    /// `.version.group`, as kubectl takes them.
    Named(String),
    /// Every resource in a category, such as `all`.
    Category(String),
}

impl Kind {
    /// The kind of a Rust type, or `None` for types like `DynamicObject` that have no fixed one.
    pub fn of<K: Resource<Scope: 'static>>() -> Option<Self> {
        let fixed = (&() as &dyn Any).downcast_ref::<K::DynamicType>()?;
        let cluster = TypeId::of::<K::Scope>() == TypeId::of::<ClusterResourceScope>();
        let scope = if cluster { Scope::Cluster } else { Scope::Namespaced };
        Some(Self::Exact(ApiResource::erase::<K>(fixed), scope))
    }

    /// See [`Kind::Named`].
    pub fn named(name: impl Into<String>) -> Self {
        Self::Named(name.into())
    }

    /// See [`Kind::Category`].
    pub fn category(name: impl Into<String>) -> Self {
        Self::Category(name.into())
    }

    /// Whether it may stand for this group and kind. Only discovery can rule out one that is not exact.
    pub fn may_be(&self, group: &str, kind: &str) -> bool {
        match self {
            Self::Exact(resource, _) => resource.group == group && resource.kind == kind,
            Self::Named(_) | Self::Category(_) => true,
        }
    }

    pub(crate) fn mistake(&self) -> Option<String> {
        let odd =
            |text: &str| text.contains(|c: char| !c.is_ascii_alphanumeric() && !".-".contains(c));
        let (name, rest) = match self {
            Self::Exact(resource, _) => (&resource.plural, [&*resource.group, &*resource.version]),
            Self::Named(name) | Self::Category(name) => (name, [""; 2]),
        };
        let bad = name.is_empty() || odd(name) || rest.into_iter().any(odd);
        bad.then(|| {
            format!("bad kind {:?}: use a name like \"widgets.example.com\"", self.to_string())
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(resource, _) if resource.group.is_empty() => f.write_str(&resource.plural),
            Self::Exact(resource, _) => write!(f, "{}.{}", resource.plural, resource.group),
            Self::Named(name) => f.write_str(name),
            Self::Category(name) => write!(f, "category:{name}"),
        }
    }
}
