//! SIGTERM, with something in the way.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use hearken_testkit::{Fault, Matcher};

use super::Sheet;
use crate::{Lab, Process, Signal, full_lists, process::contains_all};

/// The default deadline.
const GOAL: f64 = 25.0;

pub(super) async fn obstructed_shutdown(sheet: Sheet) -> Result<()> {
    tokio::try_join!(
        stuck_call(&sheet, "a daemon that ignores it", "stubborn-daemon", "daemon", "stubborn"),
        stuck_call(&sheet, "a blocked thread", "blocked-thread", "create", "blocking"),
        first_list(&sheet),
        stalled_api(&sheet, "the API stalled under a leader", &[]),
        stalled_api(&sheet, "the API stalled, standalone", &["--standalone"]),
    )?;
    Ok(())
}

async fn stuck_call(sheet: &Sheet, what: &str, scenario: &str, call: &str, id: &str) -> Result<()> {
    let lab = Lab::start().await?;
    let operator = lab.scenario(scenario).start().await?;
    lab.widgets().create("culprit", 1).await?;
    operator.called(call, "culprit", None).await?;
    let last_words = terminate(sheet, what, &operator).await?;
    ensure!(contains_all(&last_words, &[id, "culprit"]), "{what} was not named");
    Ok(())
}

async fn first_list(sheet: &Sheet) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let rule = lab.balancer().inject(full_lists(), Fault::withhold_reply());
    let operator = lab.operator().standalone().spawn()?;
    rule.wait_for_hits(1).await?;
    terminate(sheet, "the first list unanswered", &operator).await.map(drop)
}

/// It has a write in flight, and will never get another answer.
async fn stalled_api(sheet: &Sheet, what: &str, flags: &[&str]) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let operator = lab.operator().args(flags).start().await?;
    let status = Matcher::write().resource("widgets").path_contains("/status");
    let rule = lab.balancer().inject(status, Fault::withhold_request());
    lab.widgets().create("culprit", 1).await?;
    rule.wait_for_hits(1).await?;
    lab.balancer().inject(Matcher::any(), Fault::withhold_request());
    lab.balancer().freeze_upstream();
    let last_words = terminate(sheet, what, &operator).await?;
    ensure!(last_words.contains("culprit"), "with {what}, a lost write was not named");
    Ok(())
}

/// Returns the warnings and errors that followed the signal.
async fn terminate(sheet: &Sheet, what: &str, operator: &Process) -> Result<String> {
    let logged = operator.log().len();
    let signalled = operator.signal(Signal::TERM)?;
    let status = operator.exited().await.with_context(|| format!("with {what}"))?;
    let took = signalled.elapsed();
    sheet.figure(&format!("with {what}, it exits"), took.as_secs_f64(), GOAL, "s");
    ensure!(status.success(), "with {what}, it ended with {status}");
    ensure!(took < Duration::from_secs(45), "with {what}, it took {took:?} to exit");
    Ok(operator.warnings_since(logged).join("\n"))
}
