//! Nobody reads the operator's standard error.

use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;

use super::Sheet;
use crate::{Lab, Process, Signal, until};

const FAILING: usize = 100;

pub(super) async fn unread_log(sheet: Sheet) -> Result<()> {
    tokio::try_join!(for_good(&sheet), for_a_while()).map(drop)
}

async fn for_good(sheet: &Sheet) -> Result<()> {
    let (lab, operator) = flooded().await?;
    sheet.step("Nobody reads the log, while 100 Widgets fail and fill it.");
    lab.widgets().create("sound", 0).await?;
    let created = Instant::now();
    let call = operator.called("create", "sound", None).await?;
    sheet.time("a change is handled", created, call.at, 1.0);
    let asked = Instant::now();
    operator.probes().expect("/livez").await?;
    sheet.time("the probes answer", asked, Instant::now(), 1.0);

    let signalled = operator.signal(Signal::TERM)?;
    let status = operator.exited().await?;
    sheet.time("after SIGTERM it exits", signalled, Instant::now(), 25.0);
    ensure!(status.success(), "it ended with {status}");
    Ok(())
}

/// The reader comes back, and learns what it has missed.
async fn for_a_while() -> Result<()> {
    let (_lab, operator) = flooded().await?;
    let counted = dropped(&operator).await?;
    operator.pause_log(false);
    let notice = operator.logged(&["log lines were dropped"]).await?;
    let notice: serde_json::Value = serde_json::from_str(&notice)?;
    ensure!(notice["count"].as_f64() >= Some(counted), "it counted {counted}, but says {notice}");
    operator.stop().await?;
    operator.logged(&["shutting down"]).await.map(drop)
}

/// An operator that has had to drop lines.
async fn flooded() -> Result<(Lab, Process)> {
    let lab = Lab::start().await?;
    let operator = lab.scenario("noisy").arg("--log-format=json").start().await?;
    operator.pause_log(true);
    lab.widgets().create_many("failing", FAILING, json!({ "spec": { "size": 1 } })).await?;
    until("the handler has been called for all", || operator.calls().len() >= FAILING).await?;
    ensure!(dropped(&operator).await? > 0.0, "no dropped line was counted");
    Ok((lab, operator))
}

async fn dropped(operator: &Process) -> Result<f64> {
    let metrics = operator.probes().metrics().await?;
    metrics.sum("hearken_log_lines_dropped_total", &[]).context("dropped lines have no metric")
}
