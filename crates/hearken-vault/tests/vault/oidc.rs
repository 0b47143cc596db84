//! The `oidc` auth provider. The issuer hands out service account tokens, which the server knows.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hearken_testkit::Kubeconfig;
use http::Response;
use parking_lot::Mutex;
use serde_json::json;

use crate::{mocks::Mock, support::*};

/// Takes each refresh token `secret-N` once, and the client's secret only in the form.
async fn issuer(id_tokens: Vec<String>) -> Mock {
    let issued = Arc::new(Mutex::new(0));
    Mock::http(move |request| {
        let reply = |status: u16, body: serde_json::Value| {
            Response::builder().status(status).body(body.to_string().into()).unwrap()
        };
        if request.uri() == "/realm/.well-known/openid-configuration" {
            let host = request.headers()["host"].to_str().unwrap();
            return reply(200, json!({ "token_endpoint": format!("http://{host}/token") }));
        }
        let (form, mut issued) = (String::from_utf8_lossy(request.body()), issued.lock());
        let grant = format!("grant_type=refresh_token&refresh_token=secret-{issued}");
        if form != format!("{grant}&client_id=me&client_secret=a%26b") {
            return reply(400, json!({ "error": "invalid_grant", "error_description": form }));
        }
        *issued += 1;
        let (id, refresh) = (&id_tokens[*issued - 1], format!("secret-{issued}"));
        reply(200, json!({ "id_token": id, "refresh_token": refresh }))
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

#[tokio::test]
async fn an_expired_or_rejected_id_token_is_refreshed_with_the_newest_refresh_token() {
    let scene = Scene::new().await;
    let good = scene.account.token().await.unwrap().expose().to_owned();
    let issuer = issuer(vec!["unknown".to_owned(), good]).await;
    let expired = format!("e30.{}.x", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#));
    let vault = scene.vault(kubeconfig(&scene, &issuer, &expired, "secret-0")).await;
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
