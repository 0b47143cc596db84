//! Retries, timeouts and giving up.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use hearken::{Context, Create, Delete, Error, ResultExt as _, Update};
use hearken_tests::{Result, Widget};
use kube::{ResourceExt as _, api::DynamicObject};
use serde_json::json;

use crate::support::*;

async fn fail(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
    note(&cx, format!("attempt {}", cx.failures()));
    Err("no luck".into())
}

async fn say_why(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
    note(&cx, format!("gave up: {}", cx.last_error().unwrap()));
    cx.status(json!({ "error": cx.last_error() }));
    Ok(())
}

fn has_given_up(widget: &DynamicObject) -> bool {
    widget.annotations().get(STATE).is_some_and(|state| state.contains("gaveUp"))
}

#[tokio::test]
async fn an_anyhow_error_is_retried_with_growing_delays_under_one_key() -> Result<()> {
    async fn flaky(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        note(&cx, cx.idempotency_key());
        let text = if cx.failures() < 3 { "x" } else { "7" };
        let size: i64 = text.parse().context("cannot read the size")?;
        cx.status(json!({ "size": size }));
        Ok(())
    }
    let (lab, operator, journal) = set_up().await?;
    run(operator.on(Create::new("flaky", flaky).backoff(SOON * 2, NEVER)), async {
        lab.widgets().create("a", 1).await?;
        lab.widgets().handled("a", 7).await?;
        let times = journal.times(&journal.lines()[0]);
        assert_eq!((times.len(), journal.lines().len()), (4, 4));
        // 100 ms, doubled each time, less a fifth for jitter.
        for (pair, least) in times.windows(2).zip([80, 160, 320]) {
            assert!(pair[1] - pair[0] >= Duration::from_millis(least), "{times:?}");
        }
        let event = "Warning HandlerFailed create handler \"flaky\": \
                     cannot read the size: invalid digit found in string";
        assert_eq!(events(&lab, 1).await?, [event]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_delay_that_is_asked_for_replaces_the_backoff() -> Result<()> {
    async fn busy(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        if cx.failures() == 0 { Err("busy") } else { Ok(()) }.retry_after(SOON)?;
        log(widget, cx).await
    }
    let (lab, operator, journal) = set_up().await?;
    lab.widgets().create("a", 1).await?;
    let operator = operator.on(Create::new("done", busy).backoff(NEVER, NEVER));
    run(operator, journal.next(&["done a"])).await
}

#[tokio::test]
async fn an_edit_or_the_retry_annotation_cuts_a_backoff_short() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let operator = operator
        .on(Create::new("fail", fail).backoff(NEVER, NEVER))
        .on(Create::<Widget>::new("later", log));
    run(operator, async {
        lab.widgets().create("a", 1).await?;
        journal.next(&["attempt 0", "later a"]).await?;
        lab.widgets().resize("a", 2).await?;
        journal.next(&["attempt 0"]).await?;
        lab.widgets().patch("a", annotations(json!({ RETRY: "1" }))).await?;
        journal.next(&["attempt 0"]).await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn giving_up_leaves_a_trace_calls_the_hook_and_outlasts_a_restart() -> Result<()> {
    let (lab, first, journal) = set_up().await?;
    let handler = || Create::new("fail", fail).backoff(SOON, SOON).attempts(2).on_give_up(say_why);
    let cycle = ["attempt 0", "attempt 1", "gave up: no luck"];
    let widgets = lab.widgets();
    run(first.on(handler()), async {
        widgets.create("a", 1).await?;
        journal.next(&cycle).await?;
        let widget = widgets.wait_until("a", "shows the failure", has_given_up).await?;
        assert!(widget.annotations()[STATE].contains("no luck"));
        assert_eq!(widget.data["status"]["error"], "no luck");
        assert!(events(&lab, 2).await?[1].starts_with("Warning HandlerGaveUp"));
        Ok(())
    })
    .await?;

    let (second, journal) = operator(&lab).await?;
    run(second.on(handler()).on(Update::<Widget>::new("updated", log)), async {
        journal.quiet().await?;
        widgets.patch("a", annotations(json!({ RETRY: "now" }))).await?;
        journal.next(&cycle).await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn a_permanent_error_waits_for_an_edit() -> Result<()> {
    async fn check(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        note(&cx, format!("size {}", widget.spec.size));
        u8::try_from(widget.spec.size).permanent().map(drop)
    }
    let (lab, operator, journal) = set_up().await?;
    run(operator.on(Create::new("check", check).backoff(SOON, SOON)), async {
        lab.widgets().create("a", -1).await?;
        lab.widgets().wait_until("a", "shows the failure", has_given_up).await?;
        journal.next(&["size -1"]).await?;
        journal.quiet().await?;
        lab.widgets().resize("a", 1).await?;
        lab.widgets().wait_until("a", "shows no failure", |w| !has_given_up(w)).await?;
        journal.next(&["size 1"]).await
    })
    .await
}

#[tokio::test]
async fn a_timeout_cancels_the_call_and_a_deadline_ends_the_waiting() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let hang = Create::new("hang", |_, _| std::future::pending()).timeout(SOON).attempts(1);
    let wait = Create::new("wait", |_, _| async { Err(Error::waiting(SOON, "for rain")) });
    let operator =
        operator.on(hang.on_give_up(say_why)).on(wait.give_up_after(SOON * 4).on_give_up(say_why));
    lab.widgets().create("a", 1).await?;
    run(operator, journal.next(&["gave up: timed out after 50ms", "gave up: for rain"])).await
}

#[tokio::test]
async fn a_delete_handler_that_gives_up_keeps_the_object() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    run(operator.on(Delete::new("fail", fail).backoff(SOON, SOON).attempts(2)), async {
        lab.widgets().create("a", 1).await?;
        held(&lab, "a").await?;
        lab.widgets().delete("a").await?;
        let widget = lab.widgets().wait_until("a", "shows the failure", has_given_up).await?;
        assert_eq!(widget.finalizers(), [FINALIZER]);
        journal.next(&["attempt 0", "attempt 1"]).await?;
        journal.quiet().await
    })
    .await
}
