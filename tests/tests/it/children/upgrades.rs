//! Children and owners as earlier releases left them. These are in users' clusters, so no file
//! under `format_1` may ever change.

use hearken::{Context, Reconcile};
use hearken_testkit::{Matcher, Permission};
use hearken_tests::{Lab, Result, Widget};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Secret, ServiceAccount},
};
use kube::api::ApiResource;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use super::*;
use crate::support::*;

/// Creates the Widget and its children from the files, and gives the ConfigMaps in the other
/// namespace. The server chooses the uid, so the test works out the one hash that depends on it.
async fn plant_format_1(lab: &Lab) -> Result<Objects> {
    let elsewhere = lab.plane().namespace("elsewhere").await?;
    lab.account().grant(&elsewhere, [Permission::all()]).await?;
    let owner = put_owner(lab, json!({})).await?;
    let fill = |text: &str| {
        let text = text.trim().replace("$UID", uid(&owner).as_str().unwrap());
        text.replace("$NAMESPACE", lab.namespace()).replace("$ELSEWHERE", &elsewhere)
    };
    let inventory = fill(include_str!("format_1/owner.json"));
    let marks = annotations(json!({ "lab.example.com/hearken-children": inventory }));
    lab.widgets().patch("a", marks).await?;

    let hash = Sha256::digest(fill(include_str!("format_1/hashed.json")));
    let hash = Vec::from_iter(hash[..16].iter().map(|byte| format!("{byte:02x}"))).concat();
    let file = lab.dir().join("children.yaml");
    std::fs::write(&file, fill(include_str!("format_1/children.yaml")).replace("$HASH", &hash))?;
    let file = file.to_str().unwrap();
    lab.kubectl(&["apply", "--server-side", "--field-manager", OPERATOR, "-f", file]).await?;
    Ok(Objects::new(lab, ApiResource::erase::<ConfigMap>(&()), Some(&elsewhere)))
}

#[tokio::test]
async fn the_marks_of_format_1_still_mean_what_they_did() -> Result<()> {
    async fn apply(cx: Context) -> hearken::Result<()> {
        cx.children("app")
            .apply(typed::<ConfigMap>(map("wanted", json!({ "key": "ours" }))))
            .await?;
        cx.children("login").create_once("login", || Ok(Secret::default())).await?;
        let expiring = |name| {
            typed::<Job>(merged(
                job(name, "one"),
                json!({ "spec": { "ttlSecondsAfterFinished": 0 } }),
            ))
        };
        for job in cx.children("jobs").apply_all(["migration", "backup"].map(expiring)).await? {
            note(&cx, job.ready().map_or_else(|error| error.to_string(), |()| "complete".into()));
        }
        Ok(())
    }
    let (lab, operator, journal) = set_up_recorded().await?;
    let elsewhere = plant_format_1(&lab).await?;
    let handler = reconciler(apply).owns::<ConfigMap>().owns::<Secret>().owns::<Job>();
    run(operator.on(handler.cleanup(log)), comes_to(&lab, &["ok"])).await?;

    let lines = journal.lines();
    assert!(lines[0] == "complete" && lines[1].contains("the disk is full"), "{lines:?}");
    let applies = Matcher::write().when(|write| write.method() != "DELETE");
    assert_eq!(lab.balancer().count(&applies.when(|it| it.resource() != Some("widgets"))), 0);
    assert_eq!(all::<ConfigMap>(&lab).names().await?, ["unreached", "wanted"]);
    assert_eq!(elsewhere.names().await?, NOTHING);
    assert_eq!(all::<ServiceAccount>(&lab).names().await?, ["kept", "operator"]);
    assert_eq!(all::<Secret>(&lab).get("login").await?["data"]["password"], "b2xk");
    Ok(())
}

/// Applies a child as `apply_children` did before sets had names.
async fn plant_unnamed(objects: &Objects, owner: &Value, child: Value) -> Result<Value> {
    let marks = json!({ "metadata": {
        "labels": { "lab.example.com/hearken-owner": uid(owner) },
        "annotations": { "lab.example.com/hearken-handler": "parts" },
    }});
    objects.apply(merged(merged(child, marks), controlled_by(owner))).await
}

fn unnamed<C>() -> Reconcile<Widget>
where
    C: hearken::Watchable<DynamicType = ()> + serde::Serialize,
{
    let apply = |cx: Context| async move {
        cx.apply_children(asked::<Vec<C>>(&cx, "children")).await.map(drop)
    };
    reconciler(apply).owns::<C>()
}

#[tokio::test]
async fn a_child_from_before_sets_had_names_takes_one_write_and_its_owner_none() -> Result<()> {
    let (lab, operator, journal) = set_up_recorded().await?;
    let (maps, child) = (all::<ConfigMap>(&lab).by(OPERATOR), map("a", json!({ "key": "ours" })));
    let owner = put_owner(&lab, children([child.clone()])).await?;
    let before = plant_unnamed(&maps, &owner, child).await?;
    plant_unnamed(&maps, &owner, map("surplus", json!({}))).await?;
    run(operator.on(unnamed::<ConfigMap>()), comes_to(&lab, &["ok"])).await?;
    assert_eq!(requests(&lab, "configmaps"), ["PATCH a", "DELETE surplus"]);
    let after = maps.get("a").await?;
    assert_eq!((uid(&after), &after["data"]), (uid(&before), &before["data"]));
    assert_eq!(all::<Widget>(&lab).get("a").await?["metadata"]["annotations"], Value::Null);

    run(successor(&lab, &journal).await?.on(unnamed::<ConfigMap>()), again(&lab, &["ok"])).await?;
    assert_eq!(requests(&lab, "configmaps"), NOTHING);
    Ok(())
}

#[tokio::test]
async fn such_a_child_moves_into_a_named_set() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let maps = all::<ConfigMap>(&lab).by(OPERATOR);
    let owner = put_owner(&lab, children([map("a", json!({ "new": "" }))])).await?;
    let before = plant_unnamed(&maps, &owner, map("a", json!({ "old": "" }))).await?;
    run(operator.on(applying::<ConfigMap>()), async {
        comes_to(&lab, &["ok"]).await?;
        let after = maps.get("a").await?;
        assert_eq!((uid(&after), &after["data"]), (uid(&before), &json!({ "new": "" })));
        succeeds(&lab, children([])).await?;
        assert_eq!(maps.names().await?, NOTHING);
        Ok(())
    })
    .await
}

in_styles!(a_key_that_was_applied_as_string_data_goes: at_the_upgrade, later);
async fn a_key_that_was_applied_as_string_data_goes(style: &str) -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let secrets = all::<Secret>(&lab).by(OPERATOR);
    let both = secret("a", json!({ "kept": "1", "revoked": "2" }));
    let one = children([secret("a", json!({ "kept": "1" }))]);
    let first = if style == "later" { children([both.clone()]) } else { one.clone() };
    plant_unnamed(&secrets, &put_owner(&lab, first).await?, both).await?;
    all::<Secret>(&lab).patch("a", json!({ "data": { "theirs": "Mw==" } })).await?;
    run(operator.on(unnamed::<Secret>()), async {
        comes_to(&lab, &["ok"]).await?;
        succeeds(&lab, one).await
    })
    .await?;
    assert_eq!(secrets.get("a").await?["data"], json!({ "kept": "MQ==", "theirs": "Mw==" }));
    Ok(())
}
