use serde_json::{Value, json};

use super::{NO_STATUS, Readiness, Readiness::Ready, readiness};

/// Judges an object of generation 2 under each status.
#[track_caller]
fn check<const N: usize>(kind: &str, spec: Value, rows: [(Value, Readiness); N]) {
    let (version, kind) = kind.split_once(' ').unwrap();
    for (status, expected) in rows {
        let object = json!({ "apiVersion": version, "kind": kind,
            "metadata": { "generation": 2 }, "spec": spec, "status": status });
        assert_eq!(readiness(&object), expected, "{object}");
    }
}

fn pending(why: &str) -> Readiness {
    Readiness::Pending(why.into())
}

fn failed(why: &str) -> Readiness {
    Readiness::Failed(why.into())
}

/// A status whose conditions are each written as `Type=Status=Reason`.
fn holding(conditions: &[&str]) -> Value {
    let condition = |text: &&str| {
        let mut parts = text.split('=');
        json!({ "type": parts.next(), "status": parts.next(), "reason": parts.next() })
    };
    json!({ "conditions": Vec::from_iter(conditions.iter().map(condition)) })
}

fn with(mut status: Value, changes: Value) -> Value {
    json_patch::merge(&mut status, &changes);
    status
}

fn two_up(changes: Value) -> Value {
    let counts = json!({ "observedGeneration": 2, "replicas": 2, "readyReplicas": 2,
        "availableReplicas": 2, "updatedReplicas": 2, "currentReplicas": 2, "fullyLabeledReplicas": 2 });
    with(counts, changes)
}

#[test]
fn a_deployment_is_ready_when_its_rollout_is_over() {
    let done = "Progressing=True=NewReplicaSetAvailable";
    let late = holding(&["Progressing=False=ProgressDeadlineExceeded"]);
    let rolling = holding(&["Available=True", "Progressing=True=ReplicaSetUpdated"]);
    let unseen = pending("its controller has not yet seen generation 2");
    let rows = [
        (json!({}), pending("0 of 2 replicas are available")),
        (two_up(json!({})), Ready),
        (two_up(json!({ "observedGeneration": 1 })), unseen.clone()),
        (two_up(json!({ "updatedReplicas": 1 })), pending("1 of 2 replicas are up to date")),
        (two_up(json!({ "replicas": 3 })), pending("it has 3 replicas, and should have 2")),
        (two_up(holding(&["Available=True", done])), Ready),
        (two_up(holding(&["Available=False", done])), pending("it is not available")),
        (two_up(rolling), pending("its rollout has not finished")),
        (late.clone(), failed("it has passed its progress deadline: ProgressDeadlineExceeded")),
        (with(late, json!({ "observedGeneration": 1 })), unseen),
    ];
    check("apps/v1 Deployment", json!({ "replicas": 2, "progressDeadlineSeconds": 600 }), rows);

    let endless = json!({ "replicas": 2, "progressDeadlineSeconds": i32::MAX });
    check("apps/v1 Deployment", endless, [(two_up(holding(&["Available=True"])), Ready)]);
    let rows = [(json!({}), pending(NO_STATUS)), (json!({ "observedGeneration": 2 }), Ready)];
    check("apps/v1 Deployment", json!({ "replicas": 0 }), rows);
}

#[test]
fn a_stateful_set_goes_by_its_update_strategy() {
    let rows = [
        (json!({ "replicas": 0 }), pending("0 of 2 replicas are ready")),
        (two_up(json!({})), Ready),
        (two_up(json!({ "currentReplicas": 1 })), pending("1 of 2 replicas are up to date")),
        (two_up(json!({ "updateRevision": "b" })), pending("its rollout has not finished")),
    ];
    check("apps/v1 StatefulSet", json!({ "replicas": 2 }), rows);

    let spec = json!({ "replicas": 2, "updateStrategy": { "rollingUpdate": { "partition": 1 } } });
    let rows = [
        (two_up(json!({ "updatedReplicas": 1, "updateRevision": "b" })), Ready),
        (two_up(json!({ "updatedReplicas": 0 })), pending("0 of 1 replicas are up to date")),
    ];
    check("apps/v1 StatefulSet", spec, rows);
    let by_hand = json!({ "updateStrategy": { "type": "OnDelete" } });
    check("apps/v1 StatefulSet", by_hand, [(json!({}), Ready)]);
}

#[test]
fn daemon_sets_and_replica_sets_go_by_their_counts() {
    let up = json!({ "observedGeneration": 2, "desiredNumberScheduled": 3, "numberReady": 3,
        "currentNumberScheduled": 3, "updatedNumberScheduled": 3, "numberAvailable": 3 });
    let rows = [
        (json!({ "desiredNumberScheduled": 0 }), pending(NO_STATUS)),
        (with(up.clone(), json!({ "numberAvailable": 2 })), pending("2 of 3 Pods are available")),
        (up, Ready),
    ];
    check("apps/v1 DaemonSet", json!({}), rows);

    let quota = two_up(holding(&["ReplicaFailure=True=Quota"]));
    let rows = [
        (two_up(json!({})), Ready),
        (two_up(json!({ "readyReplicas": 1 })), pending("1 of 2 replicas are ready")),
        (quota, pending("it cannot create or delete a Pod: Quota")),
    ];
    check("apps/v1 ReplicaSet", json!({ "replicas": 2 }), rows);
}

#[test]
fn a_job_is_ready_only_once_it_is_complete() {
    let rows = [
        (json!({}), pending("it has not started")),
        (json!({ "startTime": "2026-01-01T00:00:00Z" }), pending("it is still running")),
        (holding(&["Suspended=True"]), pending("it is suspended")),
        (holding(&["Suspended=False", "Complete=True"]), Ready),
        (holding(&["Failed=True=DeadlineExceeded"]), failed("DeadlineExceeded")),
    ];
    check("batch/v1 Job", json!({}), rows);
}

#[test]
fn a_pod_goes_by_its_phase() {
    let phase = |phase: &str, rest| with(json!({ "phase": phase }), rest);
    let crashing = json!({ "containerStatuses": [
        { "name": "web", "state": { "waiting": { "reason": "CrashLoopBackOff" } } }] });
    let unready = pending("it is running, but its Ready condition is not true");
    let rows = [
        (json!({}), pending("it has not started")),
        (phase("Pending", holding(&["PodScheduled=False=Full"])), pending("it has no node: Full")),
        (phase("Running", holding(&["Ready=False"])), unready),
        (phase("Running", holding(&["Ready=True"])), Ready),
        (phase("Running", crashing), failed("its container web keeps crashing")),
        (phase("Succeeded", holding(&["Ready=False"])), Ready),
        (phase("Failed", json!({ "reason": "Evicted" })), failed("Evicted")),
    ];
    check("v1 Pod", json!({}), rows);
}

#[test]
fn other_built_in_kinds_need_no_status() {
    for kind in ["v1 Secret", "batch/v1 CronJob", "rbac.authorization.k8s.io/v1 Role"] {
        check(kind, Value::Null, [(Value::Null, Ready)]);
    }
    check("v1 Service", json!({ "clusterIP": "None" }), [(json!({}), Ready)]);
    let balanced = json!({ "type": "LoadBalancer" });
    check("v1 Service", balanced, [(json!({}), pending("it has no cluster IP"))]);
    let rows = [
        (json!({ "phase": "Pending" }), pending("it is not bound to a volume")),
        (json!({ "phase": "Bound" }), Ready),
    ];
    check("v1 PersistentVolumeClaim", json!({}), rows);
    let rows = [
        (holding(&["Established=False=Installing"]), pending("it is not established yet")),
        (holding(&["NamesAccepted=False"]), failed("the API server does not accept it")),
        (holding(&["NamesAccepted=True", "Established=True"]), Ready),
    ];
    check("apiextensions.k8s.io/v1 CustomResourceDefinition", json!({}), rows);
}

#[test]
fn a_custom_object_goes_by_its_conditions() {
    let stale =
        json!({ "conditions": [{ "type": "Ready", "status": "True", "observedGeneration": 1 }] });
    let worded = json!({ "conditions": [
        { "type": "Stalled", "status": "True", "reason": "GaveUp", "message": "no such plan" }] });
    let rows = [
        (Value::Null, pending(NO_STATUS)),
        (json!({}), pending(NO_STATUS)),
        (json!({ "size": 1 }), Ready),
        (json!({ "conditions": "odd", "observedGeneration": "abc" }), Ready),
        (holding(&["Ready=True", "Reconciling=False", "Stalled=False"]), Ready),
        (holding(&["Ready=Unknown=Paused"]), pending("its Ready condition is not true: Paused")),
        (holding(&["Ready=True", "Reconciling=True"]), pending("it is being reconciled")),
        (stale, pending("its controller has not yet seen generation 2")),
        (worded, failed("it is stalled: no such plan")),
    ];
    check("example.com/v1 Deployment", json!({}), rows);
    check("gateway.networking.k8s.io/v1 HTTPRoute", json!({}), [(json!({}), pending(NO_STATUS))]);
}

#[test]
fn nothing_is_ready_while_it_is_being_deleted() {
    let metadata = json!({ "deletionTimestamp": "2026-01-01T00:00:00Z" });
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata });
    assert_eq!(readiness(&secret), pending("it is being deleted"));
}

#[test]
fn state_in_the_status_is_no_status() {
    let mut object =
        json!({ "apiVersion": "x.io/v1", "kind": "X", "status": { "x.io/hearken-state": "{}" } });
    assert!(matches!(readiness(&object), Readiness::Pending(_)));
    object["status"]["size"] = 1.into();
    assert!(matches!(readiness(&object), Readiness::Ready));
}
