//! A watch falls silent, and nothing closes it.

use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use hearken_testkit::{Fault, Impact, Matcher, Permission, TcpProxy};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, ResourceExt as _};
use serde_json::json;

use super::Sheet;
use crate::{Lab, LabBuilder, Process, eventually, full_lists};

/// One response stalls on a connection that still carries another.
pub(super) async fn stalled_response(sheet: Sheet) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let operator = lab.scenario("labelled").start().await?;
    let balancer = lab.balancer();
    let connection = |plural| async move {
        let watch = Matcher::watch().resource(plural);
        balancer.wait_for_open(&watch, 1).await?;
        let last = balancer.requests().into_iter().rfind(|request| watch.matches(request));
        last.map(|request| request.connection()).context("no watch was recorded")
    };
    let shared = connection("secrets").await? == connection("configmaps").await?;
    ensure!(shared, "the two watches do not share a connection");
    sheet.step("The operator watches labelled Secrets and ConfigMaps over one connection.");

    let lists = balancer.count(&full_lists());
    let secrets = Matcher::watch().resource("secrets").including_open().times(1);
    balancer.inject(secrets, Fault::stall()).wait_for_hits(1).await?;
    let stalled = Instant::now();
    sheet.step("The Secrets' response stalls. One object of each kind is created.");
    for (kind, name) in [("Secret", "secret"), ("ConfigMap", "map")] {
        let metadata = json!({ "name": name, "labels": { "findme": "yes" } });
        let object = json!({ "apiVersion": "v1", "kind": kind, "metadata": metadata });
        lab.plane().apply(lab.namespace(), &object).await?;
    }
    let map = operator.called("create", "map", None).await?;
    sheet.time("the ConfigMap is handled", stalled, map.at, 1.0);
    let secret = operator.called("create", "secret", None).await?;
    sheet.time("the Secret is handled", stalled, secret.at, 8.0);
    ensure!(balancer.count(&full_lists()) == lists, "the stall caused a relist");
    sheet.step("The watch resumed where it was, with no relist.");
    Ok(())
}

/// A NAT forgets the connections.
pub(super) async fn frozen_connections(sheet: Sheet) -> Result<()> {
    let lab = deployments_only().tcp_proxy().start().await?;
    let operator = lab.scenario("containers").start().await?;
    let fault = "The TCP connections freeze: bytes vanish, and nothing is closed.";
    survive(&sheet, &lab, &operator, fault, 1, || lab.tcp_proxy().freeze_open()).await
}

/// The same over HTTP/1.1, where the pool holds further dead connections.
pub(super) async fn frozen_connections_http1(sheet: Sheet) -> Result<()> {
    let lab = deployments_only().start().await?;
    let balancer = lab.plane().http1_balancer().await?;
    let proxy = TcpProxy::start(balancer.address()).await?;
    let kubeconfig = lab.kubeconfig().server(proxy.url());
    let operator = lab.scenario("containers").kubeconfig(kubeconfig).start().await?;

    // Writes that overlap take a connection each, and leave it in the pool.
    let hold = balancer.inject(Matcher::write(), Fault::delay_request(crate::PATIENCE));
    let names = ["one", "two", "three"];
    for name in names {
        deploy(&lab, name, "v1").await?;
    }
    hold.wait_for_hits(names.len()).await?;
    hold.lift();
    for name in names {
        recorded(&lab, name, "v1").await?;
    }
    let fault = "A watch's connection freezes, and so do the idle ones in the pool.";
    survive(&sheet, &lab, &operator, fault, names.len(), || proxy.freeze_open()).await
}

/// A balancer loses its upstream, yet goes on answering pings.
pub(super) async fn frozen_upstream(sheet: Sheet) -> Result<()> {
    let lab = deployments_only().balancer().start().await?;
    let operator = lab.scenario("containers").start().await?;
    let fault = "A load balancer loses its upstream, but still answers HTTP/2 pings.";
    survive(&sheet, &lab, &operator, fault, 1, || lab.balancer().freeze_upstream()).await
}

fn deployments_only() -> LabBuilder {
    Lab::builder().rights([
        Permission::new("apps", "deployments", ["get", "list", "watch", "patch"]),
        Permission::new("", "events", ["create"]),
    ])
}

async fn survive(
    sheet: &Sheet,
    lab: &Lab,
    operator: &Process,
    fault: &str,
    connections: usize,
    freeze: impl Fn() -> Impact,
) -> Result<()> {
    deploy(lab, "web", "v1").await?;
    recorded(lab, "web", "v1").await?;

    let hit = freeze().connections();
    let frozen = Instant::now();
    ensure!(hit >= connections, "only {hit} connections were frozen");
    sheet.step(format!("{fault} A Deployment's image is changed."));
    deploy(lab, "web", "v2").await?;
    let sees_it = |call: &crate::Call| call.is("update", "web") && call.line["image"] == "v2";
    let call = operator.nth_call("the field handler sees the new image", 1, sees_it).await?;
    sheet.time("the field handler runs", frozen, call.at, 8.0);
    recorded(lab, "web", "v2").await?;
    sheet.time("its write lands, with no second wait", call.at, Instant::now(), 1.0);
    ensure!(operator.count(sees_it) == 1, "the field handler ran again");
    Ok(())
}

async fn deploy(lab: &Lab, name: &str, image: &str) -> Result<()> {
    let labels = json!({ "app": name });
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": { "name": name, "annotations": { "lab.example.com/watched": "yes" } },
        "spec": {
            "selector": { "matchLabels": labels },
            "template": {
                "metadata": { "labels": labels },
                "spec": { "containers": [{ "name": "main", "image": image }] },
            },
        },
    });
    lab.plane().apply(lab.namespace(), &deployment).await?;
    Ok(())
}

/// Waits until the operator's baseline on the Deployment holds `image`.
async fn recorded(lab: &Lab, name: &str, image: &str) -> Result<()> {
    let deployments = Api::<Deployment>::namespaced(lab.client(), lab.namespace());
    let field = format!(r#""image":"{image}""#);
    eventually(format!("the operator has recorded {image} on {name}"), || async {
        let deployment = deployments.get(name).await?;
        let state = deployment.annotations().get("lab.example.com/hearken-state");
        Ok(state.is_some_and(|state| state.contains(&field)).then_some(()))
    })
    .await
}
