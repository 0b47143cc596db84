use std::{
    collections::{BTreeMap, HashMap},
    mem,
};

use futures::{Stream, StreamExt, stream};
use kube_runtime::watcher;
use serde::de::DeserializeOwned;

use crate::{DecodeError, Event, RawObject};

/// Turns our events into typed ones that feed a stock `reflector` or `applier`.
///
/// The first list comes as `Init`, `InitApply` and `InitDone`, and all later differences as `Apply`
/// and `Delete`. An object that does not fit `K` is passed to `on_undecodable` and yields nothing,
/// so a store keeps its last good version until it is repaired or really deleted. No item is ever
/// an error; the `Result` is there because kube-runtime asks for it.
///
/// `Delete` needs a whole object, so the adapter keeps the compact JSON of each one that it yields.
pub fn into_watcher<K: DeserializeOwned>(
    events: impl Stream<Item = Event>,
    mut on_undecodable: impl FnMut(&RawObject, DecodeError),
) -> impl Stream<Item = watcher::Result<watcher::Event<K>>> {
    let mut held = HashMap::<Box<str>, RawObject>::new();
    let mut synced = false;
    // `reflector` ignores a `Delete` of what it has been given since `Init`, so those wait.
    let mut early_deletes = BTreeMap::<Box<str>, K>::new();

    let translate = move |event| {
        let mut decode = |object: &RawObject| {
            object.decode().map_err(|error| on_undecodable(object, error)).ok()
        };
        let (key, last): (Box<str>, Option<K>) = match event {
            Event::Applied { object, .. } => {
                let Some(typed) = decode(&object) else { return Vec::new() };
                early_deletes.remove(object.identity().key());
                held.insert(object.identity().key().into(), object);
                let wrap = if synced { watcher::Event::Apply } else { watcher::Event::InitApply };
                return vec![wrap(typed)];
            }
            Event::Deleted { object } => (object.identity().key().into(), decode(&object)),
            Event::Vanished { namespace, name, .. } => {
                (format!("{}/{name}", namespace.unwrap_or_default()).into(), None)
            }
            Event::Synced if !synced => {
                synced = true;
                let deletes =
                    mem::take(&mut early_deletes).into_values().map(watcher::Event::Delete);
                return [watcher::Event::InitDone].into_iter().chain(deletes).collect();
            }
            Event::Synced | Event::RolledBack => return Vec::new(),
        };
        let last_good = held.remove(&key);
        let Some(last) = last.or_else(|| last_good?.decode().ok()) else { return Vec::new() };
        if synced {
            return vec![watcher::Event::Delete(last)];
        }
        early_deletes.insert(key, last);
        Vec::new()
    };
    stream::iter([watcher::Event::Init]).chain(events.map(translate).flat_map(stream::iter)).map(Ok)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use kube_core::ObjectMeta;
    use kube_runtime::reflector;

    use super::*;

    #[tokio::test]
    async fn an_object_that_vanishes_during_the_first_list_leaves_the_store() {
        let metadata = ObjectMeta { name: Some("a".into()), ..ObjectMeta::default() };
        let object =
            RawObject::from_resource(&ConfigMap { metadata, ..ConfigMap::default() }).unwrap();
        let vanished = Event::Vanished { namespace: None, name: "a".into(), uid: String::new() };
        let events =
            stream::iter([Event::Applied { object, listed: true }, vanished, Event::Synced]);
        let (store, writer) = reflector::store::<ConfigMap>();
        assert_eq!(
            reflector(writer, into_watcher(events, |_, error| panic!("{error}"))).count().await,
            4
        );
        assert!(store.is_empty());
    }
}
