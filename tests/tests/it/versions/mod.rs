//! CRDs with several versions. Changing a CRD concerns the whole cluster, so most have their own.

mod installing;
mod moved_fields;
mod odd_objects;
mod troubles;
mod upgrade;

use hearken_testkit::ControlPlane;
use hearken_tests::{Lab, Launch, Probes, Result};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::{Value, json};

const CRD: &str = "widgets.lab.example.com";

fn private_lab() -> hearken_tests::LabBuilder {
    Lab::builder().private(ControlPlane::builder())
}

fn free_port() -> Result<String> {
    Ok(Probes::reserve()?.address().port().to_string())
}

fn two_versions(lab: &Lab, port: &str) -> Launch {
    lab.operator().args(["--two-versions", "--webhook-port", port])
}

fn as_admin(lab: &Lab, launch: &Launch) -> Launch {
    launch.clone().kubeconfig(lab.plane().kubeconfig())
}

fn widgets(lab: &Lab, namespace: &str, version: &str) -> Api<DynamicObject> {
    let kind = GroupVersionKind::gvk("lab.example.com", version, "Widget");
    Api::namespaced_with(lab.client(), namespace, &ApiResource::from_gvk(&kind))
}

/// Applies a Widget's spec on the server side, without force.
async fn apply(lab: &Lab, manager: &str, version: &str, name: &str, spec: Value) -> Result<Value> {
    let widget = json!({ "apiVersion": format!("lab.example.com/{version}"), "kind": "Widget",
                         "metadata": { "name": name }, "spec": spec });
    let api = widgets(lab, lab.namespace(), version);
    Ok(api.patch(name, &PatchParams::apply(manager), &Patch::Apply(widget)).await?.data)
}

/// `operator manifests --only crds | kubectl COMMAND -f -`
async fn send_crds(lab: &Lab, launch: &Launch, command: &str) -> Result<()> {
    let file = lab.dir().join("crds.yaml");
    std::fs::write(&file, launch.clone().args(["manifests", "--only", "crds"]).stdout().await?)?;
    let args = Vec::from_iter(command.split(' ').chain(["-f", file.to_str().unwrap()]));
    lab.kubectl(&args).await.map(drop)
}

async fn crd(lab: &Lab, name: &str) -> Result<Value> {
    let request = http::Request::get(format!(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}"
    ));
    Ok(lab.client().request(request.body(Vec::new())?).await?)
}

/// All that a command prints, which must fail.
async fn refusal(launch: Launch) -> Result<String> {
    let output = launch.output().await?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    assert!(!output.status.success(), "{text}");
    Ok(text)
}
