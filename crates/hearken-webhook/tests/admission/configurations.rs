use std::{collections::BTreeMap, net::Ipv6Addr, time::Duration};

use hearken_webhook::{Address, Mutate, Mutation, Rule, SelfSigned, Webhooks};
use k8s_openapi::api::{
    admissionregistration::v1::MutatingWebhookConfiguration, core::v1::ConfigMap,
    rbac::v1::PolicyRule,
};
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::{INTERVAL, Replica, Scene, eventually};

fn first_id(configuration: &Value) -> &str {
    let name = configuration["webhooks"][0]["name"].as_str().unwrap_or_default();
    name.split('.').next().unwrap()
}

fn idle(scene: &Scene) -> Mutate<ConfigMap> {
    Mutate::new("idle", |_| async { Ok(Mutation::none()) }).namespace_labels(scene.here())
}

/// A client of a new account that has these rules and no others.
async fn limited(scene: &Scene, account: &str, rules: &[Rule]) -> Client {
    let identity = scene.plane.service_account(&scene.namespace, account).await.unwrap();
    for (index, rule) in rules.iter().enumerate() {
        let kind = if rule.namespace.is_some() { "Role" } else { "ClusterRole" };
        let (group, name) =
            ("rbac.authorization.k8s.io", format!("{}-{account}-{index}", scene.name));
        let mut role = json!({ "apiVersion": format!("{group}/v1"), "kind": kind,
                               "metadata": { "name": name, "namespace": rule.namespace } });
        let mut binding = role.clone();
        role["rules"] = json!([PolicyRule::from(rule.clone())]);
        binding["kind"] = format!("{kind}Binding").into();
        binding["roleRef"] = json!({ "apiGroup": group, "kind": kind, "name": name });
        binding["subjects"] = json!([{ "kind": "User", "name": identity.username() }]);
        for object in [role, binding] {
            scene.plane.apply(&scene.namespace, &object).await.unwrap();
        }
    }
    let token = identity.token().await.unwrap();
    scene.plane.kubeconfig().token(token.expose()).client().await.unwrap()
}

fn rules(scene: &Scene, webhooks: &Webhooks) -> Vec<Rule> {
    webhooks.installation(&scene.namespace, &BTreeMap::new()).rules
}

#[tokio::test]
async fn drift_is_repaired_and_a_stop_removes_nothing() {
    let scene = Scene::new().await;
    let replica = scene.start(scene.webhooks().on(scene.guard("guard"))).await;
    let good = scene.configuration().await["webhooks"].clone();

    let mut bad = good.clone();
    bad[0]["failurePolicy"] = "Ignore".into();
    bad[0]["clientConfig"]["caBundle"] = Value::Null;
    let patch = Patch::Merge(json!({ "webhooks": bad }));
    scene.configurations().patch(&scene.name, &PatchParams::default(), &patch).await.unwrap();
    eventually(async || scene.configuration().await["webhooks"] == good).await;
    scene.configurations().delete(&scene.name, &DeleteParams::default()).await.unwrap();
    eventually(async || scene.configuration().await["webhooks"] == good).await;

    let before = scene.configuration().await;
    replica.stop().await;
    assert_eq!(scene.configuration().await, before);
}

#[tokio::test]
async fn a_settled_replica_only_reads() {
    let scene = Scene::new().await;
    let balancer = scene.plane.balancer().await.unwrap();
    let client = scene.plane.kubeconfig().server(balancer.url()).client().await.unwrap();
    let guard = scene.guard("guard").match_condition("always", "true").subresources(["", "status"]);
    let webhooks = scene.webhooks().on(guard).on(idle(&scene).reinvoke_if_needed());
    let replica = Replica::spawn(webhooks.bind().await.unwrap(), client);
    replica.ready().await;
    balancer.take_requests();
    eventually(async || balancer.requests().len() >= 12).await;
    assert!(balancer.requests().iter().all(|request| request.method() == "GET"));
}

#[tokio::test]
async fn the_old_version_yields_to_the_new_and_takes_over_if_that_goes() {
    let scene = Scene::new().await;
    let mutating = Api::<MutatingWebhookConfiguration>::all(scene.client.clone());
    let mutators =
        async || mutating.get(&scene.name).await.unwrap().webhooks.iter().flatten().count();
    // The old version is the slower, so a stall of the new one is not taken for its death.
    let old_version = scene.webhooks().check_interval(INTERVAL * 3).on(scene.guard("old"));
    let old_version = old_version.on(idle(&scene));
    let old = scene.start(old_version).await;
    let new_version = scene.webhooks().on(scene.guard("new"));
    let new = scene.start(new_version.clone()).await;

    // Long enough for a challenge and its answer.
    let generation = scene.configuration().await["metadata"]["generation"].clone();
    sleep(INTERVAL * 3 * 14).await;
    let configuration = scene.configuration().await;
    assert_eq!((first_id(&configuration), mutators().await), ("new", 0));
    assert_eq!(configuration["metadata"]["generation"], generation);

    new.stop().await;
    eventually(async || first_id(&scene.configuration().await) == "old" && mutators().await == 1)
        .await;

    let _new = scene.start(new_version).await;
    old.stop().await;
    assert_eq!(first_id(&scene.configuration().await), "new");
    scene.guarded().await;
}

#[tokio::test]
async fn it_runs_renews_and_uninstalls_under_exactly_its_rules() {
    let scene = Scene::new().await;
    let renewal =
        SelfSigned::new("tls").overlap(Duration::from_secs(1)).renew_after(Duration::from_secs(2));
    let webhooks = scene.webhooks().certificates(renewal).on(scene.guard("guard")).on(idle(&scene));
    let installation = webhooks.installation("elsewhere", &BTreeMap::new());
    // While it is alone it needs no right to its second name.
    let mut rules = installation.rules.clone();
    rules.retain(|rule| !rule.name.ends_with(&scene.namespace));
    let client = limited(&scene, "operator", &rules).await;
    let replica = Replica::spawn(webhooks.clone().bind().await.unwrap(), client.clone());
    replica.ready().await;
    let expiry = replica.server.status().certificate_expires_at;
    eventually(async || replica.server.status().certificate_expires_at > expiry).await;
    scene.guarded().await;
    assert_eq!(replica.server.status().trouble, None);
    replica.stop().await;

    let error = webhooks.uninstall(&client, false).await.unwrap_err().to_string();
    assert!(error.contains("grant list"), "{error}");
    let owner = limited(&scene, "owner", &installation.uninstall_rules).await;
    eventually(async || webhooks.uninstall(&owner, true).await.is_ok()).await;
    assert_eq!(webhooks.uninstall(&owner, false).await.unwrap().len(), 2);
    assert!(scene.configuration().await.is_null());
    assert!(webhooks.uninstall(&owner, false).await.unwrap().is_empty());
}

#[tokio::test]
async fn each_verb_is_needed_and_its_lack_is_named() {
    let lacks = [0, 3].into_iter().flat_map(|rule| ["get", "create", "patch"].map(|v| (rule, v)));
    futures::future::join_all(lacks.map(async |(rule, verb)| {
        let scene = Scene::new().await;
        let webhooks = scene.webhooks().on(scene.guard("guard"));
        let mut rules = rules(&scene, &webhooks);
        rules[rule].verbs.retain(|kept| kept != verb);
        let client = limited(&scene, "operator", &rules).await;
        let replica = Replica::spawn(webhooks.bind().await.unwrap(), client);
        let resource = &rules[rule].resource;
        let named = |cause: String| cause.contains(resource) && cause.contains(verb);
        eventually(async || replica.server.status().trouble.is_some_and(|t| named(t.to_string())))
            .await;
        sleep(INTERVAL * 5).await;
        assert!(replica.server.status().not_ready.is_some_and(named), "{verb} {resource}");
    }))
    .await;
}

#[tokio::test]
async fn configurations_from_the_manifests_get_only_the_ca() {
    let scene = Scene::new().await;
    let webhooks = scene.webhooks().manage_configurations(false).on(scene.guard("guard"));
    let client = limited(&scene, "operator", &rules(&scene, &webhooks)).await;
    let replica = Replica::spawn(webhooks.clone().bind().await.unwrap(), client);
    replica.troubled("does not exist; apply it").await;

    let url = Address::url(format!("https://{}", replica.server.local_addr()));
    let mut installation = webhooks.address(url).installation("", &BTreeMap::new());
    installation.configurations[0]["webhooks"][0]["timeoutSeconds"] = 29.into();
    scene.plane.apply("", &installation.configurations[0]).await.unwrap();
    scene.guarded().await;
    assert_eq!(scene.configuration().await["webhooks"][0]["timeoutSeconds"], 29);
}

#[tokio::test]
async fn the_api_server_reaches_one_port_over_ipv4_and_ipv6() {
    for host in ["127.0.0.1", "[::1]"] {
        let scene = Scene::new().await;
        let webhooks = scene.webhooks().listen((Ipv6Addr::UNSPECIFIED, 0));
        let webhooks = webhooks.address(Address::url(format!("https://{host}:0")));
        let _replica = scene.start(webhooks.on(scene.guard("guard"))).await;
        scene.guarded().await;
    }
}

#[tokio::test]
async fn the_service_the_configuration_and_the_certificate_agree() {
    let scene = Scene::new().await;
    // The condition keeps the API server from ever calling the Service, which has no Pods.
    let guard = scene.guard("guard").match_condition("never", "false");
    let webhooks = scene.webhooks().address(Address::service("hooks")).on(guard);
    let labels = BTreeMap::from([("app".into(), "hooks".into())]);
    let service = webhooks.clone().listen(([127, 0, 0, 1], 9443)).installation("", &labels).service;
    let service = scene.plane.apply("", &service.unwrap()).await.unwrap();
    assert_eq!(service["spec"]["ports"][0]["targetPort"], 9443);
    let _replica = scene.start(webhooks).await;

    let expected = json!({ "name": "hooks", "namespace": scene.namespace, "path": "/validate/guard",
                           "port": service["spec"]["ports"][0]["port"] });
    assert_eq!(scene.configuration().await["webhooks"][0]["clientConfig"]["service"], expected);
    let data = scene.secrets().get("tls").await.unwrap().data.unwrap();
    let (_, pem) = x509_parser::pem::parse_x509_pem(&data["tls.crt"].0).unwrap();
    let names = format!("{:?}", pem.parse_x509().unwrap().subject_alternative_name());
    assert!(names.contains(&format!("\"hooks.{}.svc\"", scene.namespace)), "{names}");
}
