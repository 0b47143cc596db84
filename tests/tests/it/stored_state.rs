//! The state annotation, when others remove, copy, restore or spoil it.

use hearken_tests::{Lab, Process, Result};
use kube::{ResourceExt as _, api::DynamicObject};
use serde_json::{Value, json};

use crate::rig::{STATE, event, force_delete, recorded, reference};

/// An operator that has handled the Widget `a` of size 1, and that Widget.
async fn with_one_widget() -> Result<(Lab, Process, DynamicObject)> {
    let lab = Lab::builder().balancer().start().await?;
    let operator = reference(&lab, "handlers").start().await?;
    lab.widgets().create("a", 1).await?;
    let widget = recorded(&lab, "a", 1).await?;
    Ok((lab, operator, widget))
}

/// What a backup or an exported manifest holds of it.
fn manifest(widget: &DynamicObject) -> Value {
    json!({ "metadata": { "annotations": widget.annotations() }, "spec": widget.data["spec"] })
}

fn with_state(state: Option<&str>) -> Value {
    json!({ "metadata": { "annotations": { STATE: state } } })
}

#[tokio::test]
async fn state_that_is_removed_is_written_again_and_replays_nothing() -> Result<()> {
    let (lab, operator, _) = with_one_widget().await?;
    lab.widgets().patch("a", with_state(None)).await?;
    recorded(&lab, "a", 1).await?;

    // As `kubectl replace` does: an edit, and the state gone, in one step.
    let mut replacement = with_state(None);
    replacement["spec"] = json!({ "size": 2 });
    lab.widgets().patch("a", replacement).await?;
    recorded(&lab, "a", 2).await?;
    operator.stop().await?;
    assert_eq!(operator.history("a"), ["create 1", "update 2"]);

    let restarted = reference(&lab, "handlers").start().await?;
    restarted.called("resume", "a", 2).await?;
    lab.writes_settled().await?;
    assert_eq!(restarted.history("a"), ["resume 2"]);
    Ok(())
}

#[tokio::test]
async fn an_old_copy_of_the_state_replays_nothing_and_hides_no_revert() -> Result<()> {
    let (lab, operator, old) = with_one_widget().await?;
    lab.widgets().resize("a", 2).await?;
    recorded(&lab, "a", 2).await?;
    lab.widgets().patch("a", with_state(Some(&old.annotations()[STATE]))).await?;
    recorded(&lab, "a", 2).await?;

    // By its own state, this version has been handled.
    lab.widgets().patch("a", manifest(&old)).await?;
    lab.widgets().handled("a", 1).await?;
    lab.writes_settled().await?;
    assert_eq!(operator.history("a"), ["create 1", "update 2", "update 1"]);
    Ok(())
}

#[tokio::test]
async fn a_copy_under_another_name_is_new() -> Result<()> {
    let (lab, operator, original) = with_one_widget().await?;
    lab.widgets().create_from("b", manifest(&original)).await?;
    lab.widgets().handled("b", 1).await?;
    lab.writes_settled().await?;
    assert_eq!(operator.history("b"), ["create 1"]);
    let copy = lab.widgets().get("b").await?.unwrap();
    assert!(copy.annotations()[STATE].contains(&copy.uid().unwrap()));
    Ok(())
}

#[tokio::test]
async fn a_manifest_applied_again_after_a_seen_deletion_is_new() -> Result<()> {
    let (lab, operator, original) = with_one_widget().await?;
    lab.widgets().delete("a").await?;
    lab.widgets().gone("a").await?;
    lab.widgets().create_from("a", manifest(&original)).await?;
    lab.widgets().handled("a", 1).await?;
    lab.writes_settled().await?;
    assert_eq!(operator.history("a"), ["create 1", "delete 1", "create 1"]);
    Ok(())
}

#[tokio::test]
async fn a_manifest_that_is_marked_as_restored_resumes() -> Result<()> {
    let (lab, operator, original) = with_one_widget().await?;
    operator.stop().await?;
    force_delete(&lab, "a").await?;
    let mut backup = manifest(&original);
    backup["metadata"]["annotations"]["lab.example.com/hearken-restored"] = json!("true");
    let restored = lab.widgets().create_from("a", backup).await?;

    let operator = reference(&lab, "handlers").start().await?;
    operator.called("resume", "a", 1).await?;
    lab.widgets().resize("a", 2).await?;
    let widget = recorded(&lab, "a", 2).await?;
    assert!(widget.annotations()[STATE].contains(&restored.uid().unwrap()));
    operator.called("update", "a", 2).await?;
    assert_eq!(operator.history("a"), ["resume 1", "update 2"]);
    Ok(())
}

#[tokio::test]
async fn state_that_cannot_be_read_parks_its_object_and_is_left_untouched() -> Result<()> {
    let (lab, operator, _) = with_one_widget().await?;
    let widgets = lab.widgets();
    // `a` is spoiled while the operator remembers it, and the others arrive so.
    let mut spoiled = vec![widgets.patch("a", with_state(Some("[]"))).await?];
    for (name, state) in [("corrupt", "{\"format\":1,"), ("newer", "{\"format\":99}")] {
        let mut widget = with_state(Some(state));
        widget["spec"] = json!({ "size": 1 });
        spoiled.push(widgets.create_from(name, widget).await?);
    }
    event(&lab, "a", &["BadState", STATE]).await?;
    event(&lab, "corrupt", &["BadState", STATE]).await?;
    event(&lab, "newer", &["BadState", STATE, "99"]).await?;
    widgets.create("well", 1).await?;
    widgets.handled("well", 1).await?;
    lab.writes_settled().await?;

    let metrics = operator.probes().metrics().await?;
    assert_eq!(metrics.sum("hearken_objects_parked", &[]), Some(3.0));
    assert_eq!(operator.calls().len(), 2, "{:?}", operator.calls());
    for widget in spoiled {
        let name = widget.name_any();
        assert_eq!(widgets.get(&name).await?.unwrap().metadata, widget.metadata);
        widgets.patch(&name, with_state(None)).await?;
        recorded(&lab, &name, 1).await?;
        operator.called("create", &name, 1).await?;
        assert_eq!(operator.history(&name), ["create 1"]);
    }
    Ok(())
}
