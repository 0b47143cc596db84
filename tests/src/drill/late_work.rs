//! Owed work that grows old, whatever holds it up: the operator must say so, and then catch up.

use std::{
    net::{Ipv4Addr, TcpListener},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use hearken_testkit::{Fault, Matcher};
use serde_json::json;
use tokio::time::sleep;

use super::Sheet;
use crate::{Alarm, Call, Lab, Obstacle, Process};

/// The default `queue_alarm`, and time to notice it.
const IN_TIME: f64 = 15.0;

fn writes() -> Matcher {
    Matcher::write().resource("widgets")
}

/// When the last of `count` creations began.
async fn all_created(operator: &Process, count: usize) -> Result<Instant> {
    let is_create = |call: &Call| call.handler == "create";
    Ok(operator.nth_call("every Widget is created", count, is_create).await?.at)
}

/// A leader stops with many slow creations waiting, and its heir has stood by.
pub(super) async fn backlog_left_to_a_standby(sheet: Sheet) -> Result<()> {
    let lab = Lab::start().await?;
    let leader = leader(&lab).await?;
    let heir = lab.operator().start().await?;
    leave_backlog(&lab, &leader).await?;
    heir_is_alarmed(&sheet, &heir, Instant::now()).await
}

/// The same, but the heir starts afterwards, and has only the objects to go by.
pub(super) async fn backlog_left_to_a_newcomer(sheet: Sheet) -> Result<()> {
    let lab = Lab::start().await?;
    leave_backlog(&lab, &leader(&lab).await?).await?;
    let heir = lab.operator().spawn()?;
    heir_is_alarmed(&sheet, &heir, heir.started_at()).await?;

    let edited = Instant::now();
    lab.widgets().resize("first", 2).await?;
    let call = heir.called("update", "first", 2).await?;
    sheet.time("a later edit passes the backlog", edited, call.at, 3.0);
    ensure!(heir.count(|call| call.handler == "create") < 800, "the edit waited for the backlog");
    Ok(())
}

async fn leader(lab: &Lab) -> Result<Process> {
    let leader = lab.operator().start().await?;
    lab.widgets().create("first", 1).await?;
    lab.widgets().handled("first", 1).await?;
    Ok(leader)
}

async fn leave_backlog(lab: &Lab, leader: &Process) -> Result<()> {
    let slow = json!({ "spec": { "size": 1, "behave": "slow" } });
    lab.widgets().create_many("slow", 900, slow).await?;
    leader.stop().await
}

async fn heir_is_alarmed(sheet: &Sheet, heir: &Process, since: Instant) -> Result<()> {
    let alarm = Alarm::from_start(heir, "queue", &["changes wait for a worker"]);
    sheet.time("the heir says that it is behind", since, alarm.raised().await?.at, IN_TIME);
    Ok(())
}

/// A policy denies the writes to every new Widget, for long enough that their own backoff is long.
pub(super) async fn policy_denies_many(sheet: Sheet) -> Result<()> {
    const WIDGETS: usize = 50;
    let lab = Lab::start().await?;
    let policy = Obstacle::policy(&lab).await?;
    let operator = lab.operator().standalone().start().await?;
    let alarm = Alarm::arm(&operator, "writes", &["cannot write", "frozen until Monday"]).await?;
    let began = Instant::now();
    lab.widgets().create_many("w", WIDGETS, Obstacle::widget()).await?;
    sheet.time("the denials are alarmed", began, alarm.raised().await?.at, IN_TIME);

    sleep(Duration::from_secs(7)).await;
    policy.remove().await?;
    let lifted = Instant::now();
    sheet.time("the last Widget starts", lifted, all_created(&operator, WIDGETS).await?, 5.0);
    alarm.cleared().await.map(drop)
}

/// A dead webhook fails the writes to many Widgets, which then share one backoff.
pub(super) async fn dead_webhook_on_many(sheet: Sheet) -> Result<()> {
    const WIDGETS: usize = 500;
    let lab = Lab::builder().balancer().start().await?;
    let webhook = Obstacle::dead_webhook(&lab).await?;
    let operator = lab.operator().standalone().start().await?;
    let alarm = Alarm::arm(&operator, "writes", &["cannot write", "dead-0.example.com"]).await?;
    let began = Instant::now();
    lab.widgets().create_many("w", WIDGETS, Obstacle::widget()).await?;
    sheet.time("the failures are alarmed", began, alarm.raised().await?.at, IN_TIME);
    crate::eventually("every Widget has failed", || async {
        let metrics = operator.probes().metrics().await?;
        let failing = metrics.sum("hearken_object_states", &["write_failing"]);
        Ok((failing == Some(WIDGETS as f64)).then_some(()))
    })
    .await?;

    let (from, before) = (Instant::now(), lab.balancer().count(&writes()));
    sleep(Duration::from_secs(5)).await;
    let rate = (lab.balancer().count(&writes()) - before) as f64 / from.elapsed().as_secs_f64();
    sheet.figure("failing requests", rate, 50.0, "/s");
    ensure!(rate < 50.0, "it sent {rate:.0} failing requests a second");

    webhook.remove().await?;
    let lifted = Instant::now();
    sheet.time("the last Widget starts", lifted, all_created(&operator, WIDGETS).await?, 10.0);
    alarm.cleared().await.map(drop)
}

/// Every write is answered with 429 and a long `Retry-After`.
pub(super) async fn throttled_writes(sheet: Sheet) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let operator = lab.operator().standalone().start().await?;
    let alarm = Alarm::arm(&operator, "writes", &["cannot write", "429"]).await?;
    let throttle = lab.balancer().inject(writes(), Fault::too_many_requests(8));
    let began = Instant::now();
    lab.widgets().create("a", 1).await?;
    sheet.time("429 is alarmed", began, alarm.raised().await?.at, IN_TIME);
    let (tries, allowed) = (throttle.hits() as u64, 1 + began.elapsed().as_secs() / 8);
    ensure!(tries <= allowed, "it tried {tries} times, against the server's wish");
    throttle.lift();
    lab.widgets().handled("a", 1).await?;
    alarm.cleared().await.map(drop)
}

/// Three hung webhooks make a write take 30 s, of the 34 that the server allows.
pub(super) async fn slow_admission(sheet: Sheet) -> Result<()> {
    let (lab, silent) =
        (Lab::builder().balancer().start().await?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
    let webhooks = Obstacle::hung_webhooks(&lab, 3, silent.local_addr()?).await?;
    let operator = lab.operator().standalone().start().await?;
    let alarm = Alarm::arm(&operator, "writes", &["widgets", "has not answered"]).await?;
    let began = Instant::now();
    lab.widgets().create_from("a", Obstacle::widget()).await?;
    sheet.time("the slow write is alarmed", began, alarm.raised().await?.at, IN_TIME);

    // The write that is under way keeps its webhooks, and the later ones are spared.
    webhooks.remove().await?;
    let call = operator.called("create", "a", 1).await?;
    sheet.time("it lands, and the handler starts", began, call.at, 33.0);
    let first = lab
        .balancer()
        .requests()
        .into_iter()
        .find(|request| writes().matches(request) && request.at() > began);
    let status = first.and_then(|request| request.status());
    ensure!(status == Some(200), "the first write ended with {status:?}");
    alarm.cleared().await.map(drop)
}
