use std::{collections::HashSet, fs, net::SocketAddr, time::Duration};

use hearken_webhook::{Address, Files, Review, SelfSigned, Validate};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::DeleteParams;
use rustls::pki_types::PrivateKeyDer;
use serde_json::json;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::support::{
    ANY_PORT, Replica, Scene, dial, eventually, exchange, post, review, served, trusting,
};

/// Stands in for a Service.
async fn spread(listener: TcpListener, replicas: Vec<SocketAddr>) {
    let mut tasks = JoinSet::new();
    for replica in replicas.into_iter().cycle() {
        let (mut caller, _) = listener.accept().await.unwrap();
        tasks.spawn(async move {
            copy_bidirectional(&mut caller, &mut TcpStream::connect(replica).await?).await
        });
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_replicas_renew_under_load_and_no_request_fails() {
    let scene = Scene::new().await;
    let front = TcpListener::bind(SocketAddr::from(ANY_PORT)).await.unwrap();
    let renewal =
        SelfSigned::new("tls").overlap(Duration::from_secs(4)).renew_after(Duration::from_secs(5));
    let webhooks = scene
        .webhooks()
        .address(Address::url(format!("https://{}", front.local_addr().unwrap())))
        .certificates(renewal)
        .on(scene.guard("guard"));
    // Both start at once, and race to create the Secret and the configuration.
    let (a, b) = tokio::join!(scene.start(webhooks.clone()), scene.start(webhooks));
    let mut service = JoinSet::new();
    service.spawn(spread(front, vec![a.server.local_addr(), b.server.local_addr()]));
    scene.guarded().await;

    let mut seen = [HashSet::new(), HashSet::new()];
    eventually(async || {
        for result in futures::future::join_all((0..4).map(|_| scene.try_map("fine"))).await {
            result.unwrap();
        }
        // The API server reuses connections, so new ones are tried too, with trust read beforehand.
        let bundle = scene.bundle().await;
        for (replica, seen) in [&a, &b].into_iter().zip(&mut seen) {
            seen.insert(served(replica, &bundle).await.unwrap());
            assert!(replica.server.status().is_ready());
        }
        seen[0].intersection(&seen[1]).count() >= 3
    })
    .await;
    assert!(scene.try_map("bad").await.unwrap_err().contains("a bad name"));
}

#[tokio::test]
async fn a_deleted_secret_is_replaced_without_a_gap() {
    let scene = Scene::new().await;
    let settings = SelfSigned::new("tls").overlap(Duration::from_secs(4));
    let replica =
        scene.start(scene.webhooks().certificates(settings).on(scene.guard("guard"))).await;
    let first = served(&replica, &scene.bundle().await).await.unwrap();
    scene.secrets().delete("tls", &DeleteParams::default()).await.unwrap();
    eventually(async || served(&replica, &scene.bundle().await).await.unwrap() != first).await;

    let secret = json!(scene.secrets().get("tls").await.unwrap());
    let keys: Vec<_> = secret["data"].as_object().unwrap().keys().collect();
    assert_eq!(keys, ["ca.crt", "tls.crt", "tls.key"]);
    assert_eq!(secret["metadata"]["annotations"], json!({ "hearken-webhook/format": "1" }));
}

#[tokio::test]
async fn a_foreign_or_newer_secret_is_left_alone() {
    let newer = json!({ "hearken-webhook/format": "2" });
    for (annotations, cause) in [(json!({}), "something else's data"), (newer, "format \"2\"")] {
        let scene = Scene::new().await;
        let secret = json!({ "apiVersion": "v1", "kind": "Secret", "stringData": { "tls.key": "x" },
                             "metadata": { "name": "tls", "annotations": annotations } });
        let before = scene.plane.apply(&scene.namespace, &secret).await.unwrap();
        let server = scene.webhooks().on(scene.guard("guard")).bind().await.unwrap();
        let replica = Replica::spawn(server, scene.client.clone());
        replica.troubled(cause).await;
        assert!(replica.server.status().not_ready.unwrap().contains(cause));
        let after = json!(scene.secrets().get("tls").await.unwrap());
        assert_eq!(after["metadata"]["resourceVersion"], before["metadata"]["resourceVersion"]);
        assert!(scene.configuration().await.is_null());
    }
}

fn pair() -> rcgen::CertifiedKey<rcgen::KeyPair> {
    rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap()
}

#[tokio::test]
async fn mounted_files_are_reloaded_and_the_last_good_pair_is_kept() {
    let scene = Scene::new().await;
    let dir = scene.plane.scratch_dir().unwrap();
    let (crt, key, old, new) = (dir.join("tls.crt"), dir.join("tls.key"), pair(), pair());
    let files = Files::new(&crt, &key).ca(&crt);
    let server =
        scene.webhooks().certificates(files).on(scene.guard("guard")).bind().await.unwrap();
    let replica = Replica::spawn(server, scene.client.clone());
    replica.troubled("tls.crt").await;
    assert!(!replica.server.status().is_ready());
    fs::write(&crt, old.cert.pem()).unwrap();
    fs::write(&key, old.signing_key.serialize_pem()).unwrap();
    scene.guarded().await;

    fs::write(&crt, new.cert.pem()).unwrap();
    replica.troubled("the key does not fit the certificate").await;
    assert!(replica.server.status().is_ready());
    assert_eq!(served(&replica, &scene.bundle().await).await.unwrap(), **old.cert.der());

    fs::write(&key, new.signing_key.serialize_pem()).unwrap();
    eventually(async || served(&replica, new.cert.pem().as_bytes()).await.is_some()).await;
    assert_eq!(served(&replica, &scene.bundle().await).await.unwrap(), **new.cert.der());
    scene.guarded().await;
}

#[tokio::test]
async fn a_client_ca_keeps_other_callers_out() {
    let (scene, friend, stranger) = (Scene::new().await, pair(), pair());
    let ca = scene.plane.scratch_dir().unwrap().join("clients.crt");
    fs::write(&ca, friend.cert.pem()).unwrap();
    let expected = friend.cert.der().to_vec();
    let peer = Validate::new("peer", move |review: Review<ConfigMap>| {
        assert_eq!(review.peer_certificate(), Some(&expected[..]));
        async { Ok(()) }
    });
    let replica =
        scene.start(scene.webhooks().client_ca(ca).on(peer.namespace_labels(scene.here()))).await;

    let bundle = scene.bundle().await;
    for (caller, allowed) in [(Some(friend), true), (Some(stranger), false), (None, false)] {
        let config = match caller {
            None => trusting(&bundle).with_no_client_auth(),
            Some(pair) => {
                let key = PrivateKeyDer::try_from(pair.signing_key.serialize_der()).unwrap();
                trusting(&bundle).with_client_auth_cert(vec![pair.cert.into()], key).unwrap()
            }
        };
        let stream = dial(replica.server.local_addr(), config).await.unwrap();
        let answer = exchange(stream, &post("/validate/peer", &review(json!({})))).await;
        assert_eq!(answer.contains(r#""allowed":true"#), allowed, "{answer}");
    }
}
