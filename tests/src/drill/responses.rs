//! Responses that never come, or that say no.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use hearken_testkit::{Fault, Matcher, Request};
use serde_json::json;

use super::Sheet;
use crate::{Alarm, Lab, Process, eventually, full_lists, until};

pub(super) async fn withheld_responses(sheet: Sheet) -> Result<()> {
    let patch = Matcher::write().resource("widgets");
    tokio::try_join!(
        withhold(&sheet, "a list's headers", full_lists(), Fault::withhold_reply(), 8.0),
        withhold(&sheet, "half of a list", full_lists(), Fault::half_body(), 8.0),
        withhold(&sheet, "a watch's headers", watches(), Fault::withhold_reply(), 8.0),
        // The server may take 34 s over a write, and a write must not be raced by its own retry.
        withhold(&sheet, "a patch's reply", patch, Fault::withhold_reply(), 45.0),
    )?;
    Ok(())
}

/// Withholds from the first of `requests`.
async fn withhold(
    sheet: &Sheet,
    what: &str,
    requests: Matcher,
    fault: Fault,
    goal: f64,
) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    lab.widgets().create("a", 1).await?;
    let rule = lab.balancer().inject(requests.clone().times(1), fault);
    let operator = lab.operator().standalone().spawn()?;

    let (first, retry) = eventually(format!("what lacks {what} is retried"), || async {
        let mut seen = matching(&lab, &requests).into_iter();
        Ok(seen.next().zip(seen.next()))
    })
    .await?;
    ensure!(rule.hits() == 1, "{what} was never withheld");
    ensure!(retry.connection() != first.connection(), "without {what}, it kept its connection");
    sheet.time(&format!("without {what}, a retry"), first.at(), retry.at(), goal);

    lab.widgets().handled("a", 1).await?;
    lab.widgets().resize("a", 2).await?;
    operator.called("update", "a", 2).await?;
    let history = operator.history("a");
    ensure!(history == ["create 1", "update 2"], "without {what}, the calls were {history:?}");
    let given_up = || matching(&lab, &requests).first().is_some_and(|first| !first.is_open());
    until(format!("what lacks {what} is given up"), given_up).await
}

fn watches() -> Matcher {
    Matcher::watch().resource("widgets")
}

fn matching(lab: &Lab, requests: &Matcher) -> Vec<Request> {
    lab.balancer().requests().into_iter().filter(|request| requests.matches(request)).collect()
}

/// 429 and then 502, both in plain text: first for the watch, then for a write.
pub(super) async fn throttled_then_bad_gateway(sheet: Sheet) -> Result<()> {
    const RETRY_AFTER: Duration = Duration::from_secs(1);
    let throttle = || Fault::too_many_requests(RETRY_AFTER.as_secs());
    let (lab, operator) = with_one_widget().await?;
    let balancer = lab.balancer();

    let throttled = Alarm::arm(&operator, "throttled", &["widgets", "429"]).await?;
    let rule = balancer.inject(watches(), throttle());
    rule.wait_for_hits(1).await?;
    let began = Instant::now();
    sheet.time("429 is reported", began, throttled.raised().await?.at, None);
    lab.widgets().resize("a", 2).await?;

    balancer.inject(watches(), Fault::status(502));
    rule.lift();
    let began = Instant::now();
    sheet.time("502 is reported", began, operator.unready(&["widgets", "502"]).await?.at, 8.0);
    balancer.heal();
    let healed = Instant::now();
    let call = operator.called("update", "a", 2).await?;
    sheet.time("afterwards, the edit is handled", healed, call.at, 5.0);
    throttled.cleared().await?;
    lab.writes_settled().await?;

    let writes = Matcher::write().resource("widgets");
    balancer.inject(writes.clone().times(1), throttle());
    let bad_gateway = balancer.inject(writes.clone().times(1), Fault::status(502));
    lab.widgets().resize("a", 3).await?;
    lab.widgets().handled("a", 3).await?;
    lab.writes_settled().await?;
    ensure!(bad_gateway.hits() == 1, "no write got a 502");
    let history = operator.history("a");
    ensure!(history == ["create 1", "update 2", "update 3"], "the calls were {history:?}");

    for requests in [matching(&lab, &watches()), matching(&lab, &writes)] {
        let after_429 = requests.windows(2).filter(|pair| pair[0].status() == Some(429));
        let pause = after_429.map(|pair| pair[1].at() - pair[0].at()).min().context("no 429")?;
        ensure!(pause >= RETRY_AFTER, "it came back {pause:?} after a 429");
    }
    Ok(())
}

/// 410 in the stream, and as the status.
pub(super) async fn expired_versions(sheet: Sheet) -> Result<()> {
    let (lab, operator) = with_one_widget().await?;
    let next_watch = || watches().times(1);
    let faults = [
        ("in the stream", next_watch().including_open(), Fault::watch_error(410)),
        ("as the status", next_watch(), Fault::api_status(410)),
    ];
    for (name, (how, watch, fault)) in ["b", "c"].into_iter().zip(faults) {
        let lists = lab.balancer().count(&full_lists());
        lab.balancer().inject(watch, fault).wait_for_hits(1).await?;
        let expired = Instant::now();
        until("it lists again", || lab.balancer().count(&full_lists()) > lists).await?;
        lab.widgets().create(name, 1).await?;
        let call = operator.called("create", name, 1).await?;
        sheet.time(&format!("after 410 {how}, a change is handled"), expired, call.at, 3.0);
        lab.writes_settled().await?;
    }
    let calls: Vec<_> = operator.calls().iter().map(|call| call.line.to_string()).collect();
    ensure!(calls.len() == 3, "unchanged objects were handled again: {calls:#?}");
    Ok(())
}

/// 410 halfway through a relist. An observer hears of every object, so it shows a false deletion.
pub(super) async fn expired_second_page(sheet: Sheet) -> Result<()> {
    const OVER_A_PAGE: usize = 510;
    let lab = Lab::builder().balancer().start().await?;
    lab.widgets().create_many("w", OVER_A_PAGE, json!({ "spec": { "size": 1 } })).await?;
    let operator = lab.operator().args(["--style", "observe"]).start().await?;
    operator.nth_call("every Widget is seen", OVER_A_PAGE, |_| true).await?;

    let second_page = full_lists().has_query("continue");
    let rule = lab.balancer().inject(second_page.clone().times(1), Fault::api_status(410));
    lab.balancer().take_requests();
    lab.balancer().inject(watches().including_open().times(1), Fault::watch_error(410));
    rule.wait_for_hits(1).await?;
    let expired = Instant::now();
    until("it lists to the end", || lab.balancer().count(&second_page) >= 2).await?;
    lab.widgets().create("z", 1).await?;
    let call = operator.called("create", "z", 1).await?;
    sheet.time("a change is handled", expired, call.at, 3.0);

    lab.balancer().wait_for_open(&watches(), 1).await?;
    operator.ready().await?;
    operator.stays_ready(Duration::from_secs(1)).await?;
    let extra = operator.calls().len() - (OVER_A_PAGE + 1);
    ensure!(extra == 0, "the relist caused {extra} calls for unchanged objects");
    Ok(())
}

async fn with_one_widget() -> Result<(Lab, Process)> {
    let lab = Lab::builder().balancer().start().await?;
    let operator = lab.operator().standalone().start().await?;
    lab.widgets().create("a", 1).await?;
    lab.widgets().handled("a", 1).await?;
    lab.writes_settled().await?;
    Ok((lab, operator))
}
