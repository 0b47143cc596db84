//! `secret-exporter`'s other cluster: a namespace that it reaches past the run's balancer, and so an
//! outside system as far as the exploration can tell.

use anyhow::{Result, ensure};
use hearken_testkit::{Kubeconfig, Run};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::json;

use super::workloads::{create, patch};

fn there(direct: Kubeconfig, run: &Run) -> (Kubeconfig, String) {
    let namespace = format!("{}-there", run.namespace());
    (direct.namespace(&namespace), namespace)
}

pub(super) async fn workload(run: Run, direct: Kubeconfig) -> Result<()> {
    let (there, name) = there(direct, &run);
    let namespace = Patch::Apply(
        json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } }),
    );
    let namespaces = Api::<Namespace>::all(there.client().await?);
    namespaces.patch(&name, &PatchParams::apply("lab"), &namespace).await?;

    let data = |value: &str| json!({ "stringData": { "value": value } });
    create(&run, "v1", "Secret", "prod", data(&there.to_yaml()?)).await?;
    let source = create(&run, "v1", "Secret", "registry", data("first")).await?;
    let spec = json!({ "spec": { "secret": "registry", "cluster": "prod" } });
    create(&run, "exporter.example.com/v1", "Export", "registry", spec).await?;
    patch(&run, &source, data("second")).await
}

pub(super) async fn copy_matches(run: Run, direct: Kubeconfig) -> Result<()> {
    let kind = GroupVersionKind::gvk("exporter.example.com", "v1", "Export");
    let exports =
        Api::<DynamicObject>::default_namespaced_with(run.client(), &ApiResource::from_gvk(&kind));
    let data = async |client| {
        let secret = Api::<Secret>::default_namespaced(client).get_opt("registry").await?;
        anyhow::Ok(secret.map(|secret| secret.data))
    };
    let wanted = exports.get_opt("registry").await?.and(data(run.client()).await?);
    let copy = data(there(direct, &run).0.client().await?).await?;
    ensure!(copy == wanted, "the other cluster has {copy:?}, not {wanted:?}");
    Ok(())
}
