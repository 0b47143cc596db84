//! A Secret that a handler has read shows in nothing that the operator writes.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use hearken::{Cache, Condition, Context, Create, Error, Operator};
use hearken_tests::{Lab, Result, Widget};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use serde_json::json;

use crate::support::*;

/// Short enough to be hidden only from a call that has read it. No label may have this value.
const PIN: &str = "9f!kq2";
/// Long enough to be hidden from every call.
const PASSWORD: &str = "correct-horse-7f3a91";

fn value_of(secret: &Secret) -> String {
    String::from_utf8(secret.data.as_ref().unwrap()["password"].0.clone()).unwrap()
}

/// Reads the Secret from the store if there is one, and else through the client.
async fn read(widget: &Widget, cx: &Context) -> hearken::Result<String> {
    Ok(match cx.store::<Secret>() {
        Ok(store) => value_of(&store.get(widget.metadata.namespace.as_deref(), "login").unwrap()),
        Err(_) => value_of(&Api::default_namespaced(cx.client()).get("login").await?),
    })
}

async fn with_secret(value: &str, source: &str) -> Result<(Lab, Operator, Journal)> {
    let (lab, operator, journal) = set_up().await?;
    put_secret(&lab, lab.namespace(), "login", value).await?;
    lab.widgets().create("a", 1).await?;
    let operator = if source == "store" { operator.on(Cache::<Secret>::new()) } else { operator };
    Ok((lab, operator, journal))
}

/// Waits until the Widget's failure shows everywhere, and looks for `value` in all those places.
async fn expect_no_leak(
    lab: &Lab,
    reports: &Reports<'_>,
    failure: &str,
    value: &str,
) -> Result<()> {
    event(lab, "a", &["HandlerFailed", failure]).await?;
    reports.logged(&[failure]).await?;
    let places = [
        ("the object", json!(stored(lab, "a", failure).await?).to_string()),
        ("the explanation", reports.explained("a", &[failure]).await?),
        ("the Events", events(lab, 1).await?.concat()),
        ("the log", reports.log.lines().concat()),
    ];
    for (place, text) in places {
        for form in [value, &BASE64_STANDARD.encode(value)] {
            assert!(!text.contains(form), "{form} is in {place}: {text}");
        }
    }
    Ok(())
}

fn once<F, Fut>(function: F) -> Create<Widget>
where
    F: Fn(Arc<Widget>, Context) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = hearken::Result<()>> + Send + 'static,
{
    Create::new("log-in", function).backoff(NEVER, NEVER)
}

in_styles!(errors_events_and_conditions_do_not_quote_it: client, store);
async fn errors_events_and_conditions_do_not_quote_it(source: &str) -> Result<()> {
    async fn log_in(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        let pin = read(&widget, &cx).await?;
        let complaint = format!("cannot log in with {pin} or {}", BASE64_STANDARD.encode(&pin));
        cx.warn("Refused", &complaint);
        cx.condition(Condition::new("Ready", false, "Refused").message(&complaint));
        Err(complaint.into())
    }
    let (lab, operator, _) = with_secret(PIN, source).await?;
    let (operator, reports) = with_reports(&lab, operator.on(once(log_in)))?;
    run(operator, async {
        event(&lab, "a", &["Refused", "cannot log in"]).await?;
        let has_condition =
            |w: &kube::api::DynamicObject| w.data["status"]["conditions"].is_array();
        lab.widgets().wait_until("a", "has its condition", has_condition).await?;
        expect_no_leak(&lab, &reports, "cannot log in", PIN).await
    })
    .await
}

in_styles!(a_long_value_is_hidden_from_calls_that_did_not_read_it: client, store);
async fn a_long_value_is_hidden_from_calls_that_did_not_read_it(source: &str) -> Result<()> {
    async fn log_in(_: Arc<Widget>, _: Context) -> hearken::Result<()> {
        Err(format!("cannot log in with {PASSWORD}").into())
    }
    let (lab, mut operator, _) = with_secret(PASSWORD, source).await?;
    if source == "client" {
        operator = operator.on_startup("connect", |cx| async move {
            Api::<Secret>::default_namespaced(cx.client()).get("login").await?;
            Ok(())
        });
    }
    let (operator, reports) = with_reports(&lab, operator.on(once(log_in)))?;
    run(operator, expect_no_leak(&lab, &reports, "cannot log in", PASSWORD)).await
}

in_styles!(the_servers_refusal_does_not_quote_it: of_a_patch, of_a_child);
async fn the_servers_refusal_does_not_quote_it(style: &'static str) -> Result<()> {
    let mislabel = move |widget: Arc<Widget>, cx: Context| async move {
        let labelled = labels(json!({ "pin": read(&widget, &cx).await? }));
        match style {
            "of_a_patch" => cx.patch(labelled),
            _ => drop(cx.apply_children([serde_json::from_value::<ConfigMap>(labelled)?]).await?),
        }
        Ok(())
    };
    let (lab, operator, _) = with_secret(PIN, "client").await?;
    let (operator, reports) = with_reports(&lab, operator.on(once(mislabel)))?;
    run(operator, expect_no_leak(&lab, &reports, "Invalid value", PIN)).await
}

#[tokio::test]
async fn a_step_that_returns_it_is_remembered_but_not_stored() -> Result<()> {
    async fn log_in(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        let url = cx.step("url", async {
            note(&cx, "step");
            Ok(format!("db://me:{}@host", read(&widget, &cx).await?))
        });
        note(&cx, url.await?);
        Err(Error::retry_after(if cx.failures() == 0 { SOON } else { NEVER }, "cannot log in"))
    }
    let (lab, operator, journal) = with_secret(PIN, "client").await?;
    let (operator, reports) = with_reports(&lab, operator.on(once(log_in)))?;
    run(operator, async {
        let url = format!("db://me:{PIN}@host");
        journal.next(&["step", &url, &url]).await?;
        stored(&lab, "a", r#""failures":2"#).await?;
        expect_no_leak(&lab, &reports, "cannot log in", PIN).await
    })
    .await
}
