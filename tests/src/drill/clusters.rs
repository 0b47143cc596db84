//! The example `secret-exporter`, while the cluster that it copies to is in trouble.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use hearken_testkit::{ControlPlane, Kubeconfig};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde_json::{Value, json};

use super::Sheet;
use crate::{Lab, Process, eventually, until};

/// More than the workers, and more than one cluster's share of the slow pool.
const MANY: usize = 270;

pub(super) async fn second_cluster_outage(sheet: Sheet) -> Result<()> {
    let second = Lab::builder().private(ControlPlane::builder()).without_crd().start();
    let (lab, there) = tokio::try_join!(Lab::start(), second)?;
    let operator = start(&lab).await?;
    put_kubeconfig(&lab, "prod", &there.kubeconfig()).await?;
    put(&lab, "db", json!({ "password": "first" })).await?;
    export(&lab, "db", "db", "prod").await?;
    copied(&there, "first").await?;
    sheet.step("A Secret is copied to a second control plane.");

    there.plane().stop_apiserver().await?;
    put(&lab, "db", json!({ "password": "second" })).await?;
    let edited = Instant::now();
    in_good_health(&operator, say(&lab, 1, "prod is unreachable")).await?;
    sheet.time("the Export says that its cluster is unreachable", edited, Instant::now(), 3.0);
    in_good_health(&operator, async { Ok(there.plane().start_apiserver().await?) }).await?;
    let returned = Instant::now();
    copied(&there, "second").await?;
    sheet.time("the edit is copied after the cluster's return", returned, Instant::now(), 5.0);

    let token = there.account().token().await?;
    there.token().revoke().await?;
    sheet.step("The second cluster revokes the token.");
    put(&lab, "db", json!({ "password": "third" })).await?;
    in_good_health(&operator, say(&lab, 1, "prod rejects the credentials")).await?;
    put_kubeconfig(&lab, "prod", &there.kubeconfig().token(token.expose())).await?;
    let rotated = Instant::now();
    copied(&there, "third").await?;
    sheet.time("the edit is copied after the new token is stored", rotated, Instant::now(), 2.0);

    let peer = there.plane().peer().await?;
    let moved = there.kubeconfig().server(peer.url()).token(token.expose());
    put_kubeconfig(&lab, "prod", &moved).await?;
    until("it turns to the new server", || {
        let log = operator.log().into_iter();
        log.skip_while(|line| !line.contains(&peer.url())).any(|line| line.contains("is available"))
    })
    .await?;
    peer.etcd_link().freeze_all();
    sheet.step("The kubeconfig moves to another API server, which then loses its etcd.");
    put(&lab, "db", json!({ "password": "fourth" })).await?;
    in_good_health(&operator, say(&lab, 1, "cannot reach etcd")).await?;
    peer.etcd_link().heal();
    let healed = Instant::now();
    copied(&there, "fourth").await?;
    sheet.time("the edit is copied after etcd's return", healed, Instant::now(), 5.0);

    exports(&lab).delete("db", &Default::default()).await?;
    copied(&there, None).await?;
    let log = operator.log().join("\n");
    ensure!(
        !log.contains(token.expose()) && !log.contains(there.token().expose()),
        "a token is logged"
    );
    operator.stop().await
}

pub(super) async fn black_holed_cluster(sheet: Sheet) -> Result<()> {
    let (lab, healthy, lost) =
        tokio::try_join!(Lab::start(), Lab::start(), Lab::builder().tcp_proxy().start())?;
    let operator = start(&lab).await?;
    put_kubeconfig(&lab, "healthy", &healthy.kubeconfig()).await?;
    put_kubeconfig(&lab, "lost", &lost.kubeconfig()).await?;
    put(&lab, "db", json!({ "password": "first" })).await?;
    export(&lab, "db", "db", "healthy").await?;
    // Each looks for an old copy, and then waits for its source.
    let create = async |index| export(&lab, &format!("many-{index}"), "absent", "lost").await;
    stream::iter(0..MANY).map(create).buffer_unordered(8).try_collect::<()>().await?;
    say(&lab, MANY, "there is no Secret").await?;

    lost.tcp_proxy().freeze_all();
    let text = lost.kubeconfig().to_yaml()?;
    put(&lab, "lost", json!({ "value": text, "note": "this wakes all its readers" })).await?;
    sheet.step(format!("One cluster goes silent, as {MANY} calls turn to it."));
    put(&lab, "db", json!({ "password": "second" })).await?;
    let edited = Instant::now();
    in_good_health(&operator, copied(&healthy, "second")).await?;
    sheet.time("an edit is copied to another cluster", edited, Instant::now(), 2.0);
    in_good_health(&operator, say(&lab, MANY, "lost is unreachable")).await?;
    sheet.time("all say that their cluster is unreachable", edited, Instant::now(), 18.0);

    lost.tcp_proxy().heal();
    let healed = Instant::now();
    in_good_health(&operator, say(&lab, MANY, "there is no Secret")).await?;
    sheet.time("all have reached it again", healed, Instant::now(), 8.0);
    operator.stop().await
}

async fn start(lab: &Lab) -> Result<Process> {
    lab.install(&lab.program("secret-exporter")).await?.launch().start().await
}

/// Fails if the operator is unready or not alive at any time while `work` runs.
async fn in_good_health(operator: &Process, work: impl Future<Output = Result<()>>) -> Result<()> {
    let watch = async {
        loop {
            operator.probes().expect("/readyz").await?;
            operator.probes().expect("/livez").await?;
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    };
    tokio::select! {
        done = work => done,
        failed = watch => failed,
    }
}

async fn put(lab: &Lab, name: &str, data: Value) -> Result<()> {
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name }, "stringData": data,
    });
    Ok(lab.plane().apply(lab.namespace(), &secret).await.map(drop)?)
}

async fn put_kubeconfig(lab: &Lab, name: &str, kubeconfig: &Kubeconfig) -> Result<()> {
    put(lab, name, json!({ "value": kubeconfig.to_yaml()? })).await
}

fn exports(lab: &Lab) -> Api<DynamicObject> {
    let kind = GroupVersionKind::gvk("exporter.example.com", "v1", "Export");
    Api::namespaced_with(lab.client(), lab.namespace(), &ApiResource::from_gvk(&kind))
}

async fn export(lab: &Lab, name: &str, secret: &str, cluster: &str) -> Result<()> {
    let export = serde_json::from_value(json!({
        "apiVersion": "exporter.example.com/v1", "kind": "Export", "metadata": { "name": name },
        "spec": { "secret": secret, "cluster": cluster },
    }))?;
    Ok(exports(lab).create(&Default::default(), &export).await.map(drop)?)
}

/// Waits until the conditions of this many Exports have `text`.
async fn say(lab: &Lab, count: usize, text: &str) -> Result<()> {
    eventually(format!("{count} Exports say {text:?}"), || async {
        // A long list, asked for without a pause, would take the cores from the operator.
        tokio::time::sleep(Duration::from_millis(count as u64)).await;
        let all = exports(lab).list(&Default::default()).await?;
        let saying = all.iter().filter(|it| it.data["status"].to_string().contains(text));
        Ok((saying.count() == count).then_some(()))
    })
    .await
}

/// Waits until the copy has this password, or with none until there is no copy.
async fn copied(there: &Lab, password: impl Into<Option<&str>>) -> Result<()> {
    // A new client, since the server may have been restarted.
    let secrets = Api::<Secret>::namespaced(there.plane().client(), there.namespace());
    let wanted = password.into();
    eventually(format!("the copy is {wanted:?}"), || async {
        let found = secrets.get_opt("db").await?.and_then(|copy| copy.data?.remove("password"));
        Ok((found.as_ref().map(|it| &it.0[..]) == wanted.map(str::as_bytes)).then_some(()))
    })
    .await
}
