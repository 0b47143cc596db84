//! What a handler must declare, and what follows from that.

use hearken::{Create, TestCluster, TestContext};
use hearken_engine::{Engine, Registry};
use hearken_tests::WidgetSpec;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ListParams, Patch, PatchParams};

use super::*;
use crate::support::{idle, log, run, set_up};

async fn connect(_: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
    cx.cluster("prod").await.map(|_| Action::await_change())
}

#[tokio::test]
async fn the_declaration_gives_any_style_the_rights_on_secrets() -> Result<()> {
    let create = || Create::<Widget>::new("a", log);
    for (registry, verbs) in [
        (Registry::new().on(create()), &[][..]),
        (Registry::new().on(create().uses_clusters()), &["list", "watch"]),
        (
            Registry::new().on(Reconcile::<Widget>::new("a", idle).uses_clusters()),
            &["list", "watch"],
        ),
    ] {
        let engine = Engine::new("lab.example.com", registry);
        let mut roles = engine.inspect(None).await?.rights("home").rules();
        let mut rules = roles.remove(&Some("home".to_owned())).unwrap();
        rules.retain(|rule| rule.resources == Some(vec!["secrets".to_owned()]));
        assert_eq!(Vec::from_iter(rules.into_iter().flat_map(|rule| rule.verbs)), verbs);
        assert!(roles.is_empty(), "{roles:?}");
    }
    Ok(())
}

#[tokio::test]
async fn without_it_a_call_is_refused_by_an_operator_and_in_a_unit_test() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let undeclared = || Reconcile::new("a", connect).reads::<Secret>().derive_conditions();
    run(operator.on(undeclared()), async {
        lab.widgets().create("a", 1).await?;
        reports(&lab, "a", "Failing", "add `.uses_clusters()`").await.map(drop)
    })
    .await?;

    let test = || TestContext::new(&Widget::new("a", WidgetSpec::default())).unwrap();
    let given = |secret| test().cluster(secret, TestCluster::new().client());
    let refusal = given("prod").reconciler(undeclared()).unwrap().reconcile().await.unwrap_err();
    assert!(refusal.to_string().contains("add `.uses_clusters()`"), "{refusal}");
    given("prod").call(connect).await.unwrap();
    assert!(given("elsewhere/prod").call(connect).await.unwrap_err().is_waiting());
    given("elsewhere/prod").context().cluster("prod").in_namespace("elsewhere").await.unwrap();
    Ok(())
}

#[tokio::test]
async fn a_test_cluster_refuses_what_it_would_get_wrong() -> Result<()> {
    let maps = Api::<ConfigMap>::default_namespaced(TestCluster::new().client());
    let map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "a" } });
    let first = maps.patch("a", &PatchParams::apply("test"), &Patch::Apply(map)).await?;
    let edit = Patch::Merge(json!({ "data": { "size": "1" } }));
    assert_eq!(maps.patch("a", &Default::default(), &edit).await?.data.unwrap()["size"], "1");

    let code = |error| hearken::Error::from(error).status_code();
    let stale = maps.replace("a", &Default::default(), &first).await.unwrap_err();
    let taken = maps.create(&Default::default(), &first).await.unwrap_err();
    let selected = maps.list(&ListParams::default().labels("a=b")).await.unwrap_err();
    assert_eq!([stale, taken, selected].map(code), [409, 409, 501].map(Some));
    Ok(())
}
