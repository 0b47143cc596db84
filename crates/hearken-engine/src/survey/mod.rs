//! What an operator's owner asks without starting it: which rights it needs, whether it has them,
//! what it would do, and how to take it out again.

mod access;
mod explain;
mod forecast;
mod objects;
mod release;
mod rights;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
};

pub use forecast::{ObjectPlan, PlannedCall};
use hearken_registry::Kind;
use kube_client::Client;
pub use rights::{Right, Rights};

use crate::{
    Engine,
    plan::{Resolved, group, offers, resolve},
};

/// A question about the cluster that could not be answered. Its text holds the whole cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SurveyError(String);

impl SurveyError {
    fn cannot(what: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self(format!("cannot {what}: {cause}"))
    }
}

/// An engine's handlers, with their kinds resolved. It never calls a handler.
pub struct Survey<'a> {
    engine: &'a Engine,
    kinds: Vec<Resolved>,
    problems: BTreeSet<String>,
    absent: BTreeSet<String>,
}

impl Engine {
    /// The kinds that are given by name or category, which only a cluster can resolve.
    #[doc(hidden)]
    pub fn named_kinds(&self) -> BTreeSet<String> {
        let kinds = self.registry.handlers().iter().map(|handler| &handler.kind);
        kinds.filter(|kind| !matches!(kind, Kind::Exact(..))).map(Kind::to_string).collect()
    }

    /// Resolves the handlers' kinds. The client is needed, and used, only if there are
    /// [`named_kinds`](Self::named_kinds).
    ///
    /// # Errors
    /// Discovery failed. A kind that the cluster lacks is among the [`Survey::problems`].
    #[doc(hidden)]
    pub async fn survey(&self, client: Option<&Client>) -> Result<Survey<'_>, SurveyError> {
        let named = Vec::from_iter(self.named_kinds()).join(", ");
        let unresolved = |cause: &dyn fmt::Display| {
            SurveyError::cannot(format_args!("discover {named}, given by name"), cause)
        };
        let offers = match client {
            _ if named.is_empty() => Vec::new(),
            Some(client) => offers(client).await.map_err(|failure| unresolved(&failure))?,
            None => return Err(unresolved(&"that takes a cluster")),
        };

        let handlers = self.registry.handlers();
        let (mut found, mut problems, mut absent) =
            (HashMap::new(), BTreeSet::new(), BTreeSet::new());
        for handler in handlers.iter().filter(|handler| !matches!(handler.kind, Kind::Exact(..))) {
            match resolve(&handler.kind, &offers) {
                Ok(matches) => found.extend([(handler.kind.clone(), matches)]),
                Err(why) if handler.optional => absent.extend([why]),
                Err(why) => problems.extend([why]),
            }
        }
        let mut clashes = BTreeMap::new();
        let kinds = group(handlers, &found, &mut clashes);
        problems.extend(clashes.into_values().flatten());
        Ok(Survey { engine: self, kinds, problems, absent })
    }
}

impl Survey<'_> {
    /// Why some required handlers are left out: their kind could not be resolved.
    pub fn problems(&self) -> impl Iterator<Item = &str> {
        self.problems.iter().map(String::as_str)
    }

    /// The same for optional handlers.
    pub fn absent(&self) -> impl Iterator<Item = &str> {
        self.absent.iter().map(String::as_str)
    }
}

impl fmt::Debug for Survey<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Survey").field("problems", &self.problems).finish_non_exhaustive()
    }
}

fn label(kind: &Resolved) -> String {
    Kind::Exact(kind.resource.clone(), kind.scope.clone()).to_string()
}
