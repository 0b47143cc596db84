//! Each kubeconfig goes to the vault and to the real kubectl, which must agree.

use std::{ffi::OsString, os::unix::fs::PermissionsExt};

use hearken_testkit::ControlPlane;
use hearken_vault::{ErrorKind, Source, Vault};
use serde_json::json;

use crate::{mocks::Mock, support::*};

type Env = Vec<(&'static str, OsString)>;

const BASE: &str = "\
apiVersion: v1
kind: Config
current-context: main
contexts:
- name: main
  context: {cluster: main, user: main}
clusters:
- name: main
  cluster:
    server: SERVER
    certificate-authority: ca.crt
users:
- name: main
  user:
    token: TOKEN
";

struct Bench {
    scene: Scene,
    token: String,
}

impl Bench {
    async fn new() -> Self {
        let scene = Scene::new().await;
        scene.write("ca.crt", scene.ca_pem());
        Self { token: scene.account.token().await.unwrap().expose().to_owned(), scene }
    }

    /// [`BASE`] with one part replaced.
    fn text(&self, from: &str, to: &str) -> String {
        assert!(BASE.contains(from), "{from}");
        BASE.replacen(from, to, 1)
            .replace("SERVER", &self.scene.url())
            .replace("TOKEN", &self.token)
    }

    fn env(&self, contents: impl AsRef<[u8]>) -> Env {
        vec![("KUBECONFIG", self.scene.write("config", contents).into())]
    }

    async fn vault(&self, env: &Env) -> Result<Vault, hearken_vault::Error> {
        isolated().environment(env.clone()).source(Source::infer()).connect().await
    }

    async fn kubectl(&self, env: &Env) -> Result<String, String> {
        let mut command = tokio::process::Command::new(self.scene.kubectl().unwrap());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        // Its fallback server, which would otherwise be localhost:8080.
        command.env("KUBERNETES_MASTER", self.scene.url());
        command.env("HOME", self.scene.path("")).envs(env.clone()).kill_on_drop(true);
        command.args(["auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"]);
        let output = soon(command.stdin(std::process::Stdio::null()).output()).await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    async fn both_log_in(&self, case: &str, env: &Env) {
        let expected = self.scene.account.username();
        assert_eq!(self.kubectl(env).await.as_ref(), Ok(&expected), "kubectl: {case}");
        let vault = self.vault(env).await.unwrap_or_else(|error| panic!("{case}: {error}"));
        assert_eq!(whoami(&vault).await.map_err(|e| e.to_string()), Ok(expected), "{case}");
    }
}

#[tokio::test]
async fn what_kubectl_accepts_gives_the_same_user() {
    let bench = Bench::new().await;
    bench.scene.write("token", format!("{}\r\n", bench.token));
    bench.scene.write("credential", exec_credential(json!({ "token": bench.token })));
    let script = "#!/bin/sh\ncase $KUBERNETES_EXEC_INFO in *certificate-authority-data*) \
                  cat \"${0%/*}/$FILE\";; esac\n";
    let plugin = bench.scene.write("plugin", script);
    std::fs::set_permissions(plugin, PermissionsExt::from_mode(0o700)).unwrap();
    let exec = "exec: {apiVersion: client.authentication.k8s.io/v1, command: ./plugin, args: null, \
                interactiveMode: Never, provideClusterInfo: true, \
                env: [{name: FILE, value: credential}]}";
    for (from, to) in [
        ("apiVersion: v1\nkind: Config\n", "preferences: null\nextensions: null\nunknown: 1\n"),
        ("contexts:\n", "contexts:\n- {name: broken, context: {user: nobody}}\n- {name: bare}\n"),
        ("clusters:\n", "clusters:\n- {name: broken, cluster: {certificate-authority: gone}}\n"),
        ("users:\n", "users:\n- {name: empty, user: null}\n- {name: odd, user: {exec: {}}}\n"),
        ("token: TOKEN", "token: TOKEN\n    as-groups: null\n    tokenFile: ''\n    exec: null"),
        ("token: TOKEN", "token: stale\n    token: TOKEN"),
        ("token: TOKEN", "tokenFile: token"),
        ("token: TOKEN", "token: stale\n    tokenFile: token"),
        ("token: TOKEN", "<<: {token: TOKEN}"),
        ("token: TOKEN", "token: TOKEN\n---\ncurrent-context: other"),
        ("token: TOKEN", exec),
        ("SERVER", "SERVER/"),
    ] {
        bench.both_log_in(to, &bench.env(bench.text(from, to))).await;
    }
    let plain = bench.text("", "");
    let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let json = bench.scene.kubeconfig().token(&bench.token).to_json().to_string();
    for (case, bytes) in [
        ("CRLF", plain.replace('\n', "\r\n").into_bytes()),
        ("a BOM", format!("\u{feff}{plain}").into_bytes()),
        ("UTF-16", utf16),
        ("JSON", json.into_bytes()),
    ] {
        bench.both_log_in(case, &bench.env(bytes)).await;
    }
}

#[tokio::test]
async fn a_token_with_a_newline_and_a_server_without_a_scheme_work_though_not_in_kubectl() {
    let bench = Bench::new().await;
    let address = bench.scene.address().to_string();
    for (from, to) in [("TOKEN", "|\n      TOKEN"), ("SERVER", &address)] {
        let vault = bench.vault(&bench.env(bench.text(from, to))).await.unwrap();
        assert_eq!(whoami(&vault).await.unwrap(), bench.scene.account.username());
    }
}

#[tokio::test]
async fn several_files_merge_with_the_first_winning_and_home_is_the_default() {
    let bench = Bench::new().await;
    let scene = &bench.scene;
    std::fs::create_dir(scene.path(".kube")).unwrap();
    scene.write(".kube/token", &bench.token);
    let first = "clusters: null\ncontexts: null\ncurrent-context: main\n\
                 users: [{name: main, user: {tokenFile: token}}]";
    let second =
        bench.text("TOKEN", "loses").replace("current-context: main", "current-context: x");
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
        let mut env = bench.env(bench.text("SERVER", &server));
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

#[tokio::test]
async fn what_kubectl_refuses_names_the_file_and_the_field_but_no_secret() {
    let bench = Bench::new().await;
    for (from, to, expected) in [
        ("TOKEN", "[TOKEN]", "users[0].user.token: expected a string"),
        ("TOKEN", "TOKEN: x", "malformed YAML at line 15"),
        ("token: TOKEN", "TOKEN", "users[0].user: expected a mapping"),
        ("token: TOKEN", "tokenFile: gone", "users[0].user.tokenFile: cannot read"),
        ("token: TOKEN", "client-key-data: TOKEN", "user.client-key-data: is not base64"),
        ("token: TOKEN", "client-certificate: ca.crt", "user.client-key: must be set"),
        ("token: TOKEN", "exec: {command: x}", "user.exec.apiVersion: is not set"),
        ("token: TOKEN", "auth-provider: {name: gcp}", "user.auth-provider: \"gcp\" is not"),
        ("ca.crt", "gone.crt", "clusters[0].cluster.certificate-authority: cannot read"),
        ("ca.crt", "config", "holds no PEM certificate"),
        ("ca.crt", "ca.crt\n    insecure-skip-tls-verify: true", "cannot be combined"),
        ("ca.crt", "ca.crt\n    proxy-url: ftp://me:TOKEN@localhost", "cluster.proxy-url: "),
        ("SERVER", "https://localhost:port", "clusters[0].cluster.server: must be a URL"),
        ("users:\n", "users:\n- {name: main}\n", "users[1].name: \"main\" is used twice"),
        ("context: main", "context: other", "contexts: none is named \"other\""),
        ("kind: Config", "kind: Secret", "kind: must be Config"),
    ] {
        let env = bench.env(bench.text(from, to));
        let error = bench.vault(&env).await.unwrap_err().to_string();
        let file = bench.scene.path("config");
        assert!(error.contains(expected) && error.contains(file.to_str().unwrap()), "{error}");
        assert!(!error.contains(&bench.token[..20]) && !error.contains('\n'), "{error}");
        assert!(bench.kubectl(&env).await.is_err(), "kubectl accepts {to:?}");
    }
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
        (scene.write("binary", [0x80, 0]), "not UTF-8"),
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
