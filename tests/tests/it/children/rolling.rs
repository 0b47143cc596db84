//! A workload rolls when the content of something that it reads changes.

use hearken::{Context, Reconcile};
use hearken_tests::{Result, Widget};
use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::CronJob,
    core::v1::{ConfigMap, Secret},
};
use serde_json::{Value, json};

use super::*;
use crate::support::*;

fn rolling() -> Reconcile<Widget> {
    let apply = |cx: Context| async move {
        let settings = cx.get::<ConfigMap>("settings").await?;
        let login = cx.children("login").apply(asked::<Secret>(&cx, "login")).await?;
        let app = typed::<Deployment>(workload("a", json!({})));
        cx.children("app").roll_on(&settings).roll_on(&login).apply(app).await?;
        note(&cx, "applied");
        Ok(())
    };
    reconciler(apply).reads::<ConfigMap>().owns::<Secret>().owns::<Deployment>()
}

fn login(password: &str) -> Value {
    json!({ "login": secret("login", json!({ "password": password })) })
}

#[tokio::test]
async fn the_template_changes_with_the_content_of_each_input_and_with_nothing_else() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let (maps, deployments) = (all::<ConfigMap>(&lab), all::<Deployment>(&lab));
    let mut templates = Vec::new();
    let mut has_rolled = async || {
        journal.next(&["applied"]).await?;
        let template = deployments.get("a").await?["spec"]["template"].take();
        let is_new = !templates.contains(&template);
        templates.push(template);
        anyhow::Ok(is_new)
    };
    run(operator.on(rolling()), async {
        put_owner(&lab, login("one")).await?;
        has_rolled().await?;
        for value in ["1", "2"] {
            maps.apply(map("settings", json!({ "key": value }))).await?;
            assert!(has_rolled().await?, "for the value {value}");
        }
        put_owner(&lab, login("two")).await?;
        assert!(has_rolled().await?, "for a new password");

        maps.patch("settings", labels(json!({ "seen": "yes" }))).await?;
        assert!(!has_rolled().await?, "for a label on the settings");
        all::<Secret>(&lab).patch("login", labels(json!({ "seen": "yes" }))).await?;
        assert!(!has_rolled().await?, "for a label on the password");
        Ok(())
    })
    .await?;

    let before = deployments.get("a").await?;
    maps.delete("settings").await?;
    maps.apply(map("settings", json!({ "key": "2" }))).await?;
    run(successor(&lab, &journal).await?.on(rolling()), again(&lab, &["ok"])).await?;
    assert_eq!(deployments.get("a").await?, before);
    Ok(())
}

#[tokio::test]
async fn a_cron_job_is_stamped_on_its_pods_and_a_child_with_no_pods_is_an_error() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let handler = reconciler(|cx: Context| async move {
        let jobs = json!({ "spec": job("a", "one")["spec"] });
        let nightly =
            typed::<CronJob>(json!({ "spec": { "schedule": "@daily", "jobTemplate": jobs } }));
        cx.children("nightly").roll_on(&"input").apply(nightly).await?;
        cx.children("plain").roll_on(&"input").apply(ConfigMap::default()).await.map(drop)
    });
    let handler = handler.owns::<CronJob>().owns::<ConfigMap>();
    run(operator.on(handler), ends(&lab, json!({}), &["gave up", "Pod template"])).await?;
    let nightly = all::<CronJob>(&lab).get("a").await?;
    let stamps = nightly.pointer("/spec/jobTemplate/spec/template/metadata/annotations");
    assert_eq!(stamps.and_then(Value::as_object).map(|stamps| stamps.len()), Some(1), "{nightly}");
    assert_eq!(all::<ConfigMap>(&lab).names().await?, NOTHING);
    Ok(())
}
