//! Logging in again: after a 401, a changed file or a hint, and across sources.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use futures::future::join_all;
use hearken_testkit::{Fault, Matcher};
use hearken_vault::{Credentials, Source, TroubleKind};
use serde_json::json;

use crate::support::*;

/// A login function that gives the token in the scene's `token` file.
fn function(scene: &Scene) -> Source {
    let (config, file) = (scene.config(), scene.path("token"));
    Source::login(move || {
        let (config, file) = (config.clone(), file.clone());
        async move { Ok(Credentials::new(config).token(std::fs::read_to_string(file)?)) }
    })
}

async fn replace_and_revoke(source: &str) {
    let scene = Scene::new().await;
    let (old, new) = (scene.account.token().await.unwrap(), scene.account.token().await.unwrap());
    let provide = |token: &str| {
        scene.write("token", token);
        scene.write("credential", exec_credential(json!({ "token": token })));
        scene.write("inline", scene.kubeconfig().token(token).to_yaml().unwrap());
    };
    provide(old.expose());
    let builder = match source {
        "file" => scene.builder(scene.kubeconfig().token_file(scene.path("token"))),
        "kubeconfig" => isolated().source(Source::kubeconfig(scene.path("inline"))),
        "plugin" => scene.builder(scene.plugin("cat credential")),
        _ => isolated().source(function(&scene)),
    };
    let vault = builder.connect().await.unwrap();
    let watch = scene.watch(&vault).await;
    old.revoke().await.unwrap();
    provide(new.expose());

    let (maps, params) = (scene.maps(&vault), Default::default());
    let objects: Vec<_> = (0..50).map(|index| map(&format!("map-{index}"))).collect();
    for created in soon(join_all(objects.iter().map(|map| maps.create(&params, map)))).await {
        created.unwrap_or_else(|error| panic!("{source}: {error}"));
    }
    ends_cleanly(watch).await;
    let status = vault.status();
    assert_eq!((logins(&vault), status.generation), (2, 2), "{source}");
    assert!(status.trouble.is_none() && status.expires_at.is_some(), "{source}: {status:?}");
    if source == "plugin" {
        assert_eq!(scene.plugin_runs(), 2);
    }
}

#[tokio::test]
async fn fifty_requests_share_one_login_and_watches_move_over() {
    // Side by side, since each revocation takes the server ten seconds.
    join_all(["file", "kubeconfig", "plugin", "function"].map(replace_and_revoke)).await;
}

#[tokio::test]
async fn a_service_account_token_is_followed_with_no_request_to_prompt_it() {
    let scene = Scene::new().await;
    scene.write("ca.crt", scene.ca_pem());
    scene.write("namespace", format!("{}\n", scene.namespace));
    scene.write("token", scene.account.token().await.unwrap().expose());
    let port = scene.address().port().to_string();
    let pod = [("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", &port)];
    let source = Source::infer().service_account_dir(scene.path(""));
    let vault = isolated().environment(pod).source(source).connect().await.unwrap();
    assert_eq!(vault.client().default_namespace(), scene.namespace);
    let watch = scene.watch(&vault).await;

    scene.write("token", "");
    until("the empty file is noticed", async || vault.status().trouble.is_some()).await;
    assert_eq!(whoami(&vault).await.unwrap(), scene.account.username());

    let other = scene.service_account(&scene.namespace, "other").await.unwrap();
    scene.write("token", other.token().await.unwrap().expose());
    ends_cleanly(watch).await;
    assert_eq!(whoami(&vault).await.unwrap(), other.username());
    assert!(vault.status().trouble.is_none());
}

#[tokio::test]
async fn a_user_that_vanishes_from_the_kubeconfig_keeps_its_credentials() {
    let scene = Scene::new().await;
    let vault = scene.vault(scene.kubeconfig()).await;
    let (before, mut cut) = (whoami(&vault).await.unwrap(), scene.kubeconfig().to_json());
    cut["users"] = json!([]);
    scene.write("kubeconfig", cut.to_string());
    until("the file is read again", async || vault.status().trouble.is_some()).await;
    assert!(vault.status().trouble.unwrap().to_string().contains("no user is named"));
    assert_eq!(whoami(&vault).await.unwrap(), before);
}

#[tokio::test]
async fn a_late_401_does_not_evict_the_newer_generation() {
    let scene = Scene::new().await;
    let balancer = scene.balancer().await.unwrap();
    let file = scene.write("token", "unknown");
    let vault = scene.vault(scene.kubeconfig().server(balancer.url()).token_file(file)).await;
    let held = balancer.inject(Matcher::any().token("unknown"), Fault::delay_request(PATIENCE));
    let (user, ()) = tokio::join!(whoami(&vault), async {
        held.wait_for_hits(1).await.unwrap();
        scene.write("token", scene.account.token().await.unwrap().expose());
        until("the new token is in use", async || vault.status().generation == 2).await;
        held.lift();
    });
    assert_eq!(user.unwrap(), scene.account.username());
    let statuses: Vec<_> = balancer.requests().iter().map(|request| request.status()).collect();
    assert_eq!(statuses, [Some(401), Some(201)]);
    assert_eq!(logins(&vault), 2);
}

#[tokio::test]
async fn a_lasting_401_reaches_the_caller_and_the_same_token_works_afterwards() {
    let scene = Scene::new().await;
    let balancer = scene.balancer().await.unwrap();
    scene.write("credential", exec_credential(json!({ "token": scene.admin_token() })));
    let vault = scene.vault(scene.plugin("cat credential").server(balancer.url())).await;
    let rule = balancer.inject(Matcher::any(), Fault::api_status(401));
    let began = Instant::now();
    assert_eq!(code(whoami(&vault).await), 401);
    assert!(rule.hits() <= 2, "at most one replay");
    let first = vault.status().trouble.unwrap();
    for _ in 0..100 {
        assert_eq!(code(whoami(&vault).await), 401);
    }
    let last = vault.status().trouble.unwrap();
    assert_eq!((last.kind, last.since), (TroubleKind::Unauthorized, first.since));
    assert!(scene.plugin_runs() as u64 <= 5 + began.elapsed().as_secs());

    rule.lift();
    whoami(&vault).await.unwrap();
    assert!(vault.status().trouble.is_none());
    assert_eq!(vault.status().generation, 1);
}

#[tokio::test]
async fn a_lesser_source_stands_in_until_the_preferred_one_works() {
    let scene = Scene::new().await;
    let preferred = function(&scene).priority(1).name("broker");
    let vault = scene.builder(scene.kubeconfig()).source(preferred).connect().await.unwrap();
    let status = vault.status();
    assert_eq!(status.source, "kubeconfig");
    assert!(status.trouble.unwrap().to_string().contains("broker"));

    scene.write("token", "unknown");
    until("the broker is tried", async || vault.status().sources[0].logins > 0).await;
    until("the kubeconfig takes over again", async || whoami(&vault).await.is_ok()).await;

    scene.write("token", scene.account.token().await.unwrap().expose());
    let account = Some(scene.account.username());
    until("the broker is back", async || whoami(&vault).await.ok() == account).await;
    assert_eq!(vault.status().source, "broker");
}

#[tokio::test]
async fn hints_share_a_login_and_a_panic_in_it_is_only_a_failure() {
    let scene = Scene::new().await;
    let (config, calls) = (scene.config(), Arc::new(AtomicUsize::new(0)));
    let source = Source::login(move || {
        let (config, call) = (config.clone(), calls.fetch_add(1, SeqCst));
        async move { if call == 1 { panic!("a bug in the login function") } else { Ok(config) } }
    });
    let vault = isolated().source(source).connect().await.unwrap();
    (0..100).for_each(|_| vault.relogin());
    until("a login succeeds", async || logins(&vault) == 2).await;
    tokio::time::sleep(Duration::from_millis(300)).await;
    let status = vault.status();
    assert_eq!((logins(&vault), status.sources[0].failures, status.generation), (2, 1, 1));
}
