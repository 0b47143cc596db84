//! New work has a new idempotency key, and a repeat has the same one.

use std::{collections::BTreeSet, sync::Arc};

use hearken::{Action, Context, Create, Daemon, Delete, Leave, Reconcile, Registry, Timer, Update};
use hearken_tests::{Result, Widget};
use serde_json::json;

use crate::support::*;

async fn note_key<T>(_: T, cx: Context) -> hearken::Result<()> {
    note(&cx, cx.idempotency_key());
    Ok(())
}

/// The key of the next call.
async fn next_key(journal: &Journal) -> String {
    let keys: [String; 1] = journal.take(1).await.try_into().expect("there should be one call");
    keys.concat()
}

#[track_caller]
fn assert_distinct(keys: &[String]) {
    assert_eq!(BTreeSet::from_iter(keys).len(), keys.len(), "{keys:?}");
}

#[tokio::test]
async fn each_return_and_each_leaving_is_new_work_even_across_restarts() -> Result<()> {
    let (lab, journal) = (hearken_tests::Lab::start().await?, Journal::default());
    let (widgets, mut keys) = (lab.widgets(), Vec::new());
    widgets.create("a", 1).await?;
    for _process in 0..2 {
        let operator = (successor(&lab, &journal).await?)
            .on(Create::<Widget>::new("key", note_key).label("ours", "yes"))
            .on(Leave::<Widget>::new("key", note_key).label("ours", "yes"));
        run(operator, async {
            for _visit in 0..2 {
                widgets.patch("a", ours()).await?;
                keys.push(next_key(&journal).await);
                widgets.patch("a", not_ours()).await?;
                keys.push(next_key(&journal).await);
                released(&lab, "a").await?;
            }
            Ok(())
        })
        .await?;
    }
    assert_distinct(&keys);
    Ok(())
}

#[tokio::test]
async fn the_same_edit_made_again_is_new_work_even_after_a_return() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let (widgets, mut keys) = (lab.widgets(), Vec::new());
    widgets.create("a", 1).await?;
    run(operator.on(Update::<Widget>::new("key", note_key).label("ours", "yes")), async {
        for _visit in 0..2 {
            widgets.patch("a", ours()).await?;
            stored(&lab, "a", "baseline").await?;
            for size in [2, 1, 2] {
                widgets.resize("a", size).await?;
                keys.push(next_key(&journal).await);
            }
            widgets.patch("a", not_ours()).await?;
            released(&lab, "a").await?;
        }
        Ok(())
    })
    .await?;
    assert_distinct(&keys);
    Ok(())
}

in_styles!(
    a_call_that_a_kill_cut_short_repeats_under_its_key:
    create, update, leave, delete, reconcile, cleanup, daemon
);
async fn a_call_that_a_kill_cut_short_repeats_under_its_key(style: &str) -> Result<()> {
    async fn hang<T, R>(object: T, cx: Context) -> hearken::Result<R> {
        note_key(object, cx).await?;
        std::future::pending().await
    }
    let handler = || {
        let registry = Registry::new();
        match style {
            "create" => registry.on(Create::<Widget>::new("key", hang).label("ours", "yes")),
            "update" => registry.on(Update::<Widget>::new("key", hang).label("ours", "yes")),
            "leave" => registry.on(Leave::<Widget>::new("key", hang).label("ours", "yes")),
            "delete" => registry.on(Delete::<Widget>::new("key", hang).label("ours", "yes")),
            "reconcile" => registry.on(Reconcile::<Widget>::new("key", hang)),
            "cleanup" => registry.on(Reconcile::<Widget>::new("key", idle).cleanup(hang)),
            _ => registry.on(Daemon::<Widget>::new("key", hang)),
        }
    };
    let (lab, first, journal) = set_up().await?;
    let widgets = lab.widgets();
    widgets.create_from("a", ours()).await?;
    let mut before = String::new();
    run_and_kill(first.on(handler()), async {
        match style {
            "update" | "leave" => drop(stored(&lab, "a", "format").await?),
            "delete" | "cleanup" => drop(held(&lab, "a").await?),
            _ => {}
        }
        match style {
            "update" => drop(widgets.resize("a", 2).await?),
            "leave" => drop(widgets.patch("a", not_ours()).await?),
            "delete" | "cleanup" => widgets.delete("a").await?,
            _ => {}
        }
        before = next_key(&journal).await;
        Ok(())
    })
    .await?;

    set_status(&lab, "a", json!({ "size": 7 })).await?;
    run_and_kill(successor(&lab, &journal).await?.on(handler()), journal.next(&[&before])).await
}

#[tokio::test]
async fn for_a_reconciler_the_same_spec_is_the_same_work() -> Result<()> {
    async fn reconcile(widget: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
        note_key(widget, cx).await.map(|()| Action::await_change())
    }
    let (lab, operator, journal) = set_up().await?;
    let widgets = lab.widgets();
    run(operator.on(Reconcile::new("key", reconcile)), async {
        widgets.create("a", 1).await?;
        let first = next_key(&journal).await;
        set_status(&lab, "a", json!({ "size": 1 })).await?;
        journal.next(&[&first]).await?;
        widgets.patch("a", labels(json!({ "tier": "gold" }))).await?;
        journal.next(&[&first]).await?;

        widgets.resize("a", 2).await?;
        let resized = next_key(&journal).await;
        widgets.delete("a").await?;
        widgets.create("a", 1).await?;
        assert_distinct(&[first, resized, next_key(&journal).await]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn each_tick_is_new_work_and_its_retry_is_not() -> Result<()> {
    async fn tick(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        let is_retry = cx.failures() > 0;
        note_key(widget, cx).await?;
        if is_retry { Ok(()) } else { Err("no luck".into()) }
    }
    let (lab, operator, journal) = set_up().await?;
    lab.widgets().create("a", 1).await?;
    run(operator.on(Timer::new("key", tick).interval(SOON).backoff(SOON, SOON)), async {
        let keys = journal.take(4).await;
        assert!(keys[0] == keys[1] && keys[1] != keys[2] && keys[2] == keys[3], "{keys:?}");
        Ok(())
    })
    .await
}
