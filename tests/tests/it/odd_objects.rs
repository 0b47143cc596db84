//! Objects that are secret, huge, or do not fit their type or their schema.

use std::{future::ready, sync::Arc};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use hearken::{Create, Delete};
use hearken_testkit::{ControlPlane, Matcher};
use hearken_tests::{Lab, Result, widget_crd};
use k8s_openapi::api::core::v1::{Event, Secret};
use kube::{Api, CustomResource, Resource as _, ResourceExt as _, api::Patch, core::Request};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::rig::{Diary, FINALIZER, during, embedded, event, events, in_styles, reference};

/// Its length divides by three, so its base64 is a prefix of that of any text that it starts.
const MARKER: &str = "tell-nobody-7f3a91c5e";

async fn put_secrets(lab: &Lab) -> Result<Api<Secret>> {
    let secrets = Api::namespaced(lab.client(), lab.namespace());
    for (name, copies) in [("small", 1), ("large", 900 * 1024 / MARKER.len())] {
        let secret = json!({
            "metadata": { "name": name, "labels": { "findme": "yes" } },
            "stringData": { "key": MARKER.repeat(copies) },
        });
        secrets.create(&Default::default(), &serde_json::from_value(secret)?).await?;
    }
    Ok(secrets)
}

fn assert_no_marker(place: &str, text: &str) {
    for form in [MARKER.to_owned(), BASE64_STANDARD.encode(MARKER)] {
        assert!(!text.contains(&form), "{form} is in {place}");
    }
}

async fn assert_no_marker_in_cluster(lab: &Lab, secrets: &Api<Secret>) -> Result<()> {
    for secret in secrets.list_metadata(&Default::default()).await? {
        assert_no_marker("an annotation", &json!(secret.annotations()).to_string());
    }
    let events = Api::<Event>::namespaced(lab.client(), lab.namespace());
    assert_no_marker("an Event", &json!(events.list(&Default::default()).await?.items).to_string());
    Ok(())
}

in_styles!(secrets_of_any_size_are_handled_once_and_never_quoted: handlers, observe);
async fn secrets_of_any_size_are_handled_once_and_never_quoted(style: &str) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let launch = reference(&lab, style).args(["--secrets", "--debug"]);
    let first = launch.start().await?;
    let secrets = put_secrets(&lab).await?;
    for name in ["small", "large"] {
        first.called("create", name, None).await?;
        let edit = Patch::Merge(json!({ "stringData": { "more": MARKER } }));
        secrets.patch(name, &Default::default(), &edit).await?;
        first.called("update", name, None).await?;
    }
    lab.writes_settled().await?;
    assert_no_marker("the metrics", &first.probes().metrics().await?.text);
    first.stop().await?;

    let (second, again) = (launch.spawn()?, if style == "observe" { "create" } else { "resume" });
    second.nth_call("both are seen again", 2, |call| call.handler == again).await?;
    lab.writes_settled().await?;
    for name in ["small", "large"] {
        assert_eq!(first.history(name), ["create", "update"]);
        assert_eq!(second.history(name), [again]);
    }
    let log = [first.log(), second.log()].concat().concat();
    assert!(log.contains("DEBUG"), "the log is not at its most talkative");
    assert_no_marker("the log", &log);
    assert_no_marker_in_cluster(&lab, &secrets).await
}

#[tokio::test]
async fn an_error_that_quotes_a_secret_is_stored_and_posted_without_it() -> Result<()> {
    let lab = Lab::start().await?;
    let secrets = put_secrets(&lab).await?;
    let indiscreet = |secret: Arc<Secret>, _| {
        let value = &secret.data.as_ref().unwrap()["key"];
        let plain = String::from_utf8_lossy(&value.0);
        ready(Err(hearken::Error::permanent(format!("bad key {plain} or {}", json!(value)))))
    };
    let create = Create::new("indiscreet", indiscreet).label("findme", "yes");
    during(embedded(&lab).await?.on(create), async {
        event(&lab, "small", &["bad key"]).await?;
        event(&lab, "large", &["bad key"]).await.map(drop)
    })
    .await?;
    assert!(!secrets.get_metadata("large").await?.annotations().is_empty());
    assert_no_marker_in_cluster(&lab, &secrets).await
}

/// Creates a Widget without decoding the answer.
async fn put_widget(lab: &Lab, name: &str, spec: Value) -> Result<()> {
    let widget = json!({
        "apiVersion": "lab.example.com/v1",
        "kind": "Widget",
        "metadata": { "name": name },
        "spec": spec,
    });
    let url = Widget::url_path(&(), Some(lab.namespace()));
    let request = Request::new(url).create(&Default::default(), serde_json::to_vec(&widget)?)?;
    lab.client().request_text(request).await?;
    Ok(())
}

in_styles!(objects_that_do_not_fit_are_reported_and_stop_no_other: handlers, reconcile, observe);
async fn objects_that_do_not_fit_are_reported_and_stop_no_other(style: &str) -> Result<()> {
    let lab = Lab::start().await?;
    let deep = (0..500).fold(json!(1), |inner, _| Value::Array(vec![inner]));
    let oddities = [
        ("text", json!({ "size": "big" }), "spec.size"),
        ("list", json!({ "size": 1, "payload": { "key": [1] } }), "spec.payload.key"),
        ("deep", json!({ "size": 1, "nest": deep }), "spec.nest"),
    ];
    let put_all = async |when: &str| {
        for (name, spec, _) in &oddities {
            put_widget(&lab, &format!("{when}-{name}"), spec.clone()).await?;
        }
        lab.widgets().create(&format!("{when}-well"), 1).await
    };
    put_all("before").await?;
    let operator = reference(&lab, style).start().await?;
    put_all("after").await?;

    for when in ["before", "after"] {
        operator.called("create", &format!("{when}-well"), 1).await?;
        for (name, _, path) in &oddities {
            let name = format!("{when}-{name}");
            operator.logged(&[&name, path]).await?;
            if style != "observe" {
                event(&lab, &name, &["Undecodable", path]).await?;
            }
            assert!(operator.history(&name).is_empty());
            let repair = json!({ "spec": { "size": 2, "payload": null, "nest": null } });
            lab.widgets().patch(&name, repair).await?;
            operator.called("create", &name, 2).await?;
        }
    }
    assert_eq!(operator.warnings().len(), 6, "{:#?}", operator.warnings());
    operator.probes().expect("/readyz").await
}

in_styles!(a_deletion_that_an_odd_object_blocks_is_reported: handlers, reconcile);
async fn a_deletion_that_an_odd_object_blocks_is_reported(style: &str) -> Result<()> {
    let lab = Lab::start().await?;
    let (widgets, operator) = (lab.widgets(), reference(&lab, style).start().await?);
    widgets.create("a", 1).await?;
    widgets.handled("a", 1).await?;
    widgets.patch("a", json!({ "spec": { "size": "big" } })).await?;
    widgets.delete("a").await?;

    event(&lab, "a", &["deletion is blocked", "spec.size"]).await?;
    operator.logged(&["deletion is blocked", "spec.size"]).await?;
    assert_eq!(widgets.get("a").await?.unwrap().finalizers(), [FINALIZER]);
    widgets.resize("a", 2).await?;
    widgets.gone("a").await?;
    operator.called("delete", "a", 2).await?;
    assert_eq!(operator.history("a"), ["create 1", "delete 2"]);
    Ok(())
}

/// A Widget as an operator sees it that knows only some colours.
#[derive(Clone, CustomResource, Debug, Deserialize, Serialize)]
#[kube(group = "lab.example.com", version = "v1", kind = "Widget", namespaced, schema = "disabled")]
struct WidgetSpec {
    colour: Colour,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
enum Colour {
    Red,
}

#[tokio::test]
async fn an_unknown_enum_value_is_reported_and_stops_no_other() -> Result<()> {
    let (lab, diary) = (Lab::start().await?, Diary::default());
    put_widget(&lab, "before", json!({ "colour": "Mauve" })).await?;
    let operator = (embedded(&lab).await?)
        .on(Create::<Widget>::new("create", diary.handler()))
        .on(Delete::<Widget>::new("delete", diary.handler()));
    during(operator, async {
        event(&lab, "before", &["spec.colour", "unknown variant"]).await?;
        put_widget(&lab, "after", json!({ "colour": "Mauve" })).await?;
        event(&lab, "after", &["spec.colour", "unknown variant"]).await?;
        put_widget(&lab, "well", json!({ "colour": "Red" })).await?;
        diary.saw("create well", 1).await?;

        // No handler ever saw it, so nothing holds it.
        lab.widgets().delete("before").await?;
        assert!(lab.widgets().get("before").await?.is_none());
        lab.widgets().patch("after", json!({ "spec": { "colour": "Red" } })).await?;
        diary.saw("create after", 1).await
    })
    .await?;
    assert_eq!(diary.lines(), ["create well", "create after"]);
    Ok(())
}

#[tokio::test]
async fn a_pruned_field_is_reported_once_and_causes_no_loop() -> Result<()> {
    let lab = Lab::builder().private(ControlPlane::builder()).without_crd().balancer();
    let (lab, mut crd) = (lab.start().await?, widget_crd());
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = json!({
        "type": "object",
        "properties": {
            "spec": { "type": "object", "x-kubernetes-preserve-unknown-fields": true },
            "status": { "type": "object" },
        },
    });
    lab.plane().install_crd(&crd).await?;

    for style in ["handlers", "reconcile"] {
        let operator = reference(&lab, style).start().await?;
        lab.balancer().take_requests();
        lab.widgets().create(style, 1).await?;
        event(&lab, style, &["FieldPruned", "status.size"]).await?;
        lab.widgets().resize(style, 2).await?;
        operator.nth_call("the edit is handled", 1, |call| call.size == Some(2)).await?;
        lab.writes_settled().await?;

        assert_eq!(operator.calls().len(), 2, "{:?}", operator.calls());
        assert_eq!(lab.balancer().count(&Matcher::write().path_contains("/status")), 2);
        assert_eq!(events(&lab, style).await?.len(), 1);
        let warnings = operator.warnings();
        assert!(matches!(&*warnings, [only] if only.contains("status.size")), "{warnings:#?}");
        lab.widgets().delete(style).await?;
        lab.widgets().gone(style).await?;
    }
    Ok(())
}
