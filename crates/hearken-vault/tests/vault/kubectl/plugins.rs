//! Exec plugins and auth providers.

use std::os::unix::fs::PermissionsExt;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Response;
use serde_json::json;

use super::{Bench, Case, difference::*, user};
use crate::mocks::Mock;

const V1: &str = "apiVersion: client.authentication.k8s.io/v1";
const BETA: &str = "apiVersion: client.authentication.k8s.io/v1beta1";
const ANSWER: &str = "kind: ExecCredential\nstatus:\n  token: $TOKEN\n";

/// Prints its argument, if the variable `WANTED` is a part of what it is told.
const PLUGIN: &str = r#"#!/bin/sh
case $KUBERNETES_EXEC_INFO in *"$WANTED"*) printf %s "$1" ;; *) exit 1 ;; esac
"#;

fn plugin(settings: &str, output: &str) -> Case {
    user(&format!("exec:\n  command: ./plugin\n  args: [{}]\n  {settings}", json!(output)))
}

fn printing(output: &str) -> Case {
    plugin(&format!("{V1}\n  interactiveMode: Never"), output)
}

/// A plugin that works, with further settings.
fn beta(settings: &str) -> Case {
    plugin(&format!("{BETA}\n  {settings}"), &format!("{BETA}\n{ANSWER}"))
}

fn wanting(info: &str, settings: &str) -> Case {
    beta(&format!("env: [{{name: WANTED, value: {}}}]\n  {settings}", json!(info)))
}

fn oidc(settings: &str) -> Case {
    user(&format!("auth-provider: {{name: oidc, config: {{{settings}}}}}"))
}

pub(super) fn cases() -> Vec<Case> {
    [outputs(), settings(), providers()].into_iter().flatten().collect()
}

fn outputs() -> Vec<Case> {
    let json = |status: &str| {
        let head = r#""apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential""#;
        printing(&format!("{{\n\t{head},\r\n\t\"status\": {{{status}}}\n}}\n"))
    };
    let yaml = |more: &str| printing(&format!("{V1}\n{ANSWER}{more}"));
    vec![
        json(r#""token": "$TOKEN""#),
        json(r#""token":"$TOKEN","expirationTimestamp":null,"note":"\/\ud83d\ude00""#),
        json(r#""token": "$TOKEN", "clientCertificateData": "", "clientKeyData": """#),
        yaml(""),
        yaml("  expirationTimestamp: 2999-01-01T00:00:00Z"),
        yaml("  expirationTimestamp: '2001-01-01T00:00:00.123456+02:00'"),
        yaml("  expirationTimestamp: '0001-01-01T00:00:00Z'"),
        yaml("  expirationTimestamp: '9999-12-31T23:59:59Z'"),
        yaml("  expirationTimestamp: tomorrow").refused("is not an RFC 3339 time"),
        yaml("  clientKeyData: $TOKEN").refused("status.clientKeyData: holds no"),
        json("").refused("status: needs token"),
        printing("").refused("status: needs token"),
        printing("$TOKEN").refused("output: expected a mapping"),
        printing(&format!("{BETA}\n{ANSWER}")).refused("apiVersion: must be"),
        printing("status: {token: $TOKEN}").only_vault(OMITTED),
    ]
}

fn settings() -> Vec<Case> {
    let found_in_path = "command: printf\n      env: [{name: PATH, value: /nowhere}]";
    let extension = "$SERVER\n    extensions:\n    - name: client.authentication.k8s.io/exec\n      \
                     extension: {audience: me}";
    vec![
        beta(""),
        beta("interactiveMode: IfAvailable"),
        beta("env: null").and("./plugin", "../$DIR/plugin"),
        beta("").and("command: ./plugin", found_in_path),
        wanting(r#""interactive":false"#, ""),
        wanting(r#""certificate-authority-data":"$CA_DATA""#, "provideClusterInfo: true"),
        wanting(r#""config":{"audience":"me"}"#, "provideClusterInfo: true")
            .and("$SERVER", extension),
        wanting("cluster", "").refused("exit status: 1"),
        beta("").and("exec:", "token: $ADMIN\n    exec:"),
        beta("installHint: get it").and("./plugin", "no-such-plugin").refused("PATH; get it"),
        beta("").and("./plugin", "./ca.crt").refused("cannot be started"),
        beta("interactiveMode: Sometimes").refused("must be Never, IfAvailable or Always"),
        beta("interactiveMode: Never").and("v1beta1\n", "v1alpha1\n").refused("apiVersion must be"),
        beta("env: [{value: a}]").refused("env[0].name: is not set"),
        user("exec: {command: x}").refused("user.exec.apiVersion: is not set"),
        plugin(V1, &format!("{V1}\n{ANSWER}")).only_vault(OMITTED),
    ]
}

fn providers() -> Vec<Case> {
    let refreshing =
        |url| oidc(&format!("idp-issuer-url: '{url}', client-id: a, refresh-token: b"));
    vec![
        oidc("idp-issuer-url: 'http://127.0.0.1:$ISSUER', client-id: a, id-token: $TOKEN"),
        refreshing("http://127.0.0.1:$ISSUER"),
        refreshing("http://127.0.0.1:$ISSUER/moved/"),
        refreshing("http://127.0.0.1:$ISSUER/gone").refused("(404 Not Found) names no token_"),
        // This reaches our own issuer, yet does not count as loopback.
        refreshing("http://0.0.0.0:$ISSUER").only_kubectl(PLAIN_ISSUER, "must use https"),
        oidc("idp-issuer-url: a, client-id: a").refused("needs an id-token or a refresh-token"),
        oidc("id-token: $TOKEN").only_vault(OMITTED),
        user("auth-provider: {name: gcp}").refused("user.auth-provider: \"gcp\" is not"),
        user("auth-provider: {name: gcp}\ntoken: $TOKEN").only_vault(UNUSED),
    ]
}

async fn issuer(id_token: String) -> Mock {
    const DISCOVERY: &str = "/.well-known/openid-configuration";
    Mock::http(move |request| {
        let (path, host) = (request.uri().path(), request.headers()["host"].to_str().unwrap());
        let reply = Response::builder().header("content-type", "application/json");
        let (reply, body) = match path.strip_suffix(DISCOVERY) {
            Some("") => (reply, json!({ "token_endpoint": format!("http://{host}/token") })),
            Some("/moved") => (reply.status(301).header("location", DISCOVERY), json!({})),
            Some(_) => (reply.status(404), json!({})),
            None => (reply, json!({ "access_token": "unused", "id_token": id_token })),
        };
        reply.body(body.to_string().into()).unwrap()
    })
    .await
}

#[tokio::test]
async fn plugins_get_the_same_verdict() {
    let mut bench = Bench::new().await;
    let (scene, issuer) = (&bench.scene, issuer(bench.token.clone()).await);
    std::fs::set_permissions(scene.write("plugin", PLUGIN), PermissionsExt::from_mode(0o700))
        .unwrap();
    for (name, value) in [
        ("$ADMIN", scene.admin_token().to_owned()),
        ("$CA_DATA", BASE64_STANDARD.encode(scene.ca_pem())),
        ("$DIR", scene.path("").file_name().unwrap().display().to_string()),
        ("$ISSUER", issuer.address.port().to_string()),
    ] {
        bench.set(name, value);
    }
    bench.compare(cases()).await;
}
