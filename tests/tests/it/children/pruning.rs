//! Which children are deleted once a handler no longer asks for them, and when.

use std::collections::BTreeMap;

use hearken::{Context, Create, Daemon, Live, Reconcile};
use hearken_testkit::Permission;
use hearken_tests::{Lab, Result, Widget};
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use serde_json::{Value, json};

use super::*;
use crate::support::*;

fn named<K: serde::de::DeserializeOwned>(name: &str) -> K {
    typed(json!({ "metadata": { "name": name } }))
}

/// Declares each set in `spec.sets`, which gives the names of its ConfigMaps. Then it does what
/// `spec.then` says.
fn with_sets() -> Reconcile<Widget> {
    let apply = |cx: Context| async move {
        for (set, names) in asked::<BTreeMap<String, Vec<String>>>(&cx, "sets") {
            let maps = Vec::from_iter(names.iter().map(|name| named::<ConfigMap>(name)));
            cx.children(&set).apply_all(maps).await?;
        }
        match asked::<Option<String>>(&cx, "then").as_deref() {
            Some("fail") => Err("no luck".into()),
            Some("wait") => Err(hearken::Error::waiting(NEVER, "not yet")),
            _ => Ok(()),
        }
    };
    reconciler(apply).owns::<ConfigMap>()
}

fn sets(sets: Value) -> Value {
    json!({ "sets": sets })
}

#[tokio::test]
async fn only_a_success_prunes_and_only_the_sets_that_it_reached() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let maps = all::<ConfigMap>(&lab);
    run(operator.on(with_sets()), async {
        succeeds(&lab, sets(json!({ "first": ["login", "surplus"], "second": ["key"] }))).await?;
        let (key, early) = (maps.get("key").await?, sets(json!({ "first": ["login"] })));
        for (then, outcome) in [("fail", "failed"), ("wait", "waiting")] {
            ends(&lab, merged(early.clone(), json!({ "then": then })), &[outcome]).await?;
            assert_eq!(maps.names().await?, ["key", "login", "surplus"]);
        }
        succeeds(&lab, early).await?;
        assert_eq!(maps.names().await?, ["key", "login"]);
        assert_eq!(maps.get("key").await?, key);

        succeeds(&lab, sets(json!({ "first": ["login"], "second": [] }))).await?;
        assert_eq!(maps.names().await?, ["login"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_child_that_moves_to_another_set_stays_and_is_pruned_from_there() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let maps = all::<ConfigMap>(&lab);
    run(operator.on(with_sets()), async {
        succeeds(&lab, sets(json!({ "first": ["x"], "second": ["y"] }))).await?;
        let before = [maps.get("x").await?, maps.get("y").await?];
        succeeds(&lab, sets(json!({ "first": ["y"], "second": ["x"] }))).await?;
        let after = [maps.get("x").await?, maps.get("y").await?];
        assert_eq!(after.each_ref().map(uid), before.each_ref().map(uid));
        succeeds(&lab, sets(json!({ "first": [] }))).await?;
        assert_eq!(maps.names().await?, ["x"]);
        Ok(())
    })
    .await
}

in_styles!(a_set_that_is_declared_twice_is_an_error_and_its_second_child_is_never_made: unnamed, named);
async fn a_set_that_is_declared_twice_is_an_error_and_its_second_child_is_never_made(
    style: &'static str,
) -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let handler = reconciler(move |cx: Context| async move {
        for map in ["login", "key"].map(named::<ConfigMap>) {
            match style {
                "named" => drop(cx.children("all").apply(map).await?),
                _ => drop(cx.apply_children([map]).await?),
            }
        }
        Ok(())
    });
    let handler = handler.owns::<ConfigMap>();
    run(operator.on(handler), ends(&lab, json!({}), &["failed", "ConfigMap", "twice"])).await?;
    assert_eq!(all::<ConfigMap>(&lab).names().await?, ["login"]);
    Ok(())
}

#[tokio::test]
async fn a_named_set_of_a_kind_that_is_not_declared_is_an_error() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let handler = reconciler(|cx: Context| async move {
        cx.children("all").apply(ConfigMap::default()).await.map(drop)
    });
    run(operator.on(handler), ends(&lab, json!({}), &["failed", "owns::<ConfigMap>"])).await?;
    assert_eq!(all::<ConfigMap>(&lab).names().await?, NOTHING);
    Ok(())
}

/// A release of an operator that has a ConfigMap and a ServiceAccount in one set.
fn with_both_kinds() -> Reconcile<Widget> {
    let apply = |cx: Context| async move {
        cx.children("all").apply(named::<ConfigMap>("a")).await?;
        cx.children("all").apply(named::<ServiceAccount>("dropped")).await?;
        cx.children("data").keep().apply(named::<ServiceAccount>("kept")).await.map(drop)
    };
    reconciler(apply).owns::<ConfigMap>().owns::<ServiceAccount>()
}

#[tokio::test]
async fn a_kind_that_is_dropped_from_the_code_is_pruned_once_there_is_the_right() -> Result<()> {
    let rights = [("lab.example.com", "*"), ("", "configmaps"), ("*", "events")];
    let rights = rights.map(|(group, plural)| Permission::new(group, plural, ["*"]));
    let lab = Lab::builder().rights(rights).start().await?;
    let on_accounts = [Permission::new("", "serviceaccounts", ["*"])];
    let (grant, accounts) =
        (lab.account().grant(lab.namespace(), on_accounts).await?, all::<ServiceAccount>(&lab));
    let spec = children([json!({ "metadata": { "name": "a" } })]);
    run(operator(&lab).await?.0.on(with_both_kinds()), succeeds(&lab, spec)).await?;

    grant.remove().await?;
    run(operator(&lab).await?.0.on(applying::<ConfigMap>()), async {
        again(&lab, &["ok"]).await?;
        event(&lab, "a", &["NotPruned", "serviceaccounts"]).await.map(drop)
    })
    .await?;
    assert_eq!(accounts.names().await?, ["dropped", "kept", "operator"]);

    grant.restore().await?;
    run(operator(&lab).await?.0.on(applying::<ConfigMap>()), async {
        accounts.gone("dropped").await?;
        again(&lab, &["ok"]).await
    })
    .await?;
    assert_eq!(accounts.names().await?, ["kept", "operator"]);
    assert_eq!(all::<ConfigMap>(&lab).names().await?, ["a"]);
    Ok(())
}

in_styles!(a_daemon_prunes_while_it_runs: unnamed, named);
async fn a_daemon_prunes_while_it_runs(style: &'static str) -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let follow = move |mut live: Live<Widget>, cx: Context| async move {
        let mut widget = live.get();
        loop {
            let map = named::<ConfigMap>(&format!("size-{}", widget.spec.size));
            match style {
                "named" => drop(cx.children("all").apply(map).await?),
                _ => drop(cx.apply_children([map]).await?),
            }
            note(&cx, format!("applied {}", widget.spec.size));
            widget = tokio::select! {
                changed = live.changed() => changed,
                _ = cx.stopped() => return Ok(()),
            };
        }
    };
    run(operator.on(Daemon::new("follow", follow)), async {
        for size in 1..=3 {
            put_owner(&lab, json!({ "size": size })).await?;
            journal.saw(&format!("applied {size}"), 1).await?;
            assert_eq!(all::<ConfigMap>(&lab).names().await?, [format!("size-{size}")]);
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn sets_of_one_name_in_two_handlers_are_two_sets() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let manual = Create::<Widget>::new("manual", |_, cx| async move {
        cx.children("first").apply(named::<ConfigMap>("manual")).await.map(drop)
    });
    let maps = all::<ConfigMap>(&lab);
    run(operator.on(manual).on(with_sets()), async {
        succeeds(&lab, sets(json!({ "first": ["x"] }))).await?;
        maps.exists("manual").await?;
        succeeds(&lab, sets(json!({ "first": [] }))).await?;
        assert_eq!(maps.names().await?, ["manual"]);
        Ok(())
    })
    .await
}
