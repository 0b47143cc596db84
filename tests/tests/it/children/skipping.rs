//! A child that has not changed costs no request, whatever the server makes of it.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use hearken::{
    Context, Watchable,
    webhook::{Address, Denial, Mutate, Mutation, Review, Scope, SelfSigned, Webhooks},
};
use hearken_tests::{Lab, Result, eventually};
use k8s_openapi::api::{
    admissionregistration::v1::MutatingWebhookConfiguration,
    apps::v1::{Deployment, StatefulSet},
    core::v1::{ConfigMap, Secret, Service},
};
use kube::{Api, api::PostParams};
use serde::Serialize;
use serde_json::{Value, json};

use super::*;
use crate::support::*;

#[tokio::test]
async fn a_child_takes_one_call_and_one_request() -> Result<()> {
    let (lab, operator, journal) = set_up_recorded().await?;
    run(operator.on(applying::<ConfigMap>()), async {
        for value in ["first", "second"] {
            succeeds(&lab, children([map("a", json!({ "key": value }))])).await?;
            journal.next(&["call"]).await?;
            journal.quiet().await?;
            assert_eq!(requests(&lab, "configmaps"), ["PATCH a"], "for the {value} value");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_echo_of_a_child_does_not_end_a_backoff() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let handler = reconciler(|cx: Context| async move {
        note(&cx, "call");
        cx.apply_children([ConfigMap::default()]).await?;
        Err("no luck".into())
    });
    run(operator.on(handler.owns::<ConfigMap>().backoff(NEVER, NEVER)), async {
        ends(&lab, json!({}), &["failed", "no luck"]).await?;
        journal.next(&["call"]).await?;
        journal.quiet().await
    })
    .await
}

/// Applies `child`, and fails if it takes another request after that: when others change its
/// `status` or its labels, when its owner is edited, or after a restart. Gives it as stored.
async fn expect_rest<C>(lab: &Lab, child: Value, status: Option<Value>) -> Result<Value>
where
    C: Watchable<DynamicType = ()> + Serialize + Clone,
{
    let (objects, (operator, journal)) = (all::<C>(lab), operator(lab).await?);
    let plural = &objects.resource.plural;
    run(operator.on(applying::<C>()), async {
        succeeds(lab, children([child])).await?;
        journal.next(&["call"]).await?;
        assert_eq!(requests(lab, plural), ["PATCH a"]);
        if let Some(status) = status {
            objects.set_status("a", status).await?;
            journal.next(&["call"]).await?;
        }
        objects.patch("a", labels(json!({ "added-by": "somebody" }))).await?;
        journal.next(&["call"]).await?;
        again(lab, &["ok"]).await?;
        journal.next(&["call"]).await?;
        journal.quiet().await
    })
    .await?;
    assert_eq!(requests(lab, plural), NOTHING, "before the restart");
    run(successor(lab, &journal).await?.on(applying::<C>()), async {
        journal.next(&["call"]).await?;
        journal.quiet().await
    })
    .await?;
    assert_eq!(requests(lab, plural), NOTHING, "after the restart");
    objects.get("a").await
}

async fn recorded_lab() -> Result<Lab> {
    Lab::builder().balancer().start().await
}

fn one_replica() -> Option<Value> {
    Some(json!({ "replicas": 1 }))
}

/// The container of a Deployment that has come to rest.
async fn resting_container(lab: &Lab, deployment: Value) -> Result<Value> {
    let mut stored = expect_rest::<Deployment>(lab, deployment, one_replica()).await?;
    Ok(stored["spec"]["template"]["spec"]["containers"][0].take())
}

#[tokio::test]
async fn defaults_in_a_volume_claim_template_cause_no_write() -> Result<()> {
    let lab = recorded_lab().await?;
    let claim = json!({ "metadata": { "name": "data" }, "spec": {
        "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } },
    }});
    let set =
        merged(workload("a", json!({})), json!({ "spec": { "volumeClaimTemplates": [claim] } }));
    let stored = expect_rest::<StatefulSet>(&lab, set, one_replica()).await?;
    assert_eq!(stored["spec"]["volumeClaimTemplates"][0]["spec"]["volumeMode"], "Filesystem");
    Ok(())
}

#[tokio::test]
async fn defaults_in_a_field_ref_cause_no_write() -> Result<()> {
    let from = json!({ "fieldRef": { "fieldPath": "metadata.name" } });
    let deployment = workload("a", json!({ "env": [{ "name": "POD", "valueFrom": from }] }));
    let stored = resting_container(&recorded_lab().await?, deployment).await?;
    assert_eq!(stored["env"][0]["valueFrom"]["fieldRef"]["apiVersion"], "v1");
    Ok(())
}

#[tokio::test]
async fn a_default_in_the_key_of_a_list_item_causes_no_write() -> Result<()> {
    let lab = recorded_lab().await?;
    let ports =
        json!([{ "name": "tcp", "port": 53 }, { "name": "udp", "port": 53, "protocol": "UDP" }]);
    let service = json!({ "metadata": { "name": "a" }, "spec": { "ports": ports } });
    let status = json!({ "conditions": [{
        "type": "Seen", "status": "True", "reason": "Seen", "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }]});
    let stored = expect_rest::<Service>(&lab, service, Some(status)).await?;
    assert_eq!(stored["spec"]["ports"][0]["protocol"], "TCP");
    Ok(())
}

#[tokio::test]
async fn quantities_that_the_server_rewrites_cause_no_write() -> Result<()> {
    let limits = json!({ "cpu": "1000m", "memory": "0.5Gi" });
    let deployment = workload("a", json!({ "resources": { "limits": limits } }));
    let stored = resting_container(&recorded_lab().await?, deployment).await?;
    assert_eq!(stored["resources"]["limits"], json!({ "cpu": "1", "memory": "512Mi" }));
    Ok(())
}

#[tokio::test]
async fn empty_values_that_the_server_drops_cause_no_write() -> Result<()> {
    let container = json!({
        "args": [], "ports": [], "workingDir": "", "stdin": false, "resources": { "limits": {} },
        "env": [{ "name": "EMPTY", "value": "" }],
    });
    let pod = json!({ "hostNetwork": false, "nodeSelector": {}, "tolerations": [], "volumes": [] });
    let empty = json!({
        "metadata": { "finalizers": [] },
        "spec": {
            "minReadySeconds": 0, "strategy": {},
            "template": { "metadata": { "annotations": {} }, "spec": pod },
        },
        "status": {},
    });
    let deployment = merged(workload("a", container), empty);
    let stored = resting_container(&recorded_lab().await?, deployment).await?;
    assert_eq!((stored.get("args"), &stored["env"]), (None, &json!([{ "name": "EMPTY" }])));
    Ok(())
}

#[tokio::test]
async fn string_data_causes_no_write() -> Result<()> {
    let lab = recorded_lab().await?;
    let child = secret("a", json!({ "user": "me", "empty": "" }));
    let stored = expect_rest::<Secret>(&lab, child, None).await?;
    assert_eq!(stored["data"], json!({ "user": "bWU=", "empty": "" }));
    Ok(())
}

/// Runs `scenario` while a webhook makes a mutation of each write to the lab's Deployments.
async fn with_webhook(
    lab: &Lab,
    mutation: fn() -> Mutation,
    scenario: impl Future<Output = Result<Value>>,
) -> Result<Value> {
    let name = format!("{}.example.com", lab.namespace());
    let mutate = move |review: Review<Deployment>| async move {
        let seen = Mutation::merge(labels(json!({ "probed": "yes" })));
        Ok::<_, Denial>(if review.name() == "probe" { seen } else { mutation() })
    };
    let webhooks = Webhooks::new(&name)
        .namespace(lab.namespace())
        .scope(Scope::matching([lab.namespace()]))
        .listen(([127, 0, 0, 1], 0))
        .address(Address::url("https://127.0.0.1:0"))
        .certificates(SelfSigned::new("tls"))
        .on(Mutate::new("meddle", mutate));
    let deployments = Api::<Deployment>::namespaced(lab.client(), lab.namespace());
    let (probe, dry_run) =
        (typed(workload("probe", json!({}))), PostParams { dry_run: true, field_manager: None });
    let scenario = async {
        eventually("the webhook is in force", || async {
            let probed = deployments.create(&dry_run, &probe).await;
            Ok(probed.ok().and_then(|probed| probed.metadata.labels))
        })
        .await?;
        scenario.await
    };
    let mut outcome = None;
    webhooks.bind().await?.run(lab.client(), async { outcome = Some(scenario.await) }).await?;
    let configurations = Api::<MutatingWebhookConfiguration>::all(lab.client());
    configurations.delete(&name, &Default::default()).await?;
    outcome.expect("the webhook ended before it was asked to")
}

#[tokio::test]
async fn a_webhook_that_changes_one_of_our_fields_causes_no_write() -> Result<()> {
    let lab = recorded_lab().await?;
    let mirror =
        || Mutation::json_patch(json!([{ "op": "replace", "path": IMAGE, "value": "mirror/one" }]));
    let scenario = resting_container(&lab, workload("a", json!({})));
    assert_eq!(with_webhook(&lab, mirror, scenario).await?["image"], "mirror/one");
    Ok(())
}

#[tokio::test]
async fn a_webhook_that_stamps_each_request_causes_no_write() -> Result<()> {
    static STAMPS: AtomicU32 = AtomicU32::new(1);
    let lab = recorded_lab().await?;
    let stamp = || {
        Mutation::merge(annotations(json!({ "stamp": STAMPS.fetch_add(1, SeqCst).to_string() })))
    };
    let deployment = workload("a", json!({}));
    let scenario = expect_rest::<Deployment>(&lab, deployment, one_replica());
    // One stamp is for the operator's apply, and one for the test's label.
    assert_eq!(with_webhook(&lab, stamp, scenario).await?["metadata"]["annotations"]["stamp"], "2");
    Ok(())
}
