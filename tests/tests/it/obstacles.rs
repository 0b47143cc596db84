//! What the API server has against the writes to one object stays that object's trouble.

use std::{sync::Arc, time::Duration};

use hearken::{Action, Context, Create, Delete, Kind, Reconcile, Timer, Update};
use hearken_testkit::{Fault, Matcher};
use hearken_tests::{Lab, Obstacle, Result, Widget, eventually, throughout};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Namespace};
use kube::{
    Api, ResourceExt as _,
    api::{DynamicObject, Patch},
};
use serde_json::{Value, json};

use crate::{rig::reference, support::*};

#[tokio::test]
async fn a_dead_webhook_on_one_object_is_reported_and_not_alarmed() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let webhook = Obstacle::dead_webhook(&lab).await?;
    let operator = operator.on(Create::<Widget>::new("create", log));
    let operator = operator.on(Delete::<Widget>::new("delete", log));
    let (operator, reports) =
        with_reports(&lab, operator.settings(|it| it.queue_alarm = SOON * 40))?;
    run(operator, async {
        lab.widgets().create_from("a", Obstacle::widget()).await?;
        reports.reported("a", ("WriteFailed", "write_failing"), &["dead-0.example.com"]).await?;
        throughout(SOON * 40, || reports.probes.expect("/readyz")).await?;
        webhook.remove().await?;
        journal.next(&["create a"]).await
    })
    .await
}

#[tokio::test]
async fn a_500_is_the_operators_trouble_until_other_writes_land() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (operator, journal) = operator(&lab).await?;
    let operator = operator.on(Create::<Widget>::new("create", log));
    let (operator, reports) =
        with_reports(&lab, operator.settings(|it| it.queue_alarm = SOON * 20))?;
    lab.balancer().inject(Matcher::write().path_contains("/widgets/a"), Fault::api_status(500));
    run(operator, async {
        lab.widgets().create("a", 1).await?;
        answers(reports.probes, "/readyz", 500, "cannot write").await?;
        lab.widgets().create("b", 1).await?;
        journal.next(&["create a", "create b"]).await?;
        reports.reported("a", ("WriteFailed", "write_failing"), &["500"]).await
    })
    .await
}

/// Fills the annotations of the Widget `a` to the last byte.
async fn fill_annotations(lab: &Lab) -> Result<()> {
    let widget = lab.widgets().get("a").await?.unwrap();
    let used: usize = widget.annotations().iter().map(|(key, value)| key.len() + value.len()).sum();
    let filler = "x".repeat(256 * 1024 - used - "filler".len());
    lab.widgets().patch("a", annotations(json!({ "filler": filler }))).await.map(drop)
}

in_styles!(an_object_whose_annotations_are_full_is_cleaned_up_and_goes: handlers, reconcile);
async fn an_object_whose_annotations_are_full_is_cleaned_up_and_goes(style: &str) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let operator = reference(&lab, style).start().await?;
    lab.widgets().create("a", 1).await?;
    lab.widgets().handled("a", 1).await?;
    lab.writes_settled().await?;
    fill_annotations(&lab).await?;
    lab.widgets().resize("a", 2).await?;
    lab.writes_settled().await?;
    lab.widgets().delete("a").await?;
    lab.widgets().gone("a").await?;
    assert_eq!(operator.count(|call| call.is("delete", "a")), 1);
    Ok(())
}

#[tokio::test]
async fn a_cleanup_that_cannot_store_its_progress_goes_on_from_memory() -> Result<()> {
    async fn clean_up(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        for step in ["first", "second"] {
            cx.step(step, async {
                note(&cx, step);
                Ok("x".repeat(1000))
            })
            .await?;
        }
        if cx.failures() == 0 { Err("not yet".into()) } else { Ok(()) }
    }
    let (lab, operator, journal) = set_up().await?;
    let handler = Reconcile::new("idle", idle).cleanup(clean_up).backoff(SOON, SOON);
    run(operator.on(handler), async {
        lab.widgets().create("a", 1).await?;
        held(&lab, "a").await?;
        fill_annotations(&lab).await?;
        lab.widgets().delete("a").await?;
        lab.widgets().gone("a").await?;
        journal.next(&["first", "second"]).await
    })
    .await
}

/// After two conflicts a write tests the values that it replaces, and the server compares bytes.
#[tokio::test]
async fn a_guarded_patch_passes_whatever_the_values_that_it_tests() -> Result<()> {
    async fn replace(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        cx.status(json!({ "size": 2, "odd": "replaced" }));
        Ok(())
    }
    let lab = Lab::builder().balancer().start().await?;
    let (operator, _) = operator(&lab).await?;
    let odd = json!([
        "a<b>&c", "\u{2028}\u{2029}é😀", "\u{8}\u{c}\u{1}\u{7f}\n\"\\/", { "<": "&" },
        1e-7, 1e-6, 0.00001, -2.5, 1e20, 1e21, 1.5e300,
    ]);
    let status = || Matcher::write().path_contains("/status");
    let has_type = |wanted: &'static str| {
        status().when(move |request| request.header("content-type") == Some(wanted))
    };
    run(operator.on(Update::new("replace", replace)), async {
        lab.widgets().create("a", 1).await?;
        stored(&lab, "a", "format").await?;
        set_status(&lab, "a", json!({ "odd": odd })).await?;
        lab.balancer().inject(has_type("application/merge-patch+json"), Fault::api_status(409));
        lab.widgets().resize("a", 2).await?;
        let guarded = has_type("application/json-patch+json");
        let answer = eventually("a guarded patch is answered", || async {
            let mut requests = lab.balancer().requests().into_iter();
            Ok(requests.find(|request| guarded.matches(request)).and_then(|it| it.status()))
        });
        assert_eq!(answer.await?, 200);
        lab.widgets().handled("a", 2).await.map(drop)
    })
    .await
}

fn host_deployment(name: &str) -> Value {
    let pod = json!({ "hostNetwork": true, "containers": [{ "name": "c", "image": "c" }] });
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name },
        "spec": {
            "selector": { "matchLabels": { "app": name } },
            "template": { "metadata": { "labels": { "app": name } }, "spec": pod },
        },
    })
}

#[tokio::test]
async fn a_servers_warning_is_logged_once_and_reported_on_each_object() -> Result<()> {
    async fn deploy(widget: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
        let child: Deployment = serde_json::from_value(host_deployment(&widget.name_any()))?;
        if widget.name_any() == "child" {
            cx.apply_children([child]).await?;
        } else {
            Api::default_namespaced(cx.client()).create(&Default::default(), &child).await?;
        }
        Ok(Action::await_change())
    }
    let (lab, operator, _) = set_up().await?;
    let warn = Patch::Merge(labels(json!({ "pod-security.kubernetes.io/warn": "baseline" })));
    Api::<Namespace>::all(lab.client()).patch(lab.namespace(), &Default::default(), &warn).await?;
    let (operator, reports) = with_reports(&lab, operator.on(Reconcile::new("deploy", deploy)))?;
    run(operator, async {
        for name in ["child", "client"] {
            lab.widgets().create(name, 1).await?;
            event(&lab, name, &["ServerWarning", "would violate PodSecurity \"baseline"]).await?;
            reports.explained(name, &["warning:", "hostNetwork"]).await?;
        }
        assert_eq!(reports.lines(&["WARN", "would violate PodSecurity"]).len(), 1);
        let metrics = reports.probes.metrics().await?;
        assert_eq!(metrics.sum("hearken_object_troubles_total", &["ServerWarning"]), Some(2.0));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_deprecated_version_is_logged_once_and_no_objects_trouble() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let group = format!("{}.example.com", lab.namespace());
    let mut crd = hearken_tests::open_crd(&group, "Relic");
    crd["spec"]["versions"][0]["deprecated"] = json!(true);
    lab.plane().install_crd(&crd).await?;
    let relic = json!({ "apiVersion": format!("{group}/v1"), "kind": "Relic", "metadata": { "name": "a" } });
    lab.plane().apply(lab.namespace(), &relic).await?;
    let kind = || Kind::named(format!("relics.{group}"));
    let (create, delete) =
        (Create::new("create", log::<DynamicObject>), Delete::new("delete", log::<DynamicObject>));
    let (operator, reports) =
        with_reports(&lab, operator.on(create.kind(kind())).on(delete.kind(kind())))?;
    run(operator, async {
        journal.next(&["create a"]).await?;
        journal.quiet().await?;
        assert_eq!(reports.lines(&["WARN", "is deprecated"]).len(), 1);
        assert_eq!(events(&lab, 0).await?, [""; 0]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn no_event_is_repeated_among_thousands() -> Result<()> {
    const WIDGETS: usize = 210;
    const EACH: usize = 20;
    async fn complain(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        (0..EACH).for_each(|index| cx.warn("Failing", format!("part {index} fails")));
        note(&cx, "tick");
        Ok(())
    }
    let (lab, operator, journal) = set_up().await?;
    lab.widgets().create_many("w", WIDGETS, json!({ "spec": { "size": 1 } })).await?;
    let timer = Timer::new("complain", complain).interval(Duration::from_secs(1));
    let (operator, probes) = with_probes(operator.on(timer))?;
    let posted = || async {
        let posted = probes.metrics().await?.sum("hearken_requests_total", &["create", "201"]);
        anyhow::Ok(posted.unwrap_or_default() as usize)
    };
    run(operator, async {
        for goal in (1..=EACH).map(|part| part * WIDGETS) {
            eventually("more are posted", || async { Ok((posted().await? >= goal).then_some(())) })
                .await?;
        }
        journal.saw("tick", journal.lines().len() + 2 * WIDGETS).await?;
        assert_eq!(posted().await?, WIDGETS * EACH);
        Ok(())
    })
    .await
}
