//! Which namespaces and kinds are served. Each test has kinds of its own, since some of these
//! operators see the whole cluster.

use hearken::{Create, Delete, Kind, Namespaces, Update};
use hearken_testkit::Permission;
use hearken_tests::{Lab, Result, Widget, Widgets, open_crd, until};
use k8s_openapi::{
    api::core::v1::{ConfigMap, Namespace},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api,
    api::{DynamicObject, Patch},
    discovery::Scope,
};
use serde_json::json;

use crate::support::*;

fn created(id: &str, kind: Kind) -> Create<DynamicObject> {
    Create::new(id, log).kind(kind)
}

/// A lab whose account may follow namespaces, and handle `kind` in all of them.
async fn cluster_wide(kind: &str) -> Result<Lab> {
    let lab = Lab::builder().balancer().start().await?;
    lab.plane().install_crd(&open_crd(GROUP, kind)).await?;
    let namespaces = Permission::new("", "namespaces", ["list", "watch"]);
    lab.account().grant_cluster([namespaces, Permission::new(GROUP, "*", ["*"])]).await?;
    Ok(lab)
}

async fn unwatched(lab: &Lab, namespace: &str) -> Result<()> {
    let watch = hearken_testkit::Matcher::watch().path_contains(format!("/{namespace}/"));
    // The Lease that tells of a pause is in the operator's own namespace, served or not.
    let watch = watch.when(|request| request.resource() != Some("leases"));
    let is_open = || lab.balancer().open_requests().iter().any(|open| watch.matches(open));
    until(format!("{namespace} is not watched"), || !is_open()).await
}

#[tokio::test]
async fn plain_names_need_no_cluster_wide_right() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let (second, third) = (lab.plane().namespace("b").await?, lab.plane().namespace("c").await?);
    for namespace in [&second, &third] {
        lab.account().grant(namespace, [Permission::all()]).await?;
    }
    let operator = operator.namespaces(Namespaces::matching([lab.namespace(), &second]));
    run(operator.on(Create::<Widget>::new("in", log)), async {
        for (namespace, name) in [(&*third, "c"), (&second, "b"), (lab.namespace(), "a")] {
            Widgets::new(lab.client(), namespace).create(name, 1).await?;
        }
        journal.next_set(&["in a", "in b"]).await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn all_namespaces_include_new_ones() -> Result<()> {
    let lab = cluster_wide("Comet").await?;
    let (operator, journal) = operator(&lab).await?;
    run(operator.namespaces(Namespaces::all()).on(created("in", Kind::named("comets"))), async {
        put(&lab, "Comet", &lab.plane().namespace("new").await?, "a").await?;
        journal.next(&["in a"]).await
    })
    .await
}

#[tokio::test]
async fn globs_follow_namespaces_as_they_come_and_go() -> Result<()> {
    let lab = cluster_wide("Globe").await?;
    let (operator, journal) = operator(&lab).await?;
    let named = |suffix: &str| format!("{}-{suffix}", lab.namespace());
    let settle = async |suffix: &str| {
        put_namespace(&lab, &named(suffix), json!({})).await?;
        put(&lab, "Globe", &named(suffix), suffix).await
    };
    settle("early").await?;
    let scope = Namespaces::matching([format!("{},!*-test", named("*"))]);
    run(operator.namespaces(scope).on(created("in", Kind::named("globes"))), async {
        journal.next(&["in early"]).await?;
        settle("test").await?;
        settle("late").await?;
        journal.next(&["in late"]).await?;

        // With no controller manager, the test does the namespace controller's part.
        let namespaces = Api::<Namespace>::all(lab.client());
        namespaces.delete(&named("early"), &Default::default()).await?;
        let early = Namespace { spec: None, ..namespaces.get(&named("early")).await? };
        namespaces
            .replace_subresource("finalize", &named("early"), &Default::default(), &early)
            .await?;
        unwatched(&lab, &named("early")).await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn a_namespace_that_loses_its_label_releases_its_objects_if_asked() -> Result<()> {
    let lab = cluster_wide("Tag").await?;
    let (operator, journal) = operator(&lab).await?;
    let (namespace, tags) = (lab.namespace(), || Kind::named("tags.scope.example.com"));
    let operator = operator
        .namespaces(Namespaces::labelled(format!("team={namespace}")))
        .on(created("in", tags()))
        .on(Delete::<DynamicObject>::new("deleted", log).kind(tags()).release_on_leave());
    put(&lab, "Tag", namespace, "a").await?;
    let api = Api::<DynamicObject>::namespaced_with(lab.client(), namespace, &resource("Tag"));
    run(operator, async {
        journal.quiet().await?;
        put_namespace(&lab, namespace, json!({ "team": namespace })).await?;
        journal.next(&["in a"]).await?;
        put_namespace(&lab, namespace, json!({})).await?;
        hearken_tests::eventually("the finalizer is released", || async {
            Ok(api.get("a").await?.metadata.finalizers.is_none().then_some(()))
        })
        .await?;
        unwatched(&lab, namespace).await?;
        put(&lab, "Tag", namespace, "b").await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn kinds_are_found_by_any_name_and_by_category() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    for (kind, short) in [("Anvil", json!(["anv"])), ("Bellow", json!([]))] {
        let mut crd = open_crd(GROUP, kind);
        crd["spec"]["names"]["shortNames"] = short;
        crd["spec"]["names"]["categories"] = json!(["smithy"]);
        lab.plane().install_crd(&crd).await?;
    }
    let operator = operator
        .on(created("short", Kind::named("anv")))
        .on(created("kind", Kind::named("Anvil")))
        .on(created("full", Kind::named("anvils.v1.scope.example.com")))
        .on(created("category", Kind::category("smithy")));
    run(operator, async {
        put(&lab, "Anvil", lab.namespace(), "a").await?;
        journal.next(&["short a", "kind a", "full a", "category a"]).await?;
        put(&lab, "Bellow", lab.namespace(), "b").await?;
        journal.next(&["category b"]).await
    })
    .await
}

#[tokio::test]
async fn a_crd_may_come_late_go_and_come_back() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let exact = Kind::Exact(resource("Tide"), Scope::Namespaced);
    let (operator, probes) = with_probes(operator.on(created("in", exact)))?;
    let crds = Api::<CustomResourceDefinition>::all(lab.client());
    run_unsynced(operator, async {
        for name in ["a", "b"] {
            answers(probes, "/readyz", 500, "install its CRD").await?;
            lab.plane().install_crd(&open_crd(GROUP, "Tide")).await?;
            put(&lab, "Tide", lab.namespace(), name).await?;
            journal.next(&[&format!("in {name}")]).await?;
            answers(probes, "/readyz", 200, "").await?;
            crds.delete("tides.scope.example.com", &Default::default()).await?;
            hearken_tests::eventually("the CRD is gone", || async {
                Ok(crds.get_opt("tides.scope.example.com").await?.is_none().then_some(()))
            })
            .await?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_late_kind_starts_with_all_of_its_handlers_at_once() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let operator = operator
        .on(created("exact", Kind::Exact(resource("Guest"), Scope::Namespaced)))
        .on(created("named", Kind::named("guests")).optional());
    let (operator, probes) = with_probes(operator)?;
    run_unsynced(operator, async {
        answers(probes, "/readyz", 500, "does not serve guests.scope.example.com").await?;
        lab.plane().install_crd(&open_crd(GROUP, "Guest")).await?;
        put(&lab, "Guest", lab.namespace(), "a").await?;
        journal.next(&["exact a", "named a"]).await?;
        answers(probes, "/readyz", 200, "").await
    })
    .await
}

#[tokio::test]
async fn an_optional_kind_holds_nothing_up_and_starts_when_it_comes() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let exact = Kind::Exact(resource("Maybe"), Scope::Namespaced);
    let operator = operator
        .on(hearken::Cache::<DynamicObject>::new().kind(exact.clone()).optional())
        .on(hearken::Reconcile::<DynamicObject>::new("parent", |_, _| async {
            Ok(hearken::Action::await_change())
        })
        .owns_kind(Kind::Exact(resource("Never"), Scope::Namespaced))
        .kind(exact.clone())
        .optional())
        .on(created("exact", exact).optional())
        .on(created("named", Kind::named("maybes")).optional())
        .on(Create::<Widget>::new("widget", log));
    let (operator, probes) = with_probes(operator)?;
    run(operator, async {
        answers(probes, "/readyz", 200, "").await?;
        lab.widgets().create("a", 1).await?;
        journal.next(&["widget a"]).await?;
        lab.plane().install_crd(&open_crd(GROUP, "Maybe")).await?;
        put(&lab, "Maybe", lab.namespace(), "b").await?;
        journal.next_set(&["exact b", "named b"]).await
    })
    .await
}

#[tokio::test]
async fn a_kind_may_be_cluster_scoped_or_have_no_spec() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let mut crd = open_crd(GROUP, "Planet");
    crd["spec"]["scope"] = json!("Cluster");
    lab.plane().install_crd(&crd).await?;
    lab.account().grant_cluster([Permission::new(GROUP, "planets", ["*"])]).await?;
    let operator = operator
        .on(created("created", Kind::named("planets")))
        .on(Delete::<DynamicObject>::new("deleted", log).kind(Kind::named("planets")))
        .on(Create::<ConfigMap>::new("created", log))
        .on(Update::<ConfigMap>::new("updated", log));
    run(operator, async {
        put(&lab, "Planet", "", "mars").await?;
        journal.next(&["created mars"]).await?;
        let planets = Api::<DynamicObject>::all_with(lab.client(), &resource("Planet"));
        planets.delete("mars", &Default::default()).await?;
        journal.next(&["deleted mars"]).await?;

        put_config_map(&lab, "x", json!({})).await?;
        journal.next(&["created x"]).await?;
        let data = Patch::Merge(json!({ "data": { "a": "b" } }));
        config_maps(&lab).patch("x", &Default::default(), &data).await?;
        journal.next(&["updated x"]).await
    })
    .await
}
