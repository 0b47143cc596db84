//! A call that waits for a child resumes when that child changes.

use hearken::{Context, Create, Kind, Reconcile};
use hearken_tests::{Result, Widget, open_crd};
use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::Job,
    core::v1::{ConfigMap, Pod},
};
use kube::{api::DynamicObject, discovery::Scope};
use serde_json::{Value, json};

use super::*;
use crate::support::*;

/// A database, then its migration, and then the application.
fn staged() -> Reconcile<Widget> {
    let stages = |cx: Context| async move {
        note(&cx, "call");
        cx.children("database").apply(asked::<Deployment>(&cx, "database")).await?.ready()?;
        cx.children("migration").apply(typed::<Job>(job("migration", "one"))).await?.ready()?;
        cx.children("app").apply(typed::<ConfigMap>(map("app", json!({})))).await?.ready()
    };
    reconciler(stages).owns::<Deployment>().owns::<Job>().owns::<ConfigMap>()
}

fn database(image: &str) -> Value {
    let replicas = json!({ "spec": { "replicas": 2 } });
    json!({ "database": merged(workload("database", json!({ "image": image })), replicas) })
}

#[tokio::test]
async fn stages_follow_each_other_and_waiting_at_the_first_prunes_no_later_one() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let (deployments, jobs, maps) =
        (all::<Deployment>(&lab), all::<Job>(&lab), all::<ConfigMap>(&lab));
    let subject = format!("Deployment {}/database is not ready", lab.namespace());
    run(operator.on(staged()), async {
        ends(&lab, database("one"), &["waiting", &subject]).await?;
        journal.next(&["call"]).await?;
        journal.quiet().await?;
        deployments.roll_out("database", 1).await?;
        comes_to(&lab, &["waiting", &subject, "1 of 2"]).await?;
        assert_eq!(jobs.names().await?, NOTHING);

        deployments.roll_out("database", 2).await?;
        comes_to(&lab, &["waiting", "Job", "migration"]).await?;
        journal.take(0).await;
        jobs.set_status("migration", json!({ "active": 1, "startTime": "2026-01-01T00:00:00Z" }))
            .await?;
        journal.next(&["call"]).await?;
        again(&lab, &["waiting", "Job", "migration"]).await?;
        assert_eq!(maps.names().await?, NOTHING);
        jobs.set_status("migration", merged(ended("Complete"), json!({ "active": 0 }))).await?;
        comes_to(&lab, &["ok"]).await?;

        // The status still says that all is well, but of the old template.
        let later = [jobs.get("migration").await?, maps.get("app").await?];
        ends(&lab, database("two"), &["waiting", &subject]).await?;
        deployments.roll_out("database", 2).await?;
        comes_to(&lab, &["ok"]).await?;
        assert_eq!([jobs.get("migration").await?, maps.get("app").await?], later);
        assert_eq!(events(&lab, 0).await?, NOTHING);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_waiting_object_holds_no_worker() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let operator = operator.settings(|settings| (settings.workers, settings.slow_workers) = (1, 0));
    run(operator.on(staged()), async {
        ends(&lab, database("one"), &["waiting"]).await?;
        let spec = json!({ "size": 1, "database": workload("other", json!({})) });
        lab.widgets().create_from("b", json!({ "spec": spec })).await?;
        all::<Deployment>(&lab).exists("other").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_failed_child_makes_its_owner_give_up_until_that_child_changes() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let (deployments, jobs) = (all::<Deployment>(&lab), all::<Job>(&lab));
    run(operator.on(staged()), async {
        ends(&lab, database("one"), &["waiting"]).await?;
        let late =
            json!({ "type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded" });
        deployments.set_status("database", json!({ "observedGeneration": 1, "conditions": [late] })).await?;
        comes_to(&lab, &["gave up", "Deployment", "database"]).await?;
        deployments.roll_out("database", 2).await?;
        comes_to(&lab, &["waiting", "Job"]).await?;

        jobs.set_status("migration", ended("Failed")).await?;
        comes_to(&lab, &["gave up", "Job", "migration"]).await?;
        jobs.delete("migration").await?;
        comes_to(&lab, &["waiting", "Job"]).await
    })
    .await
}

#[tokio::test]
async fn a_failed_pod_is_not_ready() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let handler = reconciler(|cx: Context| async move {
        let pod = typed::<Pod>(job("a", "one")["spec"]["template"].take());
        cx.children("all").apply(pod).await?.ready()
    });
    run(operator.on(handler.owns::<Pod>()), async {
        ends(&lab, json!({}), &["waiting", "Pod"]).await?;
        all::<Pod>(&lab).set_status("a", json!({ "phase": "Failed" })).await?;
        comes_to(&lab, &["gave up", "Pod"]).await
    })
    .await
}

#[tokio::test]
async fn a_custom_object_is_ready_by_its_conditions_and_then_by_the_handlers_own_test() -> Result<()>
{
    let (lab, operator, _) = set_up().await?;
    lab.plane().install_crd(&open_crd(GROUP, "Bucket")).await?;
    let buckets = Objects::new(&lab, resource("Bucket"), Some(lab.namespace()));
    let kind = || Kind::Exact(resource("Bucket"), Scope::Namespaced);
    let handler = reconciler(move |cx: Context| async move {
        let bucket = DynamicObject::new("a", &resource("Bucket")).data(json!({ "spec": {} }));
        let bucket = cx.children("all").of_kind(kind()).apply(bucket).await?;
        cx.status(json!({ "ready": bucket.is_ready() }));
        bucket.ready()?;
        bucket.ready_if(|bucket| bucket.data["status"]["url"].is_string())
    });
    let is_ready =
        async |ready: bool| all::<Widget>(&lab).has("a", "/status/ready", json!(ready)).await;
    let ready = |status| json!({ "conditions": [{ "type": "Ready", "status": status, "message": "no quota" }] });
    run(operator.on(handler.owns_kind(kind())), async {
        ends(&lab, json!({}), &["waiting", "Bucket", "has not reported"]).await?;
        buckets.set_status("a", ready("False")).await?;
        comes_to(&lab, &["waiting", "Bucket", "no quota"]).await?;
        is_ready(false).await?;
        buckets.set_status("a", ready("True")).await?;
        is_ready(true).await?;
        comes_to(&lab, &["waiting", "Bucket"]).await?;
        buckets.set_status("a", json!({ "url": "s3://a" })).await?;
        comes_to(&lab, &["ok"]).await
    })
    .await
}

#[tokio::test]
async fn a_handler_that_has_no_watch_on_a_child_looks_again_by_itself() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let handler = Create::<Widget>::new("deploy", |_, cx| async move {
        let app = cx.children("app").apply(typed::<Deployment>(workload("a", json!({})))).await?;
        note(&cx, if app.is_ready() { "ready" } else { "not ready" });
        app.ready()
    });
    run(operator.on(handler), async {
        lab.widgets().create("a", 1).await?;
        journal.saw("not ready", 1).await?;
        all::<Deployment>(&lab).roll_out("a", 1).await?;
        journal.saw("ready", 1).await
    })
    .await
}
