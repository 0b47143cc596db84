//! One script of requests, sent to the model and to a real API server. The answers must agree.

mod children;

use std::collections::BTreeMap;

use futures::future::join_all;
use hearken_simulation::model_client;
use hearken_testkit::ControlPlane;
use http_body_util::BodyExt as _;
use kube_client::Client;
use serde_json::{Value, json};

const MERGE: &str = "application/merge-patch+json";
const JSON_PATCH: &str = "application/json-patch+json";
const APPLY: &str = "application/apply-patch+yaml";
const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

#[tokio::test]
async fn the_model_answers_as_the_api_server_does() {
    let plane = ControlPlane::shared().await.unwrap();
    plane.install_crd(&crd()).await.unwrap();
    let namespace = plane.namespace("model").await.unwrap();
    let (real, model) =
        tokio::join!(script(plane.client(), &namespace), script(model_client(), &namespace));
    let differences = real.iter().zip(&model).filter(|(real, model)| real != model);
    let differences =
        Vec::from_iter(differences.map(|(real, model)| format!("real:  {real}\nmodel: {model}")));
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    assert_eq!(real.len(), model.len());
}

fn crd() -> Value {
    let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": "widgets.simulation.example.com" },
        "spec": {
            "group": "simulation.example.com",
            "scope": "Namespaced",
            "names": { "kind": "Widget", "plural": "widgets" },
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "subresources": { "status": {} },
                "schema": { "openAPIV3Schema": schema },
            }],
        },
    })
}

async fn script(client: Client, namespace: &str) -> Vec<String> {
    let mut server = Server { client, answers: Vec::new(), aliases: BTreeMap::new() };
    let widgets = format!("/apis/simulation.example.com/v1/namespaces/{namespace}/widgets");
    let maps = format!("/api/v1/namespaces/{namespace}/configmaps");
    // From a version that both servers' caches hold.
    let first = server.write("POST", &widgets, "user", JSON, widget("first")).await;
    let from = first["metadata"]["resourceVersion"].as_str().unwrap();

    edits(&mut server, &widgets).await;
    lists(&mut server, &widgets).await;
    deletions(&mut server, &widgets).await;
    applies(&mut server, &maps).await;
    children::script(&mut server, &maps).await;
    leases_and_events(&mut server, namespace).await;

    let watches = [
        (&widgets, "", JSON),
        (&widgets, "&labelSelector=tier%3Dgold", JSON),
        (&widgets, "&fieldSelector=metadata.name%3Da", METADATA),
        (&maps, "", METADATA),
        (&maps, "&labelSelector=owner%3Db", JSON),
    ];
    let paths = watches.map(|(path, selector, accept)| {
        (format!("{path}?watch=true&timeoutSeconds=1&resourceVersion={from}{selector}"), accept)
    });
    let bodies =
        join_all(paths.iter().map(|(path, accept)| server.exchange("GET", path, accept, None)))
            .await;
    for ((_, selector, _), (code, body)) in watches.iter().zip(bodies) {
        assert!(body.lines().count() > 3, "{body}");
        for line in body.lines() {
            server.note(&format!("watch {selector}"), code, serde_json::from_str(line).unwrap());
        }
    }
    server.answers
}

fn widget(name: &str) -> Value {
    json!({
        "apiVersion": "simulation.example.com/v1",
        "kind": "Widget",
        "metadata": { "name": name, "labels": { "tier": "gold" } },
        "spec": { "size": 1 },
        "status": { "dropped": true },
    })
}

async fn edits(server: &mut Server, widgets: &str) {
    let (a, status) = (format!("{widgets}/a"), format!("{widgets}/a/status"));
    let created = server.write("POST", widgets, "user", JSON, widget("a")).await["metadata"].take();
    server.write("POST", widgets, "user", JSON, widget("a")).await;
    let state =
        |text| json!({ "annotations": { "op/state": text }, "finalizers": ["example.com/op"] });
    let merges = [
        (&a, "op", json!({ "metadata": state("1") })),
        (&a, "op", json!({ "metadata": state("1") })),
        (
            &a,
            "user",
            json!({ "metadata": state("0"), "spec": { "size": 2 }, "status": { "x": 1 } }),
        ),
        (&a, "op", json!({ "metadata": { "resourceVersion": created["resourceVersion"] } })),
        (&a, "op", json!({ "metadata": { "uid": "another" } })),
        (
            &status,
            "op/h0",
            json!({ "status": { "h0": { "1": "x" }, "list": [1] }, "spec": { "size": 9 } }),
        ),
        (&status, "op/h1", json!({ "status": { "h1": { "1": "x" }, "list": [2] } })),
        (
            &status,
            "op/h0",
            json!({ "status": { "h0": { "1": null, "2": "x" }, "h1": { "1": "x" } } }),
        ),
        (&status, "user", json!({ "status": { "h1": null } })),
        (
            &status,
            "op/h0",
            json!({ "metadata": { "resourceVersion": created["resourceVersion"] } }),
        ),
        (&a, "user", json!({ "metadata": { "labels": { "tier": null } } })),
        (&a, "user", json!({ "metadata": { "labels": { "tier": "gold" } } })),
        (&format!("{widgets}/absent"), "op", json!({ "spec": {} })),
    ];
    for (path, manager, patch) in merges {
        server.write("PATCH", path, manager, MERGE, patch).await;
    }
    let tests = [
        ("/spec/absent", json!(null)),
        ("/spec/size", json!(7)),
        ("/spec/size", json!(null)),
        ("/spec/absent/deeper", json!(null)),
        ("/metadata/uid", created["uid"].clone()),
    ];
    for (size, (path, value)) in tests.into_iter().enumerate() {
        let patch = json!([{ "op": "test", "path": path, "value": value }, { "op": "add", "path": "/spec/size", "value": size }]);
        server.write("PATCH", &a, "op", JSON_PATCH, patch).await;
    }
    let huge = json!({ "status": { "h0": "x".repeat(1_700_000) } });
    server.write("PATCH", &status, "op/h0", MERGE, huge).await;
}

async fn lists(server: &mut Server, widgets: &str) {
    let page = server.read(&format!("{widgets}?limit=1"), JSON).await;
    server.write("POST", widgets, "user", JSON, widget("b")).await;
    let mut token = form_urlencoded::Serializer::new(String::new());
    let token =
        token.append_pair("continue", page["metadata"]["continue"].as_str().unwrap()).finish();
    let path = format!("{widgets}?limit=5&{token}");
    let (code, body) = server.exchange("GET", &path, JSON, None).await;
    server.note("the second page", code, serde_json::from_str(&body).unwrap());
    server
        .write(
            "PATCH",
            &format!("{widgets}/b"),
            "user",
            MERGE,
            json!({ "metadata": { "labels": null } }),
        )
        .await;
    for labels in ["tier", "!tier", "tier!%3Dgold", "tier+in+(gold,tin),!other", "tier+notin+(tin)"]
    {
        server.read(&format!("{widgets}?labelSelector={labels}"), METADATA_LIST).await;
    }
    server.read(&format!("{widgets}?fieldSelector=metadata.name%3Db"), JSON).await;
    server.read(&format!("{widgets}?fieldSelector=metadata.name%3Dabsent"), JSON).await;
    server.read(&format!("{widgets}/absent"), JSON).await;
}

async fn deletions(server: &mut Server, widgets: &str) {
    let a = format!("{widgets}/a");
    for preconditions in
        [json!({ "uid": "another" }), json!({ "resourceVersion": "1" }), json!({}), json!({})]
    {
        server.write("DELETE", &a, "", JSON, json!({ "preconditions": preconditions })).await;
    }
    let finalizers =
        |list| json!({ "metadata": { "finalizers": list, "annotations": { "op/state": "2" } } });
    server
        .write("PATCH", &a, "op", MERGE, finalizers(json!(["example.com/op", "example.com/new"])))
        .await;
    server.write("PATCH", &a, "user", MERGE, json!({ "spec": { "size": 5 } })).await;
    server.write("PATCH", &a, "op", MERGE, finalizers(json!([]))).await;
    server.write("DELETE", &a, "", JSON, json!({})).await;
    server.write("DELETE", &format!("{widgets}/b"), "", JSON, json!({})).await;
}

async fn applies(server: &mut Server, maps: &str) {
    let (path, forced) = (format!("{maps}/child"), "op&force=true");
    let child = |owner: &str, data| {
        let owner = json!({ "apiVersion": "v1", "kind": "Pod", "name": "a", "uid": owner, "controller": true });
        let metadata =
            json!({ "name": "child", "labels": { "owner": "a" }, "ownerReferences": [owner] });
        json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data })
    };
    for _ in 0..2 {
        server
            .write("PATCH", &path, forced, APPLY, child("one", json!({ "a": "1", "b": "1" })))
            .await;
    }
    server
        .write("PATCH", &path, "user", MERGE, json!({ "data": { "a": "drifted", "c": "1" } }))
        .await;
    server.write("PATCH", &path, "op", APPLY, child("one", json!({ "a": "1" }))).await;
    server.write("PATCH", &path, forced, APPLY, child("one", json!({ "a": "1" }))).await;
    server
        .write("PATCH", &path, "rival&force=true", APPLY, child("two", json!({ "a": "1" })))
        .await;
    server.write("PATCH", &path, forced, APPLY, child("two", json!({ "a": "2" }))).await;
    server.read(&format!("{maps}?fieldSelector=metadata.name%3Dchild"), JSON).await;
    server.write("DELETE", &path, "", JSON, json!({})).await;
}

async fn leases_and_events(server: &mut Server, namespace: &str) {
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
    let lease = json!({ "metadata": { "name": "op" }, "spec": { "holderIdentity": "one" } });
    let mut lease = server.write("POST", &leases, "op", JSON, lease).await;
    for holder in ["one", "two", "three"] {
        lease["spec"]["holderIdentity"] = holder.into();
        server.write("PUT", &format!("{leases}/op"), "op", JSON, lease.clone()).await;
    }
    let event = json!({
        "metadata": { "name": "one" },
        "eventTime": "2026-01-01T00:00:00.000000Z",
        "regarding": { "namespace": namespace, "name": "a" },
        "reportingController": "example.com/op", "reportingInstance": "op",
        "type": "Warning", "action": "Handle", "reason": "Failed", "note": "it failed",
    });
    server
        .write(
            "POST",
            &format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events"),
            "op",
            JSON,
            event,
        )
        .await;
}

struct Server {
    client: Client,
    answers: Vec<String>,
    /// Uids and versions, numbered in the order in which they were first seen.
    aliases: BTreeMap<String, usize>,
}

impl Server {
    async fn read(&mut self, path: &str, accept: &str) -> Value {
        let (code, body) = self.exchange("GET", path, accept, None).await;
        self.note(path, code, serde_json::from_str(&body).unwrap())
    }

    async fn write(
        &mut self,
        method: &str,
        path: &str,
        manager: &str,
        media: &str,
        body: Value,
    ) -> Value {
        let path = format!("{path}?fieldManager={manager}");
        let (code, answer) = self.exchange(method, &path, media, Some(&body)).await;
        self.note(&format!("{method} {path}"), code, serde_json::from_str(&answer).unwrap())
    }

    /// `media` is the type of the body, or with none that of the answer.
    async fn exchange(
        &self,
        method: &str,
        path: &str,
        media: &str,
        body: Option<&Value>,
    ) -> (u16, String) {
        let header = if body.is_some() { "content-type" } else { "accept" };
        let request = http::Request::builder().method(method).uri(path).header(header, media);
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let response = self.client.send(request.body(body.into()).unwrap()).await.unwrap();
        let code = response.status().as_u16();
        let body = response.into_body().collect().await.unwrap().to_bytes();
        (code, String::from_utf8(body.into()).unwrap())
    }

    fn note(&mut self, request: &str, code: u16, answer: Value) -> Value {
        let mut comparable = answer.clone();
        self.normalise(&mut comparable);
        comparable.sort_all_objects();
        self.answers.push(format!("{request}: {code} {comparable}"));
        answer
    }

    /// Takes out what no two servers would agree on: times, wording, and the values of ids.
    fn normalise(&mut self, value: &mut Value) {
        let kind = value["kind"].as_str().unwrap_or_default().to_owned();
        if kind == "Status" {
            let is_too_large =
                value["message"].as_str().is_some_and(|text| text.contains("too large"));
            *value = json!([value["status"], value["reason"].as_str().unwrap_or(""), is_too_large]);
        } else if kind.ends_with("List") {
            // A real server's version also moves with its own objects.
            value["metadata"] = value["metadata"]["continue"]
                .as_str()
                .is_some_and(|token| !token.is_empty())
                .into();
            if value["items"].is_null() {
                value["items"] = json!([]);
            }
            value["items"].as_array_mut().unwrap().iter_mut().for_each(|item| self.normalise(item));
        } else if let Some(object) = value.get_mut("object") {
            self.normalise(object);
        } else {
            let object = value.as_object_mut().unwrap();
            object.retain(|key, _| !key.starts_with("deprecated"));
            self.normalise_metadata(&mut object["metadata"], !matches!(&*kind, "Lease" | "Event"));
        }
    }

    fn normalise_metadata(&mut self, metadata: &mut Value, has_managers: bool) {
        for (key, value) in metadata.as_object_mut().unwrap() {
            if key.ends_with("Timestamp") {
                *value = "a time".into();
            } else if key == "uid" || key == "resourceVersion" {
                let next = self.aliases.len();
                *value = (*self.aliases.entry(value.to_string()).or_insert(next)).into();
            }
        }
        let mut managers = metadata["managedFields"].take();
        if let Some(managers) = managers.as_array_mut().filter(|_| has_managers) {
            managers
                .iter_mut()
                .for_each(|manager| manager["time"] = manager["time"].is_string().into());
            managers.sort_by_key(|manager| {
                format!(
                    "{} {} {}",
                    manager["manager"], manager["operation"], manager["subresource"]
                )
            });
            metadata["managedFields"] = managers.clone().into();
        }
    }
}
