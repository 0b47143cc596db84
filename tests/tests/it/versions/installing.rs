//! What `manifests` prints for several versions, and whose the webhooks are.

use hearken_tests::{Lab, Result, widget_versions};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::Api;
use serde_json::{Value, json};

use super::CRD;

#[test]
fn widgets_survive_their_round_trips() {
    widget_versions().check_round_trips().unwrap();
}

#[tokio::test]
async fn the_manifests_have_one_crd_narrow_rights_and_a_service_that_needs_no_watch() -> Result<()>
{
    let lab = Lab::start().await?;
    let printed = async |flags: &[&str]| -> Result<Vec<Value>> {
        let launch = lab.operator().args(["--two-versions", "manifests"]).args(flags);
        Ok(serde_saphyr::from_multiple(&launch.stdout().await?)?)
    };
    let mut parts = Vec::new();
    for sort in ["crds", "rbac", "deployment", "service,webhooks"] {
        parts.push(printed(&["--only", sort]).await?);
    }
    assert_eq!(parts.concat(), printed(&[]).await?);
    let [crds, rbac, deployment, service] = &parts[..] else { unreachable!() };
    assert_eq!([crds.len(), deployment.len(), service.len()], [1; 3]);

    let versions = crds[0]["spec"]["versions"].as_array().unwrap().iter();
    let versions = versions.map(|it| json!([it["name"], it["served"], it["storage"]]));
    assert_eq!(Value::from_iter(versions), json!([["v2", true, true], ["v1", true, false]]));
    let called = &crds[0]["spec"]["conversion"]["webhook"]["clientConfig"]["service"];
    for key in ["name", "namespace"] {
        assert_eq!(called[key], service[0]["metadata"][key]);
    }
    let container = &deployment[0]["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["readinessProbe"]["httpGet"]["path"], "/readyz/webhook");

    let cluster = rbac.iter().find(|object| object["kind"] == "ClusterRole").unwrap();
    let rule = |resource: &str, verbs: &[&str]| {
        json!({ "apiGroups": ["apiextensions.k8s.io"], "resources": [resource],
                "resourceNames": [CRD], "verbs": verbs })
    };
    let expected = [
        rule("customresourcedefinitions", &["get", "patch"]),
        rule("customresourcedefinitions/status", &["patch"]),
    ];
    assert_eq!(cluster["rules"], json!(expected));
    Ok(())
}

#[tokio::test]
async fn a_laptop_leaves_the_deployed_admission_webhooks_alone() -> Result<()> {
    let lab = Lab::start().await?;
    let launch = lab.program("scenario-operator").arg("policy").env("WEBHOOKS", lab.namespace());
    let laptop = launch.kubeconfig(lab.plane().kubeconfig());
    let pod = laptop.clone().env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    let (all, name) = (Api::all(lab.client()), format!("{}.example.com", lab.namespace()));
    let webhooks = async || {
        let configuration: ValidatingWebhookConfiguration = all.get(&name).await?;
        anyhow::Ok(configuration.webhooks)
    };

    let first = laptop.start().await?;
    let of_laptop = webhooks().await?;
    let _deployed = pod.start().await?;
    let of_pod = webhooks().await?;
    assert_ne!(of_pod, of_laptop);
    first.stop().await?;

    laptop.start().await?.logged(&["left to the deployed replicas"]).await?;
    assert_eq!(webhooks().await?, of_pod);
    all.delete(&name, &Default::default()).await?;
    Ok(())
}
