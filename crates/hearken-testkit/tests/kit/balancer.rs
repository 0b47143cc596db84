use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt as _, future::join_all};
use hearken_testkit::{Balancer, Fault, Matcher};
use http_body_util::BodyExt as _;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::{
    Client,
    client::{Body, ConfigExt as _},
};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{Scene, code, eventually, hangs, map, next, soon, watch};

async fn scene() -> (Scene, Balancer) {
    let scene = Scene::new().await;
    let balancer = scene.plane.balancer().await.unwrap();
    (scene, balancer)
}

/// A client on exactly one HTTP/2 connection, which it pings, and that connection's task.
async fn http2(
    scene: &Scene,
    balancer: &Balancer,
) -> (Client, AbortOnDropHandle<hyper::Result<()>>) {
    let config = scene.plane.kubeconfig().server(balancer.url()).config().await.unwrap();
    let mut tls = config.rustls_client_config().unwrap();
    tls.alpn_protocols = vec![b"h2".into()];
    let tcp = TcpStream::connect(balancer.address()).await.unwrap();
    let name = ServerName::try_from("localhost").unwrap();
    let stream = TlsConnector::from(Arc::new(tls)).connect(name, tcp).await.unwrap();
    let (sender, connection) = hyper::client::conn::http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(Duration::from_millis(100))
        .keep_alive_timeout(Duration::from_secs(60))
        .handshake::<_, Body>(TokioIo::new(stream))
        .await
        .unwrap();
    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().unwrap())
        .map_err(tower::BoxError::from)
        .service_fn(move |request| sender.clone().send_request(request));
    let task = tokio::runtime::Handle::current().spawn(connection);
    (Client::new(service, "default"), AbortOnDropHandle::new(task))
}

async fn get(client: &Client, path: &str) -> http::Response<Body> {
    soon(client.send(http::Request::get(path).body(Body::empty()).unwrap())).await.unwrap()
}

#[tokio::test]
async fn requests_are_recorded_without_their_token() {
    let (scene, balancer) = scene().await;
    let account = scene.plane.service_account(&scene.namespace, "nobody").await.unwrap();
    let token = account.token().await.unwrap();
    let maps = scene.maps(balancer.url()).await;
    maps.create(&Default::default(), &map("a")).await.unwrap();
    maps.get("a").await.unwrap();
    let _open = watch(&maps, 280).await;
    let stranger = scene.plane.kubeconfig().server(balancer.url()).token(token.expose());
    let denied = scene.maps_of(stranger.client().await.unwrap()).list(&Default::default()).await;
    assert_eq!(code(denied), 403);

    let requests = balancer.take_requests();
    let kinds =
        requests.iter().map(|r| (r.status().unwrap(), r.is_write(), r.is_watch(), r.is_list()));
    let (t, f) = (true, false);
    assert_eq!(
        Vec::from_iter(kinds),
        [(201, t, f, f), (200, f, f, f), (200, f, t, f), (403, f, f, t)]
    );
    assert!(requests[2].is_open());
    assert_ne!(requests[2].connection(), requests[3].connection());
    assert_eq!(requests[3].token_fingerprint(), Some(token.fingerprint().as_str()));
    assert!(!format!("{requests:?}").contains(token.expose()));
    assert!(balancer.requests().is_empty());
}

#[tokio::test]
async fn a_stalled_response_leaves_its_connection_working() {
    let (scene, balancer) = scene().await;
    let (client, _connection) = http2(&scene, &balancer).await;
    let maps = scene.maps_of(client);
    let (mut stalled, mut healthy) = (watch(&maps, 280).await, watch(&maps, 281).await);
    let rule = balancer
        .inject(Matcher::watch().query("timeoutSeconds", "280").only_open(), Fault::stall());
    let mut later = watch(&maps, 280).await;
    scene.create("a").await;
    assert_eq!([next(&mut healthy).await, next(&mut later).await], ["+a", "+a"]);
    assert!(hangs(stalled.next()).await);
    assert_eq!((rule.hits(), balancer.accepted()), (1, 1));

    drop(stalled);
    eventually(|| balancer.open_requests().len() == 2).await;
}

#[tokio::test]
async fn a_frozen_upstream_hangs_old_connections_and_spares_new_ones() {
    let (scene, balancer) = scene().await;
    let (client, connection) = http2(&scene, &balancer).await;
    let maps = scene.maps_of(client);
    let mut frozen = watch(&maps, 280).await;
    assert_eq!(balancer.freeze_upstream().connections(), 1);
    scene.create("a").await;

    assert_eq!(next(&mut watch(&scene.maps(balancer.url()).await, 280).await).await, "+a");
    assert!(hangs(frozen.next()).await && hangs(maps.get("a")).await);
    assert!(!connection.is_finished());
    balancer.cut();
    eventually(|| connection.is_finished()).await;
}

#[tokio::test]
async fn the_stream_limit_is_for_each_connection() {
    let (scene, balancer) = scene().await;
    let (first, second) = (http2(&scene, &balancer).await, http2(&scene, &balancer).await);
    let (full, other) = (scene.maps_of(first.0), scene.maps_of(second.0));
    let mut watches = join_all((0..100).map(|_| watch(&full, 280))).await;
    let _beyond = watch(&other, 280).await;
    balancer.wait_for_open(&Matcher::watch(), 101).await.unwrap();

    let mut queued = Box::pin(full.get("absent"));
    assert!(hangs(&mut queued).await);
    watches.pop();
    assert_eq!(code(soon(queued).await), 404);
}

#[tokio::test]
async fn injected_answers_follow_their_counts_and_their_order() {
    let (scene, balancer) = scene().await;
    let client = scene.maps(balancer.url()).await.into_client();
    let busy = balancer.inject(Matcher::any().skip(1).times(1), Fault::too_many_requests(3));
    let down = balancer.inject(Matcher::any().skip(1), Fault::status(502));

    assert_eq!(get(&client, "/version").await.status(), 200);
    let response = get(&client, "/version").await;
    assert_eq!(response.status(), 429);
    assert_eq!(response.headers()["retry-after"], "3");
    assert_eq!(response.into_body().collect_bytes().await.unwrap(), "too many requests\n");
    assert_eq!(get(&client, "/version").await.status(), 502);
    down.lift();
    assert_eq!(get(&client, "/version").await.status(), 200);
    assert_eq!((busy.hits(), down.hits()), (1, 1));

    balancer.inject(Matcher::any(), Fault::status(7));
    assert_eq!(get(&client, "/version").await.status(), 500);
}

#[tokio::test]
async fn a_write_lands_only_if_it_was_the_reply_that_was_lost() {
    let (scene, balancer) = scene().await;
    let (maps, direct) = (scene.maps(balancer.url()).await, scene.maps(scene.plane.url()).await);
    let create = async |name| maps.create(&Default::default(), &map(name)).await;
    let unsent = balancer.inject(Matcher::write().times(1), Fault::withhold_request());
    let mut first = Box::pin(create("unsent"));
    while unsent.hits() == 0 {
        assert!(hangs(&mut first).await);
    }
    balancer.inject(Matcher::write().times(1), Fault::reset_reply());
    assert!(soon(create("reset")).await.is_err());
    balancer.inject(Matcher::write().times(1), Fault::withhold_reply());
    let mut last = Box::pin(create("unanswered"));
    soon(async {
        while direct.get_opt("unanswered").await.unwrap().is_none() {
            assert!(hangs(&mut last).await);
        }
    })
    .await;

    assert!(hangs(first).await && hangs(last).await);
    assert_eq!((code(direct.get("unsent").await), code(direct.get("reset").await)), (404, 200));
}

#[tokio::test]
async fn half_a_body_is_exactly_half() {
    let (scene, balancer) = scene().await;
    let client = scene.maps(balancer.url()).await.into_client();
    let whole = get(&client, "/api/v1").await.into_body().collect_bytes().await.unwrap();
    balancer.inject(Matcher::any(), Fault::half_body());
    let (mut body, mut received) = (get(&client, "/api/v1").await.into_body(), Vec::new());
    while received.len() < whole.len() / 2 {
        received.extend(soon(body.frame()).await.unwrap().unwrap().into_data().unwrap());
    }
    assert_eq!(received, whole[..whole.len() / 2]);
    assert!(hangs(body.frame()).await);
}

#[tokio::test]
async fn delays_lose_nothing() {
    let (scene, balancer) = scene().await;
    let maps = scene.maps(balancer.url()).await;
    let mut events = watch(&maps, 280).await;
    let rule = balancer.inject(Matcher::watch().including_open(), Fault::delay_body(Duration::MAX));
    scene.create("a").await;
    scene.create("b").await;
    assert!(hangs(events.next()).await);
    rule.lift();
    assert_eq!([next(&mut events).await, next(&mut events).await], ["+a", "+b"]);

    let (delay, start) = (Duration::from_millis(200), Instant::now());
    balancer.inject(Matcher::any(), Fault::delay_request(delay));
    balancer.inject(Matcher::any(), Fault::delay_body(delay));
    soon(maps.get("a")).await.unwrap();
    assert!(start.elapsed() >= 2 * delay);
}

#[tokio::test]
async fn a_watch_can_be_expired_swallowed_and_replayed() {
    let (scene, balancer) = scene().await;
    let maps = scene.maps(balancer.url()).await;
    scene.create("a").await;
    let mut events = watch(&maps, 280).await;
    assert_eq!(next(&mut events).await, "+a");
    balancer.inject(Matcher::watch().only_open(), Fault::watch_error(410));
    assert_eq!([next(&mut events).await, next(&mut events).await], ["error 410", "end"]);

    balancer.inject(Matcher::watch(), Fault::swallow_events());
    let start = Instant::now();
    assert_eq!(next(&mut watch(&maps, 1).await).await, "end");
    assert!(start.elapsed() >= Duration::from_secs(1));
    balancer.heal();

    let recording = serde_json::json!({ "type": "ADDED", "object": map("recorded") });
    balancer.inject(Matcher::watch().times(1), Fault::replay(format!("{recording}\n")));
    let mut events = watch(&maps, 280).await;
    assert_eq!([next(&mut events).await, next(&mut events).await], ["+recorded", "end"]);
    assert_eq!(next(&mut watch(&maps, 280).await).await, "+a");
}

#[tokio::test]
async fn only_skipping_lets_bookmarks_through() {
    let (scene, balancer) = scene().await;
    let client = scene.maps(balancer.url()).await.into_client();
    let (added, bookmark) = ("{\"type\":\"ADDED\"}\n", "{\"type\":\"BOOKMARK\"}\n");
    balancer.inject(Matcher::watch(), Fault::replay([added, bookmark].concat()));
    for (fault, expected) in [(Fault::skip_events(), bookmark), (Fault::swallow_events(), "")] {
        let rule = balancer.inject(Matcher::watch(), fault);
        let response = get(&client, "/api/v1/configmaps?watch=true").await;
        assert_eq!(response.into_body().collect_bytes().await.unwrap(), expected);
        rule.lift();
    }
}
