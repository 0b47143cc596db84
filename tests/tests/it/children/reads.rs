//! A reader is woken when the answer would change, and only then.

use std::sync::Arc;

use hearken::{Action, Context, Create, Reconcile};
use hearken_testkit::{Matcher, Permission};
use hearken_tests::{Gap, Result, Widget};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::{ResourceExt as _, core::Expression};
use serde_json::{Value, json};

use super::*;
use crate::support::*;

/// A ConfigMap that [`listing`] selects.
fn settings(name: &str, value: &str) -> Value {
    merged(map(name, json!({ "key": value })), labels(json!({ "read": "yes" })))
}

/// Notes what was read, as `x=1 y=2` or as `nothing`, and waits for the gate if there is one.
async fn conclude(cx: &Context, maps: impl IntoIterator<Item = ConfigMap>) {
    let word = |map: ConfigMap| format!("{}={}", map.name_any(), map.data.unwrap()["key"]);
    let words = Vec::from_iter(maps.into_iter().map(word)).join(" ");
    note(cx, if words.is_empty() { "nothing" } else { &words });
    if let Ok(gate) = cx.state::<Gate>() {
        gate.opened().await;
    }
}

/// Reads the ConfigMap that `spec.read` names, or `x`, and then does what `spec.then` says.
fn getting() -> Reconcile<Widget> {
    let get = |cx: Context| async move {
        let name = asked::<Option<String>>(&cx, "read");
        conclude(&cx, cx.get::<ConfigMap>(name.as_deref().unwrap_or("x")).await?).await;
        match asked::<Option<String>>(&cx, "then").as_deref() {
            Some("fail") => Err(hearken::Error::retry_after(NEVER, "no luck")),
            Some("wait") => Err(hearken::Error::waiting(NEVER, "not yet")),
            _ => Ok(()),
        }
    };
    reconciler(get).reads::<ConfigMap>()
}

fn listing() -> Reconcile<Widget> {
    let list = |cx: Context| async move {
        conclude(&cx, cx.list::<ConfigMap>(Expression::Exists("read".into())).await?).await;
        Ok(())
    };
    reconciler(list).reads::<ConfigMap>()
}

#[tokio::test]
async fn a_get_wakes_when_its_object_appears_changes_or_goes() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let maps = all::<ConfigMap>(&lab);
    run(operator.on(getting()), async {
        put_owner(&lab, json!({})).await?;
        journal.next(&["nothing"]).await?;
        for value in ["1", "2"] {
            maps.apply(settings("x", value)).await?;
            journal.next(&[&format!("x={value}")]).await?;
        }
        maps.delete("x").await?;
        journal.next(&["nothing"]).await?;
        maps.apply(settings("unread", "1")).await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn a_list_wakes_when_an_object_enters_changes_leaves_or_goes() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let maps = all::<ConfigMap>(&lab);
    maps.apply(settings("y", "1")).await?;
    maps.apply(map("x", json!({ "key": "1" }))).await?;
    run(operator.on(listing()), async {
        put_owner(&lab, json!({})).await?;
        journal.next(&["y=1"]).await?;
        maps.apply(settings("x", "1")).await?;
        journal.next(&["x=1 y=1"]).await?;
        maps.apply(settings("x", "2")).await?;
        journal.next(&["x=2 y=1"]).await?;
        maps.apply(map("x", json!({ "key": "2" }))).await?;
        journal.next(&["y=1"]).await?;
        maps.delete("y").await?;
        journal.next(&["nothing"]).await?;
        maps.apply(settings("z", "1")).await?;
        journal.next(&["z=1"]).await?;
        maps.apply(map("x", json!({ "key": "3" }))).await?;
        journal.quiet().await
    })
    .await
}

in_styles!(a_change_between_the_read_and_the_return_wakes: appears, changes, goes, enters, leaves);
async fn a_change_between_the_read_and_the_return_wakes(style: &str) -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let (maps, gate) = (all::<ConfigMap>(&lab), Gate::default());
    let (one, two) = (Some(settings("x", "1")), Some(settings("x", "2")));
    let unselected = Some(map("x", json!({ "key": "1" })));
    let (handler, before, after, answers) = match style {
        "appears" => (getting(), None, one, ["nothing", "x=1"]),
        "changes" => (getting(), one, two, ["x=1", "x=2"]),
        "goes" => (getting(), one, None, ["x=1", "nothing"]),
        "enters" => (listing(), unselected, one, ["nothing", "x=1"]),
        _ => (listing(), one, unselected, ["x=1", "nothing"]),
    };
    if let Some(before) = before {
        maps.apply(before).await?;
    }
    run(operator.state(gate.clone()).on(handler), async {
        put_owner(&lab, json!({})).await?;
        journal.next(&answers[..1]).await?;
        match after {
            Some(after) => drop(maps.apply(after).await?),
            None => maps.delete("x").await?,
        }
        tokio::time::sleep(SOON * 4).await;
        gate.open();
        journal.next(&answers[1..]).await
    })
    .await
}

in_styles!(a_change_in_a_gap_of_the_watch_wakes: get, list);
async fn a_change_in_a_gap_of_the_watch_wakes(style: &str) -> Result<()> {
    let (lab, operator, journal) = set_up_recorded().await?;
    let maps = all::<ConfigMap>(&lab);
    maps.apply(settings("x", "1")).await?;
    run(operator.on(if style == "get" { getting() } else { listing() }), async {
        put_owner(&lab, json!({})).await?;
        journal.next(&["x=1"]).await?;
        let gap = Gap::holding(&lab, &["configmaps"], Matcher::list().times(1)).await?;
        maps.delete("x").await?;
        gap.close();
        journal.saw("nothing", 1).await
    })
    .await
}

in_styles!(a_success_replaces_what_was_read_and_anything_else_adds_to_it: fail, wait);
async fn a_success_replaces_what_was_read_and_anything_else_adds_to_it(then: &str) -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let maps = all::<ConfigMap>(&lab);
    run(operator.on(getting()), async {
        succeeds(&lab, json!({ "read": "x" })).await?;
        ends(&lab, json!({ "read": "y", "then": then }), &[then]).await?;
        journal.next(&["nothing", "nothing"]).await?;
        maps.apply(settings("x", "1")).await?;
        journal.next(&["nothing"]).await?;
        maps.apply(settings("y", "1")).await?;
        journal.next(&["y=1"]).await?;

        succeeds(&lab, json!({ "read": "z" })).await?;
        journal.next(&["nothing"]).await?;
        maps.apply(settings("x", "2")).await?;
        maps.apply(settings("y", "2")).await?;
        journal.quiet().await?;
        maps.apply(settings("z", "1")).await?;
        journal.next(&["z=1"]).await
    })
    .await
}

#[tokio::test]
async fn a_list_in_another_namespace_and_a_get_of_a_cluster_scoped_object_wake() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let other = lab.plane().namespace("other").await?;
    lab.account().grant(&other, [Permission::new("", "configmaps", ["list", "watch"])]).await?;
    lab.account().grant_cluster([Permission::new("", "namespaces", ["list", "watch"])]).await?;
    let handler = reconciler(|cx: Context| async move {
        let other = asked::<String>(&cx, "namespace");
        let maps = cx.list_in::<ConfigMap>(&other, Expression::Exists("read".into())).await?;
        let is_gold = cx.get::<Namespace>(&other).await?.unwrap().labels().contains_key("gold");
        note(&cx, format!("{} {is_gold}", maps.len()));
        Ok(())
    });
    run(operator.on(handler.reads::<ConfigMap>().reads::<Namespace>()), async {
        all::<ConfigMap>(&lab).apply(settings("here", "1")).await?;
        put_owner(&lab, json!({ "namespace": other })).await?;
        journal.saw("0 false", 1).await?;
        lab.plane().apply(&other, &all::<ConfigMap>(&lab).with_kind(settings("x", "1"))).await?;
        journal.saw("1 false", 1).await?;
        put_namespace(&lab, &other, json!({ "gold": "yes" })).await?;
        journal.saw("1 true", 1).await
    })
    .await
}

#[tokio::test]
async fn a_cleanup_is_woken_by_what_it_read() -> Result<()> {
    async fn clean_up(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        let lock = cx.get::<ConfigMap>("lock").await?;
        conclude(&cx, lock.clone()).await;
        lock.map_or(Ok(()), |_| Err(hearken::Error::waiting(NEVER, "it is locked")))
    }
    let (lab, operator, journal) = set_up().await?;
    let maps = all::<ConfigMap>(&lab);
    maps.apply(settings("lock", "1")).await?;
    run(operator.on(getting().cleanup(clean_up)), async {
        succeeds(&lab, json!({})).await?;
        lab.widgets().delete("a").await?;
        journal.saw("lock=1", 1).await?;
        maps.delete("lock").await?;
        lab.widgets().gone("a").await
    })
    .await
}

#[tokio::test]
async fn a_read_that_could_wake_nobody_is_an_error() -> Result<()> {
    async fn read(_: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
        let error = cx.get::<Secret>("login").await.expect_err("it was read");
        note(&cx, format!("{}: {error}", cx.id()));
        Ok(Action::await_change())
    }
    let (lab, operator, journal) = set_up().await?;
    let created = Create::new("created", |widget: Arc<Widget>, cx| async move {
        read(widget, cx).await.map(drop)
    });
    let undeclared = Reconcile::new("undeclared", read).reads::<ConfigMap>();
    let declared = Reconcile::<Widget>::new("declared", idle).reads::<Secret>();
    run(operator.on(created).on(undeclared).on(declared), async {
        lab.widgets().create("a", 1).await?;
        let lines = journal.take(2).await;
        let said = |start: &str, words: &[&str]| {
            let fits = |line: &String| words.iter().all(|word| line.contains(word));
            lines.iter().any(|line| line.starts_with(start) && fits(line))
        };
        assert!(said("created", &["reconciler"]), "{lines:?}");
        assert!(said("undeclared", &["reads::<Secret>"]), "{lines:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn explain_shows_what_was_read_and_what_woke_the_last_call() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let (operator, reports) = with_reports(&lab, operator.on(getting()))?;
    let line = async |start: &str, name: &str| {
        let page = reports.explained("a", &[start, name]).await?;
        let line = page.lines().find(|line| line.trim_start().starts_with(start)).unwrap();
        assert!(line.to_lowercase().contains("configmap") && line.contains(name), "{page}");
        anyhow::Ok(page)
    };
    run(operator, async {
        succeeds(&lab, json!({ "read": "greetings" })).await?;
        line("reads:", "greetings").await?;
        all::<ConfigMap>(&lab).apply(settings("greetings", "1")).await?;
        journal.saw("greetings=1", 1).await?;
        line("woken by:", "greetings").await?;

        succeeds(&lab, json!({ "read": "farewells" })).await?;
        let page = line("reads:", "farewells").await?;
        assert!(!page.contains("greetings"), "{page}");
        Ok(())
    })
    .await
}
