//! Plugins, certificates and roots.

use std::time::{Duration, SystemTime};

use hearken_testkit::ClientCertificate;
use hearken_vault::{ErrorKind, TroubleKind};
use serde_json::json;

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);
/// Leaves a grandchild, as a shell wrapper around a real plugin would.
const HANG: &str = "sleep 300 & echo $! > pid.new; mv pid.new pid; wait";

fn printed(certificate: &ClientCertificate) -> String {
    let (certificate, key) = (certificate.certificate_pem(), certificate.key_pem());
    exec_credential(json!({ "clientCertificateData": certificate, "clientKeyData": key }))
}

#[tokio::test]
async fn a_short_lived_certificate_is_renewed_in_time_though_the_plugin_hangs_once() {
    let scene = Scene::new().await;
    let first = scene.client_certificate(&scene.account.username(), HOUR / 120).unwrap();
    scene.write("credential", printed(&first));
    let script = format!("if [ -e hang ]; then rm hang; {HANG}; fi; cat credential");
    let vault = scene.builder(scene.plugin(&script)).environment(IN_A_POD).connect().await.unwrap();
    scene.write("hang", "");
    scene.write("credential", printed(&scene.client_certificate("second", HOUR).unwrap()));

    ends_cleanly(scene.watch(&vault).await).await;
    assert!(SystemTime::now() < first.expires_at());
    assert_eq!(whoami(&vault).await.unwrap(), "second");
    assert_eq!((scene.plugin_runs(), vault.status().sources[0].failures), (3, 1));
    until("the hung plugin is dead", async || !is_running(&scene.path("pid"))).await;
}

#[tokio::test]
async fn dropping_the_vault_kills_a_running_plugin() {
    let scene = Scene::new().await;
    scene.write("credential", exec_credential(json!({ "token": "any" })));
    let builder = scene.builder(scene.plugin(&format!(
        "if [ -e credential ]; then cat credential; rm credential; else {HANG}; fi"
    )));
    let vault = builder.environment(IN_A_POD).login_timeout(HOUR).connect().await.unwrap();
    vault.relogin();
    until("the plugin hangs", async || scene.path("pid").exists()).await;
    assert!(is_running(&scene.path("pid")));
    drop(vault);
    until("the plugin is dead", async || !is_running(&scene.path("pid"))).await;
}

#[tokio::test]
async fn a_bad_plugin_gives_one_clear_error() {
    let scene = Scene::new().await;
    for (script, expected) in [
        ("yes hunter2", "printed more than 1 MiB"),
        ("echo hunter2", "output: expected a mapping"),
        ("echo hunter2; exit 3", "exit status: 3"),
    ] {
        let error = scene.builder(scene.plugin(script)).connect().await.unwrap_err().to_string();
        assert!(error.contains(expected) && error.contains("users[0].user.exec"), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
    let builder =
        scene.builder(scene.plugin("exec sleep 300")).login_timeout(Duration::from_millis(300));
    assert_eq!(builder.connect().await.unwrap_err().kind(), ErrorKind::Timeout);
}

#[tokio::test]
async fn an_unrelated_edit_neither_runs_the_plugin_nor_follows_the_current_context() {
    let scene = Scene::new().await;
    let token = scene.account.token().await.unwrap();
    scene.write("credential", exec_credential(json!({ "token": token.expose() })));
    let vault = scene.vault(scene.plugin("cat credential")).await;
    let mut edited = scene.plugin("cat credential").to_json();
    edited["current-context"] = json!("production");
    scene.write("kubeconfig", edited.to_string());
    until("the file is read again", async || logins(&vault) == 2).await;
    assert_eq!((scene.plugin_runs(), vault.status().generation), (1, 1));
}

#[tokio::test]
async fn certificate_files_rotate_and_a_mismatched_pair_is_not_used() {
    let scene = Scene::new().await;
    let [old, new] = ["old", "new"].map(|user| scene.client_certificate(user, HOUR).unwrap());
    let certificate = scene.write("tls.crt", old.certificate_pem());
    let key = scene.write("tls.key", old.key_pem());
    let vault = scene.vault(scene.kubeconfig().client_certificate_files(certificate, key)).await;

    scene.write("tls.crt", new.certificate_pem());
    until("the mismatch is noticed", async || vault.status().trouble.is_some()).await;
    vault.retire_connections();
    assert_eq!(whoami(&vault).await.unwrap(), "old");

    scene.write("tls.key", new.key_pem());
    until("the new pair is in use", async || vault.status().generation == 2).await;
    assert_eq!(whoami(&vault).await.unwrap(), "new");
}

#[tokio::test]
async fn the_ca_file_is_followed_and_the_last_good_roots_outlast_a_broken_one() {
    let scene = Scene::new().await;
    let stranger = rcgen::generate_simple_self_signed(["stranger".to_owned()]).unwrap().cert.pem();
    let (ca, token) = (scene.write("ca.crt", &stranger), scene.write("token", scene.admin_token()));
    let vault = scene.vault(scene.kubeconfig().ca_file(ca).token_file(token)).await;
    assert_eq!(kind(whoami(&vault).await), ErrorKind::Connect);

    let bundle = stranger + &scene.ca_pem();
    for (name, broken) in [("empty", ""), ("cut", &bundle[..bundle.len() - 100])] {
        scene.write("ca.crt", &bundle);
        let works = async || vault.status().trouble.is_none() && whoami(&vault).await.is_ok();
        until("the bundle is in use", works).await;

        scene.write("ca.crt", broken);
        until("the broken file is noticed", async || vault.status().trouble.is_some()).await;
        assert_eq!(vault.status().trouble.unwrap().kind, TroubleKind::StaleRoots);
        // A new token means new connections, which only the kept roots can verify.
        let account = scene.service_account(&scene.namespace, name).await.unwrap();
        scene.write("token", account.token().await.unwrap().expose());
        until("the token rotates", async || whoami(&vault).await.unwrap() == account.username())
            .await;
    }
}
