//! What an operator's owner asks without starting it: which rights it needs, whether it has them,
//! what it would do, what is in trouble, and how to take it out again.

mod access;
mod conditions;
mod escalation;
mod explain;
mod migrate;
mod objects;
mod overlap;
mod plan;
mod rehearsal;
mod release;
mod rights;
mod selectors;
mod status;

use std::{collections::BTreeSet, fmt, sync::Arc};

pub use escalation::Escalation;
pub(crate) use explain::{Page, Target, read};
use hearken_registry::Kind;
use kube_client::Client;
pub use migrate::{Migration, OldVersion};
pub(crate) use overlap::disjoint;
pub use plan::{ObjectPlan, PlannedCall};
pub use release::{Release, Released};
pub use rights::{Right, Rights};
pub use status::{ObjectState, ObjectStatus};

use crate::{
    cluster::offers,
    handler::{Callback, Setup},
    model::Served,
    topology::Resolver,
};

/// A question about the cluster that could not be answered. Its text holds the whole cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InspectError(String);

impl InspectError {
    fn cannot(what: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self(format!("cannot {what}: {cause}"))
    }
}

/// An engine's handlers, with their kinds resolved. It never calls a handler.
pub struct Inspector<'a> {
    setup: &'a Setup,
    kinds: Vec<Arc<Served<Callback>>>,
    problems: BTreeSet<String>,
    absent: BTreeSet<String>,
}

/// The kinds that are given by name or category, which only a cluster can resolve.
pub(crate) fn named_kinds(setup: &Setup) -> BTreeSet<String> {
    let kinds = setup.registry.handlers().iter().map(|handler| &handler.kind);
    kinds.filter(|kind| !matches!(kind, Kind::Exact(..))).map(Kind::to_string).collect()
}

impl<'a> Inspector<'a> {
    pub(crate) async fn new(
        setup: &'a Setup,
        client: Option<&Client>,
    ) -> Result<Self, InspectError> {
        let named = Vec::from_iter(named_kinds(setup)).join(", ");
        let unresolved = |cause: &dyn fmt::Display| {
            InspectError::cannot(format_args!("discover {named}, given by name"), cause)
        };
        let offers = match client {
            _ if named.is_empty() => Vec::new(),
            Some(client) => offers(client).await.map_err(|failure| unresolved(&failure))?,
            None => return Err(unresolved(&"that takes a cluster")),
        };
        let resolution = Resolver::default().resolve(setup.registry.handlers(), Ok(&offers));
        let kinds = resolution
            .kinds
            .into_iter()
            .map(|it| setup.serve(it.id, it.resource, it.scope, it.handlers));
        Ok(Self {
            setup,
            kinds: kinds.map(Arc::new).collect(),
            problems: resolution.problems.into_values().flatten().collect(),
            absent: resolution.absent,
        })
    }

    /// Why some required handlers are left out: their kind could not be resolved.
    pub fn problems(&self) -> impl Iterator<Item = &str> {
        self.problems.iter().map(String::as_str)
    }

    /// The same for optional handlers.
    pub fn absent(&self) -> impl Iterator<Item = &str> {
        self.absent.iter().map(String::as_str)
    }
}

impl fmt::Debug for Inspector<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inspector").field("problems", &self.problems).finish_non_exhaustive()
    }
}
