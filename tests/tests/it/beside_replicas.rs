//! `release`, `--standalone` and `--take-over`, when they meet an operator that is deployed.

use std::sync::Arc;

use hearken::{Context, Create, Namespaces, Register as _, Registry};
use hearken_engine::Engine;
use hearken_testkit::{Fault, Matcher, Permission};
use hearken_tests::{Lab, Launch, Process, Result, Signal, Widget, eventually};
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Namespace, Secret},
};
use kube::{Api, ResourceExt as _};

/// Runs to its end, which must be a failure, and gives all that it printed.
async fn refusal(launch: Launch) -> Result<String> {
    let output = launch.output().await?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    assert!(!output.status.success(), "it succeeded:\n{text}");
    Ok(text)
}

async fn holder(lab: &Lab, namespace: &str) -> Result<String> {
    let leases = Api::<Lease>::namespaced(lab.client(), namespace);
    let read = || async {
        Ok(leases.get_opt("lab.example.com").await?.and_then(|it| it.spec?.holder_identity))
    };
    eventually("a replica leads", read).await
}

/// A leader that keeps its Leases in a namespace of its own, as a Pod does, and that namespace.
async fn deployed(lab: &Lab) -> Result<(Process, String)> {
    let home = lab.plane().namespace("operators").await?;
    let launch = lab.operator().kubeconfig(lab.plane().kubeconfig());
    Ok((launch.args(["--lease-namespace", &home]).start().await?, home))
}

async fn may_list_all_leases(lab: &Lab) -> Result<()> {
    let right = Permission::new("coordination.k8s.io", "leases", ["list"]);
    Ok(lab.account().grant_cluster([right]).await.map(drop)?)
}

async fn has_finalizer(lab: &Lab, name: &str) -> Result<bool> {
    Ok(lab.widgets().get(name).await?.is_some_and(|widget| !widget.finalizers().is_empty()))
}

#[tokio::test]
async fn release_refuses_beside_a_leader_and_skips_what_is_terminating() -> Result<()> {
    let lab = Lab::start().await?;
    may_list_all_leases(&lab).await?;
    let (leader, home) = deployed(&lab).await?;
    for name in ["living", "dying"] {
        lab.widgets().create(name, 1).await?;
        lab.widgets().handled(name, 1).await?;
    }
    let (release, identity) = (lab.operator().arg("release"), holder(&lab, &home).await?);
    let said = refusal(release.clone()).await?;
    assert!([&identity, &home, "--force"].iter().all(|word| said.contains(word)), "{said}");
    assert!(release.clone().arg("--dry-run").stdout().await?.contains("would refuse"));
    assert!(has_finalizer(&lab, "living").await?);

    // With `-n` forgotten it looks at a namespace that the leader does not serve, and says so.
    let other = lab.plane().namespace("other").await?;
    let elsewhere = release.clone().kubeconfig(lab.plane().kubeconfig().namespace(&other));
    let said = elsewhere.without_namespace().stdout().await?;
    let scope =
        format!("scope: widgets.lab.example.com in namespace {other}, the client's default");
    assert!(said.starts_with(&scope) && said.ends_with("released 0 object(s)\n"), "{said}");

    leader.stop().await?;
    lab.widgets().delete("dying").await?;
    let said = refusal(release.clone()).await?;
    let skipped = format!("skipped widgets.lab.example.com {}/dying", lab.namespace());
    assert!(said.contains(&skipped) && said.contains("released 1 object(s)"), "{said}");
    assert!(has_finalizer(&lab, "dying").await? && !has_finalizer(&lab, "living").await?);
    release.arg("--force").stdout().await?;
    assert!(lab.widgets().get("dying").await?.is_none());
    Ok(())
}

#[tokio::test]
async fn release_skips_an_object_that_is_deleted_under_its_hands() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let leader = lab.operator().start().await?;
    lab.widgets().create("a", 1).await?;
    lab.widgets().handled("a", 1).await?;
    leader.stop().await?;
    let writes = Matcher::write().resource("widgets");
    let held = lab.balancer().inject(writes, Fault::delay_request(hearken_tests::PATIENCE));
    let delete = async {
        held.wait_for_hits(1).await?;
        lab.widgets().delete("a").await?;
        held.lift();
        anyhow::Ok(())
    };
    let (said, ()) = tokio::try_join!(refusal(lab.operator().arg("release")), delete)?;
    assert!(said.contains("skipped 1 terminating"), "{said}");
    assert!(has_finalizer(&lab, "a").await?);
    Ok(())
}

#[tokio::test]
async fn release_needs_force_where_it_cannot_see_or_the_leader_runs() -> Result<()> {
    let rights = [Permission::new("lab.example.com", "*", ["*"])];
    let lab = Lab::builder().rights(rights).start().await?;
    let _leader = deployed(&lab).await?;
    lab.widgets().create("a", 1).await?;
    lab.widgets().handled("a", 1).await?;
    let release = lab.operator().arg("release");
    assert!(refusal(release.clone()).await?.contains("may not read its Leases"));
    may_list_all_leases(&lab).await?;
    assert!(release.arg("--force").stdout().await?.contains("released 1 object(s)"));
    Ok(())
}

#[tokio::test]
async fn standalone_refuses_beside_a_live_leader_that_it_can_see() -> Result<()> {
    let lab = Lab::start().await?;
    let (leader, home) = deployed(&lab).await?;
    let identity = holder(&lab, &home).await?;
    let standalone = lab.operator().standalone();
    let blind = standalone.start().await?;
    assert_eq!(blind.warnings(), [""; 0]);
    blind.stop().await?;

    may_list_all_leases(&lab).await?;
    lab.widgets().create("a", 1).await?;
    lab.widgets().handled("a", 1).await?;
    let said = refusal(standalone.clone()).await?;
    assert!(said.contains(&identity) && said.contains("--take-over"), "{said}");
    assert!(!said.contains(r#""handler""#), "it made a call: {said}");

    let other = lab.plane().namespace("other").await?;
    let elsewhere = standalone.clone().kubeconfig(lab.plane().kubeconfig().namespace(&other));
    elsewhere.without_namespace().start().await?.stop().await?;

    leader.signal(Signal::KILL)?;
    leader.exited().await?;
    standalone.start().await?.called("resume", "a", 1).await.map(drop)
}

#[tokio::test]
async fn take_over_finds_the_deployments_leases_or_asks_where_they_are() -> Result<()> {
    let lab = Lab::start().await?;
    let (leader, home) = deployed(&lab).await?;
    let laptop = lab.operator().arg("--take-over");
    assert!(refusal(laptop.clone()).await?.contains("--lease-namespace"));
    assert!(refusal(laptop.clone().standalone()).await?.contains("cannot take over"));

    // An earlier run without the flag has left a Lease in the laptop's default namespace.
    let earlier = lab.operator().start().await?;
    holder(&lab, lab.namespace()).await?;
    earlier.stop().await?;
    assert!(refusal(laptop.clone()).await?.contains("--lease-namespace"));
    may_list_all_leases(&lab).await?;
    lab.account().grant(&home, [Permission::all()]).await?;
    let laptop = laptop.start().await?;
    leader.logged(&["standing by"]).await?;
    lab.widgets().create("a", 1).await?;
    laptop.called("create", "a", 1).await?;
    assert!(leader.calls().is_empty());
    Ok(())
}

#[tokio::test]
async fn take_over_leaves_the_webhooks_alone() -> Result<()> {
    let lab = Lab::start().await?;
    let launch = lab.program("scenario-operator").env("GUARDED_NAMESPACE", lab.namespace());
    let flags = ["policy", "--take-over", "--lease-namespace", lab.namespace()];
    let laptop = launch.args(flags).start().await?;
    assert_eq!(laptop.probes().get("/readyz/webhook").await?.status, 404);
    let secrets = Api::<Secret>::namespaced(lab.client(), lab.namespace());
    let secrets = secrets.list(&Default::default()).await?;
    assert!(secrets.iter().all(|secret| !secret.name_any().contains("webhook")));
    Ok(())
}

#[tokio::test]
async fn only_an_installation_that_cannot_share_an_object_is_passed_over() -> Result<()> {
    async fn ignore<K>(_: Arc<K>, _: Context) -> hearken::Result<()> {
        Ok(())
    }
    let lab = Lab::start().await?;
    let (ours, client) = (lab.namespace(), lab.client());
    let named = |name| format!("namespaces labelled kubernetes.io/metadata.name={name}");
    let apart = ["shop web".to_owned(), format!("lab-*,!{ours}"), named("default")];
    let cut_short = "shop web#0123456789abcdef".to_owned();
    let shared = ["*".into(), format!("{ours} shop"), "lab-*".into(), named(ours), cut_short];
    let scopes = [&apart[..], &shared].concat();
    for is_cluster_scoped in [false, true] {
        let mut registry = Registry::new();
        Create::new("widget", ignore::<Widget>).register(&mut registry);
        if is_cluster_scoped {
            Create::new("namespace", ignore::<Namespace>).register(&mut registry);
        }
        let engine =
            Engine::new("a.example.com", registry).namespaces(Namespaces::matching([ours]));
        let expected = if is_cluster_scoped { &[] } else { &apart[..] };
        assert_eq!(engine.disjoint(&client, scopes.clone()).await, expected);
    }
    Ok(())
}
