//! The part of the script that has what skipping, repairing, adopting and pruning rely on.

use serde_json::{Value, json};

use super::{APPLY, JSON, MERGE, Server};

const FORCED: &str = "op&force=true";
const REHEARSED: &str = "op&force=true&dryRun=All";

pub(super) async fn script(server: &mut Server, maps: &str) {
    preconditions(server, maps).await;
    drift(server, maps).await;
    adoption(server, maps).await;
    for labels in ["owner%3Db", "owner%3Dnobody"] {
        server.read(&format!("{maps}?limit=500&labelSelector={labels}"), JSON).await;
    }
    pruning(server, maps).await;
}

fn map(metadata: Value, data: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data })
}

fn child(name: &str, size: &str, preconditions: &Value) -> Value {
    let owner = json!({
        "apiVersion": "v1", "kind": "Pod", "name": "b", "uid": "b",
        "controller": true, "blockOwnerDeletion": true,
    });
    let mut metadata = json!({
        "name": name, "ownerReferences": [owner],
        "labels": { "owner": "b" }, "annotations": { "op/child": size },
    });
    json_patch::merge(&mut metadata, preconditions);
    map(metadata, json!({ "size": size }))
}

async fn preconditions(server: &mut Server, maps: &str) {
    let path = format!("{maps}/guarded");
    let (creating, another) = (json!({ "resourceVersion": "1" }), json!({ "uid": "another" }));
    server.write("PATCH", &path, FORCED, APPLY, child("guarded", "1", &another)).await;
    let created =
        server.write("PATCH", &path, FORCED, APPLY, child("guarded", "1", &creating)).await;
    let same = json!({ "uid": created["metadata"]["uid"] });
    for (manager, size, preconditions) in [
        (FORCED, "2", &creating),
        (FORCED, "2", &another),
        (REHEARSED, "2", &another),
        (REHEARSED, "2", &same),
        (FORCED, "1", &same),
        (FORCED, "2", &same),
    ] {
        server.write("PATCH", &path, manager, APPLY, child("guarded", size, preconditions)).await;
    }
    for name in ["guarded", "rehearsed"] {
        server.write("POST", maps, "op&dryRun=All", JSON, child(name, "1", &json!({}))).await;
    }
}

/// Each of a user's changes, and the apply that would repair it.
async fn drift(server: &mut Server, maps: &str) {
    let (path, name) = (format!("{maps}/drifting"), json!({ "name": "drifting" }));
    let wanted = child("drifting", "1", &json!({}));
    server.write("PATCH", &path, FORCED, APPLY, wanted.clone()).await;
    let changes = [
        ("PATCH", MERGE, json!({ "data": { "size": null } })),
        ("PATCH", MERGE, json!({ "data": { "size": "lost" } })),
        ("PATCH", MERGE, json!({ "metadata": { "annotations": { "note": "1" } } })),
        ("PATCH", MERGE, json!({ "data": { "ready": "1" } })),
        ("PUT", JSON, map(name.clone(), json!({ "size": "1", "ready": "1" }))),
        ("PUT", JSON, map(name.clone(), json!({ "size": "lost" }))),
        ("PATCH", APPLY, map(name, json!({ "size": "1" }))),
    ];
    for (method, media, body) in changes {
        server.write(method, &path, "user", media, body).await;
        server.write("PATCH", &path, FORCED, APPLY, wanted.clone()).await;
    }
    server.write("PATCH", &path, FORCED, APPLY, child("drifting", "2", &json!({}))).await;
}

/// A dry run shows which fields would be shared, and a patch takes them from the other manager.
async fn adoption(server: &mut Server, maps: &str) {
    let (path, wanted) = (format!("{maps}/adopted"), child("adopted", "1", &json!({})));
    let unowned = map(json!({ "name": "adopted" }), json!({ "size": "1", "note": "1" }));
    let created = server.write("POST", maps, "user", JSON, unowned).await;
    let mut rehearsed = server.write("PATCH", &path, REHEARSED, APPLY, wanted.clone()).await;
    let mut managers = rehearsed["metadata"]["managedFields"].take();
    let users = managers.as_array_mut().unwrap().iter_mut().find(|it| it["manager"] == "user");
    users.unwrap()["fieldsV1"] = json!({ "f:data": { "f:note": {} } });
    let version = &created["metadata"]["resourceVersion"];
    let patch = json!({ "metadata": { "resourceVersion": version, "managedFields": managers } });
    for _ in 0..2 {
        server.write("PATCH", &path, "op", MERGE, patch.clone()).await;
    }
    server.write("PATCH", &path, FORCED, APPLY, wanted.clone()).await;
    server
        .write(
            "PATCH",
            &path,
            FORCED,
            APPLY,
            map(wanted["metadata"].clone(), json!({ "other": "1" })),
        )
        .await;
}

async fn pruning(server: &mut Server, maps: &str) {
    let path = format!("{maps}/guarded");
    let hold = |finalizers| json!({ "metadata": { "finalizers": finalizers } });
    let held = server.write("PATCH", &path, "user", MERGE, hold(json!(["example.com/user"]))).await;
    let (uid, version) = (&held["metadata"]["uid"], &held["metadata"]["resourceVersion"]);
    let exactly = json!({
        "propagationPolicy": "Background",
        "preconditions": { "uid": uid, "resourceVersion": version },
    });
    for _ in 0..2 {
        server.write("DELETE", &path, "", JSON, exactly.clone()).await;
    }
    server
        .write("PATCH", &path, FORCED, APPLY, child("guarded", "3", &json!({ "uid": uid })))
        .await;
    server.write("PATCH", &path, "user", MERGE, hold(Value::Null)).await;
    server.write("DELETE", &path, "", JSON, exactly).await;
}
