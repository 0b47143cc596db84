//! Bugs that need a crash between two effects. Each handler here runs again after one.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::ensure;
use hearken::{Context, Create, Delete};
use hearken_testkit::Run;
use hearken_tests::{
    Result, Widget,
    explore::{create, delete},
};
use k8s_openapi::api::{batch::v1::Job, core::v1::Secret};
use kube::{Api, Resource as _, ResourceExt as _, api::ListParams};
use parking_lot::Mutex;
use serde_json::{from_value, json};

use super::{catches, hearken, plane, sizes};

#[tokio::test]
async fn a_password_that_is_generated_again_is_caught_and_not_shown() -> Result<()> {
    fn secret() -> hearken::Result<Secret> {
        let password = format!("hunter2-{}", fastrand::u64(..));
        Ok(from_value(json!({ "stringData": { "password": password } }))?)
    }
    let handler = |bug| {
        Create::<Widget>::new("password", move |_, cx| async move {
            match bug {
                true => cx.children("password").apply(secret()?).await?,
                false => cx.children("password").create_once("a", secret).await?,
            };
            Ok(())
        })
    };
    let plane = plane().await?;
    let explore =
        |bug| plane.explore(hearken(move |it, _| it.on(handler(bug))), |run| sizes(run, &[1]));
    let signs = [
        "During step 1 (create widgets/a), the operator was killed after its request to create \
         secrets/a, with the reply lost.",
        "create secrets/a\n    >>> the operator is killed\n",
        "secrets/a: data.password got a new value once, not 0 times",
        "cargo test explore::crashes::a_password_that_is_generated_again_is_caught_and_not_shown\n",
    ];
    let failure = catches(explore, "crash", &signs).await?;
    // As it is, and in base64.
    assert!(!failure.contains("hunter2") && !failure.contains("aHVudGVy"), "{failure}");

    let (_, id) = failure.split_once("HEARKEN_PLAN=").unwrap();
    let id = id.split(' ').next().unwrap();
    let replay = explore(true).only(id).await.unwrap_err().to_string();
    super::assert_holds(&replay, &["A plan failed.", signs[0], signs[2]]);
    Ok(())
}

#[tokio::test]
async fn a_job_with_a_generated_name_that_is_created_twice_is_caught() -> Result<()> {
    async fn migrate(widget: Arc<Widget>, cx: Context, bug: bool) -> hearken::Result<()> {
        let jobs = Api::<Job>::default_namespaced(cx.client());
        let uid = widget.uid().unwrap_or_default();
        let earlier = jobs.list(&ListParams::default().labels(&format!("widget={uid}"))).await?;
        let job = from_value(json!({
            "metadata": {
                "generateName": "migrate-",
                "labels": { "widget": uid },
                "ownerReferences": [widget.controller_owner_ref(&())],
            },
            "spec": { "template": { "spec": {
                "restartPolicy": "Never",
                "containers": [{ "name": "migrate", "image": "migrate:1" }],
            }}},
        }))?;
        let job = match earlier.into_iter().next().filter(|_| !bug) {
            Some(job) => job,
            None => jobs.create(&Default::default(), &job).await?,
        };
        cx.status(json!({ "job": job.name_any() }));
        Ok(())
    }
    let handler = |bug| Create::<Widget>::new("migrate", move |it, cx| migrate(it, cx, bug));
    let plane = plane().await?;
    let explore =
        |bug| plane.explore(hearken(move |it, _| it.on(handler(bug))), |run| sizes(run, &[1]));
    let signs = ["jobs/migrate-* was created twice, not once", "\n  jobs/migrate-*: its name"];
    catches(explore, "crash", &signs).await.map(drop)
}

/// The fake of a storage service: its buckets' ids.
#[derive(Default)]
struct Cloud(Mutex<BTreeSet<String>>);

#[tokio::test]
async fn an_outside_resource_that_leaks_before_its_id_is_stored_is_caught() -> Result<()> {
    let operator = |bug| {
        hearken(move |operator, run| {
            let provide = Create::<Widget>::new("provide", move |widget, cx| async move {
                let id = if bug { fastrand::u64(..).to_string() } else { widget.uid().unwrap() };
                cx.state::<Arc<Cloud>>()?.0.lock().insert(id.clone());
                cx.status(json!({ "bucket": id }));
                Ok(())
            });
            let remove = Delete::<Widget>::new("remove", |_, cx| async move {
                let id = cx.raw()["status"]["bucket"].as_str().unwrap_or_default().to_owned();
                cx.state::<Arc<Cloud>>()?.0.lock().remove(&id);
                Ok(())
            });
            operator.state(run.state::<Cloud>()).on(provide).on(remove)
        })
    };
    async fn no_leak(run: Run) -> Result<()> {
        let widgets = Api::<Widget>::default_namespaced(run.client());
        let widgets = widgets.list(&Default::default()).await?.items.len();
        let buckets = run.state::<Cloud>().0.lock().len();
        ensure!(buckets == widgets, "{buckets} buckets for {widgets} Widgets");
        Ok(())
    }
    // Under some plans the Widget is still terminating when the kit deletes what is left.
    async fn workload(run: Run) -> Result<()> {
        create(&run, "v1", "ConfigMap", "other", json!({})).await?;
        let spec = json!({ "spec": { "size": 1 } });
        delete(&run, &create(&run, "lab.example.com/v1", "Widget", "a", spec).await?).await
    }
    let plane = plane().await?;
    let explore = |bug| plane.explore(operator(bug), workload).check("no leak", no_leak);
    let signs = [
        "killed just before it could update the status of widgets/a.",
        "the check \"no leak\" fails: 2 buckets for 1 Widgets",
    ];
    catches(explore, "crash", &signs).await.map(drop)
}
