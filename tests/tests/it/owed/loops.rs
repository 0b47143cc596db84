//! An object whose calls keep causing each other is slowed, and says what wakes it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use hearken::{Action, Context, Field, ObjectRef, Reconcile};
use hearken_tests::{Result, Widget, eventually, throughout};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{Api, ResourceExt as _, api::Patch};
use serde_json::json;

use crate::support::*;

/// The calls that an object may make before it is slowed.
const BURST: usize = 30;

/// Fails if the objects make more than a call a second each, or stop altogether. A busy machine
/// only makes the calls fewer.
async fn expect_a_trickle(journal: &Journal, objects: u64) -> Result<()> {
    let began = Instant::now();
    journal.take(0).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let (calls, seconds) = (journal.take(1).await.len() as u64, began.elapsed().as_secs());
    assert!((1..=objects * (seconds + 3)).contains(&calls), "{calls} calls in {seconds} s");
    Ok(())
}

#[tokio::test]
async fn two_owners_that_fight_over_one_object_are_slowed_and_named() -> Result<()> {
    async fn claim(widget: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
        let patch = Patch::Merge(json!({ "data": { "owner": widget.name_any() } }));
        let maps = Api::<ConfigMap>::default_namespaced(cx.client());
        maps.patch("contested", &Default::default(), &patch).await?;
        log(widget, cx).await.map(|()| Action::await_change())
    }
    let (lab, operator, journal) = set_up().await?;
    let handler =
        Reconcile::new("claim", claim).refers_to(|_| [ObjectRef::<ConfigMap>::new("contested")]);
    let (operator, reports) = with_reports(&lab, operator.on(handler))?;
    put_config_map(&lab, "contested", json!({})).await?;
    run(operator, async {
        lab.widgets().create("alpha", 1).await?;
        lab.widgets().create("omega", 1).await?;
        // Each waits for the other, so it is enough that one is slowed.
        let (name, other) = eventually("one of them is slowed", || async {
            for (name, other) in [("alpha", "omega"), ("omega", "alpha")] {
                let events = crate::rig::events(&lab, name).await?;
                if events.iter().any(|event| event.starts_with("Slowed")) {
                    return Ok(Some((name, other)));
                }
            }
            Ok(None)
        })
        .await?;
        event(&lab, name, &["Slowed", "claim", "contested", other]).await?;
        reports.logged(&["WARN", "contested", other]).await?;
        reports.explained(name, &["waits:", "contested", other]).await?;
        expect_a_trickle(&journal, 2).await?;
        reports.stays_ready().await
    })
    .await
}

#[tokio::test]
async fn a_wake_up_that_comes_during_a_call_is_named_as_the_cause_of_the_next() -> Result<()> {
    async fn count_up(_: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
        let now = jiff::Timestamp::now().to_string();
        let maps = Api::<ConfigMap>::default_namespaced(cx.client());
        maps.patch("clock", &Default::default(), &Patch::Merge(json!({ "data": { "now": now } })))
            .await?;
        // Every other call hears of its own write before it ends.
        if cx.memo::<AtomicBool>().fetch_not(SeqCst) {
            tokio::time::sleep(SOON).await;
        }
        Ok(Action::await_change())
    }
    let (lab, operator, _) = set_up().await?;
    let handler =
        Reconcile::new("count-up", count_up).refers_to(|_| [ObjectRef::<ConfigMap>::new("clock")]);
    let (operator, reports) = with_reports(&lab, operator.on(handler))?;
    put_config_map(&lab, "clock", json!({})).await?;
    run(operator, async {
        lab.widgets().create("a", 1).await?;
        reports.counted("slowed", 1).await?;
        throughout(Duration::from_secs(3), || async {
            let page = reports.explained("a", &["slowed"]).await?;
            assert!(page.contains("woken by configmaps"), "{page}");
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::test]
async fn a_requeue_without_delay_is_slowed_until_it_ends() -> Result<()> {
    async fn spin(widget: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
        note(&cx, "call");
        tokio::task::yield_now().await;
        Ok(match widget.spec.size {
            1 => Action::requeue(Duration::ZERO),
            _ => Action::await_change(),
        })
    }
    let (lab, operator, journal) = set_up().await?;
    let (operator, reports) = with_reports(&lab, operator.on(Reconcile::new("spin", spin)))?;
    run(operator, async {
        lab.widgets().create("a", 1).await?;
        journal.saw("call", BURST + 3).await?;
        expect_a_trickle(&journal, 1).await?;
        reports.reported("a", ("Slowed", "slowed"), &["spin", "again at once"]).await?;
        lab.widgets().resize("a", 2).await?;
        reports.counted("slowed", 0).await
    })
    .await
}

#[tokio::test]
async fn a_status_handler_that_our_own_state_feeds_is_slowed() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let deployments = Api::<Deployment>::namespaced(lab.client(), lab.namespace());
    let pods = json!({
        "metadata": { "labels": { "app": "a" } },
        "spec": { "containers": [{ "name": "main", "image": "none" }] },
    });
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "a" },
        "spec": { "selector": { "matchLabels": { "app": "a" } }, "template": pods },
    });
    lab.plane().apply(lab.namespace(), &deployment).await?;
    // A Deployment's generation moves with its annotations. The test does its controller's part.
    let controller = async {
        loop {
            let generation = deployments.get("a").await?.metadata.generation;
            let observed = Patch::Merge(json!({ "status": { "observedGeneration": generation } }));
            deployments.patch_status("a", &Default::default(), &observed).await?;
            tokio::time::sleep(SOON / 5).await;
        }
    };
    let scenario = async {
        event(&lab, "a", &["Slowed", "follow", "status"]).await?;
        expect_a_trickle(&journal, 1).await
    };
    run(operator.on(Field::<Deployment>::new("follow", "status", log)), async {
        tokio::select! {
            failed = controller => failed,
            outcome = scenario => outcome,
        }
    })
    .await
}

#[tokio::test]
async fn edits_and_schedules_are_never_slowed() -> Result<()> {
    async fn reconcile(widget: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
        note(&cx, format!("{} {}", widget.name_any(), widget.spec.size));
        Ok(match &*widget.name_any() {
            "scheduled" => Action::requeue(SOON / 2),
            _ => Action::await_change(),
        })
    }
    let (lab, operator, journal) = set_up().await?;
    run(operator.on(Reconcile::new("busy", reconcile)), async {
        lab.widgets().create("scheduled", 0).await?;
        lab.widgets().create("edited", 0).await?;
        for size in 1..=BURST as i64 * 2 {
            lab.widgets().resize("edited", size).await?;
            journal.saw(&format!("edited {size}"), 1).await?;
        }
        journal.saw("scheduled 0", BURST * 2).await
    })
    .await?;
    assert_eq!(events(&lab, 0).await?, [""; 0]);
    Ok(())
}
