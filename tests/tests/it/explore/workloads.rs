//! Workloads as people write them, and operators that are right in awkward ways.

use std::{process::Command, time::Duration};

use anyhow::ensure;
use hearken::{Action, Reconcile};
use hearken_testkit::{Launcher, Run, StandIn};
use hearken_tests::{
    Result, Widget,
    explore::{create, patch},
};
use k8s_openapi::api::{batch::v1::Job, core::v1::ConfigMap};
use kube::{Api, runtime::wait::await_condition};
use serde_json::{from_value, json};

use super::{assert_holds, hearken, plane, sizes};

/// Copies the size to a child, and after a pause to the status.
fn pausing(pause: Duration) -> Launcher {
    hearken(move |operator, _| {
        let reconciler = Reconcile::<Widget>::new("size", move |widget, cx| async move {
            let data = json!({ "data": { "size": widget.spec.size.to_string() } });
            cx.children("size").apply(from_value::<ConfigMap>(data)?).await?;
            if cx.raw()["status"]["size"] != widget.spec.size {
                tokio::time::sleep(pause).await;
            }
            cx.status(json!({ "size": widget.spec.size }));
            Ok(Action::await_change())
        });
        operator.on(reconciler.owns::<ConfigMap>())
    })
}

/// Waits for each size in the status, through the run or by itself.
async fn waiting(run: Run, through_run: bool) -> Result<()> {
    let widgets = Api::<Widget>::default_namespaced(run.client());
    let spec = json!({ "spec": { "size": 1 } });
    let widget = create(&run, "lab.example.com/v1", "Widget", "a", spec).await?;
    for size in [2, 3] {
        patch(&run, &widget, json!({ "spec": { "size": size } })).await?;
        let handled = await_condition(widgets.clone(), "a", move |widget: Option<&Widget>| {
            widget.and_then(|widget| widget.status.as_ref()?.size) == Some(size)
        });
        match through_run {
            true => run.wait(handled).await?,
            false => drop(handled.await?),
        }
    }
    Ok(())
}

#[tokio::test]
async fn edits_are_merged_across_a_wait_of_the_run_and_a_plain_wait_is_no_failure() -> Result<()> {
    let plane = plane().await?;
    let explore = |through_run| {
        let workload = move |run| waiting(run, through_run);
        plane.explore(pausing(Duration::ZERO), workload).only("missed").into_future()
    };
    let (merged, plain) = tokio::try_join!(explore(true), explore(false))?;
    assert_eq!(merged.missed(), [""; 0], "{merged}");
    assert_eq!(plain.passed().len() + plain.missed().len(), merged.passed().len());
    let told = "The operator was down during step 2 (update widgets/a) to step 3";
    assert_holds(&plain.to_string(), &["Could not be carried out", told]);
    Ok(())
}

#[tokio::test]
async fn an_operator_that_pauses_past_the_quiet_period_raises_no_false_alarm() -> Result<()> {
    let explored =
        plane().await?.explore(pausing(Duration::from_millis(700)), |run| sizes(run, &[1]));
    let report = explored.quiet_period(Duration::from_millis(400)).await?;
    assert!(report.passed().len() > 5, "{report}");
    Ok(())
}

#[tokio::test]
async fn a_workload_may_block_on_kubectl_and_the_stand_in_may_fail_a_job() -> Result<()> {
    let plane = plane().await?;
    let operator = hearken(|operator, _| {
        let reconciler = Reconcile::<Widget>::new("job", |_, cx| async move {
            let pod =
                json!({ "restartPolicy": "Never", "containers": [{ "name": "a", "image": "a" }] });
            let job: Job = from_value(json!({ "spec": { "template": { "spec": pod } } }))?;
            cx.children("job").apply(job).await?.ready()?;
            Ok(Action::await_change())
        });
        operator.on(reconciler.owns::<Job>().derive_conditions())
    });
    let kubectl = plane.kubectl()?.to_owned();
    let workload = move |run: Run| {
        let (file, mut command) = (run.dir().join("a.json"), Command::new(&kubectl));
        async move {
            let widget = json!({ "apiVersion": "lab.example.com/v1", "kind": "Widget",
                "metadata": { "name": "a" }, "spec": { "size": 1 } });
            std::fs::write(&file, widget.to_string())?;
            command.env("HOME", run.dir()).arg("--kubeconfig").arg(run.kubeconfig());
            let output = command.args(["create", "--validate=false", "-f"]).arg(file).output()?;
            ensure!(output.status.success(), "{output:?}");

            let job = Api::<Job>::default_namespaced(run.client()).get("a").await?;
            ensure!(job.status.and_then(|status| status.failed) == Some(1), "it has not failed");
            Ok(())
        }
    };
    let stand_in = StandIn::ready().failing(|object| object["kind"] == "Job");
    let report =
        plane.explore(operator, workload).stand_in(stand_in).only("crash").plans(4).await?;
    assert!(!report.passed().is_empty());
    Ok(())
}
