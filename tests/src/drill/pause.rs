//! A pause of the whole operator outlasts its replicas, and loses nothing.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kube::ResourceExt as _;
use serde_json::json;

use super::{
    Sheet,
    replicas::{holds, pair},
};
use crate::Lab;

pub(super) async fn paused_pair_fails_over(sheet: Sheet) -> Result<()> {
    const NEW: usize = 10;
    let lab = Lab::start().await?;
    let (widgets, (leader, standby)) = (lab.widgets(), pair(&lab).await?);
    for name in ["same", "edited", "deleted"] {
        widgets.create(name, 1).await?;
        widgets.handled(name, 1).await?;
    }
    widgets.create_from("slow", json!({ "spec": { "size": 1, "behave": "slow" } })).await?;
    leader.called("create", "slow", 1).await?;

    let asked = Instant::now();
    let said = lab.operator().args(["pause", "--reason", "etcd is moving"]).stdout().await?;
    sheet.time("`pause` has waited for a call of 2 s", asked, Instant::now(), 3.0);
    ensure!(said.contains("is paused\n"), "no replica has confirmed: {said}");
    sheet.step("The operator is paused. Widgets are created, edited and deleted.");
    let calls_before = leader.calls().len();
    widgets.create_many("new", NEW, json!({ "spec": { "size": 1 } })).await?;
    widgets.resize("edited", 2).await?;
    widgets.delete("deleted").await?;
    let versions = async || {
        let all = widgets.api().list(&Default::default()).await?;
        anyhow::Ok(Vec::from_iter(all.iter().map(|widget| widget.resource_version())))
    };
    let before = versions().await?;
    leader.stays_ready(Duration::from_secs(1)).await?;

    leader.stop().await?;
    holds(&standby, 1).await?;
    sheet.step("The leader has stopped, and the standby holds the Lease.");
    standby.stays_ready(Duration::from_secs(1)).await?;
    standby.probes().expect("/livez").await?;
    standby.logged(&["paused", "etcd is moving"]).await?;
    let paused = async || anyhow::Ok(standby.probes().metrics().await?.sum("hearken_paused", &[]));
    ensure!(paused().await? == Some(1.0), "no metric says that it is paused");
    ensure!(leader.calls().len() == calls_before, "the leader went on: {:?}", leader.calls());
    ensure!(standby.calls().is_empty(), "the new leader made calls: {:?}", standby.calls());
    ensure!(versions().await? == before, "a paused replica wrote to a Widget");

    let resumed = Instant::now();
    lab.operator().arg("resume").stdout().await?;
    let changes = |call: &crate::Call| call.handler != "resume";
    let last = standby.nth_call("every change is handled", NEW + 2, changes).await?;
    sheet.time("after `resume`, it has started on every change", resumed, last.at, 3.0);
    widgets.gone("deleted").await?;
    widgets.all_handled().await?;
    ensure!(paused().await? == Some(0.0), "the metric says that it is still paused");
    standby.stop().await?;

    let made = standby.calls().into_iter().filter(changes);
    let mut made = Vec::from_iter(made.map(|call| format!("{} {}", call.handler, call.name)));
    made.sort();
    let owed = (0..NEW).map(|index| format!("create new-{index}"));
    let owed = Vec::from_iter(owed.chain(["delete deleted".into(), "update edited".into()]));
    ensure!(made == owed, "it was to make the calls {owed:?}, and made {made:?}");
    Ok(())
}
