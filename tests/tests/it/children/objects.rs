//! Children to apply, and the test's own view of them.

use anyhow::Context as _;
use hearken_testkit::Request;
use hearken_tests::{Lab, Result, eventually};
use kube::{
    Api, Resource, ResourceExt as _,
    api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(super) const IMAGE: &str = "/spec/template/spec/containers/0/image";

pub(super) fn map(name: &str, data: Value) -> Value {
    json!({ "metadata": { "name": name }, "data": data })
}

pub(super) fn secret(name: &str, data: Value) -> Value {
    json!({ "metadata": { "name": name }, "stringData": data })
}

/// A Deployment or a StatefulSet, with `container` merged into its one container.
pub(super) fn workload(name: &str, container: Value) -> Value {
    let labels = json!({ "app": name });
    let container = merged(json!({ "name": "main", "image": "one" }), container);
    json!({ "metadata": { "name": name }, "spec": {
        "selector": { "matchLabels": labels },
        "template": { "metadata": { "labels": labels }, "spec": { "containers": [container] } },
    }})
}

pub(super) fn job(name: &str, image: &str) -> Value {
    let pod =
        json!({ "restartPolicy": "Never", "containers": [{ "name": "main", "image": image }] });
    json!({ "metadata": { "name": name }, "spec": { "template": { "spec": pod } } })
}

/// The status of a Job that has ended as `Complete` or as `Failed`.
pub(super) fn ended(how: &str) -> Value {
    let time = "2026-01-01T00:00:00Z";
    let holds = |kind| json!({ "type": kind, "status": "True" });
    match how {
        "Complete" => json!({
            "startTime": time, "completionTime": time, "succeeded": 1,
            "conditions": [holds("SuccessCriteriaMet"), holds(how)],
        }),
        _ => json!({
            "startTime": time, "failed": 1, "conditions": [holds("FailureTarget"), holds(how)],
        }),
    }
}

pub(super) fn merged(mut document: Value, patch: Value) -> Value {
    json_patch::merge(&mut document, &patch);
    document
}

pub(super) fn typed<K: DeserializeOwned>(document: Value) -> K {
    serde_json::from_value(document).unwrap()
}

/// The writes and the reads of single objects that the balancer has seen since the last call, for
/// one plural. Each is `PATCH a`, `DELETE a` or `GET a`.
pub(super) fn requests(lab: &Lab, plural: &str) -> Vec<String> {
    let named = |request: &Request| {
        let selector = request.query("fieldSelector").unwrap_or_default();
        let name = request.name().or(selector.strip_prefix("metadata.name="));
        let name = name.or(request.is_write().then_some("?"))?;
        Some(format!("{} {name}", request.method()))
    };
    let all = lab.balancer().take_requests();
    all.iter().filter(|request| request.resource() == Some(plural)).filter_map(named).collect()
}

/// The objects of one kind in one place, as JSON and past every proxy.
pub(super) struct Objects {
    pub(super) api: Api<DynamicObject>,
    pub(super) resource: ApiResource,
    manager: &'static str,
}

/// The `K` in the lab's namespace.
pub(super) fn all<K: Resource<DynamicType = ()>>(lab: &Lab) -> Objects {
    Objects::new(lab, ApiResource::erase::<K>(&()), Some(lab.namespace()))
}

impl Objects {
    pub(super) fn new(lab: &Lab, resource: ApiResource, namespace: Option<&str>) -> Self {
        let api = match namespace {
            Some(namespace) => Api::namespaced_with(lab.client(), namespace, &resource),
            None => Api::all_with(lab.client(), &resource),
        };
        Self { api, resource, manager: "somebody" }
    }

    /// Writes under this field manager's name.
    pub(super) fn by(self, manager: &'static str) -> Self {
        Self { manager, ..self }
    }

    pub(super) async fn get(&self, name: &str) -> Result<Value> {
        Ok(json!(self.api.get(name).await?))
    }

    pub(super) async fn names(&self) -> Result<Vec<String>> {
        Ok(self.api.list(&Default::default()).await?.iter().map(|it| it.name_any()).collect())
    }

    pub(super) async fn create(&self, document: Value) -> Result<Value> {
        let params = PostParams { field_manager: Some(self.manager.into()), dry_run: false };
        Ok(json!(self.api.create(&params, &typed(self.with_kind(document))).await?))
    }

    pub(super) async fn apply(&self, document: Value) -> Result<Value> {
        let document = self.with_kind(document);
        let name = document["metadata"]["name"].as_str().context("it has no name")?;
        let params = PatchParams::apply(self.manager).force();
        Ok(json!(self.api.patch(name, &params, &Patch::Apply(&document)).await?))
    }

    pub(super) async fn patch(&self, name: &str, patch: Value) -> Result<Value> {
        Ok(json!(self.api.patch(name, &self.params(), &Patch::Merge(patch)).await?))
    }

    pub(super) async fn set_status(&self, name: &str, status: Value) -> Result<()> {
        let patch = Patch::Merge(json!({ "status": status }));
        self.api.patch_status(name, &self.params(), &patch).await?;
        Ok(())
    }

    pub(super) async fn scale(&self, name: &str, replicas: u32) -> Result<()> {
        let patch = Patch::Merge(json!({ "spec": { "replicas": replicas } }));
        self.api.patch_scale(name, &self.params(), &patch).await?;
        Ok(())
    }

    /// Does the part of a Deployment's controller, with this many Pods available.
    pub(super) async fn roll_out(&self, name: &str, available: i64) -> Result<()> {
        let deployment = self.get(name).await?;
        let replicas = &deployment["spec"]["replicas"];
        let status = json!({
            "observedGeneration": deployment["metadata"]["generation"],
            "replicas": replicas, "updatedReplicas": replicas,
            "readyReplicas": available, "availableReplicas": available,
            "conditions": [
                { "type": "Available", "status": if *replicas == available { "True" } else { "False" } },
                { "type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable" },
            ],
        });
        self.set_status(name, status).await
    }

    pub(super) async fn delete(&self, name: &str) -> Result<()> {
        self.api.delete(name, &DeleteParams::background()).await?;
        Ok(())
    }

    /// Waits until the object exists and meets `condition`, which `what` describes.
    pub(super) async fn wait_until(
        &self,
        name: &str,
        what: &str,
        condition: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        let last = Mutex::new(Value::Null);
        let wait = eventually(format!("the {} {name:?} {what}", self.resource.kind), || async {
            let object = self.api.get_opt(name).await?.map(|object| json!(object));
            *last.lock() = json!(object);
            Ok(object.filter(&condition))
        });
        wait.await.with_context(|| format!("it was last {}", last.lock()))
    }

    pub(super) async fn exists(&self, name: &str) -> Result<Value> {
        self.wait_until(name, "exists", |_| true).await
    }

    /// Waits until the object has `value` at `pointer`.
    pub(super) async fn has(&self, name: &str, pointer: &str, value: Value) -> Result<Value> {
        let what = format!("has {value} at {pointer}");
        self.wait_until(name, &what, |object| object.pointer(pointer) == Some(&value)).await
    }

    pub(super) async fn gone(&self, name: &str) -> Result<()> {
        let check = || async { Ok(self.api.get_opt(name).await?.is_none().then_some(())) };
        eventually(format!("the {} {name:?} is gone", self.resource.kind), check).await
    }

    pub(super) fn with_kind(&self, document: Value) -> Value {
        let ApiResource { api_version, kind, .. } = &self.resource;
        merged(document, json!({ "apiVersion": api_version, "kind": kind }))
    }

    fn params(&self) -> PatchParams {
        PatchParams { field_manager: Some(self.manager.into()), ..Default::default() }
    }
}
