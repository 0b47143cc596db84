//! Which fields the server selects by. Discovery does not tell, so it takes a list.

use hearken_registry::Filter;
use kube_core::{DynamicObject, Request, Resource as _, params::ListParams};

use super::{Transport, send};
use crate::model::Served;

/// One sentence for each field of `filters` that the server refuses in a selector. Any other
/// failure is passed over, since whoever lists the kind meets it too.
pub(crate) async fn unsupported_fields<A>(
    client: &dyn Transport,
    kind: &Served<A>,
    namespace: Option<&str>,
    filters: &[&Filter],
) -> Vec<String> {
    let fields = filters.iter().flat_map(|filter| filter.selected_fields());
    let mut fields = Vec::from_iter(fields.map(ToString::to_string));
    fields.sort();
    fields.dedup();
    let path = DynamicObject::url_path(&kind.resource, namespace.filter(|_| kind.namespaced));
    let mut refusals = Vec::new();
    for field in fields {
        // The first object matches, so the server does not search.
        let params = ListParams::default().fields(&format!("{field}!=-")).limit(1);
        let Ok(request) = Request::new(&path).list_metadata(&params) else { continue };
        if send(client, request).await.is_err_and(|failure| failure.is(400)) {
            refusals.push(format!(
                "the cluster cannot select {kind} by {field}: check its spelling, add it to the \
                 CRD's selectableFields (Kubernetes 1.31 or later), or filter with `having` instead"
            ));
        }
    }
    refusals
}
