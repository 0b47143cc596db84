//! Stores and indexes.

use std::sync::Arc;

use hearken::{Cache, Context, Create, Index, Lookup, Store};
use hearken_testkit::Matcher;
use hearken_tests::{Lab, Result, Widget, until};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt as _, core::PartialObjectMeta};
use serde_json::json;

use crate::support::*;

fn by_colour(map: &ConfigMap) -> Option<(String, String)> {
    Some((map.data.as_ref()?.get("colour")?.clone(), map.name_any()))
}

#[tokio::test]
async fn no_handler_runs_until_stores_and_indexes_are_whole() -> Result<()> {
    async fn look(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        let red = cx.index::<String, String>("colours")?.get("red");
        note(&cx, format!("{} {red:?}", cx.store::<ConfigMap>()?.len()));
        Ok(())
    }
    let widgets = hearken_testkit::Permission::new("lab.example.com", "*", ["*"]);
    let lab = Lab::builder().rights([widgets]).balancer().start().await?;
    for (name, colour) in [("x", "red"), ("y", "blue"), ("z", "red")] {
        put_config_map(&lab, name, json!({ "data": { "colour": colour } })).await?;
    }
    lab.widgets().create("a", 1).await?;
    let (operator, journal) = operator(&lab).await?;
    let operator = operator
        .settings(|settings| (settings.page_size, settings.access_deadline) = (1, NEVER))
        .on(Create::new("look", look))
        .on(Cache::<ConfigMap>::new())
        .on(Index::new("colours", by_colour));
    run_unsynced(operator, async {
        let watched = || lab.balancer().count(&Matcher::watch().resource("widgets")) > 0;
        until("Widgets are watched", watched).await?;
        journal.quiet().await?;
        let maps = hearken_testkit::Permission::new("", "configmaps", ["list", "watch"]);
        lab.account().grant(lab.namespace(), [maps]).await?;
        journal.next(&[r#"3 ["x", "z"]"#]).await
    })
    .await
}

#[tokio::test]
async fn an_index_and_a_trimmed_store_follow_edits_filters_and_deletions() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let (lookup, store) = (Lookup::new(), Store::<ConfigMap>::new());
    let operator = operator
        .on(Index::filling("colours", &lookup, by_colour).label("hide", hearken::Match::ABSENT))
        .on(Cache::trimmed(&store, |map| map.data = None));
    run(operator, async {
        for colour in ["red", "blue"] {
            put_config_map(&lab, "x", json!({ "data": { "colour": colour } })).await?;
            until("it is indexed", || lookup.keys() == [colour] && store.len() == 1).await?;
        }
        assert_eq!(store.get(Some(lab.namespace()), "x").unwrap().data, None);
        let mut hidden = labels(json!({ "hide": "yes" }));
        hidden["data"] = json!({ "colour": "blue" });
        put_config_map(&lab, "x", hidden).await?;
        until("it is not indexed", || lookup.keys().is_empty()).await?;
        assert_eq!(store.list_in(lab.namespace()).len(), 1);
        config_maps(&lab).delete("x", &Default::default()).await?;
        until("it is not stored", || store.is_empty()).await
    })
    .await
}

#[tokio::test]
async fn a_metadata_store_never_asks_for_whole_objects() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let store = Store::<PartialObjectMeta<ConfigMap>>::new();
    put_config_map(&lab, "x", json!({ "data": { "colour": "red" } })).await?;
    run(operator(&lab).await?.0.on(Cache::filling(&store)), async {
        put_config_map(&lab, "y", labels(json!({ "new": "yes" }))).await?;
        until("both are stored", || store.len() == 2).await
    })
    .await?;
    assert_eq!(store.list()[1].labels()["new"], "yes");
    let mut reads = lab.balancer().requests();
    reads.retain(|request| request.resource() == Some("configmaps"));
    assert!(!reads.is_empty());
    assert!(reads.iter().all(|read| read.header("accept").unwrap().contains("PartialObjectMeta")));
    Ok(())
}
