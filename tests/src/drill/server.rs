//! The server itself goes away, goes back in time, or lacks the kind.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use hearken_testkit::{ControlPlane, Permission};
use kube::{ResourceExt as _, api::DynamicObject};
use serde_json::json;

use super::Sheet;
use crate::{Alarm, Lab, Widgets, throughout, widget_crd};

pub(super) async fn etcd_restore(sheet: Sheet) -> Result<()> {
    let lab = Lab::builder().private(ControlPlane::builder()).start().await?;
    let (plane, widgets) = (lab.plane(), lab.widgets());
    let operator = lab.operator().standalone().start().await?;
    widgets.create("a", 1).await?;
    let is_recorded = |widget: &DynamicObject| {
        widget.data["status"]["size"] == 1 && !widget.annotations().is_empty()
    };
    widgets.wait_until("a", "is handled and recorded", is_recorded).await?;
    let snapshot = plane.snapshot().await?;

    // The cursor must end up so far ahead that the server's own writes do not overtake it.
    let elsewhere = Widgets::new(lab.client(), "default");
    elsewhere.create_many("filler", 200, json!({ "spec": { "size": 1 } })).await?;
    widgets.resize("a", 2).await?;
    let cursor = version(&widgets.handled("a", 2).await?)?;

    plane.restore(&snapshot).await?;
    let returned = Instant::now();
    // A new client, since the old one's connections died with the server.
    let widgets = Widgets::new(plane.client(), lab.namespace());
    let edit = version(&widgets.resize("a", 3).await?)?;
    ensure!(edit < cursor, "version {edit} is not behind {cursor}, so the restore hid nothing");
    let call = operator.called("update", "a", 3).await?;
    sheet.time("an edit is handled after the server's return", returned, call.at, 15.0);
    widgets.handled("a", 3).await?;
    operator.ready().await.map(drop)
}

fn version(object: &DynamicObject) -> Result<u64> {
    Ok(object.resource_version().context("a stored object has no version")?.parse()?)
}

pub(super) async fn outage_with_watch_cache(sheet: Sheet) -> Result<()> {
    outage(sheet, true).await
}

pub(super) async fn outage_without_watch_cache(sheet: Sheet) -> Result<()> {
    outage(sheet, false).await
}

async fn outage(sheet: Sheet, watch_cache: bool) -> Result<()> {
    let settings = ControlPlane::builder().watch_cache(watch_cache);
    let lab = Lab::builder().private(settings).start().await?;
    let operator = lab.operator().standalone().start().await?;
    // Longer than two windows.
    operator.stays_ready(Duration::from_secs(12)).await.context("an empty kind raised an alarm")?;
    ensure!(operator.warnings().is_empty(), "an empty kind caused a warning");

    let alarm = Alarm::arm(&operator, "network", &["widgets", "connection failed"]).await?;
    lab.plane().stop_apiserver().await?;
    let stopped = Instant::now();
    sheet.time("the alarm is raised", stopped, alarm.raised().await?.at, 8.0);
    let probes = operator.probes();
    throughout(Duration::from_secs(5), || async {
        ensure!(!probes.get("/readyz").await?.passed(), "it is ready without a server");
        probes.expect("/livez").await
    })
    .await?;

    lab.plane().start_apiserver().await?;
    let returned = Instant::now();
    let widgets = Widgets::new(lab.plane().client(), lab.namespace());
    let (ready, _) = tokio::try_join!(alarm.cleared(), widgets.create("a", 1))?;
    sheet.time("after the server's return, it is ready", returned, ready, 5.0);
    sheet.time(
        "and a Widget is handled",
        returned,
        operator.called("create", "a", 1).await?.at,
        5.0,
    );
    widgets.handled("a", 1).await.map(drop)
}

/// The operator starts before its CRD exists, and may not list CRDs.
pub(super) async fn late_crd(sheet: Sheet) -> Result<()> {
    let rights = [Permission::new("lab.example.com", "*", ["*"])];
    let settings = Lab::builder().private(ControlPlane::builder()).without_crd();
    let lab = settings.rights(rights).start().await?;
    let operator = lab.operator().standalone().spawn()?;
    let alarm = Alarm::from_start(&operator, "not_found", &["widgets.lab.example.com", "CRD"]);
    sheet.time("the alarm is raised", operator.started_at(), alarm.raised().await?.at, 8.0);
    operator.probes().expect("/livez").await?;

    lab.plane().install_crd(&widget_crd()).await?;
    let installed = Instant::now();
    sheet.time("once the CRD exists, it is ready", installed, alarm.cleared().await?, 5.0);
    lab.widgets().create("a", 1).await?;
    lab.widgets().handled("a", 1).await.map(drop)
}
