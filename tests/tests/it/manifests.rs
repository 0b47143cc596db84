//! `manifests` prints what an operator needs and no more, and `check` tells what is missing.

use hearken_tests::{Installed, Lab, Launch, Result, eventually};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use serde_json::{Value, json};

/// Each rule, as `place resource: verbs`, where the place is `home`, a namespace or `cluster`.
fn rules<'a>(lab: &Lab, objects: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    let mut all = Vec::new();
    for role in objects {
        let place = role["metadata"]["namespace"].as_str().unwrap_or("cluster");
        let place = if place == lab.namespace() { "home" } else { place };
        for rule in role["rules"].as_array().into_iter().flatten() {
            let words = |key: &str| {
                let words = rule[key].as_array().into_iter().flatten();
                Vec::from_iter(words.filter_map(Value::as_str)).join(" ")
            };
            let on = format!("{} {}", words("resources"), words("resourceNames"));
            all.push(format!("{place} {}: {}", on.trim(), words("verbs")));
        }
    }
    all
}

fn granted(lab: &Lab, installed: &Installed<'_>) -> Vec<String> {
    rules(lab, [installed.objects("ClusterRole"), installed.objects("Role")].concat())
}

async fn printed(launch: Launch) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(&launch.stdout().await?)?)
}

fn the<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).expect(kind)
}

fn container(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["containers"][0]
}

async fn refusal(launch: Launch) -> Result<String> {
    let output = launch.output().await?;
    assert!(!output.status.success(), "{output:?}");
    Ok(String::from_utf8([output.stdout, output.stderr].concat())?)
}

/// Takes a Widget through its life under the printed RBAC, and removes each rule in turn.
async fn expect_exactly(args: &[&str], expected: &[&str]) -> Result<()> {
    let lab = Lab::start().await?;
    let installed = lab.install(&lab.operator().args(args)).await?;
    assert_eq!(granted(&lab, &installed), expected);

    let (operator, widgets) = (installed.launch().start().await?, lab.widgets());
    for (handler, size) in [("create", 1), ("update", 2)] {
        match size {
            1 => widgets.create("a", size).await?,
            _ => widgets.resize("a", size).await?,
        };
        operator.called(handler, "a", size).await?;
        if !args.contains(&"observe") {
            widgets.handled("a", size).await?;
        }
    }
    widgets.delete("a").await?;
    operator.called("delete", "a", None).await?;
    widgets.gone("a").await?;
    operator.ready().await?;
    operator.stop().await?;
    assert!(!operator.log().concat().contains("forbidden"), "{:#?}", operator.log());

    assert_eq!(installed.check_each_rule().await?, expected.len());
    Ok(())
}

const LEASES: &str = "home leases: create get list update watch";
const PAUSE: &str = "home leases lab.example.com-shard-pause: list update watch";
const WRITER: [&str; 3] =
    ["home events: create", "home widgets: list patch watch", "home widgets/status: patch"];

#[tokio::test]
async fn handlers_run_under_exactly_the_printed_rbac() -> Result<()> {
    let expected = [&["home secrets: list patch watch", LEASES][..], &WRITER].concat();
    expect_exactly(&["--secrets"], &expected).await
}

#[tokio::test]
async fn a_sharded_reconciler_runs_under_exactly_the_printed_rbac() -> Result<()> {
    let expected = [&["home leases: create delete get list update watch"][..], &WRITER].concat();
    expect_exactly(&["--style", "reconcile", "--shards", "2"], &expected).await
}

#[tokio::test]
async fn an_observer_runs_under_exactly_the_printed_rbac() -> Result<()> {
    expect_exactly(&["--style", "observe"], &["home widgets: list watch"]).await
}

#[tokio::test]
async fn children_stores_and_declared_rights_are_granted() -> Result<()> {
    let lab = Lab::start().await?;
    let installed = lab.install(&lab.scenario("assorted")).await?;
    let own = [
        "cluster namespaces: list watch",
        "home configmaps: create delete list patch watch",
        "home secrets licence: get",
    ];
    let mut expected = [own, WRITER].concat();
    expected.insert(5, "home widgets/finalizers: update");
    expected.insert(3, PAUSE);
    assert_eq!(granted(&lab, &installed), expected);

    let _operator = installed.launch().start().await?;
    let maps = Api::<ConfigMap>::namespaced(lab.client(), lab.namespace());
    lab.widgets().create("a", 1).await?;
    eventually("the child is made", || async { Ok(maps.get_opt("a").await?) }).await?;
    lab.widgets().resize("a", 0).await?;
    let pruned = || async { Ok(maps.get_opt("a").await?.is_none().then_some(())) };
    eventually("the child is pruned", pruned).await?;

    lab.widgets().create_from("b", json!({ "spec": { "size": 1, "behave": "refuse" } })).await?;
    let events = ["get", "events", "-n", lab.namespace(), "-o", "name"];
    let posted = || async { Ok(lab.kubectl(&events).await?.contains("event/").then_some(())) };
    eventually("an Event is posted", posted).await?;
    installed.check_each_rule().await.map(drop)
}

#[tokio::test]
async fn only_a_scope_that_is_not_literal_takes_cluster_wide_rights() -> Result<()> {
    let lab = Lab::start().await?;
    let observer = lab.operator().without_namespace().args(["--style=observe", "manifests"]);
    let follows = ["cluster namespaces: list watch", "cluster widgets: list watch"];
    for (flag, expected) in [
        ("--namespace=b,a", &["a widgets: list watch", "b widgets: list watch"][..]),
        ("--install-namespace=c", &["c widgets: list watch"]),
        ("-A", &["cluster widgets: list watch"]),
        ("--namespace=team-*", &follows),
        ("--namespace-selector=team", &follows),
    ] {
        assert_eq!(rules(&lab, &printed(observer.clone().arg(flag)).await?), expected, "{flag}");
    }
    Ok(())
}

#[tokio::test]
async fn the_deployment_gets_flags_from_either_side_of_the_command_and_from_variables() -> Result<()>
{
    let lab = Lab::start().await?;
    let launch = (lab.operator().without_namespace().env("KUBECONFIG", "absent"))
        .env("HEARKEN_NAMESPACE", "shop")
        .env("HEARKEN_STANDALONE", "1")
        .env("HEARKEN_IMAGE", "widgets:1")
        .args(["--secrets", "-v", "--context", "mine", "manifests", "--style", "reconcile"])
        .args(["--liveness", "http://127.0.0.1:81/healthz", "--install-namespace", "operators"]);
    let objects = printed(launch.clone()).await?;
    assert_eq!(the(&objects, "CustomResourceDefinition")["spec"]["names"]["kind"], "Widget");

    let deployment = the(&objects, "Deployment");
    let ours = ["--liveness=http://[::]:81/healthz", "--namespace=shop", "--standalone"];
    let rest = ["--verbose", "--secrets", "--style", "reconcile"];
    assert_eq!(container(deployment)["args"], json!([&ours[..], &rest].concat()));
    assert_eq!(container(deployment)["image"], "widgets:1");
    assert_eq!(container(deployment)["ports"][0]["containerPort"], 81);
    assert_eq!(container(deployment)["readinessProbe"]["httpGet"]["path"], "/readyz");
    assert_eq!(deployment["metadata"]["namespace"], "operators");
    assert_eq!(deployment["spec"]["strategy"]["type"], "Recreate");
    assert_eq!(deployment["spec"]["template"]["spec"]["terminationGracePeriodSeconds"], 30);

    assert!(refusal(launch.arg("--replicas=2")).await?.contains("only one replica"));
    let bad = lab.operator().args(["manifests", "--install-namespace", "a b"]);
    assert!(refusal(bad).await?.contains("\"a b\""));
    Ok(())
}

#[tokio::test]
async fn text_reaches_the_cluster_as_text_in_a_pod_that_is_restricted() -> Result<()> {
    let lab = Lab::start().await?;
    let long = "a  b ".repeat(40);
    let texts = [
        "on",
        "n",
        "1e3",
        "0o7",
        "1_000",
        "0b1",
        "1:30",
        "~",
        "2026-01-01",
        "<<",
        "=",
        "*a",
        " a ",
        "a: #b",
        "a\n---\nkind: Secret\n",
        "\n a\r\n\t",
        "a\u{85}b\u{2028}c\u{feff}",
        "\"'\\",
        &long,
    ];
    // Each is the image, and then the value of a flag of the program's own.
    let mut yaml = String::new();
    for text in texts.iter().chain(&["$(HOME)"]) {
        let launch = lab.operator().args(["--trace", text, "manifests", "--image", text]);
        let printed = launch.stdout().await?;
        yaml.push_str(&printed[printed.find("---\napiVersion: apps/v1").unwrap()..]);
    }
    let file = lab.dir().join("deployments.yaml");
    std::fs::write(&file, yaml)?;
    let read = ["create", "--dry-run=client", "-o", "json", "-f", file.to_str().unwrap()];
    let read = lab.kubectl(&read).await?;
    let read: Vec<Value> =
        serde_json::Deserializer::from_str(&read).into_iter().collect::<Result<_, _>>()?;
    let got = read.iter().map(container).map(|one| json!([one["image"], one["args"][3]]));
    let expected = texts.iter().map(|text| json!([text, text]));
    let expected = expected.chain([json!(["$(HOME)", "$$(HOME)"])]);
    assert_eq!(Vec::from_iter(got), Vec::from_iter(expected));

    let policy = "pod-security.kubernetes.io/enforce=restricted";
    lab.kubectl(&["label", "namespace", lab.namespace(), policy]).await?;
    let installed = lab.install(&lab.operator()).await?;
    let spec = &installed.objects("Deployment")[0]["spec"]["template"]["spec"];
    let pod =
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "a" }, "spec": spec });
    lab.plane().apply(lab.namespace(), &pod).await?;
    Ok(())
}

#[tokio::test]
async fn a_kind_given_by_name_takes_a_cluster() -> Result<()> {
    let lab = Lab::start().await?;
    let launch = lab.scenario("named").arg("manifests");
    let expected = ["home configmaps: list patch watch", PAUSE, "home events: create"];
    assert_eq!(rules(&lab, &printed(launch.clone()).await?), expected);
    let said = refusal(launch.arg("--kubeconfig=absent")).await?;
    assert!(said.contains("cm is given by name, which takes a cluster"), "{said}");
    Ok(())
}

#[tokio::test]
async fn an_administrator_checks_for_the_service_account() -> Result<()> {
    let lab = Lab::builder().private(hearken_testkit::ControlPlane::builder()).without_crd();
    let lab = lab.start().await?;
    let admin = lab.operator().kubeconfig(lab.plane().kubeconfig()).arg("check");
    let said = refusal(admin.clone()).await?;
    assert!(said.contains("does not serve widgets.lab.example.com at v1"), "{said}");
    assert!(said.contains("1 kind(s), 0 rule(s)"), "{said}");
    let said = refusal(admin.clone().arg("--service-account")).await?;
    assert!(said.contains("- widgets/status") && said.contains("4 rule(s)"), "{said}");

    lab.install(&lab.operator()).await?;
    admin.clone().arg("--service-account").stdout().await?;
    assert!(refusal(admin.arg("--service-account=other")).await?.contains("4 rule(s)"));
    let said = refusal(lab.operator().args(["check", "--service-account"])).await?;
    assert!(said.contains("subjectaccessreviews"), "{said}");
    Ok(())
}

#[tokio::test]
async fn with_webhooks_a_pod_is_ready_when_its_webhook_server_is() -> Result<()> {
    let lab = Lab::start().await?;
    let installed = lab.install(&lab.scenario("policy")).await?;
    let deployment = installed.objects("Deployment")[0];
    assert_eq!(container(deployment)["readinessProbe"]["httpGet"]["path"], "/readyz/webhook");
    let service = &installed.objects("Service")[0]["spec"];
    assert_eq!(service["selector"], deployment["spec"]["template"]["metadata"]["labels"]);
    assert_eq!(
        service["ports"][0]["targetPort"],
        container(deployment)["ports"][1]["containerPort"]
    );
    installed.check_each_rule().await.map(drop)
}

#[tokio::test]
async fn a_standby_serves_webhooks_whatever_its_watches_do_until_they_are_released() -> Result<()> {
    let lab = Lab::start().await?;
    let leader = lab.operator().start().await?;
    lab.widgets().create("a", 1).await?;
    leader.called("create", "a", 1).await?;

    let launch = lab.program("scenario-operator").args(["policy", "--explain"]);
    let launch = launch.env("WEBHOOKS", lab.namespace());
    let installed = lab.install(&launch).await?;
    let standby = installed.launch().start().await?;
    let page = standby.probes().get("/explain/widget/a").await?.body;
    let holder = ["get", "leases", "-n", lab.namespace(), "-o=jsonpath={..holderIdentity}"];
    let holder = lab.kubectl(&holder).await?;
    assert!(page.contains(&format!("another replica, {holder:?}")), "{page}");

    let maps = Api::<ConfigMap>::namespaced(lab.client(), lab.namespace());
    let bad: ConfigMap = serde_json::from_value(json!({ "metadata": { "name": "bad" } }))?;
    let trial = kube::api::PostParams { dry_run: true, field_manager: None };
    let is_denied = || async {
        let created = maps.create(&trial, &bad).await;
        Ok(created.is_err_and(|error| error.to_string().contains("a bad name")).then_some(()))
    };
    eventually("the API server asks the standby", is_denied).await?;
    let secrets = Api::<Secret>::namespaced(lab.client(), lab.namespace());
    secrets.get(&format!("{}-example-com-webhook-tls", lab.namespace())).await?;

    let role = installed.objects("Role")[0];
    let rules = role["rules"].as_array().unwrap().iter();
    installed.set_rules(role, rules.filter(|rule| rule["resources"][0] != "widgets")).await?;
    standby.unready(&["widgets"]).await?;
    standby.probes().expect("/readyz/webhook").await?;
    assert!(is_denied().await?.is_some());

    standby.stop().await?;
    leader.stop().await?;
    let admin = launch.kubeconfig(lab.plane().kubeconfig()).arg("release");
    assert!(admin.clone().arg("--dry-run").stdout().await?.contains("would delete"));
    assert!(admin.clone().stdout().await?.contains("deleted"));
    assert!(!admin.stdout().await?.contains("deleted"));
    let admitted = || async { Ok(maps.create(&trial, &bad).await.ok()) };
    eventually("the API server asks nobody", admitted).await.map(drop)
}
