//! The `oidc` auth provider. The issuer hands out service account tokens, which the server knows.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hearken_testkit::Kubeconfig;
use http::Response;
use parking_lot::Mutex;
use serde_json::json;

use crate::{kubectl::Bench, mocks::Mock, support::*};

/// Takes each refresh token `secret-N` once, and the client's secret only in the form.
async fn issuer(id_tokens: Vec<String>) -> Mock {
    let issued = Arc::new(Mutex::new(0));
    Mock::http(move |request| {
        let reply = |status: u16, body: serde_json::Value| {
            let response = Response::builder().header("content-type", "application/json");
            response.status(status).body(body.to_string().into()).unwrap()
        };
        if request.uri() == "/realm/.well-known/openid-configuration" {
            let host = request.headers()["host"].to_str().unwrap();
            return reply(200, json!({ "token_endpoint": format!("http://{host}/token") }));
        }
        let (form, mut issued) = (String::from_utf8_lossy(request.body()), issued.lock());
        let mut fields: Vec<_> = form.split('&').collect();
        fields.sort_unstable();
        let grant = format!("grant_type=refresh_token&refresh_token=secret-{issued}");
        if fields.join("&") != format!("client_id=me&client_secret=a%26b&{grant}") {
            return reply(400, json!({ "error": "invalid_grant", "error_description": form }));
        }
        *issued += 1;
        let (id, refresh) = (&id_tokens[*issued - 1], format!("secret-{issued}"));
        reply(200, json!({ "access_token": "unused", "id_token": id, "refresh_token": refresh }))
    })
    .await
}

fn kubeconfig(scene: &Scene, issuer: &Mock, id_token: &str, refresh_token: &str) -> Kubeconfig {
    let config = json!({
        "idp-issuer-url": format!("http://{}/realm/", issuer.address),
        "client-id": "me",
        "client-secret": "a&b",
        "id-token": id_token,
        "refresh-token": refresh_token,
    });
    scene.kubeconfig().user(json!({ "auth-provider": { "name": "oidc", "config": config } }))
}

fn expired(number: u8) -> String {
    format!("e30.{}.x{number}", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#))
}

#[tokio::test]
async fn an_expired_or_rejected_id_token_is_refreshed_with_the_newest_refresh_token() {
    let scene = Scene::new().await;
    let good = scene.account.token().await.unwrap().expose().to_owned();
    let issuer = issuer(vec!["unknown".to_owned(), good]).await;
    let vault = scene.vault(kubeconfig(&scene, &issuer, &expired(0), "secret-0")).await;
    assert_eq!(whoami(&vault).await.unwrap(), scene.account.username());
    assert_eq!(vault.status().generation, 2);
}

#[tokio::test]
async fn a_good_id_token_needs_no_issuer_and_a_refusal_quotes_no_secret() {
    let scene = Scene::new().await;
    let (good, issuer) = (scene.account.token().await.unwrap(), issuer(Vec::new()).await);
    let vault = scene.vault(kubeconfig(&scene, &issuer, good.expose(), "secret-9")).await;
    assert_eq!(whoami(&vault).await.unwrap(), scene.account.username());

    let builder = scene.builder(kubeconfig(&scene, &issuer, "", "secret-9"));
    let error = builder.connect().await.unwrap_err().to_string();
    assert!(error.contains("invalid_grant") && !error.contains("secret-9"), "{error}");
}

#[tokio::test]
async fn the_vault_and_kubectl_take_turns_at_a_refresh_token_that_rotates() {
    let bench = Bench::new().await;
    let (scene, good) = (&bench.scene, &bench.token);
    let other = scene.service_account(&scene.namespace, "other").await.unwrap();
    let others = other.token().await.unwrap().expose().to_owned();
    let issuer = issuer(vec![expired(1), good.clone(), others]).await;
    let text = |id: &str, refresh| {
        let text = kubeconfig(scene, &issuer, id, refresh).to_yaml().unwrap();
        format!("# My notes.\n{text}unknown: kept\n")
    };
    let file = scene.write("real", text(&expired(0), "secret-0"));
    fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
    symlink(&file, scene.path("link")).unwrap();
    let files = [scene.write("first", "users: [{name: another}]"), scene.path("link")];
    let env = vec![("KUBECONFIG", std::env::join_paths(files).unwrap())];

    let vault = bench.vault(&env).await.unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), text(&expired(1), "secret-1"));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert!(scene.path("link").is_symlink() && !scene.path("link.lock").exists());

    assert_eq!(bench.kubectl(&env).await, Ok(scene.account.username()));
    until("kubectl's token is in use", async || vault.status().generation == 2).await;
    vault.relogin();
    until("the vault refreshes", async || vault.status().generation == 3).await;
    assert_eq!(bench.kubectl(&env).await, Ok(other.username()));
}

#[tokio::test]
async fn while_kubectl_holds_its_lock_the_new_tokens_wait_in_memory() {
    let scene = Scene::new().await;
    let good = scene.account.token().await.unwrap().expose().to_owned();
    let issuer = issuer(vec![good]).await;
    let lock = scene.write("kubeconfig.lock", "");
    let vault = scene.vault(kubeconfig(&scene, &issuer, "", "secret-0")).await;
    assert_eq!(whoami(&vault).await.unwrap(), scene.account.username());
    let holds = |token| fs::read_to_string(scene.path("kubeconfig")).unwrap().contains(token);
    assert!(holds("secret-0"));

    fs::remove_file(lock).unwrap();
    until("the tokens are saved", async || holds("secret-1")).await;
    assert_eq!(vault.status().generation, 1);
}
