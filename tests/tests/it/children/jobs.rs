//! A finished Job that its TTL has removed does not run again. The tests do the removing.

use hearken::{Context, Reconcile};
use hearken_tests::{Result, Widget};
use k8s_openapi::api::batch::v1::Job;
use serde_json::{Value, json};

use super::*;
use crate::support::*;

const TTL: &str = "/spec/ttlSecondsAfterFinished";

fn migrating() -> Reconcile<Widget> {
    let migrate = |cx: Context| async move {
        let job = cx.children("migration").apply(asked::<Job>(&cx, "job")).await;
        note(&cx, "call");
        job?.ready()
    };
    reconciler(migrate).owns::<Job>()
}

fn migration(image: &str) -> Value {
    json!({ "job": merged(job("a", image), json!({ "spec": { "ttlSecondsAfterFinished": 0 } })) })
}

in_styles!(a_job_that_its_ttl_removed_runs_again_only_if_it_changes: complete, failed);
async fn a_job_that_its_ttl_removed_runs_again_only_if_it_changes(style: &str) -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let jobs = all::<Job>(&lab);
    let (how, outcome) =
        if style == "complete" { ("Complete", "ok") } else { ("Failed", "gave up") };
    run(operator.on(migrating()), async {
        ends(&lab, migration("one"), &["waiting"]).await?;
        jobs.set_status("a", ended(how)).await?;
        jobs.has("a", TTL, json!(0)).await?;
        jobs.delete("a").await?;
        tokio::time::sleep(SOON * 4).await;
        again(&lab, &[outcome]).await
    })
    .await?;
    assert_eq!(jobs.names().await?, NOTHING);

    run(successor(&lab, &journal).await?.on(migrating()), async {
        again(&lab, &[outcome]).await?;
        assert_eq!(jobs.names().await?, NOTHING);
        ends(&lab, migration("two"), &["waiting"]).await?;
        let second = jobs.get("a").await?;
        assert_eq!((second.pointer(IMAGE), second.pointer(TTL)), (Some(&json!("two")), None));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_job_that_finishes_during_downtime_has_no_ttl_until_its_end_is_on_record() -> Result<()> {
    let (lab, operator, journal) = set_up_recorded().await?;
    let jobs = all::<Job>(&lab);
    run(operator.on(migrating()), ends(&lab, migration("one"), &["waiting"])).await?;
    jobs.set_status("a", ended("Complete")).await?;
    assert_eq!(jobs.get("a").await?.pointer(TTL), None);

    let record = hearken_testkit::Matcher::write().resource("widgets");
    let late = lab.balancer().inject(record, hearken_testkit::Fault::delay_request(NEVER));
    run_and_kill(successor(&lab, &journal).await?.on(migrating()), async {
        late.wait_for_hits(1).await?;
        tokio::time::sleep(SOON * 4).await;
        assert_eq!(jobs.get("a").await?.pointer(TTL), None);
        late.lift();
        jobs.has("a", TTL, json!(0)).await.map(drop)
    })
    .await?;

    jobs.delete("a").await?;
    run(successor(&lab, &journal).await?.on(migrating()), again(&lab, &["ok"])).await?;
    assert_eq!(jobs.names().await?, NOTHING);
    Ok(())
}

#[tokio::test]
async fn a_job_that_is_deleted_before_its_end_runs_again() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let jobs = all::<Job>(&lab);
    run(operator.on(migrating()), async {
        ends(&lab, migration("one"), &["waiting"]).await?;
        jobs.delete("a").await?;
        jobs.exists("a").await.map(drop)
    })
    .await
}
