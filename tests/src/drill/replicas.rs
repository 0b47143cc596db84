//! Several replicas: one leader at a time, a quick takeover, and shards that add up.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hearken_testkit::{Fault, Matcher, Permission};
use kube::ResourceExt as _;
use serde_json::json;

use super::Sheet;
use crate::{Lab, Process, Signal, eventually, throughout};

/// Longer than a slow handler, and than the longest pause between two tries of a write.
const AFTERMATH: Duration = Duration::from_secs(4);

/// A leader behind the lab's balancer, if it has one, and a standby that is not.
pub(super) async fn pair(lab: &Lab) -> Result<(Process, Process)> {
    let leader = lab.operator().start().await?;
    holds(&leader, 1).await?;
    let direct = lab.kubeconfig().server(lab.plane().url());
    Ok((leader, lab.operator().kubeconfig(direct).start().await?))
}

pub(super) async fn shards_held(replica: &Process) -> Result<Option<f64>> {
    Ok(replica.probes().metrics().await?.sum("hearken_shards_held", &[]))
}

pub(super) async fn holds(replica: &Process, shards: u32) -> Result<()> {
    eventually(format!("a replica holds {shards} shards"), || async {
        Ok((shards_held(replica).await? == Some(shards.into())).then_some(()))
    })
    .await
}

/// Leaves the leader in the middle of a call, whose result it will want to write.
async fn keep_busy(lab: &Lab, leader: &Process) -> Result<()> {
    lab.widgets().create_from("a", json!({ "spec": { "size": 1, "behave": "slow" } })).await?;
    leader.called("create", "a", 1).await.map(drop)
}

/// Edits the Widget, and returns when the standby started on that edit.
async fn standby_takes_an_edit(lab: &Lab, standby: &Process) -> Result<Instant> {
    lab.widgets().patch("a", json!({ "spec": { "size": 2, "behave": null } })).await?;
    let call = standby.nth_call("the standby handles the edit", 1, |call| call.size == Some(2));
    Ok(call.await?.at)
}

/// The old leader is back: it stands by, and has sent no write for a Widget since `since`.
async fn stands_by(lab: &Lab, old: &Process, since: Instant) -> Result<()> {
    old.ready().await?;
    let late = Matcher::write().resource("widgets").when(move |request| request.at() > since);
    throughout(AFTERMATH, || async {
        ensure!(lab.balancer().count(&late) == 0, "the old leader wrote after its Lease ended");
        Ok(())
    })
    .await?;
    ensure!(old.history("a") == ["create 1"], "the old leader went on: {:?}", old.history("a"));
    ensure!(shards_held(old).await? == Some(0.0), "the old leader still thinks that it leads");
    lab.widgets().handled("a", 2).await.map(drop)
}

pub(super) async fn leader_cut_off(sheet: Sheet) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (leader, standby) = pair(&lab).await?;
    // Refused rather than hung, so that it keeps trying to write for as long as it thinks it may.
    lab.balancer().inject(Matcher::write().path_contains("/status"), Fault::status(503));
    keep_busy(&lab, &leader).await?;
    lab.balancer().inject(Matcher::any(), Fault::status(503));
    lab.balancer().cut();
    let cut = Instant::now();

    let stops = async { leader.logged(&["cancelled work"]).await.map(|_| Instant::now()) };
    let (stopped, taken) = tokio::try_join!(stops, standby_takes_an_edit(&lab, &standby))?;
    sheet.time("the leader stops working", cut, stopped, 15.0);
    sheet.time("the new leader handles the edit", cut, taken, 17.0);
    ensure!(stopped < taken, "the standby started before the leader had stopped");
    lab.balancer().heal();
    stands_by(&lab, &leader, taken).await
}

pub(super) async fn leader_paused(sheet: Sheet) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (leader, standby) = pair(&lab).await?;
    keep_busy(&lab, &leader).await?;
    let paused = leader.signal(Signal::STOP)?;
    let taken = standby_takes_an_edit(&lab, &standby).await?;
    sheet.time("the new leader handles the edit", paused, taken, 17.0);
    leader.signal(Signal::CONT)?;
    leader.logged(&["cancelled work"]).await?;
    stands_by(&lab, &leader, taken).await
}

pub(super) async fn takeover_after_stop(sheet: Sheet) -> Result<()> {
    takeover(sheet, Signal::TERM, 1.0).await
}

pub(super) async fn takeover_after_kill(sheet: Sheet) -> Result<()> {
    takeover(sheet, Signal::KILL, 17.0).await
}

async fn takeover(sheet: Sheet, signal: Signal, goal: f64) -> Result<()> {
    const WIDGETS: usize = 10;
    let lab = Lab::start().await?;
    let (widgets, (leader, standby)) = (lab.widgets(), pair(&lab).await?);
    widgets.create_many("old", WIDGETS, json!({ "spec": { "size": 1 } })).await?;
    for index in 0..WIDGETS {
        let name = format!("old-{index}");
        let recorded = widgets.wait_until(&name, "is recorded as created", |widget| {
            widget.annotations().values().any(|state| state.contains(r#""done":true"#))
        });
        recorded.await?;
    }
    standby.stays_ready(Duration::from_secs(1)).await?;
    ensure!(standby.calls().is_empty(), "the standby made calls: {:?}", standby.calls());

    let ended = leader.signal(signal)?;
    let status = leader.exited().await?;
    ensure!(status.success() == (signal == Signal::TERM), "the leader ended with {status}");
    widgets.create("new", 1).await?;
    let call = standby.called("create", "new", 1).await?;
    sheet.time("the standby handles a new Widget", ended, call.at, goal);
    standby.nth_call("the others are resumed", WIDGETS, |call| call.handler == "resume").await?;
    widgets.handled("new", 1).await?;
    let others = standby.count(|call| call.handler != "resume") - 1;
    ensure!(others == 0, "the new leader repeated {others} calls");
    Ok(())
}

pub(super) async fn no_right_to_leases(sheet: Sheet) -> Result<()> {
    let lab = Lab::builder().rights([Permission::new("lab.example.com", "*", ["*"])]);
    let lab = lab.start().await?;
    lab.widgets().create("a", 1).await?;
    let operator = lab.operator().spawn()?;
    let words =
        ["apiGroups: [coordination.k8s.io]", "resources: [leases]", "verbs", "--standalone"];
    let answer = operator.unready(&words).await?;
    sheet.time("it names the missing rule", operator.started_at(), answer.at, 8.0);
    operator.logged(&words).await?;
    ensure!(operator.calls().is_empty(), "it worked without a Lease");

    let leases = Permission::new("coordination.k8s.io", "leases", ["*"]);
    lab.account().grant(lab.namespace(), [leases]).await?;
    lab.widgets().handled("a", 1).await?;
    operator.ready().await.map(drop)
}

pub(super) async fn replicas_disagree(sheet: Sheet) -> Result<()> {
    let lab = Lab::start().await?;
    let other = lab.plane().namespace("other").await?;
    lab.account().grant(&other, [Permission::all()]).await?;
    let sharded = |shards| lab.operator().args(["--shards", shards]);
    let first = sharded("2").start().await?;
    holds(&first, 2).await?;

    let wider = sharded("2").args(["--lease-namespace", lab.namespace(), "-n", &other]);
    for (what, launch, word) in
        [("shards", sharded("3"), "3 shards"), ("namespaces", wider, &other)]
    {
        let odd = launch.spawn()?;
        let answer = odd.unready(&["runs with 2 shards", word]).await?;
        sheet.time(&format!("one with other {what} says so"), odd.started_at(), answer.at, 8.0);
        lab.widgets().create(what, 1).await?;
        first.called("create", what, 1).await?;
        ensure!(shards_held(&odd).await? == Some(0.0), "one with other {what} took a shard");
        ensure!(odd.calls().is_empty(), "one with other {what} made calls");
        first.probes().expect("/readyz").await?;
        odd.stop().await?;
    }
    Ok(())
}

pub(super) async fn shard_speedup(sheet: Sheet) -> Result<()> {
    let one = slow_batch(1).await?;
    sheet.figure("one replica finishes the slow Widgets", one, None, "s");
    let three = slow_batch(3).await?;
    sheet.figure("three replicas on 12 shards do", three, None, "s");
    sheet.figure("which is this much of the time", 100.0 * three / one, 100.0 / 2.5, "%");
    Ok(())
}

async fn slow_batch(count: u32) -> Result<f64> {
    // Twenty waves for each of three replicas, so that a last, partly filled one counts for little.
    const WIDGETS: usize = 1920;
    let lab = Lab::start().await?;
    let launch = lab.operator().args(["--shards", "12"]);
    let replicas = futures::future::try_join_all((0..count).map(|_| launch.start())).await?;
    for replica in &replicas {
        holds(replica, 12 / count).await?;
    }
    let (start, slow) = (Instant::now(), json!({ "spec": { "size": 1, "behave": "slow" } }));
    lab.widgets().create_many("slow", WIDGETS, slow).await?;
    // Counting calls costs the server nothing, unlike listing all the Widgets again and again.
    let calls = || replicas.iter().map(|replica| replica.count(|_| true)).sum::<usize>();
    for part in (1..=6).map(|sixths| WIDGETS * sixths / 6) {
        crate::until(format!("{part} calls have started"), || calls() >= part).await?;
    }
    lab.widgets().all_handled().await?;
    ensure!(calls() == WIDGETS, "{WIDGETS} Widgets took {} calls", calls());
    Ok(start.elapsed().as_secs_f64())
}
