//! Deadlines, replays, retirement and the pool.

use std::time::Duration;

use futures::future::join_all;
use hearken_testkit::{Balancer, Fault, Matcher};
use hearken_vault::{ErrorKind, Source, Vault};
use http_body_util::BodyExt;
use hyper_util::client::legacy::connect::capture_connection;
use tokio::runtime::Builder;

use crate::{mocks::Mock, support::*};

const SHORT: Duration = Duration::from_secs(5);

async fn behind_balancer(response_timeout: Duration) -> (Scene, Balancer, Vault) {
    let scene = Scene::new().await;
    let balancer = scene.balancer().await.unwrap();
    let builder = scene.builder(scene.kubeconfig().server(balancer.url()));
    let vault = builder.response_timeout(response_timeout).connect().await.unwrap();
    (scene, balancer, vault)
}

fn connections(balancer: &Balancer) -> Vec<usize> {
    balancer.requests().iter().map(|request| request.connection()).collect()
}

#[tokio::test]
async fn a_write_in_doubt_is_not_replayed_and_the_retry_gets_a_new_connection() {
    for (fault, expected) in [
        (Fault::withhold_reply(), ErrorKind::Timeout),
        (Fault::reset_reply(), ErrorKind::Interrupted),
    ] {
        let (scene, balancer, vault) = behind_balancer(SHORT).await;
        let maps = scene.maps(&vault);
        balancer.inject(Matcher::write().times(1), fault);
        assert_eq!(kind(soon(maps.create(&Default::default(), &map("a"))).await), expected);
        assert_eq!(code(maps.create(&Default::default(), &map("a")).await), 409);
        assert_eq!(connections(&balancer), [1, 2]);
    }
}

#[tokio::test]
async fn withheld_headers_and_half_a_body_time_out_but_a_quiet_watch_does_not() {
    let (scene, balancer, vault) = behind_balancer(SHORT).await;
    let maps = scene.maps(&vault);
    balancer.inject(Matcher::watch().times(1), Fault::withhold_request());
    let mut watch = soon(scene.watch(&vault)).await;
    assert_eq!(connections(&balancer), [1, 2]);
    assert!(tokio::time::timeout(SHORT + SHORT / 3, watch.frame()).await.is_err());

    balancer.inject(Matcher::list().times(1), Fault::half_body());
    assert_eq!(kind(soon(maps.list(&Default::default())).await), ErrorKind::Timeout);
    ends_cleanly(watch).await;
    maps.list(&Default::default()).await.unwrap();
    assert_eq!(connections(&balancer), [1, 2, 2, 3]);
}

#[tokio::test]
async fn retiring_ends_watches_replays_reads_and_fails_writes() {
    let (scene, balancer, vault) = behind_balancer(PATIENCE * 10).await;
    let maps = scene.maps(&vault);
    let watch = scene.watch(&vault).await;
    balancer.freeze_upstream();
    let (list, post, object) = (Default::default(), Default::default(), map("a"));
    let (read, write, ()) =
        tokio::join!(soon(maps.list(&list)), soon(maps.create(&post, &object)), async {
            until("both hang", async || balancer.requests().len() == 3).await;
            vault.retire_connections();
            vault.retire_connections();
            ends_cleanly(watch).await;
        });
    assert!(read.unwrap().items.is_empty());
    assert_eq!(kind(write), ErrorKind::Interrupted);
    assert_eq!(connections(&balancer), [1, 1, 1, 2]);
    assert_eq!(vault.status().retirements, 1);
    until("the old connection closes", async || balancer.open_connections() == 1).await;
}

#[tokio::test]
async fn new_credentials_let_a_slow_write_finish() {
    let (scene, balancer, vault) = behind_balancer(PATIENCE).await;
    let held = balancer.inject(Matcher::write(), Fault::delay_request(PATIENCE));
    let (user, ()) = tokio::join!(whoami(&vault), async {
        held.wait_for_hits(1).await.unwrap();
        let rotated = scene.kubeconfig().server(balancer.url()).token("another");
        rotated.write(scene.path("kubeconfig")).unwrap();
        until("the new token is in use", async || vault.status().generation == 2).await;
        tokio::time::sleep(Duration::from_millis(1500)).await;
        held.lift();
    });
    user.unwrap();
    assert_eq!(connections(&balancer), [1]);
}

#[tokio::test]
async fn a_poisoned_connection_is_not_picked_again() {
    let (scene, balancer, vault) = behind_balancer(PATIENCE).await;
    let mut request = scene.watch_request();
    let captured = capture_connection(&mut request);
    let _watch = vault.client().send(request).await.unwrap();
    whoami(&vault).await.unwrap();
    captured.connection_metadata().as_ref().unwrap().poison();
    whoami(&vault).await.unwrap();
    whoami(&vault).await.unwrap();
    assert_eq!(connections(&balancer), [1, 1, 2, 2]);
}

#[tokio::test]
async fn retry_after_is_honoured_but_lists_see_it_at_once() {
    let (scene, balancer, vault) = behind_balancer(PATIENCE).await;
    let maps = scene.maps(&vault);
    balancer.inject(Matcher::write().times(1), Fault::too_many_requests(1));
    maps.create(&Default::default(), &map("a")).await.unwrap();
    let sent = balancer.take_requests();
    assert!(sent[1].at() - sent[0].at() >= Duration::from_secs(1));

    balancer.inject(Matcher::any(), Fault::too_many_requests(0));
    assert_eq!(code(maps.list(&Default::default()).await), 429);
    assert_eq!(balancer.take_requests().len(), 1);
    assert_eq!(code(maps.get("a").await), 429);
    assert_eq!(balancer.take_requests().len(), 4);
}

#[tokio::test]
async fn more_streams_than_one_connection_allows_get_more_connections() {
    let scene = Scene::new().await;
    let proxy = scene.tcp_proxy().await.unwrap();
    let builder = scene.builder(scene.kubeconfig().server(proxy.url()));
    let vault = builder.connect_timeout(PATIENCE).connect().await.unwrap();
    let watches = soon(join_all((0..250).map(|_| scene.watch(&vault)))).await;
    soon(scene.maps(&vault).create(&Default::default(), &map("seen"))).await.unwrap();
    for mut watch in watches {
        let data = soon(watch.frame()).await.unwrap().unwrap().into_data().unwrap();
        assert!(data.starts_with(br#"{"type":"ADDED""#));
    }
    assert_eq!(proxy.accepted(), 3);
}

#[tokio::test]
async fn a_server_without_http2_works() {
    let scene = Scene::new().await;
    let balancer = scene.http1_balancer().await.unwrap();
    let vault = scene.vault(scene.kubeconfig().server(balancer.url())).await;
    let watch = scene.watch(&vault).await;
    whoami(&vault).await.unwrap();
    assert_eq!(connections(&balancer), [1, 2]);
    vault.retire_connections();
    ends_cleanly(watch).await;
}

#[tokio::test]
async fn connecting_has_a_deadline() {
    let scene = Scene::new().await;
    let proxy = scene.tcp_proxy().await.unwrap();
    proxy.freeze_all();
    let builder = scene.builder(scene.kubeconfig().server(proxy.url()));
    let vault = builder.connect_timeout(SHORT / 10).connect().await.unwrap();
    assert_eq!(kind(whoami(&vault).await), ErrorKind::Connect);
}

#[test]
fn a_dropped_vault_leaves_no_task_even_on_a_frozen_connection() {
    // Setting the scene leaves tasks that end when they will, so the vault has a runtime to itself.
    let [others, own] =
        [(); 2].map(|()| Builder::new_current_thread().enable_all().build().unwrap());
    let scene = others.block_on(Scene::new());
    let proxy = others.block_on(scene.tcp_proxy()).unwrap();
    let builder = scene.builder(scene.kubeconfig().server(proxy.url()));
    own.block_on(async {
        let vault = builder.connect().await.unwrap();
        let watch = scene.watch(&vault).await;
        proxy.freeze_all();
        assert_ne!(own.metrics().num_alive_tasks(), 0);
        drop((vault, watch));
        // Too soon for a ping to have timed out, and no clock is involved.
        for _ in 0..100 {
            tokio::task::yield_now().await;
        }
    });
    assert_eq!(own.metrics().num_alive_tasks(), 0);
}

#[tokio::test]
async fn a_write_is_replayed_only_on_the_servers_word_that_it_has_not_begun() {
    let server = Mock::fickle_http2().await;
    let mut config = kube::Config::new(format!("https://{}", server.address).parse().unwrap());
    config.accept_invalid_certs = true;
    let client = isolated().source(Source::config(config)).connect().await.unwrap().client();
    let post = |path| client.request_text(http::Request::post(path).body(Vec::new()).unwrap());
    assert_eq!(soon(post("/refused")).await.unwrap(), "{}");
    assert_eq!(kind(soon(post("/quit")).await), ErrorKind::Interrupted);
    assert_eq!(server.take(), ["/refused", "/refused", "/quit"]);
}

#[tokio::test]
async fn a_watch_that_is_stuck_in_an_event_still_ends_cleanly() {
    let (scene, balancer, vault) = behind_balancer(PATIENCE).await;
    balancer.inject(Matcher::watch(), Fault::half_body());
    let mut watch = scene.watch(&vault).await;
    scene.maps(&vault).create(&Default::default(), &map("a")).await.unwrap();
    let half = soon(watch.frame()).await.unwrap().unwrap().into_data().unwrap();
    assert!(!half.ends_with(b"\n"));
    scene.kubeconfig().token("another").write(scene.path("kubeconfig")).unwrap();
    ends_cleanly(watch).await;
}
