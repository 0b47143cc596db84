//! Work that moves away from a living replica: to a laptop, from a deaf one, or past a hung call.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hearken_testkit::{Fault, Matcher, Permission};
use serde_json::json;

use super::{
    Sheet,
    replicas::{holds, pair},
};
use crate::{Lab, Launch, Process, Signal, eventually, throughout};

/// So many that each of two replicas with four shards has some.
const WIDGETS: usize = 8;

async fn metric(replica: &Process, name: &str) -> Result<f64> {
    Ok(replica.probes().metrics().await?.sum(name, &[]).unwrap_or_default())
}

/// One replica behind the lab's balancer, if it has one, and one that is not. They share the shards.
async fn deployment(lab: &Lab, shards: u32) -> Result<[Process; 2]> {
    let launch = lab.operator().args(["--shards", &shards.to_string()]);
    let first = launch.start().await?;
    holds(&first, shards).await?;
    let second = launch.kubeconfig(lab.kubeconfig().server(lab.plane().url())).start().await?;
    holds(&second, shards / 2).await?;
    lab.widgets().create_many("w", WIDGETS, json!({ "spec": { "size": 1 } })).await?;
    lab.widgets().all_handled().await?;
    Ok([first, second])
}

/// Resizes every Widget, and returns when these replicas had started on the last of them.
async fn edit_all(lab: &Lab, size: i64, replicas: &[&Process]) -> Result<Instant> {
    for index in 0..WIDGETS {
        lab.widgets().resize(&format!("w-{index}"), size).await?;
    }
    let last = eventually(format!("all are updated to size {size}"), || async {
        let calls = replicas.iter().flat_map(|replica| replica.calls());
        let updates = calls.filter(|call| call.handler == "update" && call.size == Some(size));
        let times = Vec::from_iter(updates.map(|call| call.at));
        ensure!(times.len() <= WIDGETS, "{WIDGETS} edits took {} calls", times.len());
        Ok(times.iter().copied().max().filter(|_| times.len() == WIDGETS))
    });
    let last = last.await?;
    lab.widgets().all_handled().await?;
    Ok(last)
}

pub(super) async fn laptop_takes_over(sheet: Sheet) -> Result<()> {
    let lab = Lab::start().await?;
    take_over(sheet, &lab, 1, lab.operator()).await
}

/// The laptop has other shards and namespaces, and by default would keep its Leases elsewhere.
pub(super) async fn laptop_takes_over_shards(sheet: Sheet) -> Result<()> {
    let lab = Lab::start().await?;
    let other = lab.plane().namespace("other").await?;
    lab.account().grant(&other, [Permission::all()]).await?;
    let laptop = lab.operator().args(["--shards", "3", "-n", &other]);
    take_over(sheet, &lab, 4, laptop.kubeconfig(lab.kubeconfig().namespace(&other))).await
}

async fn take_over(sheet: Sheet, lab: &Lab, shards: u32, laptop: Launch) -> Result<()> {
    let [a, b] = deployment(lab, shards).await?;
    let deployed_calls = || a.calls().len() + b.calls().len();
    for (size, signal, how, goal) in
        [(2, Signal::TERM, "stop", 1.0), (4, Signal::KILL, "kill", 17.0)]
    {
        let laptop = laptop.clone().arg("--take-over").start().await?;
        let before = deployed_calls();
        let first = laptop.nth_call("the laptop resumes a Widget", 1, |_| true).await?;
        sheet.time(
            &format!("before a {how}, the laptop works"),
            laptop.started_at(),
            first.at,
            2.0,
        );
        edit_all(lab, size, &[&laptop]).await?;
        for replica in [&a, &b] {
            replica.logged(&["standing by", "--take-over"]).await?;
            replica.stays_ready(Duration::from_secs(1)).await?;
            ensure!(metric(replica, "hearken_taken_over").await? == 1.0, "no metric says why");
        }
        ensure!(deployed_calls() == before, "a deployed replica worked beside the laptop");

        let ended = laptop.signal(signal)?;
        laptop.exited().await?;
        let back = edit_all(lab, size + 1, &[&a, &b]).await?;
        sheet.time(&format!("after a {how}, the deployment has handled all"), ended, back, goal);
    }
    let warnings = [a.warnings(), b.warnings()].concat();
    ensure!(warnings.is_empty(), "the deployed replicas complained: {warnings:#?}");
    Ok(())
}

fn deafen(lab: &Lab) {
    lab.balancer().inject(Matcher::watch().resource("widgets"), Fault::api_status(503));
}

pub(super) async fn deaf_leader(sheet: Sheet) -> Result<()> {
    deaf_replica(sheet, 1).await
}

pub(super) async fn deaf_shard_holder(sheet: Sheet) -> Result<()> {
    deaf_replica(sheet, 4).await
}

async fn deaf_replica(sheet: Sheet, shards: u32) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let [deaf, healthy] = deployment(&lab, shards).await?;
    deafen(&lab);
    let began = Instant::now();
    deaf.unready(&["watch/widgets"]).await?;
    let taken = edit_all(&lab, 2, &[&healthy]).await?;
    sheet.time("the healthy replica has handled all", began, taken, 30.0);
    deaf.logged(&["WARN", "handing over", "watch/widgets"]).await?;
    holds(&healthy, shards).await?;

    lab.balancer().heal();
    deaf.ready().await?;
    holds(&deaf, shards / 2).await
}

pub(super) async fn all_replicas_deaf(sheet: Sheet) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let leader = lab.operator().start().await?;
    holds(&leader, 1).await?;
    let standby = lab.operator().start().await?;
    let stays = || async {
        let [own, others] =
            [&leader, &standby].map(|it| metric(it, "hearken_shard_transitions_total"));
        ensure!((own.await?, others.await?) == (1.0, 0.0), "the Lease has moved");
        Ok(())
    };
    deafen(&lab);
    tokio::try_join!(leader.unready(&["watch/widgets"]), standby.unready(&["watch/widgets"]))?;
    // Longer than a deaf leader keeps its Lease beside a healthy standby.
    throughout(Duration::from_secs(14), stays).await?;
    lab.widgets().create("a", 1).await?;
    lab.balancer().heal();
    let healed = Instant::now();
    let call = leader.called("create", "a", 1).await?;
    sheet.time("after the fault, the same leader works", healed, call.at, 8.0);
    standby.ready().await?;
    stays().await
}

pub(super) async fn stop_with_hung_call(sheet: Sheet) -> Result<()> {
    let lab = Lab::start().await?;
    let (leader, standby) = pair(&lab).await?;
    lab.widgets().create_from("hung", json!({ "spec": { "size": 1, "behave": "hang" } })).await?;
    leader.called("create", "hung", 1).await?;
    let signalled = leader.signal(Signal::TERM)?;
    let cancels = async { leader.logged(&["cancelled work"]).await.map(|_| Instant::now()) };
    let (cancelled, again) = tokio::try_join!(cancels, standby.called("create", "hung", 1))?;
    sheet.time("the standby takes the hung object", signalled, again.at, 16.0);
    ensure!(cancelled < again.at, "the standby began while the call ran");
    ensure!(leader.exited().await?.success(), "the leader failed");
    // A Lease that had been left to expire would have had a holder all along.
    leader.logged(&["released the Lease"]).await.map(drop)
}
