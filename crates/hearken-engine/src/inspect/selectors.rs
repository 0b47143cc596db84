//! Whether the cluster supports the handlers' field selectors.

use hearken_registry::Filter;
use kube_client::Client;

use super::{InspectError, Inspector, objects};
use crate::{cluster::unsupported_fields, handler::Callback, model::Served};

impl Inspector<'_> {
    /// One sentence for each field that some handler selects by, and the cluster does not.
    pub(super) async fn unsupported_fields(&self, client: &Client) -> Vec<String> {
        let mut refusals = Vec::new();
        for kind in &self.kinds {
            let filters = Vec::from_iter(kind.users().map(|handler| &handler.filter));
            refusals.extend(self.refusals(client, kind, &filters).await);
        }
        refusals
    }

    /// Fails if the server would refuse the watch of this kind, so that no handler would run.
    pub(super) async fn check_selector(
        &self,
        client: &Client,
        kind: &Served<Callback>,
    ) -> Result<(), InspectError> {
        let refusals = self.refusals(client, kind, &[&kind.selector]).await;
        if refusals.is_empty() { Ok(()) } else { Err(InspectError(refusals.join("; "))) }
    }

    async fn refusals(
        &self,
        client: &Client,
        kind: &Served<Callback>,
        filters: &[&Filter],
    ) -> Vec<String> {
        if filters.iter().all(|filter| filter.selected_fields().next().is_none()) {
            return Vec::new();
        }
        // Our rights may end with the namespaces that are served.
        let served = objects::served(&self.setup.namespaces, client).await.unwrap_or_default();
        unsupported_fields(client, kind, served.first().and_then(Option::as_deref), filters).await
    }
}
