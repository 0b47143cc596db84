//! The kubeconfig itself: its YAML, its entries, tokens, bundles and URLs.

use std::process::Stdio;

use base64::{Engine, prelude::BASE64_STANDARD};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{Bench, Case, cluster, difference::*, user, with};
use crate::{mocks::Mock, support::*};

const DANGLING: (&str, &str) = ("user: main}", "user: nobody}");

pub(super) fn cases() -> Vec<Case> {
    [entries(), tokens(), bundles(), servers()].into_iter().flatten().collect()
}

fn entries() -> Vec<Case> {
    vec![
        with("apiVersion: v1\nkind: Config\n", "preferences: null\nextensions: null\nunknown: 1\n"),
        with("contexts:\n", "contexts:\n- {name: broken, context: {user: nobody}}\n- {name: a}\n"),
        with("clusters:\n", "clusters:\n- {name: a, cluster: {certificate-authority: gone}}\n"),
        with("users:\n", "users:\n- {name: empty, user: null}\n- {name: odd, user: {exec: {}}}\n"),
        with("apiVersion", "%YAML 1.1\n---\n# é\napiVersion"),
        with(", user: main}", "}").and("- name: main\n  user:", "- user:"),
        with("token: $TOKEN", "token: $TOKEN\n---\ncurrent-context: other"),
        with("token: $TOKEN", "token: $TOKEN\n---\n{ not: [yaml"),
        user("token: $TOKEN\nas-groups: null\ntokenFile: ''\nexec: null"),
        user("token: stale\ntoken: $TOKEN"),
        user("<<: {token: $TOKEN}"),
        user("token:\t$TOKEN"),
        user("token: !!str $TOKEN"),
        user("token: $ADMIN\nas: josé\nas-groups: [a]"),
        cluster("insecure-skip-tls-verify: yes"),
        cluster("insecure-skip-tls-verify: 'true'").refused("expected true or false"),
        user("token: [$TOKEN]").refused("users[0].user.token: expected a string"),
        user("token: $TOKEN: x").refused("malformed YAML at line 15"),
        user("$TOKEN").refused("users[0].user: expected a mapping"),
        user("token: $ADMIN\nas-groups: [a]").refused("user.as: must be set"),
        with("users:\n", "users:\n- {name: main}\n").refused("\"main\" is used twice"),
        with("context: main", "context: other").refused("contexts: none is named \"other\""),
        with("kind: Config", "kind: Secret").refused("kind: must be Config"),
        with("users:\n", "users:\n- {name: a}\n- {name: a}\n").only_vault(UNUSED),
        with("users:\n", "users:\n- {name: a, user: {client-key-data: '?'}}\n").only_vault(UNUSED),
        with("cluster: main,", "cluster: gone,")
            .env("KUBERNETES_MASTER", "$PLAIN")
            .only_kubectl(NO_CLUSTER, "no cluster is named \"gone\""),
    ]
}

fn tokens() -> Vec<Case> {
    vec![
        user("tokenFile: token"),
        user("token: $ADMIN\ntokenFile: token"),
        user("token: $TOKEN\nclient-key: gone"),
        user("token: $TOKEN\ntokenFile: gone"),
        user("token: $TOKEN\ntokenFile: empty"),
        user("token: stale").refused("Unauthorized"),
        user("tokenFile: gone").refused("users[0].user.tokenFile: cannot read"),
        user("tokenFile: empty").refused("the token is empty"),
        user("token: $TOKEN\nusername: a").refused("token and username are both set"),
        user("token: $TOKEN\npassword: a").refused("token and password are both set"),
        user("tokenFile: token\nusername: a").refused("tokenFile and username are both set"),
        user("token: |\n  $TOKEN").only_vault(UNTIDY),
        user("tokenFile: marked-token").only_vault(UNTIDY),
        user("tokenFile: huge").only_kubectl(HUGE, "larger than 16 MiB"),
    ]
}

fn bundles() -> Vec<Case> {
    vec![
        with("ca.crt", "junk.crt"),
        with("ca.crt", "cut-at-the-end.crt"),
        with("ca.crt", "crlf.crt"),
        cluster("certificate-authority-data: $CA_DATA"),
        cluster("certificate-authority-data: \"$CA_DATA\\r\\n\""),
        cluster("certificate-authority-data: !!binary $CA_BINARY"),
        cluster("").refused("UnknownIssuer"),
        with("ca.crt", "gone.crt").refused("cluster.certificate-authority: cannot read"),
        with("ca.crt", "token").refused("holds no PEM certificate"),
        cluster("certificate-authority-data: $TOKEN").refused("authority-data: is not base64"),
        with("ca.crt", "ca.crt\n    certificate-authority-data: $CA_DATA").refused("both set"),
        with("ca.crt", "ca.crt\n    insecure-skip-tls-verify: true").refused("cannot be combined"),
        with("ca.crt", "marked.crt").only_vault(UNTIDY),
        with("ca.crt", "cut-at-the-start.crt").only_kubectl(CUT_BLOCK, "certificate-authority"),
        with("ca.crt", "empty")
            .env("SSL_CERT_FILE", "$CA_FILE")
            .only_kubectl(EMPTY_CA, "holds no PEM certificate"),
    ]
}

fn servers() -> Vec<Case> {
    let plain = |case: Case| case.and("$SERVER", "$PLAIN");
    vec![
        with("$SERVER", "$SERVER/"),
        with("$SERVER", "HTTPS://$ADDRESS"),
        with("$SERVER", "$SERVER\n    tls-server-name: LocalHost."),
        with("$SERVER", "https://localhost:port").refused("cluster.server: must be a URL"),
        with("$SERVER", "$SERVER\n    proxy-url: ftp://me:$TOKEN@localhost").refused("proxy-url: "),
        with("$SERVER", "$ADDRESS").only_vault(NO_SCHEME),
        // This server's user is whatever the Authorization header says.
        plain(user("token: $TOKEN")),
        plain(user("username: a\npassword: b")),
        plain(user("client-certificate: token\nclient-key: token")),
        plain(user("exec: {apiVersion: unknown, command: gone, interactiveMode: Never}")),
        plain(with(DANGLING.0, DANGLING.1)),
        plain(with("ca.crt", "token\n    insecure-skip-tls-verify: true")),
        plain(with("ca.crt", "gone.crt")).only_vault(UNUSED),
        with("$SERVER", "http://me:$TOKEN@$ECHO").only_kubectl(URL_PASSWORD, "no user or password"),
    ]
}

#[tokio::test]
async fn documents_get_the_same_verdict() {
    let (mut bench, echo) = (Bench::new().await, Mock::http(crate::mocks::echo_user).await);
    let (scene, token, ca) = (&bench.scene, &bench.token, bench.scene.ca_pem());
    let block = |label, body| format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n");
    let (damaged, odd) =
        (block("CERTIFICATE", "?") + &block("CERTIFICATE", "AAAA"), block("X", ""));
    scene.write(
        "junk.crt",
        [b"caf\xe9\n", damaged.as_bytes(), odd.as_bytes(), ca.as_bytes()].concat(),
    );
    let cut = format!("{}\n", &ca[..ca.len() / 2]);
    scene.write("cut-at-the-end.crt", format!("{ca}{cut}"));
    scene.write("cut-at-the-start.crt", format!("{cut}{ca}"));
    scene.write("crlf.crt", ca.replace('\n', " \r\n").trim_end());
    scene.write("marked.crt", format!("\u{feff}{ca}"));
    scene.write("token", format!("{token}\r\n"));
    scene.write("marked-token", format!("\u{feff}{token}"));
    scene.write("huge", format!("{token}{}", " ".repeat(16 << 20)));
    scene.write("empty", "");
    let data = BASE64_STANDARD.encode(&ca);
    for (name, value) in [
        ("$ADMIN", scene.admin_token().to_owned()),
        ("$ADDRESS", scene.address().to_string()),
        ("$CA_FILE", scene.path("ca.crt").display().to_string()),
        ("$CA_BINARY", BASE64_STANDARD.encode(&data)),
        ("$CA_DATA", data),
        ("$ECHO", echo.address.to_string()),
        ("$PLAIN", format!("http://{}", echo.address)),
    ] {
        bench.set(name, value);
    }
    bench.compare(cases()).await;
}

#[tokio::test]
async fn a_file_works_however_it_is_saved() {
    let bench = Bench::new().await;
    let plain = bench.text("", "");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{plain}").encode_utf16().flat_map(bytes).collect()
    };
    let json = format!("{:#}", bench.scene.kubeconfig().token(&bench.token).to_json());
    for (case, bytes) in [
        ("CRLF", plain.replace('\n', "\r\n").into_bytes()),
        ("CR", plain.replace('\n', "\r").into_bytes()),
        ("a BOM", format!("\u{feff}{plain}").into_bytes()),
        ("UTF-16LE", utf16(u16::to_le_bytes)),
        ("UTF-16BE", utf16(u16::to_be_bytes)),
        (
            "JSON with tabs and escapes",
            json.replace("  ", "\t").replace("\"v1", "\"\\u00761").into(),
        ),
    ] {
        bench.both_log_in(case, &bench.env(bytes)).await;
    }
}

#[tokio::test]
async fn behind_kubectl_proxy_a_stale_token_or_a_missing_user_does_no_harm() {
    let bench = Bench::new().await;
    let mut proxy = bench.command(&bench.env(bench.text("", "")));
    let mut proxy = proxy.args(["proxy", "--port=0"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(proxy.stdout.take().unwrap()).lines();
    let greeting = soon(lines.next_line()).await.unwrap().unwrap();
    let url = format!("http://{}", greeting.rsplit(' ').next().unwrap());
    for (from, to) in [("$TOKEN", "stale"), DANGLING] {
        let text = bench.text(from, to).replace(&bench.scene.url(), &url);
        bench.both_log_in(to, &bench.env(text)).await;
    }
}
