//! A Secret that is generated once is never replaced.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use hearken::{Context, Reconcile};
use hearken_testkit::{Fault, Matcher};
use hearken_tests::{Lab, Result, Widget};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::*;
use crate::support::*;

/// Notes `generated` for each new password, and `uses` with the one that it is given.
fn generating() -> Reconcile<Widget> {
    static PASSWORDS: AtomicU32 = AtomicU32::new(0);
    let generate = |cx: Context| async move {
        let new = || {
            note(&cx, "generated");
            let password = format!("password-{}", PASSWORDS.fetch_add(1, SeqCst));
            Ok(typed::<Secret>(json!({ "stringData": { "password": password } })))
        };
        let login = cx.children("login").create_once("login", new).await?;
        note(&cx, uses(&json!(login)));
        Ok(())
    };
    reconciler(generate).owns::<Secret>().backoff(SOON, SOON)
}

fn uses(secret: &Value) -> String {
    format!("uses {}", secret["data"]["password"])
}

fn the_creation() -> Matcher {
    Matcher::write().resource("secrets").times(1)
}

/// Fails unless the Secret still has the password of `first`, and no call was given another.
async fn expect_only(lab: &Lab, journal: &Journal, first: &Value) -> Result<()> {
    again(lab, &["ok"]).await?;
    let now = all::<Secret>(lab).get("login").await?;
    assert_eq!((uid(&now), &now["data"]), (uid(first), &first["data"]));
    let mut used = journal.lines();
    used.retain(|line| line.starts_with("uses"));
    used.dedup();
    assert_eq!(used, [uses(first)]);
    Ok(())
}

#[tokio::test]
async fn it_is_generated_once_costs_nothing_after_that_and_keeps_a_users_change() -> Result<()> {
    let (lab, operator, journal) = set_up_recorded().await?;
    let secrets = all::<Secret>(&lab);
    run(operator.on(generating()), succeeds(&lab, json!({}))).await?;
    let first = secrets.get("login").await?;
    assert_eq!(owner_of(&first), uid(&all::<Widget>(&lab).get("a").await?));
    requests(&lab, "secrets");

    run(successor(&lab, &journal).await?.on(generating()), async {
        expect_only(&lab, &journal, &first).await?;
        let rotated =
            secrets.patch("login", secret("login", json!({ "password": "rotated" }))).await?;
        journal.saw(&uses(&rotated), 1).await?;
        assert_eq!(requests(&lab, "secrets"), NOTHING);
        assert_eq!(journal.times("generated").len(), 1);

        secrets.delete("login").await?;
        assert_ne!(secrets.exists("login").await?["data"], first["data"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn it_outlasts_a_lost_reply_that_the_watch_does_not_make_up_for() -> Result<()> {
    let (lab, operator, journal) = set_up_recorded().await?;
    run(operator.on(generating()), async {
        let watch = Matcher::watch().resource("secrets").including_open();
        lab.balancer().inject(watch, Fault::delay_body(NEVER));
        let lost = lab.balancer().inject(the_creation(), Fault::reset_reply());
        let retries = Matcher::write().resource("secrets");
        let late = lab.balancer().inject(retries, Fault::delay_request(NEVER));
        put_owner(&lab, json!({})).await?;
        let first = all::<Secret>(&lab).exists("login").await?;
        late.lift();
        expect_only(&lab, &journal, &first).await?;
        assert_eq!(lost.hits(), 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn it_outlasts_a_crash_before_the_reply() -> Result<()> {
    let (lab, operator, journal) = set_up_recorded().await?;
    let secrets = all::<Secret>(&lab);
    lab.balancer().inject(the_creation(), Fault::withhold_reply());
    put_owner(&lab, json!({})).await?;
    run_and_kill(operator.on(generating()), async { secrets.exists("login").await.map(drop) })
        .await?;
    let first = secrets.get("login").await?;
    let restarted = successor(&lab, &journal).await?.on(generating());
    run(restarted, expect_only(&lab, &journal, &first)).await?;
    assert_eq!(journal.times("generated").len(), 1);
    Ok(())
}

#[tokio::test]
async fn one_that_a_crashed_process_still_had_on_its_way_wins() -> Result<()> {
    let (lab, operator, journal) = set_up_recorded().await?;
    let late = lab.balancer().inject(the_creation(), Fault::delay_request(NEVER));
    let owner = put_owner(&lab, json!({})).await?;
    run(operator.on(generating()), async {
        late.wait_for_hits(1).await?;
        let earlier =
            merged(secret("login", json!({ "password": "earlier" })), controlled_by(&owner));
        let first = all::<Secret>(&lab).by(OPERATOR).apply(earlier).await?;
        late.lift();
        expect_only(&lab, &journal, &first).await
    })
    .await
}

#[tokio::test]
async fn a_restored_one_gets_its_owner_back_and_keeps_its_password() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let secrets = all::<Secret>(&lab);
    run(operator.on(generating()), succeeds(&lab, json!({}))).await?;
    lab.widgets().delete("a").await?;
    let orphaned = json!({ "metadata": { "ownerReferences": null } });
    let first = secrets.patch("login", orphaned).await?;
    let owner = put_owner(&lab, json!({})).await?;
    let restarted = successor(&lab, &journal).await?.on(generating());
    run(restarted, expect_only(&lab, &journal, &first)).await?;
    assert_eq!(owner_of(&secrets.get("login").await?), uid(&owner));
    Ok(())
}

#[tokio::test]
async fn a_strangers_secret_is_neither_used_nor_replaced() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let secrets = all::<Secret>(&lab);
    let theirs = secrets.create(secret("login", json!({ "password": "theirs" }))).await?;
    run(operator.on(generating()), ends(&lab, json!({}), &["failed", "does not own"])).await?;
    assert_eq!(secrets.get("login").await?, theirs);
    Ok(())
}
