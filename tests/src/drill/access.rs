//! The server refuses the operator, for a while or for good.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hearken_testkit::{Fault, Matcher, Permission};
use tokio::time::sleep_until;

use super::Sheet;
use crate::{Alarm, Lab, Process, process::contains_all};

/// How long an operator puts up with being refused, by default.
const TOLERANCE: Duration = Duration::from_secs(60);
const UNAUTHORIZED: &[&str] = &["widgets", "unauthorized"];

fn rights(verbs: &[&str]) -> [Permission; 3] {
    [
        Permission::new("lab.example.com", "widgets", verbs.iter().copied()),
        Permission::new("lab.example.com", "widgets/status", ["patch"]),
        Permission::new("", "events", ["create"]),
    ]
}

async fn start_confined(sheet: &Sheet) -> Result<(Lab, Process)> {
    let rights = rights(&["get", "list", "watch", "patch"]);
    let lab = Lab::builder().rights(rights).balancer().start().await?;
    lab.widgets().create("a", 1).await?;
    let operator = lab.operator().standalone().spawn()?;
    sheet.step("The operator starts with rights in one namespace only.");
    let call = operator.called("create", "a", 1).await?;
    sheet.time("its first handler runs", operator.started_at(), call.at, 1.0);
    lab.writes_settled().await?;
    Ok((lab, operator))
}

/// The server's authenticator is down for ten seconds. The token was never at fault.
pub(super) async fn brief_unauthorized(sheet: Sheet) -> Result<()> {
    let (lab, operator) = start_confined(&sheet).await?;
    let alarm = Alarm::arm(&operator, "unauthorized", UNAUTHORIZED).await?;
    let rule = lab.balancer().inject(Matcher::any(), Fault::api_status(401));
    let began = Instant::now();
    sheet.step("For 10 s every request gets 401. A Widget is edited meanwhile.");
    sheet.time("the alarm is raised", began, alarm.raised().await?.at, 8.0);
    lab.widgets().resize("a", 2).await?;
    sleep_until((began + Duration::from_secs(10)).into()).await;

    rule.lift();
    let healed = Instant::now();
    sheet.step("The same token works again.");
    sheet.time("the edit is handled", healed, operator.called("update", "a", 2).await?.at, 3.0);
    sheet.time("the alarm ends", healed, alarm.cleared().await?, 3.0);
    lab.widgets().handled("a", 2).await.map(drop)
}

/// The RoleBinding goes, returns, and goes for good.
pub(super) async fn rights_removed(sheet: Sheet) -> Result<()> {
    let (lab, operator) = start_confined(&sheet).await?;
    let words = ["widgets", lab.namespace(), "forbidden"];
    let alarm = Alarm::arm(&operator, "forbidden", &words).await?;
    let removed = Instant::now();
    lab.grant().remove().await?;
    sheet.step("Its RoleBinding is removed.");
    let answer = alarm.raised().await?;
    sheet.time("the alarm is raised", removed, answer.at, 8.0);
    sheet.step(format!("/readyz says: {}", answer.failures().next().unwrap_or_default()));

    lab.widgets().resize("a", 2).await?;
    lab.grant().restore().await?;
    let restored = Instant::now();
    sheet.step("The RoleBinding returns.");
    let call = operator.called("update", "a", 2).await?;
    sheet.time("an edit made meanwhile is handled", restored, call.at, 3.0);
    alarm.cleared().await?;
    lab.writes_settled().await?;

    let alarm = Alarm::arm(&operator, "forbidden", &words).await?;
    let removed = Instant::now();
    lab.grant().remove().await?;
    sheet.step("It is removed again, for good.");
    let alarmed = alarm.raised().await?.at;
    let logged = operator.log().len();
    let status = operator.exited().await?;
    sheet.time("from the alarm, it exits non-zero", alarmed, Instant::now(), 63.0);
    ensure!(status.code().is_some_and(|code| code != 0), "it ended with {status}");
    ensure!(removed.elapsed() >= TOLERANCE, "it gave up after only {:?}", removed.elapsed());
    let told_why = operator.log()[logged..].iter().any(|line| contains_all(line, &words));
    ensure!(told_why, "it exited without naming the cause");
    Ok(())
}

/// An embedded operator, which nobody will ever stop, loses its only token.
pub(super) async fn credentials_run_out(sheet: Sheet) -> Result<()> {
    let lab = Lab::start().await?;
    lab.widgets().create_many("w", 5, serde_json::json!({ "spec": { "size": 1 } })).await?;
    let operator = lab.scenario("embedded").start().await?;
    operator.nth_call("the timers are busy", 10, |call| call.handler == "timer").await?;
    sheet.step("The operator runs on a thread of a larger program, with busy timers.");

    let alarm = Alarm::arm(&operator, "unauthorized", UNAUTHORIZED).await?;
    lab.token().revoke().await?;
    let revoked = Instant::now();
    sheet.step("Its token's Secret is deleted. No stop signal will ever come.");
    let alarmed = alarm.raised().await?.at;
    sheet.time("the alarm is raised", revoked, alarmed, 8.0);

    let status = operator.exited().await?;
    let mut ending = operator.calls();
    ending.retain(|call| call.handler != "timer");
    let order: Vec<_> = ending.iter().map(|call| call.handler.as_str()).collect();
    let ([_, returned, joined], ["cleanup", "returned", "joined"]) = (&ending[..], &order[..])
    else {
        anyhow::bail!("it ended with {status} after {order:?}");
    };
    sheet.time("from the alarm, the thread joins", alarmed, joined.at, 63.0);
    let error = returned.line["error"].as_str().unwrap_or_default();
    ensure!(contains_all(error, &["unauthorized"]), "`run` returned {}", returned.line);
    ensure!(joined.line["tasks"] == 0, "tasks were left: {}", joined.line);
    sheet.step(format!("The shutdown handler ran, no task is left, and `run` returned: {error}"));
    Ok(())
}

/// The Role lacks one verb.
pub(super) async fn list_without_watch(sheet: Sheet) -> Result<()> {
    let lab = Lab::builder().rights(rights(&["get", "list", "patch"])).start().await?;
    let operator = lab.operator().standalone().spawn()?;
    let words = ["cannot watch", "widgets", lab.namespace(), "forbidden"];
    let alarm = Alarm::from_start(&operator, "forbidden", &words);
    sheet.time("the alarm is raised", operator.started_at(), alarm.raised().await?.at, 8.0);

    lab.widgets().create("a", 1).await?;
    let watch = Permission::new("lab.example.com", "widgets", ["watch"]);
    lab.account().grant(lab.namespace(), [watch]).await?;
    let granted = Instant::now();
    let call = operator.called("create", "a", 1).await?;
    sheet.time("once granted, the Widget is handled", granted, call.at, 3.0);
    alarm.cleared().await?;
    lab.widgets().handled("a", 1).await.map(drop)
}
