//! A cleanup that gives up keeps its object, which is the only record of what it has leaked.

use std::sync::Arc;

use hearken::{Context, Delete, Error, Leave, Reconcile, Registry};
use hearken_tests::{Lab, Result, Widget};
use kube::ResourceExt as _;
use serde_json::json;

use crate::support::*;

async fn clean(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
    note(&cx, format!("clean {}", widget.spec.size));
    if widget.spec.size == 1 { Err(Error::permanent("the bucket is locked")) } else { Ok(()) }
}

fn cleaner(style: &str) -> Registry {
    match style {
        "delete" => Registry::new().on(Delete::new("clean", clean)),
        "cleanup" => Registry::new().on(Reconcile::new("clean", idle).cleanup(clean)),
        _ => Registry::new()
            .on(Leave::new("clean", clean).label("ours", "yes"))
            .on(Delete::<Widget>::new("delete", log).label("ours", "yes")),
    }
}

/// Creates the Widget `a`, and makes its cleanup due.
async fn come_and_go(lab: &Lab, style: &str) -> Result<()> {
    lab.widgets().create_from("a", ours()).await?;
    held(lab, "a").await?;
    match style {
        "leave" => lab.widgets().patch("a", not_ours()).await.map(drop),
        _ => lab.widgets().delete("a").await,
    }
}

async fn assert_still_held(lab: &Lab) -> Result<()> {
    let widget = lab.widgets().get("a").await?.expect("the Widget has gone");
    assert_eq!(widget.finalizers(), [FINALIZER]);
    Ok(())
}

in_styles!(it_is_reported_and_a_request_or_an_edit_revives_it: delete, cleanup, leave);
async fn it_is_reported_and_a_request_or_an_edit_revives_it(style: &str) -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let (operator, reports) = with_reports(&lab, operator.on(cleaner(style)))?;
    run(operator, async {
        come_and_go(&lab, style).await?;
        journal.next(&["clean 1"]).await?;
        journal.quiet().await?;
        assert_still_held(&lab).await?;
        reports.reported("a", ("HandlerGaveUp", "gave_up"), &["the bucket is locked"]).await?;

        lab.widgets().patch("a", annotations(json!({ RETRY: "1" }))).await?;
        journal.next(&["clean 1"]).await?;
        lab.widgets().resize("a", 2).await?;
        journal.next(&["clean 2"]).await?;
        released(&lab, "a").await?;
        reports.counted("gave_up", 0).await
    })
    .await
}

in_styles!(it_can_be_revived_after_a_restart: delete, cleanup, leave);
async fn it_can_be_revived_after_a_restart(style: &str) -> Result<()> {
    let (lab, first, journal) = set_up().await?;
    run(first.on(cleaner(style)), async {
        come_and_go(&lab, style).await?;
        event(&lab, "a", &["HandlerGaveUp"]).await.map(drop)
    })
    .await?;
    assert_still_held(&lab).await?;

    let (second, reports) =
        with_reports(&lab, successor(&lab, &journal).await?.on(cleaner(style)))?;
    run(second, async {
        reports.counted("gave_up", 1).await?;
        journal.take(0).await;
        lab.widgets().patch("a", annotations(json!({ RETRY: "1" }))).await?;
        journal.next(&["clean 1"]).await?;
        lab.widgets().resize("a", 2).await?;
        journal.next(&["clean 2"]).await?;
        released(&lab, "a").await
    })
    .await
}

#[tokio::test]
async fn a_cleanup_inherits_no_limit_from_its_reconciler() -> Result<()> {
    async fn stubborn(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        if cx.failures() < 4 { Err("no luck".into()) } else { log(widget, cx).await }
    }
    let handler = || Reconcile::new("clean", idle).cleanup(stubborn).backoff(SOON, SOON);
    for limited in [handler().attempts(2), handler().give_up_after(SOON)] {
        let (lab, operator, journal) = set_up().await?;
        run(operator.on(limited), async {
            come_and_go(&lab, "cleanup").await?;
            lab.widgets().gone("a").await
        })
        .await?;
        assert_eq!(journal.lines(), ["clean a"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_cleanup_inherits_the_timeout_and_the_hook() -> Result<()> {
    async fn hang_at_first(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        if cx.failures() == 0 { std::future::pending().await } else { clean(widget, cx).await }
    }
    let (lab, operator, journal) = set_up().await?;
    let handler = Reconcile::new("hook", idle).cleanup(hang_at_first).on_give_up(log);
    run(operator.on(handler.timeout(SOON).backoff(SOON, SOON)), async {
        come_and_go(&lab, "cleanup").await?;
        journal.next(&["clean 1", "hook a"]).await
    })
    .await
}

#[tokio::test]
async fn a_step_that_is_too_large_keeps_the_object_too() -> Result<()> {
    async fn export(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        cx.step("export", async { Ok("x".repeat(9000)) }).await.map(drop)
    }
    let (lab, operator, journal) = set_up().await?;
    run(operator.on(Delete::new("export", export)), async {
        come_and_go(&lab, "delete").await?;
        event(&lab, "a", &["HandlerGaveUp", "8 KiB"]).await?;
        journal.quiet().await?;
        assert_still_held(&lab).await
    })
    .await
}
