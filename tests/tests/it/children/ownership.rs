//! Which existing objects an owner takes for its children, and which it leaves alone.

use hearken::{Context, Reconcile};
use hearken_testkit::{Fault, Matcher};
use hearken_tests::{Lab, Result, Widget};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::*;
use crate::support::*;

const NOT_OWNED: &[&str] = &["failed", "ConfigMap", "exists", "does not own"];

fn ours(name: &str) -> Value {
    map(name, json!({ "key": "ours", "other": "same" }))
}

fn theirs(name: &str) -> Value {
    map(name, json!({ "key": "theirs", "other": "same" }))
}

/// What a backup tool puts back of an object.
fn restored(object: &Value) -> Value {
    let dropped = json!({
        "uid": null, "resourceVersion": null, "ownerReferences": null, "managedFields": null,
    });
    merged(object.clone(), json!({ "metadata": dropped, "status": null }))
}

#[tokio::test]
async fn a_restored_owner_takes_back_its_restored_children() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let (maps, widgets) = (all::<ConfigMap>(&lab).by("backup-tool"), all::<Widget>(&lab));
    run(operator.on(applying::<ConfigMap>()), succeeds(&lab, children(["a", "b"].map(ours))))
        .await?;
    for (objects, name) in [(&widgets, "a"), (&maps, "a"), (&maps, "b")] {
        let backup = restored(&objects.get(name).await?);
        objects.delete(name).await?;
        objects.create(backup).await?;
    }
    let (owner, before) = (widgets.get("a").await?, maps.get("a").await?);
    run(successor(&lab, &journal).await?.on(applying::<ConfigMap>()), async {
        comes_to(&lab, &["ok"]).await?;
        let after = maps.get("a").await?;
        assert_eq!((uid(&after), owner_of(&after)), (uid(&before), uid(&owner)));

        succeeds(&lab, children([map("a", json!({ "key": "new" }))])).await?;
        assert_eq!(maps.get("a").await?["data"], json!({ "key": "new" }));
        maps.gone("b").await
    })
    .await
}

#[tokio::test]
async fn a_copy_of_a_child_and_another_owners_restored_child_are_left_alone() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let maps = all::<ConfigMap>(&lab);
    run(operator.on(applying::<ConfigMap>()), async {
        succeeds(&lab, children([ours("a")])).await?;
        let copy = merged(restored(&maps.get("a").await?), theirs("copy"));
        let spec = merged(children([ours("neighbours")]), json!({ "size": 1 }));
        lab.widgets().create_from("b", json!({ "spec": spec })).await?;
        let neighbours = restored(&maps.exists("neighbours").await?);
        lab.widgets().delete("b").await?;
        again(&lab, &["ok"]).await?;
        maps.delete("neighbours").await?;

        for (name, stranger) in [("copy", copy), ("neighbours", neighbours)] {
            let before = maps.create(stranger).await?;
            ends(&lab, children([ours("a"), ours(name)]), NOT_OWNED).await?;
            succeeds(&lab, children([ours("a")])).await?;
            assert_eq!(maps.get(name).await?, before);
        }
        Ok(())
    })
    .await
}

in_styles!(a_stranger_that_takes_the_name_just_before_an_apply_is_left_alone: new, existing);
async fn a_stranger_that_takes_the_name_just_before_an_apply_is_left_alone(
    style: &str,
) -> Result<()> {
    let (lab, operator, _) = set_up_recorded().await?;
    let maps = all::<ConfigMap>(&lab);
    run(operator.on(applying::<ConfigMap>()), async {
        if style == "existing" {
            succeeds(&lab, children([map("a", json!({ "key": "old" }))])).await?;
        }
        let apply = Matcher::write().resource("configmaps").times(1);
        let late = lab.balancer().inject(apply, Fault::delay_request(NEVER));
        put_owner(&lab, children([ours("a")])).await?;
        late.wait_for_hits(1).await?;
        if style == "existing" {
            maps.delete("a").await?;
        }
        let stranger = maps.create(theirs("a")).await?;
        late.lift();
        comes_to(&lab, NOT_OWNED).await?;
        assert_eq!(maps.get("a").await?, stranger);
        Ok(())
    })
    .await
}

async fn kubectl_replace(lab: &Lab, map: Value) -> Result<()> {
    let file = lab.dir().join("replacement.json");
    std::fs::write(&file, all::<ConfigMap>(lab).with_kind(map).to_string())?;
    lab.kubectl(&["replace", "-n", lab.namespace(), "-f", file.to_str().unwrap()]).await.map(drop)
}

#[tokio::test]
async fn a_child_that_kubectl_replace_strips_is_repaired() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let maps = all::<ConfigMap>(&lab);
    let essence = |child: &Value| {
        let metadata = ["uid", "ownerReferences", "labels", "annotations"];
        json!([metadata.map(|field| &child["metadata"][field]), child["data"]])
    };
    let is_repaired = async |before: &Value| {
        maps.wait_until("a", "is repaired", |after| essence(after) == essence(before)).await?;
        again(&lab, &["ok"]).await
    };
    run(operator.on(applying::<ConfigMap>()), async {
        succeeds(&lab, children([ours("a")])).await?;
        let before = maps.get("a").await?;
        // Nothing of ours is left on this one but the uid.
        kubectl_replace(&lab, json!({ "metadata": { "name": "a" } })).await?;
        is_repaired(&before).await
    })
    .await?;

    let before = maps.get("a").await?;
    kubectl_replace(&lab, theirs("a")).await?;
    run(successor(&lab, &journal).await?.on(applying::<ConfigMap>()), is_repaired(&before)).await
}

/// Applies `spec.children` with the option that `spec.option` names.
fn with_option() -> Reconcile<Widget> {
    let apply = |cx: Context| async move {
        let set = match asked::<Option<String>>(&cx, "option").as_deref() {
            Some("keep") => cx.children("all").keep(),
            Some("adopt") => cx.children("all").adopt_unowned(),
            _ => cx.children("all"),
        };
        set.apply_all(asked::<Vec<ConfigMap>>(&cx, "children")).await.map(drop)
    };
    reconciler(apply).owns::<ConfigMap>()
}

fn option(option: &str, name: &str) -> Value {
    json!({ "option": option, "children": [ours(name)] })
}

#[tokio::test]
async fn an_unowned_object_is_adopted_on_request_and_a_controlled_one_never() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let maps = all::<ConfigMap>(&lab);
    let unowned = maps.create(theirs("unowned")).await?;
    let controlled = maps.create(merged(theirs("controlled"), controlled_by(&unowned))).await?;
    run(operator.on(with_option()), async {
        ends(&lab, option("none", "unowned"), NOT_OWNED).await?;
        assert_eq!(maps.get("unowned").await?, unowned);

        succeeds(&lab, option("adopt", "unowned")).await?;
        let (adopted, owner) = (maps.get("unowned").await?, all::<Widget>(&lab).get("a").await?);
        assert_eq!((uid(&adopted), owner_of(&adopted)), (uid(&unowned), uid(&owner)));
        assert_eq!(adopted["data"]["key"], "ours");

        ends(&lab, option("adopt", "controlled"), &["failed", "controlled"]).await?;
        assert_eq!(maps.get("controlled").await?, controlled);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_kept_child_is_repaired_outlives_its_owner_and_is_taken_back_by_a_namesake() -> Result<()>
{
    let (lab, operator, _) = set_up().await?;
    let maps = all::<ConfigMap>(&lab);
    run(operator.on(with_option().cleanup(log)), async {
        succeeds(&lab, option("none", "a")).await?;
        succeeds(&lab, option("keep", "a")).await?;
        let kept = maps.get("a").await?;
        assert_eq!(owner_of(&kept), &Value::Null);
        maps.patch("a", theirs("a")).await?;
        maps.has("a", "/data/key", json!("ours")).await?;

        lab.widgets().delete("a").await?;
        lab.widgets().gone("a").await?;
        maps.patch("a", theirs("a")).await?;
        succeeds(&lab, option("keep", "a")).await?;
        let taken = maps.get("a").await?;
        assert_eq!((uid(&taken), &taken["data"]), (uid(&kept), &kept["data"]));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_kept_child_of_a_living_owner_is_not_adopted_by_another() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let maps = all::<ConfigMap>(&lab);
    run(operator.on(with_option()), async {
        let spec = merged(option("keep", "shared"), json!({ "size": 1 }));
        lab.widgets().create_from("b", json!({ "spec": spec })).await?;
        let kept = maps.exists("shared").await?;
        ends(&lab, option("adopt", "shared"), &["failed", "shared"]).await?;
        assert_eq!(maps.get("shared").await?, kept);
        Ok(())
    })
    .await
}
