//! JSON that the API server stores, and that serde_json refuses or misreads.
//!
//! This package turns on `raw_value`, as axum does, so serde_json reserves a key here.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Context as _;
use hearken::{Context, Create, Operator, Update, vault::Source};
use hearken_tests::{Lab, Result, Widget, eventually};
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{Api, Resource, ResourceExt as _, api::Patch, core::Request};
use serde_json::{Value, json};

use crate::{
    rig::{Diary, during, reference},
    support::{STATE, event, in_styles, note, operator, run, run_and_kill, set_up},
};

const RAW: &str = "$serde_json::private::RawValue";
const NUMBER: &str = "$serde_json::private::Number";

/// The lab's own handle reads `DynamicObject`s, which cannot hold these keys.
fn widgets(lab: &Lab) -> Api<Widget> {
    Api::namespaced(lab.client(), lab.namespace())
}

/// Creates an object from its fields as bytes, and does not decode the answer.
async fn put<K: Resource<DynamicType = ()>>(lab: &Lab, name: &str, fields: &[u8]) -> Result<()> {
    let (version, kind) = (K::api_version(&()), K::kind(&()));
    let head =
        format!(r#"{{"apiVersion":"{version}","kind":"{kind}","metadata":{{"name":"{name}"}},"#);
    let request = Request::new(K::url_path(&(), Some(lab.namespace())));
    let request = request.create(&Default::default(), [head.as_bytes(), fields, b"}"].concat())?;
    let sent = lab.client().send(request.map(Into::into)).await;
    let (head, body) = sent.with_context(|| format!("cannot create {name}"))?.into_parts();
    let body = body.collect_bytes().await?;
    anyhow::ensure!(head.status.is_success(), "{name}: {}", String::from_utf8_lossy(&body));
    Ok(())
}

async fn put_widget(lab: &Lab, name: &str, payload: Value) -> Result<()> {
    let spec = json!({ "size": 1, "payload": payload, "unknown": [{ RAW: { NUMBER: 1 } }] });
    put::<Widget>(lab, name, format!(r#""spec":{spec}"#).as_bytes()).await
}

async fn edit(lab: &Lab, name: &str, spec: Value) -> Result<()> {
    widgets(lab).patch(name, &Default::default(), &Patch::Merge(json!({ "spec": spec }))).await?;
    Ok(())
}

async fn until_widget(lab: &Lab, name: &str, condition: impl Fn(&Widget) -> bool) -> Result<()> {
    let holds = || async { Ok(condition(&widgets(lab).get(name).await?).then_some(())) };
    eventually(format!("the Widget {name:?} is as expected"), holds).await
}

in_styles!(a_reserved_key_is_handled_as_any_other: handlers, reconcile, kopf);
async fn a_reserved_key_is_handled_as_any_other(style: &str) -> Result<()> {
    let lab = Lab::start().await?;
    let launch = match style {
        "kopf" => reference(&lab, "handlers").arg("--kopf"),
        style => reference(&lab, style),
    };
    let has_size = |size| move |w: &Widget| w.status.as_ref().is_some_and(|s| s.size == Some(size));
    put_widget(&lab, "listed", json!({ RAW: "x" })).await?;
    let first = launch.start().await?;
    put_widget(&lab, "watched", json!({ RAW: "1" })).await?;
    put_widget(&lab, "number", json!({ NUMBER: "1" })).await?;
    put_widget(&lab, "plain", json!({})).await?;
    for name in ["listed", "watched", "number", "plain"] {
        until_widget(&lab, name, has_size(1)).await?;
    }
    first.probes().expect("/readyz").await?;
    first.stop().await?;

    edit(&lab, "listed", json!({ "size": 2 })).await?;
    let plan = launch.clone().arg("plan").stdout().await?;
    assert!(plan.contains("/listed: ") && plan.contains(" on 4 object(s)"), "{plan}");
    let explained = launch.clone().args(["explain", "widget/watched"]).stdout().await?;
    assert!(
        Vec::from_iter(explained.split_whitespace()).join(" ").contains("parked: no"),
        "{explained}"
    );

    let second = launch.start().await?;
    until_widget(&lab, "listed", has_size(2)).await?;
    lab.kubectl(&["delete", "widget", "number", "-n", lab.namespace()]).await?;
    second.called("delete", "number", 1).await?;
    second.stop().await?;
    assert_eq!(first.count(|call| call.handler == "create"), 4);
    assert_eq!(second.count(|call| ["create", "update"].contains(&&*call.handler)), 1);
    assert_eq!([first.warnings(), second.warnings()].concat(), [""; 0]);

    let said = launch.arg("release").stdout().await?;
    assert!(said.contains("released 3 object(s)"), "{said}");
    for widget in widgets(&lab).list(&Default::default()).await? {
        assert!(widget.finalizers().is_empty() && widget.annotations().is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn a_baseline_and_a_steps_result_keep_a_reserved_key_across_a_kill() -> Result<()> {
    struct Stuck;
    async fn update(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        let copy = async {
            note(&cx, "step");
            Ok(widget.spec.payload.clone().unwrap_or_default())
        };
        let copy: BTreeMap<String, String> = cx.step("copy", copy).await?;
        let old = cx.old::<Widget>()?.known().and_then(|old| old.spec.payload);
        note(&cx, format!("{} to {}", old.unwrap_or_default()[RAW], copy[RAW]));
        if cx.state::<Stuck>().is_ok() {
            std::future::pending::<()>().await;
        }
        Ok(())
    }
    let (lab, first, journal) = set_up().await?;
    put_widget(&lab, "a", json!({ RAW: "1" })).await?;
    run_and_kill(first.state(Stuck).on(Update::new("update", update)), async {
        until_widget(&lab, "a", |widget| widget.annotations().contains_key(STATE)).await?;
        // Read as JSON, both strings would be the same number.
        edit(&lab, "a", json!({ "payload": { RAW: " 1" } })).await?;
        journal.next(&["step", "1 to  1"]).await
    })
    .await?;

    let (second, journal) = operator(&lab).await?;
    run(second.on(Update::new("update", update)), journal.next(&["1 to  1"])).await
}

/// The API server passes a `RawExtension` on byte for byte, and k8s-openapi reads it as a `Value`.
#[tokio::test]
async fn whatever_a_raw_extension_holds_is_handled_or_parked_by_name() -> Result<()> {
    let deep = "[".repeat(500) + &"]".repeat(500);
    let oddities: [(&str, &[u8], Option<&str>); 7] = [
        ("bytes", b"\"\xff\"", None),
        ("nul", br#""\u0000""#, None),
        ("repeated", br#"{"a":1,"a":2}"#, None),
        ("long", b"123456789012345678901234567890", None),
        (
            "reserved",
            br#"{"\u0024serde_json::private::RawValue":"1"}"#,
            Some("serde_json reserves"),
        ),
        ("surrogate", br#""\ud800""#, Some("escape")),
        ("deep", deep.as_bytes(), Some("data.odd[0]")),
    ];
    let (lab, diary) = (Lab::start().await?, Diary::default());
    let put_all = async |when: &str| {
        for (name, odd, _) in oddities {
            let fields = [br#""revision":1,"data":{"odd":"#, odd, b"}"].concat();
            put::<ControllerRevision>(&lab, &format!("{when}-{name}"), &fields).await?;
        }
        anyhow::Ok(())
    };
    put_all("listed").await?;
    let admin = Source::config(lab.plane().kubeconfig().namespace(lab.namespace()).config().await?);
    let operator = Operator::new("embedded.example.com").standalone().login(admin);
    during(operator.on(Create::<ControllerRevision>::new("create", diary.handler())), async {
        diary.saw("create listed-nul", 1).await?;
        put_all("watched").await?;
        for when in ["listed", "watched"] {
            for (name, _, cause) in oddities {
                let name = format!("{when}-{name}");
                match cause {
                    None => diary.saw(&format!("create {name}"), 1).await?,
                    Some(cause) => _ = event(&lab, &name, &["Undecodable", cause]).await?,
                }
            }
        }
        Ok(())
    })
    .await?;
    assert_eq!(diary.lines().len(), 8);
    Ok(())
}
