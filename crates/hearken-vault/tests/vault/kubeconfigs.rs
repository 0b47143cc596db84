//! Where kubeconfigs are found, and the variables that go with them.

use hearken_testkit::ControlPlane;
use hearken_vault::{ErrorKind, Source};

use crate::{
    kubectl::{Bench, Env},
    mocks::Mock,
    support::*,
};

#[tokio::test]
async fn several_files_merge_with_the_first_winning_and_home_is_the_default() {
    let bench = Bench::new().await;
    let scene = &bench.scene;
    std::fs::create_dir(scene.path(".kube")).unwrap();
    scene.write(".kube/token", &bench.token);
    let first = "clusters: null\ncontexts: null\ncurrent-context: main\n\
                 users: [{name: main, user: {tokenFile: token}}]";
    let second =
        bench.text("$TOKEN", "loses").replace("current-context: main", "current-context: x");
    let files = [
        scene.path("missing"),
        scene.write("empty", ""),
        "".into(),
        scene.write(".kube/first", first),
        scene.write("second", second),
    ];
    bench.both_log_in("a list", &vec![("KUBECONFIG", std::env::join_paths(files).unwrap())]).await;

    scene.write(".kube/config", bench.text("ca.crt", "../ca.crt"));
    bench
        .both_log_in("home", &vec![("KUBECONFIG", "".into()), ("HOME", scene.path("").into())])
        .await;
}

#[tokio::test]
async fn the_proxy_variables_mean_what_they_mean_to_kubectl() {
    let bench = Bench::new().await;
    let proxy = Mock::connect_proxy(bench.scene.address()).await;
    let port = bench.scene.address().port();
    // 0.0.0.0 reaches our own server, yet is not exempt as 127.0.0.1 is.
    for (host, no_proxy, proxied) in [
        ("0.0.0.0", "example.com, bad/99".to_owned(), true),
        ("0.0.0.0", "0.0.0.0:1".to_owned(), true),
        ("0.0.0.0", format!("0.0.0.0:{port}"), false),
        ("0.0.0.0", "example.com,0.0.0.0/8".to_owned(), false),
        ("127.0.0.1", String::new(), false),
    ] {
        let server = format!("https://{host}:{port}\n    tls-server-name: localhost");
        let mut env = bench.env(bench.text("$SERVER", &server));
        env.push(("https_proxy", proxy.address.to_string().into()));
        env.push(("NO_PROXY", no_proxy.clone().into()));
        bench.kubectl(&env).await.unwrap();
        assert_eq!(!proxy.take().is_empty(), proxied, "kubectl: {host} with {no_proxy:?}");
        whoami(&bench.vault(&env).await.unwrap()).await.unwrap();
        assert_eq!(!proxy.take().is_empty(), proxied, "{host} with {no_proxy:?}");
    }
}

#[tokio::test]
async fn an_ipv6_server_works_in_a_kubeconfig_and_in_a_pod() {
    let bench = Bench::new().await;
    let plane = ControlPlane::builder().ipv6(true).start().await.unwrap();
    let env = bench.env(plane.kubeconfig().to_yaml().unwrap());
    let expected = bench.kubectl(&env).await.unwrap();
    assert_eq!(whoami(&bench.vault(&env).await.unwrap()).await.unwrap(), expected);

    bench.scene.write("ca.crt", plane.ca_pem());
    bench.scene.write("token", plane.admin_token());
    let port = plane.address().port().to_string();
    let pod = [("KUBERNETES_SERVICE_HOST", "::1"), ("KUBERNETES_SERVICE_PORT", &port)];
    let source = Source::in_cluster().service_account_dir(bench.scene.path(""));
    let vault = isolated().environment(pod).source(source).connect().await.unwrap();
    assert_eq!(whoami(&vault).await.unwrap(), expected);
}

/// kubectl is left out: with no usable kubeconfig it falls back on a default server.
#[tokio::test]
async fn a_missing_or_absurd_kubeconfig_is_an_error_even_in_a_pod() {
    let bench = Bench::new().await;
    let scene = &bench.scene;
    scene.write("token", &bench.token);
    let bomb = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    for (path, expected) in [
        (scene.path("missing"), "no such file"),
        (scene.path(""), "not a regular file"),
        (scene.write("empty", ""), "current-context: is not set"),
        (scene.write("pasted", "kind:\u{a0}Config"), "no-break space"),
        (scene.write("binary", [0x80, 0]), "is not UTF-8"),
        (scene.write("huge", vec![b' '; (16 << 20) + 1]), "larger than 16 MiB"),
        (scene.write("deep", "[".repeat(100_000)), "YAML"),
        (scene.write("bomb", format!("a0: &a0 x\n{}", bomb.collect::<String>())), "YAML"),
        (scene.write("dangling", bench.text("cluster: main", "cluster: x")), "no cluster is named"),
    ] {
        let env: Env = vec![
            ("KUBECONFIG", path.clone().into()),
            ("KUBERNETES_SERVICE_HOST", "127.0.0.1".into()),
            ("KUBERNETES_SERVICE_PORT", scene.address().port().to_string().into()),
        ];
        let source = Source::infer().service_account_dir(scene.path(""));
        let error = isolated().environment(env).source(source).connect().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        let error = error.to_string();
        assert!(error.contains(expected) && error.contains(path.to_str().unwrap()), "{error}");
    }
    assert!(isolated().connect().await.unwrap_err().to_string().contains("no kubeconfig found"));
}
