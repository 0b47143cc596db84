//! What is wrong without any plan, and which plans are tried.

use std::{future::pending, process::Command, time::Duration};

use hearken::{Create, Reconcile};
use hearken_testkit::{Launcher, Report};
use hearken_tests::{Result, Widget};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::Patch};
use serde_json::{from_value, json};

use super::{BRIEFLY, assert_holds, hearken, plane, sizes};

#[tokio::test]
async fn an_operator_that_goes_wrong_undisturbed_is_told_how() -> Result<()> {
    let plane = plane().await?;
    let explore = |operator| plane.explore(operator, |run| sizes(run, &[1])).patience(BRIEFLY);
    let restless = Launcher::task(|run| async move {
        let widgets = Api::<Widget>::default_namespaced(run.client());
        while widgets.get_opt("a").await.unwrap().is_none() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        for size in 0.. {
            let patch = Patch::Merge(json!({ "status": { "size": size } }));
            widgets.patch_status("a", &Default::default(), &patch).await.unwrap();
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    });
    let untidy = hearken(|operator, _| {
        operator.on(Create::<Widget>::new("litter", |_, cx| async move {
            let maps = Api::<ConfigMap>::default_namespaced(cx.client());
            if maps.get_opt("litter").await?.is_none() {
                let map = from_value(json!({ "metadata": { "name": "litter" } }))?;
                maps.create(&Default::default(), &map).await?;
            }
            Ok(())
        }))
    });
    let dying = Launcher::process(|_| {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "echo no database >&2; exit 3"]);
        command
    });
    let panicking =
        Launcher::task(|run| async move { assert!(run.dir().is_file(), "no settings") });
    let failure = async |operator| explore(operator).await.unwrap_err().to_string();
    let (restless, litter, kept, dying, panicking, absent) = tokio::join!(
        failure(restless),
        failure(untidy.clone()),
        explore(untidy).keep("configmaps").plans(1).into_future(),
        failure(dying),
        failure(panicking),
        failure(Launcher::process(|_| Command::new("./no-such-operator"))),
    );
    let undisturbed = "A run with no disturbance at all went wrong.";
    assert_holds(
        &restless,
        &[undisturbed, "still writing after 16s", "update the status of widgets/a"],
    );
    assert!(restless.lines().count() < 40, "{restless}");
    assert_holds(&litter, &[undisturbed, "configmaps/litter is left after all"]);
    assert_eq!(kept?.passed().len(), 1);
    assert_holds(&dying, &["ended by itself: exit status: 3", "no database"]);
    assert_holds(&panicking, &["ended by itself: no settings"]);
    assert_holds(&absent, &["cannot start ./no-such-operator"]);
    Ok(())
}

#[tokio::test]
async fn a_sample_follows_its_seed_and_its_limits_and_is_never_empty() -> Result<()> {
    let plane = plane().await?;
    let explore = || {
        let operator = hearken(|operator, _| {
            operator.on(Reconcile::<Widget>::new("size", |widget, cx| async move {
                cx.status(json!({ "size": widget.spec.size }));
                Ok(hearken::Action::await_change())
            }))
        });
        plane.explore(operator, |run| sizes(run, &[1]))
    };
    let idle = Launcher::task(|run| async move {
        run.client().apiserver_version().await.unwrap();
        pending::<()>().await;
    });
    let (first, again, other, hurried, unknown, empty, deaf) = tokio::join!(
        explore().plans(3).seed(7).into_future(),
        explore().plans(3).seed(7).into_future(),
        explore().plans(3).seed(8).into_future(),
        explore().time_budget(Duration::ZERO).seed(7).into_future(),
        explore().only("crash").skip("cr").into_future(),
        plane.explore(idle.clone(), |_| async { Result::<()>::Ok(()) }).into_future(),
        plane.explore(idle, |run| sizes(run, &[1])).into_future(),
    );
    let ids = |report: Report| Vec::from_iter(report.passed().into_iter().map(str::to_owned));
    let first = ids(first?);
    assert_eq!(first.len(), 3);
    assert_eq!(first, ids(again?));
    assert_ne!(first, ids(other?));
    assert_eq!(first[..1], ids(hurried?));
    assert_holds(&unknown.unwrap_err().to_string(), &["no plan that is not skipped", &first[0]]);
    assert_holds(&empty.unwrap_err().to_string(), &["the workload wrote nothing"]);
    assert_holds(&deaf.unwrap_err().to_string(), &["the operator wrote nothing"]);
    Ok(())
}
