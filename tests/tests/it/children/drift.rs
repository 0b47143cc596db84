//! What others do to a child's fields is undone, and a fight over them is slowed and named.

use std::time::{Duration, Instant};

use hearken::{Context, Kind};
use hearken_testkit::{Fault, Matcher};
use hearken_tests::{Result, open_crd};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{api::DynamicObject, discovery::Scope};
use serde_json::{Value, json};

use super::*;
use crate::support::*;

fn ours() -> Value {
    json!({ "key": "ours" })
}

fn theirs() -> Value {
    json!({ "data": { "key": "theirs" } })
}

#[tokio::test]
async fn each_kind_of_drift_during_downtime_is_repaired_and_nothing_else_is_written() -> Result<()>
{
    let (lab, operator, journal) = set_up_recorded().await?;
    let deployments = all::<Deployment>(&lab);
    let names = ["applied", "changed", "deleted", "emptied", "scaled", "unlisted", "untouched"];
    let container = json!({ "args": ["x"], "env": [{ "name": "A", "value": "1" }] });
    let child =
        |name| merged(workload(name, container.clone()), json!({ "spec": { "replicas": 2 } }));
    run(operator.on(applying::<Deployment>()), succeeds(&lab, children(names.map(child)))).await?;
    let mut before = Vec::new();
    for name in names {
        before.push(deployments.get(name).await?["spec"].take());
    }

    let template = |change| {
        let changed = workload("", merged(container.clone(), change));
        json!({ "spec": { "template": { "spec": changed["spec"]["template"]["spec"] } } })
    };
    deployments
        .apply(json!({ "metadata": { "name": "applied" }, "spec": { "replicas": 3 } }))
        .await?;
    deployments.patch("changed", template(json!({ "image": "two" }))).await?;
    deployments.delete("deleted").await?;
    deployments.patch("emptied", template(json!({ "args": null }))).await?;
    deployments.scale("scaled", 5).await?;
    deployments.patch("unlisted", template(json!({ "env": [{ "name": "A" }] }))).await?;
    requests(&lab, "deployments");

    run(successor(&lab, &journal).await?.on(applying::<Deployment>()), async {
        for (name, spec) in names.into_iter().zip(before) {
            deployments.has(name, "/spec", spec).await?;
        }
        Ok(())
    })
    .await?;
    let mut requests = requests(&lab, "deployments");
    requests.sort();
    assert_eq!(requests, Vec::from_iter(names[..6].iter().map(|name| format!("PATCH {name}"))));
    Ok(())
}

#[tokio::test]
async fn a_custom_child_with_no_schema_is_skipped_and_repaired_like_any_other() -> Result<()> {
    let (lab, operator, journal) = set_up_recorded().await?;
    lab.plane().install_crd(&open_crd(GROUP, "Queue")).await?;
    let queues = Objects::new(&lab, resource("Queue"), Some(lab.namespace()));
    let kind = || Kind::Exact(resource("Queue"), Scope::Namespaced);
    let handler = || {
        let apply = move |cx: Context| async move {
            let queues = asked::<Vec<DynamicObject>>(&cx, "children");
            cx.children("all").of_kind(kind()).apply_all(queues).await.map(drop)
        };
        reconciler(apply).owns_kind(kind())
    };
    let spec = json!({ "limits": { "depth": 1 }, "topics": [{ "name": "x" }], "options": {} });
    let drifts = [
        ("changed", json!({ "limits": { "depth": 2 } })),
        ("emptied", json!({ "limits": { "depth": null } })),
        ("removed", json!({ "limits": null })),
        ("unlisted", json!({ "topics": [] })),
        ("untouched", json!({})),
    ];
    let child = |(name, _): &(&str, Value)| json!({ "metadata": { "name": name }, "spec": spec });
    run(operator.on(handler()), succeeds(&lab, children(drifts.iter().map(child)))).await?;
    for (name, drift) in &drifts {
        queues.patch(name, json!({ "spec": drift })).await?;
    }
    requests(&lab, "queues");

    run(successor(&lab, &journal).await?.on(handler()), again(&lab, &["ok"])).await?;
    let repairs = ["PATCH changed", "PATCH emptied", "PATCH removed", "PATCH unlisted"];
    assert_eq!(requests(&lab, "queues"), repairs);
    for (name, _) in drifts {
        assert_eq!(queues.get(name).await?["spec"], spec, "{name}");
    }
    Ok(())
}

in_styles!(drift_that_overtakes_the_reply_to_an_apply_is_repaired: changed, deleted);
async fn drift_that_overtakes_the_reply_to_an_apply_is_repaired(style: &str) -> Result<()> {
    let (lab, operator, _) = set_up_recorded().await?;
    let maps = all::<ConfigMap>(&lab);
    run(operator.on(applying::<ConfigMap>()), async {
        let apply = Matcher::write().resource("configmaps").times(1);
        let late = lab.balancer().inject(apply, Fault::delay_body(NEVER));
        put_owner(&lab, children([map("a", ours())])).await?;
        maps.exists("a").await?;
        match style {
            "changed" => drop(maps.patch("a", theirs()).await?),
            _ => maps.delete("a").await?,
        }
        tokio::time::sleep(SOON * 4).await;
        late.lift();
        maps.has("a", "/data", ours()).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_change_that_is_taken_back_before_its_echo_arrives_is_applied() -> Result<()> {
    let (lab, operator, _) = set_up_recorded().await?;
    let spec = |value| children([map("a", json!({ "key": value }))]);
    run(operator.on(applying::<ConfigMap>()), async {
        succeeds(&lab, spec("first")).await?;
        tokio::time::sleep(SOON * 4).await;
        let watch = Matcher::watch().resource("configmaps").including_open();
        lab.balancer().inject(watch, Fault::delay_body(NEVER));
        for value in ["second", "first"] {
            succeeds(&lab, spec(value)).await?;
            assert_eq!(all::<ConfigMap>(&lab).get("a").await?["data"]["key"], value);
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_fight_is_slowed_and_names_the_other_manager() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let (operator, reports) = with_reports(&lab, operator.on(applying::<ConfigMap>()))?;
    let maps = all::<ConfigMap>(&lab).by("rival-controller");
    let round = async || {
        maps.patch("a", theirs()).await?;
        maps.has("a", "/data", ours()).await
    };
    run(operator, async {
        succeeds(&lab, children([map("a", ours())])).await?;
        round().await?;
        round().await?;
        again(&lab, &["ok"]).await?;
        assert_eq!(events(&lab, 0).await?, NOTHING, "two repairs are no fight");
        round().await?;
        event(&lab, "a", &["Contested", "configmaps", "rival-controller"]).await?;

        let fight = async {
            loop {
                round().await?;
            }
        };
        let slowed = async {
            reports.reported("a", ("Slowed", "slowed"), &["rival-controller"]).await?;
            let began = Instant::now();
            journal.take(0).await;
            tokio::time::sleep(Duration::from_secs(2)).await;
            let (calls, seconds) = (journal.take(1).await.len() as u64, began.elapsed().as_secs());
            assert!((1..=seconds + 3).contains(&calls), "{calls} calls in {seconds} s");
            Ok(())
        };
        tokio::select! {
            failed = fight => failed,
            outcome = slowed => outcome,
        }
    })
    .await
}
