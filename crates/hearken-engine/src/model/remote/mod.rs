//! The Secret that leads to another cluster.

mod kubeconfig;

use std::fmt::{self, Display};

use hearken_registry::check_namespace;
use hearken_watch::RawObject;
use k8s_openapi::api::core::v1::Secret;
use kube_core::ApiResource;

use super::{Name, Obstacle, Type, Unavailable};

/// A cause may quote a stranger's server.
const CAUSE_BYTES: usize = 512;

/// What tells one cluster from another. Two Secrets never share a client, whatever they hold.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClusterSecret {
    pub(crate) name: Name,
    /// `None` stands for the usual ones.
    pub(crate) key: Option<String>,
}

impl ClusterSecret {
    pub(crate) fn kind() -> Type {
        Type::new(&ApiResource::erase::<Secret>(&()), true)
    }

    /// `namespace` is the one that was asked for, or else the object's.
    pub(crate) fn new(namespace: &str, name: &str, key: Option<&str>) -> Result<Self, String> {
        check_namespace(namespace)?;
        if name.is_empty() || name.contains('/') {
            return Err(format!("no Secret has a name such as {name:?}"));
        }
        Ok(Self { name: Name::new(Some(namespace), name), key: key.map(str::to_owned) })
    }

    /// The kubeconfig in what a read of the Secret has found.
    pub(crate) fn kubeconfig(&self, found: Option<&RawObject>) -> Result<Vec<u8>, Unavailable> {
        let secret = found.ok_or_else(|| self.missing())?;
        let data = secret.decode::<Secret>().map(|it| it.data.unwrap_or_default());
        let data = data.map_err(|_| "its data is not base64".to_owned());
        data.and_then(|data| kubeconfig::find(data, self.key.as_deref()))
            .map_err(|cause| self.unavailable(Obstacle::Invalid, cause))
    }

    pub(crate) fn missing(&self) -> Unavailable {
        self.unavailable(Obstacle::Invalid, "it does not exist")
    }

    pub(crate) fn unavailable(&self, obstacle: Obstacle, cause: impl Display) -> Unavailable {
        let (name, cause) = (&self.name, cause.to_string());
        let cause = &cause[..cause.floor_char_boundary(CAUSE_BYTES)];
        let message = match obstacle {
            Obstacle::Invalid => format!("Secret {name} gives no usable kubeconfig: {cause}"),
            Obstacle::Unreachable => format!("{self} is unreachable: {cause}"),
            Obstacle::Unauthorized => format!("{self} rejects the credentials: {cause}"),
            Obstacle::Busy => format!("{self} is busy: {cause}"),
        };
        Unavailable { obstacle, message }
    }
}

impl Display for ClusterSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the cluster of Secret {}", self.name)
    }
}
