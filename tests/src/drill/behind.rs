//! No request fails, and yet the watch is not current.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use hearken_testkit::{ControlPlane, Fault, Matcher, Permission};
use kube::{ResourceExt as _, api::DynamicObject};
use serde_json::json;
use tokio::time::sleep;

use super::{Sheet, pages::ballast};
use crate::{Alarm, Lab, PATIENCE, Process, Widgets, until};

/// 40 MiB of edits meet a link of 1 MB/s.
pub(super) async fn slow_link(sheet: Sheet) -> Result<()> {
    const EDITS: i64 = 80;
    let lab = Lab::builder().tcp_proxy().start().await?;
    let widgets = lab.widgets();
    widgets.create_from("a", ballast(512 << 10)).await?;
    let operator = lab.operator().args(["--style", "observe"]).start().await?;
    operator.called("create", "a", 1).await?;
    let alarm = Alarm::arm(&operator, "behind", &["widgets", "behind"]).await?;

    lab.tcp_proxy().throttle(1_000_000);
    let began = Instant::now();
    let edit = async {
        let mut stored = Vec::new();
        for size in 2..2 + EDITS {
            widgets.resize("a", size).await?;
            stored.push((size, Instant::now()));
        }
        Ok(stored)
    };
    let (stored, raised) = tokio::try_join!(edit, alarm.raised())?;
    sheet.time("the alarm is raised", began, raised.at, 15.0);

    // An edit may arrive a moment before its call, so the gauge is held to the calls of a bit later.
    let mut worst = Duration::ZERO;
    loop {
        let (asked, staleness) = (Instant::now(), staleness(&operator).await?);
        sleep(Duration::from_secs(1)).await;
        let seen = operator.calls().iter().filter_map(|call| call.size).max();
        let Some((_, at)) = stored.iter().find(|(size, _)| Some(*size) > seen) else { break };
        let lag = asked.saturating_duration_since(*at);
        ensure!(staleness >= lag, "it is {lag:?} behind, and the gauge says {staleness:?}");
        ensure!(began.elapsed() < 2 * PATIENCE, "it never catches up");
        worst = worst.max(lag);
    }
    sheet.figure("the longest lag", worst.as_secs_f64(), None, "s");
    let last = operator.called("update", "a", 1 + EDITS).await?;
    sheet.time("the last edit is handled", began, last.at, None);
    sheet.time("and then it is ready", last.at, alarm.cleared().await?, 8.0);
    Ok(())
}

/// The operator's API server loses etcd, while another takes writes. Its watches still end on time.
pub(super) async fn server_without_storage(sheet: Sheet) -> Result<()> {
    let rights = [Permission::new("lab.example.com", "widgets", ["list", "watch"])];
    let lab = Lab::builder().private(ControlPlane::builder()).rights(rights).start().await?;
    let peer = lab.plane().peer().await?;
    lab.widgets().create("a", 1).await?;
    let launch = lab.operator().args(["--style", "observe"]);
    let operator = launch.kubeconfig(lab.kubeconfig().server(peer.url())).start().await?;
    operator.called("create", "a", 1).await?;
    let alarm = Alarm::arm(&operator, "behind", &["widgets", "behind", "storage"]).await?;

    peer.etcd_link().freeze_all();
    let cut = Instant::now();
    lab.widgets().resize("a", 2).await?;
    sheet.time("the alarm is raised", cut, alarm.raised().await?.at, 15.0);
    let (lag, staleness) = (cut.elapsed(), staleness(&operator).await?);
    ensure!(staleness >= lag, "it is {lag:?} behind, and the gauge says {staleness:?}");
    ensure!(operator.history("a") == ["create 1"], "the server was not cut off");

    peer.etcd_link().heal();
    let healed = Instant::now();
    let call = operator.called("update", "a", 2).await?;
    sheet.time("afterwards, the edit is handled", healed, call.at, 5.0);
    sheet.time("and it is ready", healed, alarm.cleared().await?, 8.0);
    Ok(())
}

/// etcd is restored, takes edits, and passes the operators' cursors before they reconnect. One edit
/// gets a lower version than its object had, and the other the very same.
pub(super) async fn restore_passes_the_cursor(sheet: Sheet) -> Result<()> {
    let lab = Lab::builder().private(ControlPlane::builder()).balancer().start().await?;
    let (plane, widgets) = (lab.plane(), lab.widgets());
    let handler = lab.operator().standalone().start().await?;
    let observer = lab.operator().args(["--style", "observe"]).start().await?;
    let handle = async |name, size| {
        widgets.handled(name, size).await?;
        observer.called(if size == 1 { "create" } else { "update" }, name, size).await
    };
    for name in ["lower", "same"] {
        widgets.create(name, 1).await?;
        handle(name, 1).await?;
    }
    lab.writes_settled().await?;
    let snapshot = plane.snapshot().await?;

    // Room for what the server writes as it starts again.
    let elsewhere = Widgets::new(lab.client(), "default");
    elsewhere.create_many("filler", 60, json!({ "spec": { "size": 1 } })).await?;
    for name in ["lower", "same"] {
        widgets.resize(name, 2).await?;
        handle(name, 2).await?;
    }
    lab.writes_settled().await?;
    let held = version(&widgets.handled("same", 2).await?)?;

    let outage = lab.balancer().inject(Matcher::any(), Fault::status(502));
    plane.restore(&snapshot).await?;
    // New clients, since the old one's connections died with the server.
    let widgets = Widgets::new(plane.client(), lab.namespace());
    let elsewhere = Widgets::new(plane.client(), "default");
    widgets.resize("lower", 3).await?;
    let mut now = version(&elsewhere.create("filler", 0).await?)?;
    let mut fill_to = async |goal| {
        while now < goal {
            now = version(&elsewhere.resize("filler", now).await?)?;
        }
        anyhow::Ok(())
    };
    fill_to(held - 1).await?;
    let reused = version(&widgets.resize("same", 3).await?)?;
    // Only a goal, since a write of the server's own can take the number.
    sheet.figure("the reused version is off by", reused.abs_diff(held) as f64, 0.0, "");
    fill_to(held + 50).await?;

    outage.lift();
    let returned = Instant::now();
    for (operator, who) in [(&handler, "a handler"), (&observer, "an observer")] {
        for name in ["lower", "same"] {
            let call = operator.called("update", name, 3).await?;
            sheet.time(&format!("{who} sees the edit of {name:?}"), returned, call.at, 15.0);
        }
        operator.ready().await?;
    }
    widgets.all_handled().await?;
    // If the handler reconnects first, its writes bring the observer up to date before any audit.
    let warnings = || [handler.warnings(), observer.warnings()].concat();
    let relisted = || warnings().iter().any(|line| line.contains("was restored"));
    until("the log tells of the restore", relisted).await
}

async fn staleness(operator: &Process) -> Result<Duration> {
    let seconds = operator.probes().metrics().await?.sum("hearken_watch_staleness_seconds", &[]);
    Ok(Duration::from_secs_f64(seconds.context("there is no staleness gauge")?))
}

fn version(object: &DynamicObject) -> Result<i64> {
    Ok(object.resource_version().context("a stored object has no version")?.parse()?)
}
