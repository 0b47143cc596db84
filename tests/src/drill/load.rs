//! Many objects, and many names over time. Tests run these small.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use futures::future::try_join_all;
use kube::api::ListParams;
use serde_json::json;

use super::Sheet;
use crate::{Call, Gap, Lab, Process, eventually};

/// Clients that go round the busy objects, each sending an edit as its last one is answered.
const EDITORS: usize = 4;
/// Names that exist at once during the churn, and calls for each of which the lab has patience.
const WAVE: usize = 100;
const RELISTS: usize = 5;
const GAUGES: [&str; 5] = [
    "hearken_objects",
    "hearken_objects_parked",
    "hearken_calls_running",
    "hearken_daemons_running",
    "hearken_queue_depth",
];

/// An object's name, its new size, and when the server had stored that.
type Edit = (String, i64, Instant);

/// The operator starts on `objects` Widgets, while one in a hundred is edited without pause.
pub(super) async fn backlog(sheet: Sheet, style: &str, objects: usize) -> Result<()> {
    let lab = Lab::start().await?;
    let (widgets, busy) = (lab.widgets(), objects.div_ceil(100));
    let quiet = objects - busy;
    // The busy ones come last in a list.
    widgets.create_many("cold", quiet, json!({ "spec": { "size": 0 } })).await?;
    widgets.create_many("hot", busy, json!({ "spec": { "size": 0 } })).await?;

    let operator = lab.operator().standalone().args(["--style", style]).spawn()?;
    let is_quiet = |call: &Call| call.name.starts_with("cold");
    let (edits, done) = (RefCell::new(Vec::<Edit>::new()), Cell::new(false));
    let editors = EDITORS.min(busy);
    let edit = async |first: usize| {
        for (index, size) in (first..busy).step_by(editors).cycle().zip(1..) {
            let name = format!("hot-{index}");
            widgets.resize(&name, size).await?;
            edits.borrow_mut().push((name, size, Instant::now()));
            if done.get() {
                break;
            }
        }
        anyhow::Ok(())
    };
    let backlog = async {
        let ready = operator.ready().await?.at;
        let last = calls_reach(&operator, "the backlog is handled", quiet, is_quiet).await?;
        done.set(true);
        Ok((ready, last))
    };
    let (_, (ready, last)) = tokio::try_join!(try_join_all((0..editors).map(edit)), backlog)?;

    let edits = edits.into_inner();
    let waits = eventually("every edit is seen", || async { Ok(waits(&operator, &edits)) }).await?;
    if style != "observe" {
        widgets.all_handled().await?;
    }
    let calls = operator.count(is_quiet);
    ensure!(calls == quiet, "{quiet} objects that nobody edited had {calls} calls");

    let longest = |after_list: bool| {
        let chosen = edits.iter().zip(&waits).filter(|((.., at), _)| (*at >= ready) == after_list);
        chosen.map(|(_, wait)| wait.as_secs_f64()).fold(0.0, f64::max)
    };
    sheet.time("the first list is complete", operator.started_at(), ready, None);
    sheet.figure("longest wait of an edit made before that", longest(false), 2.0, "s");
    sheet.figure("longest wait of a later edit", longest(true), 2.0, "s");
    let mut sorted = waits;
    sorted.sort_unstable();
    let median = sorted.get(sorted.len() / 2).context("nothing was edited")?.as_secs_f64();
    sheet.figure(&format!("median wait of {} edits", sorted.len()), median, None, "s");
    sheet.time(&format!("all {objects} are handled"), operator.started_at(), last.at, None);
    Ok(())
}

/// The time from each edit to the first call that saw it, once all have been seen.
fn waits(operator: &Process, edits: &[Edit]) -> Option<Vec<Duration>> {
    let mut calls = HashMap::<String, Vec<Call>>::new();
    for call in operator.calls() {
        calls.entry(call.name.clone()).or_default().push(call);
    }
    let wait = |(name, size, at): &Edit| {
        let call = calls.get(name)?.iter().find(|call| call.size >= Some(*size))?;
        Some(call.at.saturating_duration_since(*at))
    };
    edits.iter().map(wait).collect()
}

/// Beside a standing population of a twentieth as many, five relists and then `names` Widgets
/// that come and go.
pub(super) async fn churn(sheet: Sheet, style: &str, names: usize) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (widgets, standing) = (lab.widgets(), names.div_ceil(20));
    let widget = json!({ "spec": { "size": 1, "payload": { "ballast": "x".repeat(1024) } } });
    widgets.create_many("standing", standing, widget.clone()).await?;
    let operator = lab.operator().standalone().args(["--style", style]).start().await?;
    let stands = |call: &Call| call.name.starts_with("standing");
    calls_reach(&operator, "the standing objects are handled", standing, stands).await?;
    let baseline = [standing as f64, 0.0, 0.0, 0.0, 0.0];
    gauges_reach(&operator, baseline).await?;
    let steady = memory(&operator, "VmRSS");

    for size in (2..).take(RELISTS) {
        let gap = Gap::open(&lab, &["widgets"]).await?;
        widgets.resize("standing-0", size).await?;
        gap.close();
        operator.called("update", "standing-0", size).await?;
    }
    eventually("the last relist is complete", || async {
        let relists = operator.probes().metrics().await?.sum("hearken_watch_relists_total", &[]);
        Ok((relists >= Some(RELISTS as f64)).then_some(()))
    })
    .await?;
    let note_peak = |what: &str| {
        if let Some((steady, peak)) = steady.zip(memory(&operator, "VmHWM")) {
            sheet.figure(&format!("{what}, over {steady:.1} MiB"), peak / steady, 1.5, "x");
        }
    };
    note_peak("peak memory after five relists");

    let mut passing = widget;
    passing["metadata"] = json!({ "labels": { "passing": "yes" } });
    let passes = |handler: &'static str| move |c: &Call| c.handler == handler && !stands(c);
    let began = Instant::now();
    for first in (0..names).step_by(WAVE) {
        let end = names.min(first + WAVE);
        widgets.create_many(&format!("passing-{first}"), end - first, passing.clone()).await?;
        operator.nth_call("a wave is created", end, passes("create")).await?;
        let wave = ListParams::default().labels("passing");
        widgets.api().delete_collection(&Default::default(), &wave).await?;
        operator.nth_call("a wave is deleted", end, passes("delete")).await?;
        lab.balancer().take_requests();
    }
    gauges_reach(&operator, baseline).await?;
    note_peak(&format!("peak memory after {names} names"));
    sheet.time("the gauges are back at their baseline", began, Instant::now(), None);

    let (calls, expected) = (operator.count(|_| true), standing + RELISTS + 2 * names);
    ensure!(calls == expected, "there were {calls} calls, not {expected}");
    let metrics = operator.probes().metrics().await?.text;
    ensure!(!metrics.contains("passing-"), "a metric names an object:\n{metrics}");
    Ok(())
}

/// Waits for as long as the calls keep coming, and gives the last.
async fn calls_reach(
    operator: &Process,
    what: &str,
    count: usize,
    counts: impl Fn(&Call) -> bool,
) -> Result<Call> {
    for step in (1..count).step_by(WAVE) {
        operator.nth_call(what, step, &counts).await?;
    }
    operator.nth_call(what, count, counts).await
}

async fn gauges_reach(operator: &Process, values: [f64; GAUGES.len()]) -> Result<()> {
    let last = Cell::new([None; GAUGES.len()]);
    let reached = eventually(format!("{GAUGES:?} are {values:?}"), || async {
        let metrics = operator.probes().metrics().await?;
        last.set(GAUGES.map(|name| metrics.sum(name, &[])));
        Ok((last.get() == values.map(Some)).then_some(()))
    });
    reached.await.with_context(|| format!("the gauges stay at {:?}", last.get()))
}

/// A figure of the kernel's in MiB. Only Linux has it.
pub(super) fn memory(operator: &Process, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", operator.id())).ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}
