//! The derived conditions tell the truth in each state of a reconciler.

use std::sync::Arc;

use hearken::{Action, Condition, Context, Error, Reconcile};
use hearken_testkit::Matcher;
use hearken_tests::{Lab, Result, Widget};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use serde_json::{Value, json};

use super::*;
use crate::support::*;

/// The statuses of `Ready`, `Reconciling` and `Stalled`.
type Statuses = [&'static str; 3];

const READY: Statuses = ["True", "False", "False"];
const RECONCILING: Statuses = ["False", "True", "False"];
const STALLED: Statuses = ["False", "False", "True"];

/// Does what a field of the spec says.
async fn behave(cx: &Context, field: &str) -> hearken::Result<()> {
    match asked::<Option<String>>(cx, field).as_deref() {
        Some("deploy") => {
            cx.children("app").apply(typed::<Deployment>(workload("app", json!({})))).await?.ready()
        }
        Some("fail") => Err("the bucket is full".into()),
        Some("give up") => Err(Error::permanent("there is no such region")),
        Some("hang") => std::future::pending().await,
        Some("leak") => {
            let login = cx.get::<Secret>("login").await?.unwrap().data.unwrap();
            Err(format!("cannot log in with {}", str::from_utf8(&login["password"].0)?).into())
        }
        Some("mislabel") => {
            cx.patch(labels(json!({ "bad": "no spaces" })));
            Ok(())
        }
        Some("panic") => panic!("out of range"),
        Some("wait") => Err(Error::waiting(NEVER, "the backup is running")),
        _ => Ok(()),
    }
}

fn handler() -> Reconcile<Widget> {
    let reconcile = |widget: Arc<Widget>, cx: Context| async move {
        note(&cx, "call");
        cx.status(json!({ "size": widget.spec.size }));
        cx.condition(Condition::new("Backed", true, "Copied"));
        behave(&cx, "call").await.map(|()| Action::await_change())
    };
    let handler = Reconcile::new("parts", reconcile).backoff(NEVER, NEVER);
    handler.owns::<Deployment>().reads::<Secret>().derive_conditions()
}

fn condition<'a>(widget: &'a Value, kind: &str) -> &'a Value {
    let mut all = widget["status"]["conditions"].as_array().into_iter().flatten();
    all.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// Waits until the conditions are of the present generation, and say this.
async fn shows(lab: &Lab, statuses: Statuses, reason: &str, message: &str) -> Result<Value> {
    let fits = |widget: &Value| {
        let generation = &widget["metadata"]["generation"];
        let all = ["Ready", "Reconciling", "Stalled"].map(|kind| condition(widget, kind));
        all.map(|it| &it["status"]) == statuses
            && all.iter().all(|it| it["observedGeneration"] == *generation)
            && widget["status"]["observedGeneration"] == *generation
            && all[0]["reason"] == reason
            && all[0]["message"].as_str().is_some_and(|text| text.contains(message))
    };
    all::<Widget>(lab)
        .wait_until("a", &format!("is {statuses:?} for {reason}: {message}"), fits)
        .await
}

async fn kubectl_wait(lab: &Lab, condition: &str, timeout: &str) -> Result<()> {
    let (condition, timeout) =
        (format!("--for=condition={condition}"), format!("--timeout={timeout}"));
    lab.kubectl(&["wait", "-n", lab.namespace(), "widget/a", &condition, &timeout]).await.map(drop)
}

async fn kubectl_finds_it_not_ready(lab: &Lab) {
    let error = kubectl_wait(lab, "Ready", "1s").await.expect_err("it is ready").to_string();
    assert!(error.contains("timed out"), "{error}");
}

#[tokio::test]
async fn they_name_the_child_that_blocks_and_kubectl_wait_follows_them() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    run(operator.on(handler()), async {
        put_owner(&lab, json!({ "call": "deploy" })).await?;
        let blocker = format!("Deployment {}/app is not ready", lab.namespace());
        let waiting = shows(&lab, RECONCILING, "Waiting", &blocker).await?;
        assert_eq!(condition(&waiting, "Backed")["status"], "True");
        kubectl_finds_it_not_ready(&lab).await;
        let deployments = all::<Deployment>(&lab);
        tokio::try_join!(kubectl_wait(&lab, "Ready", "90s"), deployments.roll_out("app", 1))?;
        shows(&lab, READY, "Reconciled", "").await.map(drop)
    })
    .await?;

    // `Ready` is still true, but of the spec before this one.
    put_owner(&lab, json!({ "call": "give up" })).await?;
    kubectl_finds_it_not_ready(&lab).await;
    run(successor(&lab, &journal).await?.on(handler()), kubectl_wait(&lab, "Stalled", "90s")).await
}

#[tokio::test]
async fn they_are_true_however_a_call_ends() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    put_secret(&lab, lab.namespace(), "login", "correct-horse").await?;
    run(operator.on(handler()), async {
        for (call, statuses, reason, message) in [
            ("fail", RECONCILING, "Failing", "the bucket is full"),
            ("panic", RECONCILING, "Failing", "out of range"),
            ("mislabel", RECONCILING, "Failing", "no spaces"),
            ("leak", RECONCILING, "Failing", "cannot log in"),
            ("wait", RECONCILING, "Waiting", "the backup is running"),
            ("give up", STALLED, "GaveUp", "there is no such region"),
        ] {
            put_owner(&lab, json!({ "call": call })).await?;
            let widget = shows(&lab, statuses, reason, message).await?;
            assert!(!widget.to_string().contains("correct-horse"), "{widget}");
            put_owner(&lab, json!({})).await?;
            shows(&lab, READY, "Reconciled", "").await?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn they_show_a_timeout_and_then_the_end_of_the_attempts() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    run(operator.on(handler().timeout(SOON).attempts(2)), async {
        put_owner(&lab, json!({ "call": "hang" })).await?;
        shows(&lab, RECONCILING, "Failing", "").await.map(drop)
    })
    .await?;
    let handler = handler().timeout(SOON).attempts(2).backoff(SOON, SOON);
    run(crate::support::operator(&lab).await?.0.on(handler), async {
        shows(&lab, STALLED, "GaveUp", "").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn they_show_a_pause_and_its_end() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let paused = ["Unknown", "False", "False"];
    run(operator.on(handler()), async {
        put_owner(&lab, json!({})).await?;
        shows(&lab, READY, "Reconciled", "").await?;
        lab.widgets().patch("a", annotations(json!({ PAUSE: "true" }))).await?;
        shows(&lab, paused, "Paused", "").await?;
        lab.widgets().resize("a", 2).await?;
        tokio::time::sleep(SOON * 10).await;
        let widget = all::<Widget>(&lab).get("a").await?;
        assert_eq!(condition(&widget, "Ready")["reason"], "Paused");
        assert_eq!(widget["status"]["observedGeneration"], 1, "nobody has acted on the edit");
        lab.widgets().patch("a", annotations(json!({ PAUSE: null }))).await?;
        assert_eq!(shows(&lab, READY, "Reconciled", "").await?["status"]["size"], 2);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn they_show_what_a_cleanup_is_stuck_on() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let gate = Gate::default();
    let clean_up = |_: Arc<Widget>, cx: Context| async move {
        crate::support::gate(&cx).opened().await;
        behave(&cx, "cleanup").await
    };
    run(operator.state(gate.clone()).on(handler().cleanup(clean_up)), async {
        put_owner(&lab, json!({ "cleanup": "wait" })).await?;
        shows(&lab, READY, "Reconciled", "").await?;
        lab.widgets().delete("a").await?;
        shows(&lab, RECONCILING, "Deleting", "").await?;
        gate.open();
        shows(&lab, RECONCILING, "Deleting", "the backup is running").await?;
        put_owner(&lab, json!({ "cleanup": "fail" })).await?;
        shows(&lab, RECONCILING, "Deleting", "the bucket is full").await?;
        put_owner(&lab, json!({ "cleanup": "give up" })).await?;
        shows(&lab, STALLED, "GaveUp", "there is no such region").await?;
        put_owner(&lab, json!({})).await?;
        lab.widgets().gone("a").await
    })
    .await
}

#[tokio::test]
async fn they_take_no_write_of_their_own_and_none_while_they_hold() -> Result<()> {
    let (lab, operator, journal) = set_up_recorded().await?;
    let handler = || handler().backoff(SOON, SOON);
    let writes = || lab.balancer().count(&Matcher::write().resource("widgets"));
    run(operator.on(handler()), async {
        put_owner(&lab, json!({})).await?;
        shows(&lab, READY, "Reconciled", "").await?;
        journal.next(&["call"]).await?;
        journal.quiet().await
    })
    .await?;
    assert_eq!(writes(), 1);
    run(successor(&lab, &journal).await?.on(handler()), async {
        journal.next(&["call"]).await?;
        put_owner(&lab, json!({ "call": "fail" })).await?;
        journal.saw("call", 4).await
    })
    .await?;
    assert_eq!(writes(), 2);
    Ok(())
}
