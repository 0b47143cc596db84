//! Proxies, server names, impersonation and upgrades.

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::StreamExt;
use hearken_vault::{Credentials, ErrorKind, Source, Vault};
use http::{Request, Response, Version};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::{mocks::Mock, support::*};

async fn with_cluster(scene: &Scene, fields: Value, env: &[(&str, &str)]) -> Vault {
    let mut document = scene.kubeconfig().to_json();
    for (key, value) in fields.as_object().unwrap() {
        document["clusters"][0]["cluster"][key] = value.clone();
    }
    let source = Source::kubeconfig(scene.write("kubeconfig", document.to_string()));
    isolated().environment(env.to_vec()).source(source).connect().await.unwrap()
}

#[tokio::test]
async fn proxies_get_their_password_and_resolve_the_name() {
    let scene = Scene::new().await;
    let through = async |scheme: &str, proxy: Mock, its_root: &str| {
        let fields = json!({
            "server": "https://cluster.invalid:6443",
            "tls-server-name": "localhost",
            "certificate-authority-data": BASE64_STANDARD.encode(scene.ca_pem() + its_root),
            "proxy-url": format!("{scheme}://me:p%40ss@{}", proxy.address),
        });
        whoami(&with_cluster(&scene, fields, &[("NO_PROXY", "*")]).await).await.unwrap();
        proxy.take().concat()
    };
    let seen = through("http", Mock::connect_proxy(scene.address()).await, "").await;
    assert!(seen.starts_with("CONNECT cluster.invalid:6443 "), "{seen}");
    assert!(seen.contains("Basic bWU6cEBzcw==") && !seen.contains("Bearer"), "{seen}");
    let root = crate::mocks::self_signed();
    let proxy = Mock::https_proxy(&root, scene.address()).await;
    assert_eq!(through("https", proxy, &root).await, seen);
    let seen = through("socks5", Mock::socks_proxy(scene.address()).await, "").await;
    assert_eq!(seen, "me:p@ss cluster.invalid:6443");
}

#[tokio::test]
async fn the_certificate_must_fit_the_server_name_unless_verification_is_off() {
    let scene = Scene::new().await;
    let vault = with_cluster(&scene, json!({ "tls-server-name": "other.invalid" }), &[]).await;
    assert_eq!(kind(whoami(&vault).await), ErrorKind::Connect);
    let unchecked = json!({
        "tls-server-name": "other.invalid",
        "insecure-skip-tls-verify": true,
        "certificate-authority-data": null,
    });
    whoami(&with_cluster(&scene, unchecked, &[]).await).await.unwrap();
}

#[tokio::test]
async fn impersonation_reaches_the_server() {
    let scene = Scene::new().await;
    let user = json!({
        "token": scene.admin_token(),
        "as": "jo",
        "as-uid": "7",
        "as-groups": ["a", "b"],
        "as-user-extra": { "example.com/team": ["x", "y"] },
    });
    let info = user_info(&scene.vault(scene.kubeconfig().user(user)).await).await.unwrap();
    let expected = json!({
        "username": "jo",
        "uid": "7",
        "groups": ["a", "b", "system:authenticated"],
        "extra": { "example.com/team": ["x", "y"] },
    });
    assert_eq!(info, expected);
}

#[tokio::test]
async fn requests_go_under_the_servers_path_whatever_host_they_name() {
    let gateway = Mock::http(|request| Response::new(request.uri().to_string().into())).await;
    let config = kube::Config::new(format!("http://{}/k8s/c-1/", gateway.address).parse().unwrap());
    let source = Source::login(move || std::future::ready(Ok(Credentials::new(config.clone()))));
    let client = isolated().source(source).connect().await.unwrap().client();
    let elsewhere = Mock::http(|_| Response::new("elsewhere".into())).await;
    let request = Request::get(format!("http://{}/version?a=b", elsewhere.address));
    let echoed = client.request_text(request.body(Vec::new()).unwrap()).await.unwrap();
    assert_eq!(echoed, "/k8s/c-1/version?a=b");
}

#[tokio::test]
async fn kubes_exec_works() {
    let endpoint = Mock::exec_endpoint().await;
    let mut config = kube::Config::new(format!("https://{}", endpoint.address).parse().unwrap());
    config.accept_invalid_certs = true;
    config.auth_info.token = Some("token".into());
    let vault = isolated().source(Source::config(config)).connect().await.unwrap();
    let pods = kube::Api::<Pod>::default_namespaced(vault.client());
    let mut process = soon(pods.exec("pod", ["true"], &Default::default())).await.unwrap();
    let mut printed = String::new();
    soon(process.stdout().unwrap().read_to_string(&mut printed)).await.unwrap();
    assert_eq!(printed, "hello");
    assert_eq!(endpoint.take(), ["Bearer token"]);
}

/// With no kubelet the real server has no exec, but a watch over a websocket is the same upgrade.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn upgrades_use_http1_beside_http2_and_outlive_the_pool() {
    let scene = Scene::new().await;
    let vault = scene.vault(scene.kubeconfig()).await;
    let response = vault.client().send(scene.watch_request()).await.unwrap();
    assert_eq!(response.version(), Version::HTTP_2);

    let mut request = scene.watch_request();
    for (name, value) in [
        ("connection", "Upgrade"),
        ("upgrade", "websocket"),
        ("origin", "http://localhost"),
        ("sec-websocket-version", "13"),
        ("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA=="),
    ] {
        request.headers_mut().insert(name, value.parse().unwrap());
    }
    let response = vault.client().send(request).await.unwrap();
    assert_eq!((response.version(), response.status().as_u16()), (Version::HTTP_11, 101));
    let socket = hyper_util::rt::TokioIo::new(hyper::upgrade::on(response).await.unwrap());
    vault.retire_connections();
    scene.maps(&vault).create(&Default::default(), &map("over-websocket")).await.unwrap();
    let (mut frames, mut seen) = (tokio_util::io::ReaderStream::new(socket), String::new());
    while !seen.contains("over-websocket") {
        seen += &String::from_utf8_lossy(&soon(frames.next()).await.unwrap().unwrap());
    }
}
