//! Requests that the API server would never send go to the port directly.

use std::{sync::Arc, time::Duration};

use hearken_webhook::{Certificates, Validate, Webhooks};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio::{io::AsyncWriteExt as _, net::TcpStream, sync::Semaphore};

use crate::support::{Replica, Scene, eventually, exchange, post, review};

const GUARD: &str = "/validate/guard";

fn plain(scene: &Scene) -> Webhooks {
    let webhooks = scene.webhooks().certificates(Certificates::none());
    webhooks.manage_configurations(false).on(scene.guard("guard"))
}

async fn send(replica: &Replica, request: &str) -> String {
    exchange(TcpStream::connect(replica.server.local_addr()).await.unwrap(), request).await
}

#[tokio::test]
async fn bad_requests_are_refused_with_their_cause() {
    let scene = Scene::new().await;
    let replica = scene.start(plain(&scene).max_body_bytes(1000)).await;
    let head = |rest| format!("POST {GUARD}?timeout=1s HTTP/1.1\r\n{rest}");
    let chunked = format!("transfer-encoding: chunked\r\n\r\n3e9\r\n{}\r\n", "x".repeat(1001));
    let deep =
        review(json!({ "a": "HERE" })).replace("\"HERE\"", &("[".repeat(200) + &"]".repeat(200)));
    let undecodable = review(json!({ "immutable": "hunter2" }));
    for (request, expected) in [
        (head("content-length: 1001\r\n\r\n"), "413 Payload Too Large"),
        (head(&chunked), "the body is over 1000 bytes"),
        (head("content-length: 10\r\n\r\n{"), "408 Request Timeout"),
        (post(GUARD, r#"{"request":"hunter2"}"#), "not an AdmissionReview"),
        (post("/validate/other", ""), "404 Not Found"),
        (format!("GET {GUARD} HTTP/1.1\r\n\r\n"), "405 Method Not Allowed"),
        (post(GUARD, &deep), "cannot read the object: recursion limit"),
        (post(GUARD, &undecodable), "cannot decode the object at immutable: expected a boolean"),
        (post(GUARD, &review(json!({})).replace("configmaps", "pods")), "sent it pods"),
        (post(GUARD, &review(json!({}))), r#""allowed":true"#),
    ] {
        let answer = send(&replica, &request).await;
        assert!(answer.contains(expected) && !answer.contains("hunter2"), "{expected}: {answer}");
    }
}

#[tokio::test]
async fn slow_clients_make_room_for_the_api_server() {
    let scene = Scene::new().await;
    let replica = scene.start(scene.webhooks().max_connections(8).on(scene.guard("guard"))).await;
    let mut slow = Vec::new();
    for _ in 0..32 {
        let mut stream = TcpStream::connect(replica.server.local_addr()).await.unwrap();
        stream.write_all(&[0x16]).await.unwrap();
        slow.push(stream);
    }
    scene.guarded().await;
    let closed = |stream: &&TcpStream| {
        !stream.try_read(&mut [0]).is_err_and(|e| e.kind() == std::io::ErrorKind::WouldBlock)
    };
    assert!(slow.iter().filter(closed).count() >= 24);
}

#[tokio::test]
async fn a_running_handler_survives_the_connection_limit_and_the_stop() {
    let (scene, entered, go) =
        (Scene::new().await, Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
    let gates = (entered.clone(), go.clone());
    let held = Validate::<ConfigMap>::new("held", move |_| {
        let (entered, go) = gates.clone();
        async move {
            entered.add_permits(1);
            Ok(go.acquire().await.map(drop)?)
        }
    });
    let held = held.timeout(Duration::from_secs(30));
    let replica = scene.start(plain(&scene).max_connections(1).on(held)).await;
    let (request, fine) =
        (post("/validate/held", &review(json!({}))), post(GUARD, &review(json!({}))));
    let (answer, ()) = tokio::join!(send(&replica, &request), async {
        entered.acquire().await.unwrap().forget();
        assert_eq!(send(&replica, &fine).await, "");
        replica.stop.cancel();
        eventually(async || TcpStream::connect(replica.server.local_addr()).await.is_err()).await;
        go.add_permits(1);
    });
    assert!(answer.contains(r#""allowed":true"#), "{answer}");

    let again = Replica::spawn(replica.stop().await, scene.client.clone());
    again.ready().await;
    assert!(send(&again, &fine).await.contains(r#""allowed":true"#));
}

#[tokio::test]
async fn a_stopping_replica_is_not_ready_and_still_answers() {
    let scene = Scene::new().await;
    let replica = scene.start(plain(&scene).stop_delay(Duration::from_secs(3600))).await;
    replica.stop.cancel();
    eventually(async || !replica.server.status().is_ready()).await;
    let keep_alive = post(GUARD, &review(json!({}))).replace("connection: close\r\n", "");
    let answer = send(&replica, &keep_alive).await;
    assert!(
        answer.contains("connection: close") && answer.contains(r#""allowed":true"#),
        "{answer}"
    );
}
