//! Warns of a field selector that would leave a handler silent while its watch is in order.

use std::convert::Infallible;

use hearken_watch::RawObject;

use super::{Runtime, watches::FeedTask};
use crate::{
    cluster::unsupported_fields,
    handler::Callback,
    model::{Name, Served, Version},
};

/// A field that only some handlers of a kind select by is not in the watch's selector. Had it a
/// typing error, the server would never get to say so. Only the kind's first feed asks.
pub(super) async fn check_unshared_fields(runtime: &Runtime, feed: &FeedTask) -> Infallible {
    let FeedTask { key, kind, .. } = feed;
    let unshared = Vec::from_iter(kind.users().map(|user| user.filter.without(&kind.selector)));
    if unshared.iter().any(|filter| filter.selected_fields().next().is_some()) {
        // Until it has been listed, the kind may lack its CRD.
        let is_first = runtime.work.until(|state| {
            let (first, feed) = state.topology.main_feeds(Some(kind.id)).next()?;
            (first != key || feed.listed).then_some(first == key)
        });
        if is_first.await {
            let (namespace, filters) = (key.namespace.as_deref(), Vec::from_iter(&unshared));
            for refusal in unsupported_fields(&runtime.connection, kind, namespace, &filters).await
            {
                tracing::warn!("{refusal}");
            }
        }
    }
    std::future::pending().await
}

/// Warns if the server has selected an object that the handlers pass over, and says whether it did.
/// An aggregated API may give a field any meaning, and we know only the object's JSON.
pub(super) fn warn_if_disputed(kind: &Served<Callback>, raw: &RawObject) -> bool {
    if !kind.is_handled() || kind.selector.selected_fields().next().is_none() {
        return false;
    }
    let objection = |Version { object, .. }| kind.selector.objection(&object).ok().flatten();
    let Some(why) = Version::parse(raw.clone()).ok().and_then(objection) else { return false };
    tracing::warn!(
        kind = kind.label.as_str(),
        object = Name::of(raw).to_string(),
        "the server selects an object whose JSON does not match, so no handler runs for it: {why}; \
         filter with `having` instead"
    );
    true
}
