//! One page of a list, in which no object can spoil another.

use hearken_json::Malformed;
use hearken_watch::{DecodeError, RawObject};
use kube_core::{ApiResource, ListMeta};
use serde_json::json;

use crate::model::Failure;

pub(super) struct Page {
    pub(super) items: Vec<Result<RawObject, DecodeError>>,
    /// The token for the next page. Empty on the last one.
    pub(super) next: String,
}

impl Page {
    pub(super) fn read(body: &[u8], resource: &ApiResource) -> Result<Self, Failure> {
        let body = hearken_json::text(body);
        let list = hearken_json::members(&body).map_err(malformed)?;
        let metadata = list.get("metadata").unwrap_or(&"{}");
        let metadata: ListMeta = hearken_json::from_str(metadata).map_err(Failure::other)?;
        // Go writes an empty slice as `null`.
        let items = list.get("items").filter(|items| **items != "null").unwrap_or(&"[]");

        // Items of built-in kinds come without their type, and those of a metadata list with
        // another. Of two equal keys, the later one counts.
        let types =
            json!({ "apiVersion": resource.api_version, "kind": resource.kind }).to_string();
        let typed = |item: &str| {
            let item = [item.strip_suffix('}').unwrap_or(item), ",", &types[1..]].concat();
            RawObject::from_json(item.as_bytes())
        };
        let items = hearken_json::elements(items).map_err(malformed)?.into_iter().map(typed);
        Ok(Self { items: items.collect(), next: metadata.continue_.unwrap_or_default() })
    }

    /// Takes the objects out. As in a watch, one that cannot be named is left out.
    pub(super) fn objects(&mut self) -> impl Iterator<Item = RawObject> {
        let warn = |error: &DecodeError| tracing::warn!("skipping an object: {error}");
        self.items.drain(..).filter_map(move |item| item.inspect_err(warn).ok())
    }
}

fn malformed(fault: Malformed) -> Failure {
    Failure::other(format_args!("the response is malformed from column {}", fault.column()))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::apps::v1::ControllerRevision;

    use super::*;

    #[test]
    fn each_item_gets_its_type_whatever_the_others_hold() {
        let deep = r#"{"f:a":"#.repeat(500) + "{}" + &"}".repeat(500);
        let body = format!(
            r#"{{"metadata":{{"continue":"t"}},"items":[
                {{"metadata":{{"name":"reserved"}},"data":{{"$serde_json::private::RawValue":"x"}}}},
                {{"metadata":{{"name":"{}"}}}},
                {{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1",
                  "metadata":{{"name":"deep","managedFields":[{{"fieldsV1":{deep}}}]}}}}
            ]}}"#,
            "long".repeat(20_000)
        );
        let resource = ApiResource::erase::<ControllerRevision>(&());
        let mut page = Page::read(body.as_bytes(), &resource).unwrap();
        let objects = Vec::from_iter(page.objects());
        assert_eq!(Vec::from_iter(objects.iter().map(RawObject::name)), ["reserved", "deep"]);
        for object in objects {
            assert!(
                object.json().ends_with(r#""apiVersion":"apps/v1","kind":"ControllerRevision"}"#)
            );
        }
        assert_eq!(page.next, "t");
    }
}
