//! Installs, upgrades and uninstalls, while the operator runs under the chart's RBAC.

use hearken_testkit::ControlPlane;
use hearken_tests::{Lab, Launch, Probes, Process, Result, eventually, open_crd};
use serde_json::{Value, json};

use super::{deploy, get};

const NAME: &str = "lab-example-com";
const CRD: &str = "crd/widgets.lab.example.com";

/// Starts the operator as the chart's service account, once its rights are in force.
async fn start(lab: &Lab, launch: &Launch) -> Result<Process> {
    let token = lab.kubectl(&["create", "token", NAME, "-n", lab.namespace()]).await?;
    let launch = launch.clone().kubeconfig(lab.kubeconfig().token(token.trim()));
    let passes = || async { Ok(launch.clone().arg("check").stdout().await.ok()) };
    eventually("`check` passes", passes).await?;
    launch.start().await
}

async fn stop(operator: Process) -> Result<()> {
    operator.stop().await?;
    assert!(!operator.log().concat().contains("forbidden"), "{:#?}", operator.log());
    Ok(())
}

/// Waits until a replica has put its CA into the webhook at `pointer`.
async fn bundle(lab: &Lab, object: &str, pointer: &str) -> Result<Value> {
    let pointer = format!("{pointer}/clientConfig/caBundle");
    let find = || async { Ok(get(lab, object).await?.pointer(&pointer).cloned()) };
    eventually("the webhook has a CA", find).await
}

#[tokio::test]
async fn a_release_goes_from_v1_to_v2_and_leaves_its_objects_behind() -> Result<()> {
    let lab = Lab::builder().private(ControlPlane::builder()).without_crd().start().await?;
    // It serves the release's namespace by name, so two Roles meet there.
    deploy(&lab, &lab.operator(), &[]).await?;
    let operator = start(&lab, &lab.operator()).await?;
    lab.widgets().create("a", 1).await?;
    lab.widgets().handled("a", 1).await?;
    stop(operator).await?;

    let port = Probes::reserve()?.address().port().to_string();
    let both = lab.operator().args(["--two-versions", "--webhook-port", &port]);
    deploy(&lab, &both, &[]).await?;
    let operator = start(&lab, &both).await?;
    let webhook = "/spec/conversion/webhook";
    let trusted = bundle(&lab, CRD, webhook).await?;
    lab.widgets().resize("a", 2).await?;
    operator.called("update", "a", 2).await?;
    both.clone().kubeconfig(lab.plane().kubeconfig()).arg("migrate").stdout().await?;
    // Stopped, it cannot put back what an upgrade takes away.
    stop(operator).await?;

    for kind in ["PodMonitor", "PrometheusRule"] {
        lab.plane().install_crd(&open_crd("monitoring.coreos.com", kind)).await?;
    }
    let monitoring =
        r#"monitoring={"podMonitor":true,"alerts":true,"dashboard":true,"labels":{"a":"b"}}"#;
    let unserved = lab.program("scenario-operator").arg("v1-unserved").env("WEBHOOK_PORT", &port);
    deploy(&lab, &unserved, &["--set=replicas=2", "--set-json", monitoring]).await?;
    let crd = get(&lab, CRD).await?;
    assert_eq!(crd["spec"]["versions"][1]["served"], false);
    assert_eq!(crd.pointer(webhook).unwrap()["clientConfig"]["caBundle"], trusted);
    let pod = &get(&lab, &format!("deployment/{NAME}")).await?["spec"]["template"];
    for kind in ["poddisruptionbudget", "podmonitor"] {
        let selector = &get(&lab, &format!("{kind}/{NAME}")).await?["spec"]["selector"];
        assert_eq!(selector["matchLabels"], pod["metadata"]["labels"], "{kind}");
    }
    for object in [format!("prometheusrule/{NAME}"), format!("configmap/{NAME}-dashboard")] {
        assert_eq!(get(&lab, &object).await?["metadata"]["labels"]["a"], "b");
    }

    let last = lab.program("scenario-operator").arg("v2-only");
    deploy(&lab, &last, &["--set=replicas=0"]).await?;
    assert_eq!(get(&lab, CRD).await?["spec"]["versions"].as_array().unwrap().len(), 1);
    assert_eq!(get(&lab, "poddisruptionbudgets").await?["items"], json!([]));
    let (operator, widget) = (start(&lab, &last).await?, "widgets.v2.lab.example.com/a");
    let resize = r#"--patch={"spec":{"replicas":3}}"#;
    lab.kubectl(&["patch", widget, "-n", lab.namespace(), "--type=merge", resize]).await?;
    operator.called("update", "a", 3).await?;
    stop(operator).await?;

    lab.helm(&["uninstall", "widgets"]).await?;
    assert_eq!(get(&lab, "deployments").await?["items"], json!([]));
    assert!(get(&lab, CRD).await?["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(get(&lab, widget).await?["spec"]["replicas"], 3);
    Ok(())
}

#[tokio::test]
async fn an_upgrade_changes_a_webhook_configuration_and_keeps_the_replicas_ca() -> Result<()> {
    let lab = Lab::start().await?;
    let launch = lab.scenario("pod-policy").env("WEBHOOKS", lab.namespace()).without_namespace();
    let object = format!("validatingwebhookconfiguration/{}.example.com", lab.namespace());
    deploy(&lab, &launch, &[]).await?;
    let operator = start(&lab, &launch).await?;
    let trusted = bundle(&lab, &object, "/webhooks/0").await?;
    stop(operator).await?;

    let other = lab.plane().namespace("other").await?;
    deploy(&lab, &launch.args(["-n", &other]), &[]).await?;
    let webhook = &get(&lab, &object).await?["webhooks"][0];
    assert_eq!(webhook["namespaceSelector"]["matchExpressions"][0]["values"], json!([other]));
    assert_eq!(webhook["clientConfig"]["caBundle"], trusted);
    let exemption = webhook["matchConditions"][0]["expression"].as_str().unwrap();
    assert!(exemption.contains(&format!("== {:?}", lab.namespace())), "{exemption}");

    lab.helm(&["uninstall", "widgets"]).await?;
    assert!(get(&lab, &object).await.unwrap_err().to_string().contains("NotFound"));
    Ok(())
}

#[tokio::test]
async fn a_release_takes_over_from_the_manifests_and_can_leave_the_crd_alone() -> Result<()> {
    let lab = Lab::start().await?;
    let group = format!("{}.example.com", lab.namespace());
    let (old, name) = (open_crd(&group, "Note"), format!("crd/notes.{group}"));
    let mut new = old.clone();
    new["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = "new".into();
    let build = |crd: &Value| lab.scenario("defined").env("CRD", crd.to_string());

    lab.install(&build(&old)).await?;
    deploy(&lab, &build(&new), &["--take-ownership", "--force-conflicts"]).await?;
    deploy(&lab, &build(&old), &["--set=crds=false"]).await?;
    assert_eq!(get(&lab, &name).await?["spec"]["versions"], new["spec"]["versions"]);
    lab.kubectl(&["delete", &name]).await.map(drop)
}
