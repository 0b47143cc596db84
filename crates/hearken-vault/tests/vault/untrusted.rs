//! Kubeconfigs that a stranger has written.

use std::time::Duration;

use base64::{
    Engine as _,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use hearken_vault::{ErrorKind, Source, Vault};
use serde_json::{Value, json};

use crate::{mocks::Mock, support::*};

/// Stands for any value, and so must be in no error.
const VALUE: &str = "hunter2";

/// Nothing is asked of its server.
fn plain() -> Value {
    json!({
        "current-context": VALUE,
        "contexts": [{ "name": VALUE, "context": { "cluster": VALUE, "user": VALUE } }],
        "clusters": [{ "name": VALUE, "cluster": { "server": "https://127.0.0.1:1" } }],
        "users": [{ "name": VALUE, "user": { "token": VALUE } }],
    })
}

async fn refusal(kubeconfig: impl AsRef<[u8]>) -> String {
    let error = isolated().source(Source::untrusted(kubeconfig)).connect().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(!error.to_string().contains(VALUE), "{error}");
    error.to_string()
}

#[tokio::test]
async fn a_field_that_is_not_on_the_list_is_refused_by_its_name() {
    for (entry, field, value) in [
        (
            "user",
            "exec",
            json!({ "apiVersion": "client.authentication.k8s.io/v1", "command": VALUE }),
        ),
        ("user", "auth-provider", json!({ "name": "oidc", "config": { "id-token": VALUE } })),
        ("user", "tokenFile", json!(VALUE)),
        ("user", "client-certificate", json!(VALUE)),
        ("user", "client-key", json!(VALUE)),
        ("user", "as", json!(VALUE)),
        ("user", "as-groups", json!([VALUE])),
        ("user", "not-invented-yet", json!(VALUE)),
        ("cluster", "certificate-authority", json!(VALUE)),
        ("cluster", "proxy-url", json!(format!("http://{VALUE}@127.0.0.1:1"))),
        ("cluster", "insecure-skip-tls-verify", json!(true)),
    ] {
        let mut kubeconfig = plain();
        kubeconfig[format!("{entry}s")][0][entry][field] = value;
        let error = refusal(kubeconfig.to_string()).await;
        let expected = format!("kubeconfig: {entry}s[0].{entry}.{field}: is not allowed");
        assert!(error.starts_with(&expected), "{error}");
    }
}

#[tokio::test]
async fn a_mistake_is_named_and_never_made_good_from_elsewhere() {
    let slip = json!({ format!("token:{VALUE}"): 1 });
    for (pointer, value, expected) in [
        (
            "/clusters/0/cluster/server",
            json!("http://127.0.0.1:1"),
            "server: must begin with https",
        ),
        ("/clusters/0/cluster/server", json!("127.0.0.1:1"), "server: must begin with https"),
        (
            "/clusters/0/cluster/server",
            json!(format!("https://a:{VALUE}@127.0.0.1:1")),
            "server: must be a URL",
        ),
        ("/clusters/0/cluster/server", json!(""), "server: is not set"),
        ("/users/0/user", json!({}), "user: needs a token or a client certificate"),
        ("/users/0/user", slip, "user: has a field other than token,"),
        (
            "/users/0/user/token",
            json!(format!("{VALUE}\nx: y")),
            "token: the token holds a line break",
        ),
        ("/users", json!([]), "context.user: no user has that name"),
        ("/users", json!([{ "name": VALUE }, { "name": VALUE }]), "users[1].name: is used twice"),
        ("/contexts", json!([]), "current-context: no context has that name"),
        (
            "/contexts/0/context",
            json!({ "cluster": VALUE, "user": VALUE, "namespace": format!("../{VALUE}") }),
            "namespace: is not the name of a namespace",
        ),
        ("", json!(null), "current-context: is not set"),
        ("", json!(VALUE), "has no YAML keys"),
    ] {
        let mut kubeconfig = plain();
        *kubeconfig.pointer_mut(pointer).unwrap() = value;
        let error = refusal(kubeconfig.to_string()).await;
        assert!(error.contains(expected), "{pointer}: {error}");
    }
}

#[tokio::test]
async fn size_nesting_and_aliases_are_bounded() {
    let doubling = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let copies = (0..9).map(|n| format!("b{n}: *long\n"));
    for (text, expected) in [
        ("#".repeat((1 << 20) + 1), "is larger than 1 MiB"),
        (format!("a: {}{}", "[".repeat(100), "]".repeat(100)), "too deeply nested"),
        (format!("a0: &a0 x\n{}", String::from_iter(doubling)), "too large"),
        (format!("a: &long {}\n{}", "x".repeat(300_000), String::from_iter(copies)), "too large"),
    ] {
        let error = refusal(&text).await;
        assert!(error.contains(expected), "{}: {error}", &text[..20]);
    }
}

/// With its feature `raw_value`, serde_json parses the string under this key, with a fresh limit.
#[tokio::test]
async fn nesting_cannot_be_hidden_in_strings() {
    let mut nested = "0".to_owned();
    for _ in 0..60 {
        let escaped = nested.replace('\\', r"\u005c").replace('"', r"\u0022");
        let inner = format!(r#"{{"$serde_json::private::RawValue":"{escaped}"}}"#);
        nested = format!("{}{inner}{}", "[".repeat(120), "]".repeat(120));
    }
    let hidden = json!({ "$serde_json::private::RawValue": nested });
    let mut kubeconfig = plain();
    let claims =
        BASE64_URL_SAFE_NO_PAD.encode(json!({ "exp": 4_000_000_000_u64, "a": hidden }).to_string());
    kubeconfig["users"][0]["user"]["token"] = format!("a.{claims}.c").into();
    kubeconfig["preferences"] = hidden;
    let ca = BASE64_STANDARD.encode(crate::mocks::self_signed());
    kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"] = ca.into();
    let vault =
        isolated().source(Source::untrusted(kubeconfig.to_string())).connect().await.unwrap();
    assert_eq!(vault.status().expires_at.unwrap().as_second(), 4_000_000_000);
}

#[tokio::test]
async fn it_works_as_people_and_tools_save_it_and_takes_no_proxy_from_the_environment() {
    let scene = Scene::new().await;
    let (token, user) = (scene.account.token().await.unwrap(), scene.account.username());
    let kubeconfig = scene.kubeconfig().namespace(&scene.namespace).token(token.expose());
    let yaml = kubeconfig.to_yaml().unwrap();
    let utf16 = format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect();

    let mut untidy = kubeconfig.to_json();
    untidy["current-context"] = "".into();
    untidy["users"][0]["user"]["as-user-extra"] = json!({});
    untidy["clusters"][0]["cluster"]["insecure-skip-tls-verify"] = false.into();
    untidy["clusters"][0]["cluster"]["extensions"] =
        json!([{ "name": "a", "extension": { "b": 1 } }]);
    let unused = json!({ "name": "unused", "user": { "exec": { "command": "false" } } });
    untidy["users"].as_array_mut().unwrap().push(unused);

    // 0.0.0.0 reaches our own server, yet is not exempt from a proxy as 127.0.0.1 is.
    let proxy = Mock::connect_proxy(scene.address()).await;
    let mut far =
        kubeconfig.clone().server(format!("https://0.0.0.0:{}", scene.address().port())).to_json();
    far["clusters"][0]["cluster"]["tls-server-name"] = "localhost".into();
    let certificate = scene.client_certificate(&user, Duration::from_secs(3600)).unwrap();

    for bytes in [
        yaml.clone().into_bytes(),
        format!("\u{feff}---\n# saved by hand\n{yaml}\n\n").replace('\n', "\r\n").into_bytes(),
        utf16,
        untidy.to_string().into_bytes(),
        far.to_string().into_bytes(),
        kubeconfig.client_certificate(&certificate).to_yaml().unwrap().into_bytes(),
    ] {
        let builder = Vault::builder().environment([("HTTPS_PROXY", proxy.address.to_string())]);
        let vault = builder.source(Source::untrusted(bytes)).connect().await.unwrap();
        assert_eq!(whoami(&vault).await.unwrap(), user);
        assert_eq!(vault.default_namespace(), scene.namespace);
    }
    assert_eq!(proxy.take(), [""; 0]);
}
