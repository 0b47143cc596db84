//! The look at the deployed replicas that comes before `--standalone` or `--take-over`.
//!
//! It ignores an installation that serves only other namespaces, unless the operator handles a
//! cluster-scoped kind.
//!
//! `--take-over` exits if the search fails. If it cannot tell which namespace is right, it asks for
//! `--lease-namespace`.
//!
//! `--standalone` exits if it finds a Lease being renewed, and names the holder. If the server does
//! not answer, it warns and starts. It looks only once.

use hearken_engine::Engine;
use hearken_lease::{Search, SearchError};
use kube_client::Client;

use crate::{Operator, RunError};

impl Operator {
    /// Refuses to run standalone beside a leader, and finds the Leases that a take-over must hold.
    pub(crate) async fn meet_deployed(
        &mut self,
        engine: Engine,
        client: &Client,
        on_stall: impl Fn(),
    ) -> Result<Engine, RunError> {
        // The API server calls the deployed replicas, and two managers would fight over the configurations.
        #[cfg(feature = "webhook")]
        if self.replicas.take_over && self.webhooks.take().is_some() {
            tracing::info!("the webhooks are left to the deployed replicas");
        }
        let seeks_leases = self.replicas.take_over && self.replicas.namespace.is_none();
        if !self.needs_one_worker(&engine) || !(self.standalone || seeks_leases) {
            return Ok(engine);
        }
        let mut found = self.search(client).run().await;
        if let Ok(found) = &mut found {
            let disjoint = engine.disjoint(client, found.scopes());
            found.exclude(&disjoint.await);
        }
        if seeks_leases {
            let refusal = |error: SearchError| RunError::Replicas { error: error.into() };
            self.replicas.namespace =
                found.map_err(refusal)?.to_take_over().await.map_err(refusal)?;
            if self.replicas.namespace.is_none() {
                tracing::warn!(
                    "found no Leases to take over; a deployment that is standalone must be scaled to zero"
                );
            }
            return Ok(engine);
        }
        match async { found?.running().await }.await {
            Ok(None) => {}
            Ok(Some(running)) => {
                let error = format!(
                    "cannot run standalone, or every call would run twice: {running}; \
                     use --take-over to have the deployed replicas stand by"
                );
                return Err(RunError::Replicas { error: error.into() });
            }
            // Its watches will say what is wrong with the way to the server, and go on trying.
            Err(error) => {
                on_stall();
                tracing::warn!("cannot tell whether a leader is at work, and starting anyway");
                tracing::debug!("{error}");
            }
        }
        Ok(engine)
    }

    /// A deployment keeps its Leases in its Pods' namespace, which this process cannot know.
    fn search(&self, client: &Client) -> Search {
        let search = Search::new(client.clone(), self.lease_home(client), &self.name);
        let search = search.timings(self.replicas.timings);
        if self.replicas.namespace.is_some() {
            return search;
        }
        let served = self.namespaces.literal().unwrap_or_default();
        search.everywhere(served.into_iter().chain([client.default_namespace()]))
    }
}
