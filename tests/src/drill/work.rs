//! Work that is lost or repeated when edits and the operator's own writes cross.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hearken_testkit::{Fault, Matcher};
use serde_json::json;

use super::Sheet;
use crate::{Lab, Process};

/// An edit arrives while the first handler has finished and the second still retries.
pub(super) async fn edit_during_retry(sheet: Sheet) -> Result<()> {
    let (lab, operator) = second_handler_retrying().await?;
    let edited = Instant::now();
    lab.widgets().patch("a", json!({ "spec": { "size": 3, "behave": null } })).await?;
    both_finish(&sheet, &lab, &operator, edited).await?;
    let first = first_handler(&operator);
    ensure!(first == ["create 1", "update 2", "update 3"], "the first handler saw {first:?}");
    Ok(())
}

/// The same, but the edit arrives after a SIGKILL, so only the stored state can tell who saw what.
pub(super) async fn edit_during_retry_with_kill(sheet: Sheet) -> Result<()> {
    let (lab, operator) = second_handler_retrying().await?;
    operator.kill().await?;
    lab.widgets().patch("a", json!({ "spec": { "size": 3, "behave": null } })).await?;
    let operator = lab.operator().standalone().spawn()?;
    both_finish(&sheet, &lab, &operator, operator.started_at()).await?;
    let first = first_handler(&operator);
    ensure!(first == ["update 3"], "after the restart, the first handler saw {first:?}");
    Ok(())
}

async fn second_handler_retrying() -> Result<(Lab, Process)> {
    let lab = Lab::builder().balancer().start().await?;
    let operator = lab.operator().standalone().start().await?;
    let widget = json!({ "metadata": { "labels": { "second": "yes" } }, "spec": { "size": 1 } });
    lab.widgets().create_from("a", widget).await?;
    operator.called("second", "a", 1).await?;
    lab.writes_settled().await?;

    lab.widgets().patch("a", json!({ "spec": { "size": 2, "behave": "retry" } })).await?;
    lab.widgets().handled("a", 2).await?;
    let retry = |call: &crate::Call| call.is("second", "a") && call.size == Some(2);
    operator.nth_call("the second handler retries", 2, retry).await?;
    Ok((lab, operator))
}

async fn both_finish(sheet: &Sheet, lab: &Lab, operator: &Process, since: Instant) -> Result<()> {
    let first = operator.called("update", "a", 3).await?;
    let second = operator.called("second", "a", 3).await?;
    sheet.time("both handlers see the newest version", since, first.at.max(second.at), None);
    lab.widgets().handled("a", 3).await?;
    lab.writes_settled().await?;
    let calls = operator.count(|call| call.is("second", "a") && call.size == Some(3));
    ensure!(calls == 1, "the second handler ran {calls} times on the newest version");
    Ok(())
}

fn first_handler(operator: &Process) -> Vec<String> {
    let mut history = operator.history("a");
    history.retain(|call| call.starts_with("create") || call.starts_with("update"));
    history
}

/// The watch delivers a version without our record after the create handler has finished.
///
/// Either of two guards is enough: the engine drops versions older than its own write, and the
/// tracker trusts its memory over a version that lacks the record.
pub(super) async fn late_echo(sheet: Sheet) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let operator = lab.operator().standalone().start().await?;
    lab.widgets().create_from("a", json!({ "spec": { "size": 1, "behave": "slow" } })).await?;
    let call = operator.called("create", "a", 1).await?;

    // The handler takes 2 s, so the label's event comes after its writes, and their echo later
    // still. That needs a new watch: one that was about to end would be replaced as overdue, and
    // its successor would deliver both together.
    let delay = lab.balancer().inject(Matcher::watch(), Fault::delay_body(Duration::from_secs(3)));
    lab.balancer().inject(Matcher::watch().only_open(), Fault::end_early());
    delay.wait_for_hits(1).await?;
    let label = json!({ "metadata": { "labels": { "color": "red" } }, "spec": { "behave": null } });
    lab.widgets().patch("a", label).await?;
    lab.widgets().handled("a", 1).await?;
    tokio::time::sleep(Duration::from_secs(4)).await;
    delay.lift();

    let label = operator.called("update", "a", 1).await?;
    sheet.time("the label is handled as an update", call.at, label.at, None);
    lab.widgets().resize("a", 2).await?;
    lab.widgets().handled("a", 2).await?;
    operator.called("update", "a", 2).await?;
    let history = operator.history("a");
    ensure!(history == ["create 1", "update 1", "update 2"], "the calls were {history:?}");
    Ok(())
}
