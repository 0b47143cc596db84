//! Reports on workloads, in place of the controllers and kubelets that a test cluster lacks.

use std::{convert::Infallible, fmt, sync::Arc, time::Duration};

use serde_json::{Value, json};

use crate::{
    ControlPlane,
    admin::{Admin, segment},
    error::Result,
};

/// Each kind with its `apiVersion` and its plural.
const KINDS: [(&str, &str, &str); 3] = [
    ("Deployment", "apps/v1", "deployments"),
    ("StatefulSet", "apps/v1", "statefulsets"),
    ("Job", "batch/v1", "jobs"),
];

/// Makes Deployments and StatefulSets ready and completes Jobs, or fails them. It creates no Pod.
///
/// It reports once on each generation, so a test may then set another status. An
/// [exploration](ControlPlane::explore) has one already. Other tests [`run`](Self::run) it.
///
/// ```
/// use hearken_testkit::StandIn;
///
/// let stand_in = StandIn::ready().failing(|object| object["kind"] == "Job");
/// ```
#[derive(Clone)]
#[must_use]
pub struct StandIn {
    fails: Arc<dyn Fn(&Value) -> bool + Send + Sync>,
}

impl StandIn {
    /// Lets them all succeed.
    pub fn ready() -> Self {
        Self { fails: Arc::new(|_| false) }
    }

    /// Fails those for which `fails` holds as well. A Job then exceeds its backoff limit, a
    /// Deployment exceeds its progress deadline, and no replica of a StatefulSet is ready.
    pub fn failing(self, fails: impl Fn(&Value) -> bool + Send + Sync + 'static) -> Self {
        Self { fails: Arc::new(move |object| (self.fails)(object) || fails(object)) }
    }

    /// Serves one namespace until the future is dropped, as in a `select!` beside your test.
    pub async fn run(&self, plane: &ControlPlane, namespace: &str) -> Result<Infallible> {
        let admin = Admin::new(&plane.config())?;
        loop {
            for (kind, api_version, plural) in KINDS {
                let path =
                    format!("/apis/{api_version}/namespaces/{}/{plural}", segment(namespace));
                let mut list = admin.get(&path).await?.unwrap_or_default();
                for object in list["items"].as_array_mut().into_iter().flatten() {
                    // A list's items of a built-in kind leave these out.
                    (object["kind"], object["apiVersion"]) = (json!(kind), json!(api_version));
                    let Some(patch) = self.report(object) else { continue };
                    let name = segment(object["metadata"]["name"].as_str().unwrap_or_default());
                    admin.patch(&format!("{path}/{name}/status"), &patch).await?;
                }
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// The merge patch for the status, if `object` is a workload that is owed a report.
    pub(crate) fn report(&self, object: &Value) -> Option<Value> {
        let (kind, ..) = KINDS.into_iter().find(|(kind, api_version, _)| {
            object["kind"] == *kind && object["apiVersion"] == *api_version
        })?;
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let is_owed = match kind {
            "Job" => status["startTime"].is_null() && object["spec"]["suspend"] != true,
            _ => status["observedGeneration"] != metadata["generation"],
        };
        if !is_owed || !metadata["deletionTimestamp"].is_null() {
            return None;
        }
        let status = match (kind, (self.fails)(object)) {
            ("Job", fails) => job(object, fails),
            ("Deployment", fails) => deployment(object, fails),
            (_, fails) => stateful_set(object, fails),
        };
        let version = &metadata["resourceVersion"];
        Some(json!({ "metadata": { "resourceVersion": version }, "status": status }))
    }
}

impl fmt::Debug for StandIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StandIn").finish_non_exhaustive()
    }
}

/// The API server accepts a Job's end only together with the condition that leads up to it.
fn job(job: &Value, fails: bool) -> Value {
    let time = &job["metadata"]["creationTimestamp"];
    let all = |kinds: [&str; 2], reason| kinds.map(|kind| condition(job, kind, true, reason));
    if fails {
        let conditions = all(["FailureTarget", "Failed"], "BackoffLimitExceeded");
        return json!({ "startTime": time, "failed": 1, "conditions": conditions });
    }
    json!({
        "startTime": time,
        "completionTime": time,
        "succeeded": job["spec"]["completions"].as_i64().unwrap_or(1),
        "conditions": all(["SuccessCriteriaMet", "Complete"], "CompletionsReached"),
    })
}

fn deployment(deployment: &Value, fails: bool) -> Value {
    let (available, progressing) = match fails {
        true => ("MinimumReplicasUnavailable", "ProgressDeadlineExceeded"),
        false => ("MinimumReplicasAvailable", "NewReplicaSetAvailable"),
    };
    let mut status = replicas(deployment, fails);
    status["conditions"] = json!([
        condition(deployment, "Available", !fails, available),
        condition(deployment, "Progressing", !fails, progressing),
    ]);
    status
}

fn stateful_set(set: &Value, fails: bool) -> Value {
    let mut status = replicas(set, fails);
    status["currentReplicas"] = set["spec"]["replicas"].clone();
    (status["currentRevision"], status["updateRevision"]) = (json!("stand-in"), json!("stand-in"));
    status
}

fn replicas(workload: &Value, fails: bool) -> Value {
    let wanted = &workload["spec"]["replicas"];
    let ready = if fails { &json!(0) } else { wanted };
    json!({
        "observedGeneration": workload["metadata"]["generation"],
        "replicas": wanted,
        "updatedReplicas": wanted,
        "readyReplicas": ready,
        "availableReplicas": ready,
    })
}

fn condition(workload: &Value, kind: &str, holds: bool, reason: &str) -> Value {
    json!({
        "type": kind,
        "status": if holds { "True" } else { "False" },
        "reason": reason,
        "lastTransitionTime": workload["metadata"]["creationTimestamp"],
    })
}
