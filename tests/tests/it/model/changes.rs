//! Which handler runs for which change, and what it is told.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::SeqCst},
};

use hearken::{Context, Create, Delete, Field, Leave, Match, RawEvent, Resume, Update};
use hearken_tests::{Result, Widget};
use kube::{ResourceExt as _, api::Patch};
use serde_json::{Value, json};

use crate::support::*;

async fn old_and_new(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
    let (old, new) = (cx.old::<Value>()?.known(), cx.current::<Value>()?);
    note(&cx, format!("{} {} -> {}", cx.id(), json!(old), json!(new)));
    Ok(())
}

#[tokio::test]
async fn a_field_handler_sees_its_field_appear_change_and_go() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let operator = operator
        .on(Field::new("behave", "spec.behave", old_and_new))
        .on(Field::new("phase", "status.phase", old_and_new))
        .on(Update::new("size", old_and_new).field("spec.size"));
    let widgets = lab.widgets();
    run(operator, async {
        widgets.create_from("a", json!({ "spec": { "size": 1, "behave": "x" } })).await?;
        journal.next(&[r#"behave null -> "x""#]).await?;
        widgets.resize("a", 2).await?;
        journal.next(&["size 1 -> 2"]).await?;
        widgets.patch("a", json!({ "spec": { "behave": null } })).await?;
        journal.next(&[r#"behave "x" -> null"#]).await?;
        let status = Patch::Merge(json!({ "status": { "phase": "Up" } }));
        widgets.api().patch_status("a", &Default::default(), &status).await?;
        journal.next(&[r#"phase null -> "Up""#]).await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn an_update_has_the_old_object_and_a_diff_even_after_downtime() -> Result<()> {
    async fn compare(new: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        let old = cx.old::<Widget>()?.known().ok_or("no old object")?;
        note(&cx, format!("{} -> {} {:?}", old.spec.size, new.spec.size, cx.diff().unwrap()));
        Ok(())
    }
    let (lab, first, journal) = set_up().await?;
    let handlers = || {
        let created = Create::<Widget>::new("created", log);
        let resumed = Resume::<Widget>::new("resumed", log);
        hearken::Registry::new().on(created).on(resumed).on(Update::new("compare", compare))
    };
    let widgets = lab.widgets();
    run(first.on(handlers()), async {
        widgets.create("a", 1).await?;
        journal.next(&["created a"]).await?;
        let status = Patch::Merge(json!({ "status": { "size": 9 } }));
        widgets.api().patch_status("a", &Default::default(), &status).await?;
        journal.quiet().await?;
        widgets.patch("a", json!({ "spec": { "size": 2, "behave": "x" } })).await?;
        journal.next(&["1 -> 2 [changed spec.size, added spec.behave]"]).await
    })
    .await?;

    widgets.resize("a", 3).await?;
    widgets.resize("a", 4).await?;
    let (second, journal) = operator(&lab).await?;
    run(second.on(handlers()), journal.next(&["resumed a", "2 -> 4 [changed spec.size]"])).await
}

#[tokio::test]
async fn each_kind_of_filter_picks_its_objects() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let create = |id| Create::<Widget>::new(id, log);
    let gold = || Match::when(|value| value.is_some_and(|value| value == "gold"));
    let operator = operator
        .on(create("label-is").label("tier", "gold"))
        .on(create("label-present").label("tier", Match::PRESENT))
        .on(create("label-absent").label("tier", Match::ABSENT))
        .on(create("label-when").label("tier", gold()))
        .on(create("note-is").annotation("note", "gold"))
        .on(create("note-present").annotation("note", Match::PRESENT))
        .on(create("note-absent").annotation("note", Match::ABSENT))
        .on(create("note-when").annotation("note", gold()))
        .on(create("field-is").having("spec.size", 1))
        .on(create("field-present").having("spec.behave", Match::PRESENT))
        .on(create("field-absent").having("spec.behave", Match::ABSENT))
        .on(create("field-when").having("spec.behave", gold()))
        .on(create("closure").when(|widget| widget.spec.size == 2))
        .on(create("both").label("tier", Match::PRESENT).having("spec.size", 2));
    let marked = |size, mark| {
        let metadata = json!({ "labels": { "tier": mark }, "annotations": { "note": mark } });
        json!({ "metadata": metadata, "spec": { "size": size, "behave": mark } })
    };
    let expect = async |name: &str, ids: &str| {
        let lines = Vec::from_iter(ids.split_whitespace().map(|id| format!("{id} {name}")));
        journal.next(&Vec::from_iter(lines.iter().map(String::as_str))).await
    };
    run(operator, async {
        lab.widgets().create_from("a", marked(1, "gold")).await?;
        let ids = "label-is label-present label-when note-is note-present note-when \
                   field-is field-present field-when";
        expect("a", ids).await?;
        lab.widgets().create_from("b", marked(2, "tin")).await?;
        expect("b", "label-present note-present field-present closure both").await?;
        lab.widgets().create("c", 3).await?;
        expect("c", "label-absent note-absent field-absent").await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn conditions_on_the_old_and_new_value_pick_changes() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let field = |id| Field::<Widget>::new(id, "spec.size", log);
    let operator = operator
        .on(field("appeared").changed_from(Match::ABSENT))
        .on(field("from-2").changed_from(2))
        .on(Update::<Widget>::new("1-to-2", log).field("spec.size").changed_from(1).changed_to(2))
        .on(field("any"));
    run(operator, async {
        lab.widgets().create("a", 1).await?;
        journal.next(&["appeared a", "any a"]).await?;
        for (size, calls) in [(2, &["1-to-2 a", "any a"][..]), (3, &["from-2 a", "any a"])] {
            lab.widgets().resize("a", size).await?;
            journal.next(calls).await?;
        }
        lab.widgets().resize("a", 2).await?;
        journal.next(&["any a"]).await
    })
    .await
}

#[tokio::test]
async fn leaving_is_not_a_deletion_and_returning_is_a_creation() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let operator = operator
        .on(Create::<Widget>::new("created", log).label("ours", "yes"))
        .on(Leave::<Widget>::new("left", log).label("ours", "yes"))
        .on(Delete::<Widget>::new("deleted", log).label("ours", "yes"));
    let widgets = lab.widgets();
    run(operator, async {
        widgets.create("a", 1).await?;
        widgets.patch("a", labels(json!({ "ours": "yes" }))).await?;
        journal.next(&["created a"]).await?;
        widgets.patch("a", labels(json!({ "ours": null }))).await?;
        journal.next(&["left a"]).await?;
        let clean =
            |w: &kube::api::DynamicObject| w.finalizers().is_empty() && w.annotations().is_empty();
        widgets.wait_until("a", "has nothing of ours", clean).await?;
        widgets.patch("a", labels(json!({ "ours": "yes" }))).await?;
        journal.next(&["created a"]).await?;
        widgets.delete("a").await?;
        widgets.gone("a").await?;
        journal.next(&["deleted a"]).await
    })
    .await
}

#[tokio::test]
async fn a_delete_handler_without_a_finalizer_runs_once_the_object_is_gone() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let operator = operator.on(Delete::<Widget>::new("deleted", log).without_finalizer());
    run(operator, async {
        lab.widgets().create("a", 1).await?;
        let known = lab.widgets();
        let known = known.wait_until("a", "is known", |w| w.annotations().contains_key(STATE));
        assert!(known.await?.finalizers().is_empty());
        lab.widgets().delete("a").await?;
        journal.next(&["deleted a"]).await
    })
    .await
}

#[tokio::test]
async fn raw_events_tell_deleted_from_left_and_are_not_retried() -> Result<()> {
    async fn raw(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        note(&cx, format!("{:?} {}", cx.event_type().unwrap(), widget.name_any()));
        Err(hearken::Error::retry_after(SOON, "ignored"))
    }
    let (lab, operator, journal) = set_up().await?;
    let ours = json!({ "metadata": { "labels": { "ours": "yes" } }, "spec": { "size": 1 } });
    let widgets = lab.widgets();
    widgets.create_from("a", ours.clone()).await?;
    run(operator.on(RawEvent::new("raw", raw).label("ours", "yes")), async {
        journal.next(&["Listed a"]).await?;
        widgets.create_from("b", ours).await?;
        journal.next(&["Added b"]).await?;
        assert!(widgets.resize("b", 2).await?.annotations().is_empty());
        journal.next(&["Modified b"]).await?;
        widgets.patch("a", labels(json!({ "ours": null }))).await?;
        journal.next(&["Left a"]).await?;
        widgets.delete("b").await?;
        journal.next(&["Deleted b"]).await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn a_memo_belongs_to_one_object_and_state_to_all() -> Result<()> {
    async fn count(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        let own = cx.memo::<AtomicU32>().fetch_add(1, SeqCst);
        let all = cx.state::<AtomicU32>()?.fetch_add(1, SeqCst);
        note(&cx, format!("{} {own} {all}", widget.name_any()));
        Ok(())
    }
    let (lab, operator, journal) = set_up().await?;
    let operator = operator.on(Create::new("created", count)).on(Update::new("updated", count));
    run(operator.state(AtomicU32::new(0)), async {
        lab.widgets().create("a", 1).await?;
        journal.next(&["a 0 0"]).await?;
        lab.widgets().create("b", 1).await?;
        journal.next(&["b 0 1"]).await?;
        lab.widgets().resize("a", 2).await?;
        journal.next(&["a 1 2"]).await?;
        lab.widgets().delete("a").await?;
        lab.widgets().create("a", 1).await?;
        journal.next(&["a 0 3"]).await
    })
    .await
}

#[tokio::test]
async fn a_paused_object_is_left_alone_and_catches_up_afterwards() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let operator = operator
        .on(Field::new("size", "spec.size", old_and_new))
        .on(Delete::<Widget>::new("deleted", log));
    let widgets = lab.widgets();
    run(operator, async {
        widgets.create("a", 1).await?;
        journal.next(&["size null -> 1"]).await?;
        widgets.patch("a", annotations(json!({ PAUSE: "true" }))).await?;
        widgets.resize("a", 2).await?;
        widgets.resize("a", 3).await?;
        journal.quiet().await?;
        widgets.patch("a", annotations(json!({ PAUSE: "false" }))).await?;
        journal.next(&["size 1 -> 3"]).await?;

        widgets.patch("a", annotations(json!({ PAUSE: "true" }))).await?;
        widgets.delete("a").await?;
        journal.quiet().await?;
        widgets.patch("a", annotations(json!({ PAUSE: null }))).await?;
        journal.next(&["deleted a"]).await?;
        widgets.gone("a").await
    })
    .await
}
