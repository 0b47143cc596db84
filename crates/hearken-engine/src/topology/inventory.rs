//! What a watch has told of, in a form that another's can be compared with.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher, Hash},
};

use hearken_watch::Event;

/// For the hash of each name, that of its uid and version. An object that has vanished has none
/// until the list ends, as it stays in the stores for that long.
type Objects = BTreeMap<u64, Option<u64>>;

/// Of each object it holds two hashes, and nothing that could be read.
#[derive(Default)]
pub(crate) struct Inventory(BTreeMap<String, Objects>);

impl Inventory {
    pub(crate) fn note(&mut self, event: &Event) {
        match event {
            Event::Applied { object, .. } => {
                let version = hash((object.uid(), object.resource_version()));
                self.within(object.namespace()).insert(hash(object.name()), Some(version));
            }
            Event::Deleted { object, .. } => {
                let objects = self.within(object.namespace());
                objects.remove(&hash(object.name()));
                if objects.is_empty() {
                    self.0.remove(object.namespace().unwrap_or_default());
                }
            }
            Event::Vanished { namespace, name, .. } => {
                self.within(namespace.as_deref()).insert(hash(name.as_str()), None);
            }
            Event::Synced => self.0.retain(|_, objects| {
                objects.retain(|_, version| version.is_some());
                !objects.is_empty()
            }),
            _ => {}
        }
    }

    /// Whether both have the same versions of the same objects in a namespace. Either watch can
    /// then go on where the other stops.
    pub(crate) fn agrees(&self, other: &Self, namespace: &str) -> bool {
        let ours = self.0.get(namespace);
        ours == other.0.get(namespace) && ours.is_none_or(|it| it.values().all(Option::is_some))
    }

    pub(crate) fn has_any(&self, namespace: &str) -> bool {
        self.0.contains_key(namespace)
    }

    fn within(&mut self, namespace: Option<&str>) -> &mut Objects {
        self.0.entry(namespace.unwrap_or_default().to_owned()).or_default()
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

#[cfg(test)]
mod tests {
    use hearken_watch::RawObject;
    use serde_json::json;

    use super::*;

    fn object(namespace: &str, version: &str) -> RawObject {
        let metadata =
            json!({ "namespace": namespace, "name": "w", "uid": "u", "resourceVersion": version });
        RawObject::from_resource(&json!({ "apiVersion": "v1", "kind": "W", "metadata": metadata }))
            .unwrap()
    }

    #[test]
    fn two_watches_agree_only_on_the_same_versions_and_not_amid_a_list() {
        let (mut own, mut shared) = <(Inventory, Inventory)>::default();
        shared.note(&Event::applied(object("other", "1"), true));
        assert!(own.agrees(&shared, "a"));
        for (event, agree_after_both) in [
            (Event::applied(object("a", "2"), true), true),
            (Event::applied(object("a", "3"), false), true),
            (Event::deleted(object("a", "4")), true),
            (Event::applied(object("a", "5"), false), true),
            (Event::vanished(Some("a"), "w", "u"), false),
            (Event::Synced, true),
        ] {
            own.note(&event);
            assert!(!own.agrees(&shared, "a"), "{event:?}");
            shared.note(&event);
            assert_eq!(own.agrees(&shared, "a"), agree_after_both, "{event:?}");
        }
        assert!(!shared.has_any("a") && shared.has_any("other"));
    }
}
