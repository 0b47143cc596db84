//! Operators that may only list and watch.

use std::sync::Arc;

use hearken::{Context, Create, Delete, Leave, Operator, Update, vault::Source};
use hearken_testkit::{Matcher, Permission};
use hearken_tests::{Lab, Result, Widget};
use serde_json::json;

use crate::support::*;

/// Fails at first, every time.
async fn observe(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
    if cx.failures() == 0 {
        return Err("no luck".into());
    }
    let old = cx.old::<Widget>()?.known().map(|old| old.spec.size);
    note(&cx, format!("{} {old:?} {}", cx.cause(), widget.spec.size));
    Ok(())
}

async fn a_life_is_seen_with_retries_and_no_write(read_only: bool) -> Result<()> {
    let rights = [Permission::new("lab.example.com", "widgets", ["list", "watch"])];
    let lab = Lab::builder().rights(rights).balancer().start().await?;
    let (journal, source) = (Journal::default(), Source::config(lab.kubeconfig().config().await?));
    let operator = Operator::new("lab.example.com").login(source).state(journal.clone());
    macro_rules! handler {
        ($cause:ident) => {{
            let handler = $cause::new("observe", observe).backoff(SOON, SOON).label("ours", "yes");
            if read_only { handler } else { handler.read_only() }
        }};
    }
    let operator = match read_only {
        true => operator.read_only(),
        false => operator.settings(|settings| settings.events = hearken::EventLevel::Off),
    };
    let operator =
        operator.on(handler!(Create)).on(handler!(Update)).on(handler!(Leave)).on(handler!(Delete));
    let widgets = lab.widgets();
    let ours = json!({ "metadata": { "labels": { "ours": "yes" } }, "spec": { "size": 1 } });
    widgets.create_from("a", ours.clone()).await?;
    run(operator, async {
        journal.next(&["create None 1"]).await?;
        widgets.resize("a", 2).await?;
        journal.next(&["update Some(1) 2"]).await?;
        widgets.patch("a", labels(json!({ "ours": null }))).await?;
        journal.next(&["leave None 2"]).await?;
        widgets.patch("a", ours).await?;
        journal.next(&["create None 1"]).await?;
        widgets.delete("a").await?;
        journal.next(&["delete None 1"]).await?;
        journal.quiet().await
    })
    .await?;
    assert_eq!(lab.balancer().count(&Matcher::write()), 0);
    assert!(lab.balancer().requests().iter().all(|request| request.status() != Some(403)));
    Ok(())
}

#[tokio::test]
async fn a_read_only_operator_sees_a_whole_life() -> Result<()> {
    a_life_is_seen_with_retries_and_no_write(true).await
}

#[tokio::test]
async fn observing_handlers_see_a_whole_life() -> Result<()> {
    a_life_is_seen_with_retries_and_no_write(false).await
}

#[tokio::test]
async fn a_delete_handler_needs_no_other_to_have_run() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    // A raw event shows when the object was met, and does not count as handling it.
    let met = hearken::RawEvent::<Widget>::new("met", log);
    lab.widgets().create("a", 1).await?;
    run(operator.read_only().on(met).on(Delete::<Widget>::new("deleted", log)), async {
        journal.next(&["met a"]).await?;
        journal.quiet().await?;
        lab.widgets().delete("a").await?;
        journal.next(&["met a", "deleted a"]).await
    })
    .await
}
