//! Objects that return with an earlier version's state, or another object's.

use std::sync::Arc;

use hearken::{Context, Create, Field, Old, Registry, Resume, Update};
use hearken_tests::{Lab, Result, Widget};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt as _, api::Patch};
use serde_json::{Value, json};

use crate::support::*;

async fn changed<K>(_: Arc<K>, cx: Context) -> hearken::Result<()> {
    let old = match cx.old::<Value>()? {
        Old::Absent => "nothing",
        Old::Known(_) => "a known version",
        Old::Unknown => "an unknown version",
    };
    note(&cx, format!("{} from {old}", cx.id()));
    Ok(())
}

fn handlers() -> Registry {
    Registry::new()
        .on(Create::<Widget>::new("create", log))
        .on(Resume::<Widget>::new("resume", log))
        .on(Update::<Widget>::new("update", changed))
        .on(Field::<Widget>::new("field", "spec.size", changed))
}

/// Creates the Widget `a` and, once it is handled, gives what a backup holds of it.
async fn create_and_save(lab: &Lab, journal: &Journal) -> Result<Value> {
    lab.widgets().create("a", 1).await?;
    journal.next(&["create a", "field from nothing"]).await?;
    let widget = stored(lab, "a", r#"{"value":1}"#).await?;
    Ok(json!({ "metadata": { "annotations": widget.annotations() }, "spec": widget.data["spec"] }))
}

/// What a backup holds of a Widget `a` that an operator, now stopped, has handled.
async fn saved(lab: &Lab, journal: &Journal) -> Result<Value> {
    let mut saved = Value::Null;
    run(successor(lab, journal).await?.on(handlers()), async {
        saved = create_and_save(lab, journal).await?;
        Ok(())
    })
    .await?;
    Ok(saved)
}

async fn restart_and_expect(lab: &Lab, journal: &Journal, calls: &[&str]) -> Result<()> {
    run(successor(lab, journal).await?.on(handlers()), async {
        journal.next_set(calls).await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn an_old_spec_that_returns_with_its_old_state_is_an_update() -> Result<()> {
    let (lab, journal) = (Lab::start().await?, Journal::default());
    let old = saved(&lab, &journal).await?;
    lab.widgets().resize("a", 2).await?;
    let calls = ["resume a", "update from a known version", "field from a known version"];
    restart_and_expect(&lab, &journal, &calls).await?;

    lab.widgets().patch("a", old).await?;
    let calls = ["resume a", "update from an unknown version", "field from an unknown version"];
    restart_and_expect(&lab, &journal, &calls).await?;
    restart_and_expect(&lab, &journal, &["resume a"]).await
}

#[tokio::test]
async fn so_it_is_for_a_kind_that_has_no_generation() -> Result<()> {
    let (lab, first, journal) = set_up().await?;
    let (maps, mut old) = (config_maps(&lab), None);
    let handler = || Update::<ConfigMap>::new("update", changed);
    put_config_map(&lab, "a", json!({ "data": { "size": "1" } })).await?;
    run(first.on(handler()), async {
        let has_state = |map: &ConfigMap| map.annotations().contains_key(STATE);
        let check = || async { Ok(Some(maps.get("a").await?).filter(has_state)) };
        old = Some(hearken_tests::eventually("it has state", check).await?);
        put_config_map(&lab, "a", json!({ "data": { "size": "2" } })).await?;
        journal.next(&["update from a known version"]).await?;
        journal.quiet().await
    })
    .await?;

    let old = old.unwrap();
    let undo = json!({ "metadata": { "annotations": old.annotations() }, "data": old.data });
    maps.patch("a", &Default::default(), &Patch::Merge(undo)).await?;
    let second = successor(&lab, &journal).await?.on(handler());
    run(second, journal.next(&["update from an unknown version"])).await
}

#[tokio::test]
async fn an_edit_that_is_undone_during_downtime_is_no_update() -> Result<()> {
    let (lab, journal) = (Lab::start().await?, Journal::default());
    saved(&lab, &journal).await?;
    lab.widgets().resize("a", 2).await?;
    lab.widgets().resize("a", 1).await?;
    restart_and_expect(&lab, &journal, &["resume a"]).await
}

#[tokio::test]
async fn a_saved_file_that_is_applied_after_a_restart_is_a_new_object() -> Result<()> {
    let (lab, journal) = (Lab::start().await?, Journal::default());
    let file = saved(&lab, &journal).await?;
    lab.widgets().delete("a").await?;
    run(successor(&lab, &journal).await?.on(handlers()), async {
        lab.widgets().create_from("a", file).await?;
        journal.next(&["create a", "field from nothing"]).await?;
        journal.quiet().await
    })
    .await
}

in_styles!(an_object_that_is_marked_as_restored_resumes: by_velero, by_hand);
async fn an_object_that_is_marked_as_restored_resumes(style: &str) -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let (operator, reports) = with_reports(&lab, operator.on(handlers()))?;
    run(operator, async {
        let mut file = create_and_save(&lab, &journal).await?;
        let metadata = &mut file["metadata"];
        match style {
            "by_velero" => metadata["labels"]["velero.io/restore-name"] = json!("monday"),
            _ => metadata["annotations"]["lab.example.com/hearken-restored"] = json!("true"),
        }
        lab.widgets().delete("a").await?;
        let restored = lab.widgets().create_from("a", file).await?;
        journal.saw("resume a", 1).await?;
        reports.logged(&["INFO", "restored"]).await?;
        stored(&lab, "a", &restored.uid().unwrap()).await?;
        // Velero's label is an edit like any other.
        let edit: &[_] = if style == "by_velero" { &["update from a known version"] } else { &[] };
        journal.next_set(&[&["resume a"], edit].concat()).await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn a_create_handler_can_tell_a_copy_even_on_a_retry_after_a_restart() -> Result<()> {
    async fn create(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        note(&cx, format!("{} is a copy: {}", widget.name_any(), cx.is_copy()));
        Err(hearken::Error::retry_after(NEVER, "no luck"))
    }
    let (lab, journal) = (Lab::start().await?, Journal::default());
    let (widgets, file) = (lab.widgets(), saved(&lab, &journal).await?);
    widgets.delete("a").await?;
    widgets.create_from("a", file.clone()).await?;
    widgets.create_from("renamed", file).await?;
    widgets.create("fresh", 1).await?;
    for process in ["first", "second"] {
        run(successor(&lab, &journal).await?.on(Create::new("create", create)), async {
            let calls = ["a is a copy: true", "renamed is a copy: true", "fresh is a copy: false"];
            journal.next_set(&calls).await
        })
        .await?;
        for name in ["a", "renamed", "fresh"] {
            widgets.patch(name, annotations(json!({ RETRY: process }))).await?;
        }
    }
    Ok(())
}
