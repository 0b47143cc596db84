//! Whether an object is ready, by the rules of kstatus (kubernetes-sigs/cli-utils).
//!
//! kstatus asks whether an apply has been taken up. We ask whether the next stage may start, so a
//! custom object with no status, a Job that has not finished and a failed Pod are not ready here.

use hearken_registry::{is_custom_group, is_state_key};
use serde_json::Value;

#[cfg(test)]
mod tests;

/// The text says why, and leaves it to the caller to name the object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Readiness {
    Ready,
    Pending(String),
    /// Waiting alone will not help.
    Failed(String),
}

use Readiness::{Failed, Pending, Ready};

const NO_STATUS: &str = "its controller has not reported on it yet";
const NO_REASON: &str = "it gives no reason";

pub(crate) fn readiness(object: &Value) -> Readiness {
    let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
    if metadata["deletionTimestamp"].is_string() {
        return Pending("it is being deleted".into());
    }
    if let Some(behind) = outdated(metadata, status) {
        return behind;
    }
    if let Some(stalled) = condition(status, "Stalled").filter(is_true) {
        return Failed(explained("it is stalled", stalled));
    }
    if let Some(reconciling) = condition(status, "Reconciling").filter(is_true) {
        return Pending(explained("it is being reconciled", reconciling));
    }
    let group = text(&object["apiVersion"]).split_once('/').map_or("", |(group, _)| group);
    let objection = match (group, text(&object["kind"])) {
        ("apps", "Deployment") => deployment(spec, status),
        ("apps", "StatefulSet") => stateful_set(spec, status),
        ("apps", "DaemonSet") => daemon_set(status),
        ("apps", "ReplicaSet") => replica_set(spec, status),
        ("batch", "Job") => job(status),
        ("", "Pod") => pod(status),
        ("", "PersistentVolumeClaim") => {
            pending_if(status["phase"] != "Bound", "it is not bound to a volume")
        }
        ("", "Service") => pending_if(
            spec["type"] == "LoadBalancer" && text(&spec["clusterIP"]).is_empty(),
            "it has no cluster IP",
        ),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => definition(status),
        _ if is_custom_group(group) && is_empty(status) => Some(Pending(NO_STATUS.into())),
        _ => condition(status, "Ready").and_then(|ready| {
            let unmet = || Pending(explained("its Ready condition is not true", ready));
            outdated(metadata, ready).or_else(|| (!is_true(&ready)).then(unmet))
        }),
    };
    objection.unwrap_or(Ready)
}

// Each function below gives the first objection to the object's being ready, if there is one.

/// `report` is a status or a condition. One that names no generation is believed.
fn outdated(metadata: &Value, report: &Value) -> Option<Readiness> {
    let (latest, seen) = (metadata["generation"].as_i64()?, report["observedGeneration"].as_i64()?);
    pending_if(seen != latest, format!("its controller has not yet seen generation {latest}"))
}

fn deployment(spec: &Value, status: &Value) -> Option<Readiness> {
    let progress = condition(status, "Progressing");
    if let Some(late) = progress.filter(|it| it["reason"] == "ProgressDeadlineExceeded") {
        return Some(Failed(explained("it has passed its progress deadline", late)));
    }
    // The controller reports no progress on a Deployment that has no deadline.
    let has_deadline =
        spec["progressDeadlineSeconds"].as_i64().is_some_and(|it| it != i64::from(i32::MAX));
    let rolled_out =
        progress.is_some_and(|it| is_true(&it) && it["reason"] == "NewReplicaSetAvailable");
    let available = condition(status, "Available").is_some_and(|it| is_true(&it));
    let counts = [AVAILABLE, READY, UPDATED];
    replicas(spec, status, &counts).or_else(|| {
        // The controller always writes conditions. A status without any was set by a test.
        conditions(status).next()?;
        pending_if(has_deadline && !rolled_out, "its rollout has not finished")
            .or_else(|| pending_if(!available, "it is not available"))
    })
}

fn stateful_set(spec: &Value, status: &Value) -> Option<Readiness> {
    let strategy = &spec["updateStrategy"];
    if strategy["type"] == "OnDelete" {
        return None;
    }
    replicas(spec, status, &[READY]).or_else(|| {
        if let Some(partition) = strategy["rollingUpdate"]["partition"].as_i64() {
            return too_few(status, UPDATED, wanted(spec).saturating_sub(partition));
        }
        let rolling = status["currentRevision"] != status["updateRevision"];
        too_few(status, ("currentReplicas", "replicas are up to date"), wanted(spec))
            .or_else(|| pending_if(rolling, "its rollout has not finished"))
    })
}

fn daemon_set(status: &Value) -> Option<Readiness> {
    let desired = status["desiredNumberScheduled"].as_i64();
    let Some(desired) = desired.filter(|_| status["observedGeneration"].is_i64()) else {
        return Some(Pending(NO_STATUS.into()));
    };
    let counts = [
        ("currentNumberScheduled", "Pods are scheduled"),
        ("numberAvailable", "Pods are available"),
        ("numberReady", "Pods are ready"),
        ("updatedNumberScheduled", "Pods are up to date"),
    ];
    counts.into_iter().find_map(|count| too_few(status, count, desired))
}

fn replica_set(spec: &Value, status: &Value) -> Option<Readiness> {
    if let Some(failure) = condition(status, "ReplicaFailure").filter(is_true) {
        return Some(Pending(explained("it cannot create or delete a Pod", failure)));
    }
    replicas(spec, status, &[AVAILABLE, READY, ("fullyLabeledReplicas", "replicas are labelled")])
}

fn job(status: &Value) -> Option<Readiness> {
    let holds = |kind| condition(status, kind).filter(is_true);
    if let Some(failure) = holds("Failed") {
        return Some(Failed(words(failure).unwrap_or(NO_REASON).into()));
    }
    let why = match holds("Suspended") {
        Some(_) => "it is suspended",
        None if status["startTime"].is_null() => "it has not started",
        None => "it is still running",
    };
    pending_if(holds("Complete").is_none(), why)
}

fn pod(status: &Value) -> Option<Readiness> {
    match text(&status["phase"]) {
        "Succeeded" => None,
        "Failed" => Some(Failed(words(status).unwrap_or(NO_REASON).into())),
        "Running" if condition(status, "Ready").is_some_and(|it| is_true(&it)) => None,
        "Running" => {
            let mut containers = status["containerStatuses"].as_array().into_iter().flatten();
            let crashing = |it: &&Value| it["state"]["waiting"]["reason"] == "CrashLoopBackOff";
            Some(match containers.find(crashing) {
                Some(it) => Failed(format!("its container {} keeps crashing", text(&it["name"]))),
                None => Pending("it is running, but its Ready condition is not true".into()),
            })
        }
        // kstatus fails an unschedulable Pod after 15 s, though an autoscaler may be adding a node.
        _ => Some(Pending(match condition(status, "PodScheduled").filter(|it| !is_true(it)) {
            Some(unscheduled) => explained("it has no node", unscheduled),
            None => "it has not started".into(),
        })),
    }
}

fn definition(status: &Value) -> Option<Readiness> {
    let denies = |kind| condition(status, kind).filter(|it| it["status"] == "False");
    let refusal = denies("NamesAccepted")
        .or_else(|| denies("Established").filter(|it| it["reason"] != "Installing"));
    if let Some(refusal) = refusal {
        return Some(Failed(explained("the API server does not accept it", refusal)));
    }
    let established = condition(status, "Established").is_some_and(|it| is_true(&it));
    pending_if(!established, "it is not established yet")
}

/// A field of the status, and what it counts.
type Count = (&'static str, &'static str);

const AVAILABLE: Count = ("availableReplicas", "replicas are available");
const READY: Count = ("readyReplicas", "replicas are ready");
const UPDATED: Count = ("updatedReplicas", "replicas are up to date");

fn replicas(spec: &Value, status: &Value, counts: &[Count]) -> Option<Readiness> {
    let (wanted, present) = (wanted(spec), status["replicas"].as_i64().unwrap_or(0));
    let surplus = format!("it has {present} replicas, and should have {wanted}");
    (counts.iter().find_map(|count| too_few(status, *count, wanted)))
        .or_else(|| pending_if(present != wanted, surplus))
        .or_else(|| pending_if(is_empty(status), NO_STATUS))
}

fn wanted(spec: &Value) -> i64 {
    spec["replicas"].as_i64().unwrap_or(1)
}

fn too_few(status: &Value, (field, what): Count, wanted: i64) -> Option<Readiness> {
    let count = status[field].as_i64().unwrap_or(0);
    pending_if(count < wanted, format!("{count} of {wanted} {what}"))
}

fn pending_if(pending: bool, why: impl Into<String>) -> Option<Readiness> {
    pending.then(|| Pending(why.into()))
}

fn explained(why: &str, source: &Value) -> String {
    words(source).map_or_else(|| why.into(), |words| format!("{why}: {words}"))
}

/// What the controller itself says in a status or a condition.
fn words(source: &Value) -> Option<&str> {
    [&source["message"], &source["reason"]].map(text).into_iter().find(|words| !words.is_empty())
}

fn conditions(status: &Value) -> impl Iterator<Item = &Value> {
    status["conditions"].as_array().into_iter().flatten()
}

fn condition<'a>(status: &'a Value, kind: &str) -> Option<&'a Value> {
    conditions(status).find(|condition| condition["type"] == kind)
}

fn is_true(condition: &&Value) -> bool {
    condition["status"] == "True"
}

/// An operator's state in the status says nothing of how far it has got.
fn is_empty(status: &Value) -> bool {
    status.is_null() || status.as_object().is_some_and(|it| it.keys().all(|key| is_state_key(key)))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
