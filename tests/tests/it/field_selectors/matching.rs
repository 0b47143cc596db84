//! The operator and the server must mean the same by a selector.

use hearken_registry::{Filter, Object};
use hearken_tests::{Lab, Result};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Event, Node, Pod, ReplicationController, Secret},
    events::v1::Event as NewEvent,
};
use kube::{
    Api, ResourceExt as _,
    api::{ApiResource, DynamicObject, ListParams, TypeMeta},
};
use serde_json::{Value, json};

use super::{api, crd, has_selectable_fields, patch_status, pod, put_custom};
use crate::support::resource;

/// Syntax of selectors and of URLs.
const ODD: &str = r"a,metadata.name!=b\&watch=1 #é";

/// Compares, for `=` and for `!=`, what the server selects with what a filter accepts. Each case
/// is a field, a value, and how many objects have it, so that no case can pass for being empty.
async fn compare(
    api: Api<DynamicObject>,
    resource: &ApiResource,
    cases: &[(&str, &str, usize)],
) -> Result<()> {
    let mut all = api.list(&ListParams::default()).await?.items;
    let ApiResource { api_version, kind, .. } = resource.clone();
    let types = TypeMeta { api_version, kind };
    all.iter_mut().for_each(|object| object.types = Some(types.clone()));
    for &(field, value, count) in cases {
        let (mut equal, mut unequal) = <(Filter, Filter)>::default();
        equal.select_field(field.parse()?, value);
        unequal.select_field_not(field.parse()?, value);
        for (filter, count) in [(equal, count), (unequal, all.len() - count)] {
            let selector = filter.field_selector().unwrap();
            let selected = api.list(&ListParams::default().fields(&selector)).await?;
            let selected = Vec::from_iter(selected.iter().map(|it| it.name_any()));
            let accepts = |it: &&DynamicObject| filter.accepts(&Object::new(json!(it))).unwrap();
            let accepted = Vec::from_iter(all.iter().filter(accepts).map(|it| it.name_any()));
            assert_eq!((&accepted, accepted.len()), (&selected, count), "{selector}");
        }
    }
    Ok(())
}

async fn put(lab: &Lab, of: &ApiResource, name: &str, document: Value) -> Result<()> {
    lab.plane().apply(lab.namespace(), &DynamicObject::new(name, of).data(document)).await?;
    Ok(())
}

#[tokio::test]
async fn the_built_in_kinds_match_as_they_do_on_the_server() -> Result<()> {
    let lab = Lab::start().await?;
    let compare = async |of: &ApiResource, cases: &[(&str, &str, usize)]| {
        compare(api(&lab, of), of, cases).await
    };

    let pods = ApiResource::erase::<Pod>(&());
    let mut spec = pod("", "a")["spec"].take();
    spec["hostNetwork"] = json!(true);
    put(&lab, &pods, "hosted", json!({ "spec": spec })).await?;
    put(&lab, &pods, "plain", json!({ "spec": pod("", "")["spec"] })).await?;
    patch_status(&lab, &pods, "hosted", json!({ "podIPs": [{ "ip": "10.0.0.1" }] })).await?;
    let cases = [
        ("metadata.name", "plain", 1),
        ("metadata.namespace", lab.namespace(), 2),
        ("spec.nodeName", "a", 1),
        ("spec.nodeName", "A", 0),
        ("spec.nodeName", "", 1),
        ("spec.host", "a", 1),
        ("spec.hostNetwork", "true", 1),
        ("spec.hostNetwork", "false", 1),
        ("spec.hostNetwork", "", 0),
        ("spec.restartPolicy", "Always", 2),
        ("spec.schedulerName", "default-scheduler", 2),
        ("spec.serviceAccountName", "", 2),
        ("status.phase", "Pending", 2),
        ("status.podIP", "10.0.0.1", 1),
        // Which is why selecting by it is a mistake.
        ("status.podIPs", "", 2),
        ("status.nominatedNodeName", "", 2),
    ];
    compare(&pods, &cases).await?;

    let mut template = json!({ "metadata": { "labels": { "a": "b" } }, "spec": spec });
    let controllers = ApiResource::erase::<ReplicationController>(&());
    put(&lab, &controllers, "idle", json!({ "spec": { "template": template } })).await?;
    compare(&controllers, &[("status.replicas", "0", 1)]).await?;

    let jobs = ApiResource::erase::<Job>(&());
    template["spec"]["restartPolicy"] = json!("Never");
    for name in ["done", "new"] {
        put(&lab, &jobs, name, json!({ "spec": { "template": template } })).await?;
    }
    patch_status(&lab, &jobs, "done", json!({ "succeeded": 1 })).await?;
    compare(&jobs, &[("status.successful", "1", 1), ("status.successful", "0", 1)]).await?;

    let secrets = ApiResource::erase::<Secret>(&());
    put(&lab, &secrets, "odd", json!({ "type": ODD })).await?;
    put(&lab, &secrets, "prefix", json!({ "type": "a" })).await?;
    compare(&secrets, &[("type", ODD, 1), ("type", "a", 1)]).await?;

    let events = ApiResource::erase::<Event>(&());
    let about = json!({ "kind": "Pod", "name": "plain", "namespace": lab.namespace() });
    for (name, source) in [("old", "kubelet"), ("new", "")] {
        let event = json!({
            "involvedObject": about, "reason": name,
            "source": { "component": source }, "reportingComponent": "agent",
        });
        put(&lab, &events, name, event).await?;
    }
    let cases = [
        ("source", "kubelet", 1),
        ("source", "agent", 1),
        ("reportingComponent", "agent", 2),
        ("involvedObject.name", "plain", 2),
        ("reason", "old", 1),
    ];
    compare(&events, &cases).await?;
    let cases = [("regarding.name", "plain", 2), ("reportingController", "agent", 2)];
    compare(&ApiResource::erase::<NewEvent>(&()), &cases).await
}

/// No other test makes Nodes.
#[tokio::test]
async fn a_node_is_schedulable_unless_it_says_otherwise() -> Result<()> {
    let (lab, nodes) = (Lab::start().await?, ApiResource::erase::<Node>(&()));
    put(&lab, &nodes, "cordoned", json!({ "spec": { "unschedulable": true } })).await?;
    put(&lab, &nodes, "open", json!({})).await?;
    let cases = [("spec.unschedulable", "true", 1), ("spec.unschedulable", "false", 1)];
    compare(Api::all_with(lab.client(), &nodes), &nodes, &cases).await
}

#[tokio::test]
async fn a_custom_resource_matches_as_it_does_on_the_server() -> Result<()> {
    let (lab, marbles) = (Lab::start().await?, resource("Marble"));
    let selectable = has_selectable_fields(&lab).await?;
    lab.plane().install_crd(&crd("Marble", selectable)).await?;
    let large = 9_007_199_254_740_993_i64;
    for (name, spec) in [
        ("bare", json!({})),
        ("full", json!({ "color": ODD, "size": large, "on": true })),
        ("negative", json!({ "color": "1", "size": -1 })),
        ("zero", json!({ "color": "", "size": 0, "on": false })),
    ] {
        put_custom(&lab, "Marble", name, spec).await?;
    }
    let large = large.to_string();
    let cases = [
        ("metadata.name", "bare", 1),
        ("spec.color", ODD, 1),
        ("spec.color", "1", 1),
        ("spec.color", "", 2),
        ("spec.size", &large, 1),
        ("spec.size", "-1", 1),
        ("spec.size", "0", 1),
        ("spec.size", "", 1),
        ("spec.on", "true", 1),
        ("spec.on", "false", 1),
        ("spec.on", "", 2),
    ];
    compare(api(&lab, &marbles), &marbles, if selectable { &cases } else { &cases[..1] }).await
}
