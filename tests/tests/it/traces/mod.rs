//! What an OTLP receiver sees of an operator.

mod receiver;
mod variables;

use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use hearken_tests::{Lab, Launch, Process, Result, eventually};
use kube::ResourceExt as _;
use serde_json::json;

use self::receiver::{Receiver, Spans};
use crate::support::{SOON, config_maps, in_styles, put_config_map, put_secret};

/// Short enough to be hidden only from a call that has read it.
const PIN: &str = "9f!kq2";

/// An operator that exports only as it stops.
fn exporting(launch: Launch, receiver: &Receiver) -> Launch {
    launch
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &receiver.url)
        .env("OTEL_BSP_SCHEDULE_DELAY", "3600000")
}

async fn stop(operator: &Process, receiver: &Receiver) -> Result<Spans> {
    assert_eq!(receiver.connections(), 0);
    operator.stop().await?;
    Ok(receiver.spans())
}

/// Waits until the child ConfigMap of the Widget `a` has this entry.
async fn child_has(lab: &Lab, key: &str, value: &str) -> Result<()> {
    eventually(format!("the child has {key}={value}"), || async {
        let data = config_maps(lab).get_opt("a").await?.and_then(|map| map.data);
        Ok(data.filter(|data| data.get(key).is_some_and(|found| found == value)).map(drop))
    })
    .await
}

#[tokio::test]
async fn one_change_is_seen_from_its_queue_to_its_childs_write() -> Result<()> {
    let (lab, receiver) = (Lab::builder().balancer().start().await?, Receiver::start().await?);
    // The log's level has no say in what is traced.
    let launch = lab.operator().standalone().args(["--style", "children"]).env("RUST_LOG", "off");
    let operator = exporting(launch, &receiver).start().await?;
    lab.widgets().create_from("a", json!({ "spec": { "size": 1, "settings": "tone" } })).await?;
    lab.widgets().handled("a", 1).await?;
    lab.writes_settled().await?;
    let edited = SystemTime::now();
    let widget = lab.widgets().resize("a", 2).await?;
    lab.widgets().handled("a", 2).await?;
    lab.writes_settled().await?;
    put_config_map(&lab, "tone", json!({ "data": { "greeting": "hello" } })).await?;
    child_has(&lab, "greeting", "hello").await?;
    lab.writes_settled().await?;
    config_maps(&lab).delete("a", &Default::default()).await?;
    child_has(&lab, "size", "2").await?;
    let spans = stop(&operator, &receiver).await?;

    let version = widget.resource_version().unwrap();
    let call = spans.find("call for the edit", |span| span.get("version") == version)?;
    let root = spans.parent(call)?;
    assert_eq!((&*root.name, &*root.parent), ("process widgets.lab.example.com", ""));
    assert_eq!(
        ["namespace", "object", "uid"].map(|key| root.get(key)),
        [lab.namespace(), "a", &widget.uid().unwrap()]
    );
    assert_eq!(root.resource["service.name"], "unknown_service:widget-operator");
    assert_eq!(call.name, "call reconciled");
    assert_eq!(
        ["cause", "attempt", "woken_by", "outcome"].map(|key| call.get(key)),
        ["reconcile", "1", "change", "waiting"]
    );
    let queue = spans.child(root, "queue")?;
    assert_eq!(queue.get("class"), "fresh");
    assert!(edited <= queue.start && queue.end <= call.start, "{queue:?} {call:?}");

    let write = spans.child(call, "PATCH /api/v1/namespaces/{namespace}/configmaps/{name}")?;
    let path = format!("/api/v1/namespaces/{}/configmaps/a", lab.namespace());
    assert_eq!(write.get("url.full"), format!("{}{path}", lab.balancer().url()));
    assert_eq!(
        ["http.request.method", "http.response.status_code", "server.address", "server.port"]
            .map(|key| write.get(key)),
        ["PATCH", "200", "127.0.0.1", &lab.balancer().address().port().to_string()]
    );
    assert!(write.is_client && write.error.is_none(), "{write:?}");
    let status =
        spans.child(root, "PATCH /apis/lab.example.com/v1/namespaces/{namespace}/widgets")?;
    assert!([queue, call, status].iter().all(|span| root.encloses(span)), "{spans:#?}");
    assert!(call.encloses(write) && call.end <= status.start, "{spans:#?}");

    let (requests, traceparent) =
        (lab.balancer().requests(), format!("00-{}-{}-01", root.trace, write.id));
    let sent = requests.iter().find(|request| request.header("traceparent") == Some(&traceparent));
    assert_eq!(sent.map(|request| request.path()), Some(&*path));
    assert!(requests.iter().all(|it| !it.is_watch() || it.header("traceparent").is_none()));

    for dependency in ["tone", "a"] {
        let woken_by = format!("configmaps {}/{dependency}", lab.namespace());
        let woken = spans.find(&woken_by, |span| span.get("woken_by") == woken_by)?;
        assert_ne!(woken.trace, root.trace);
    }
    // A turn that finds nothing to do leaves no trace.
    for root in spans.0.iter().filter(|span| span.parent.is_empty()) {
        spans.find("work", |span| span.parent == root.id && span.name != "queue")?;
    }
    Ok(())
}

#[tokio::test]
async fn a_wait_for_a_worker_has_its_true_times_and_a_daemon_holds_no_trace_open() -> Result<()> {
    let (lab, receiver) = (Lab::start().await?, Receiver::start().await?);
    let operator = exporting(lab.scenario("traced"), &receiver).start().await?;
    lab.widgets().create_from("busy", json!({ "spec": { "size": 0, "behave": "hang" } })).await?;
    operator.called("create", "busy", None).await?;
    let created = SystemTime::now();
    let recurring =
        json!({ "metadata": { "labels": { "recurring": "yes" } }, "spec": { "size": 0 } });
    lab.widgets().create_from("late", recurring).await?;
    eventually("it waits for the only worker", || async {
        let depth = operator.probes().metrics().await?.sum("hearken_queue_depth", &[]);
        Ok((depth == Some(1.0)).then_some(()))
    })
    .await?;
    tokio::time::sleep(SOON * 2).await;
    let waiting = SystemTime::now();
    lab.widgets().delete("busy").await?;
    lab.widgets().handled("late", 0).await?;
    operator.called("daemon", "late", None).await?;
    operator.called("timer", "late", None).await?;
    let stopped = SystemTime::now();
    let spans = stop(&operator, &receiver).await?;

    let (busy, late) = (spans.calls("log-in", "busy")[0], spans.calls("log-in", "late")[0]);
    let root = spans.parent(late)?;
    let queue = spans.child(root, "queue")?;
    assert_eq!([busy.get("outcome"), late.get("outcome")], ["cancelled", "success"]);
    let times = [created, root.start, queue.start, waiting, busy.end, queue.end, late.start];
    assert!(times.is_sorted(), "{times:#?}");
    assert_eq!(spans.calls("tick", "late")[0].get("woken_by"), "timer");

    let polled =
        spans.find("daemon's request", |span| span.get("url.full").ends_with("/polled"))?;
    assert_eq!((&*polled.parent, polled.get("error.type")), ("", "404"));
    assert!(
        polled.error.is_some() && polled.end <= stopped && spans.calls("poll", "late").is_empty()
    );
    Ok(())
}

in_styles!(no_secrets_value_reaches_a_span: standard, with_own_subscriber_and_client);
async fn no_secrets_value_reaches_a_span(style: &str) -> Result<()> {
    let (lab, receiver) = (Lab::start().await?, Receiver::start().await?);
    put_secret(&lab, lab.namespace(), "login", PIN).await?;
    let launch = exporting(lab.scenario("traced"), &receiver);
    let (launch, url) = match style {
        "standard" => (launch.arg("--debug"), "url.full"),
        _ => (launch.env("OWN_PARTS", "yes"), "http.url"),
    };
    let operator = launch.start().await?;
    operator.called("create", "login", None).await?;
    lab.widgets().create("a", 1).await?;
    lab.widgets().handled("a", 1).await?;
    // The handler has put it in a log event, which must not become a span's.
    operator.logged(&["logging in", PIN]).await?;
    let spans = stop(&operator, &receiver).await?;

    let [failed, retried] = spans.calls("log-in", "a")[..] else { panic!("{spans:#?}") };
    assert_eq!(failed.error.as_deref(), Some("cannot log in with [redacted]"));
    assert_eq!(["woken_by", "attempt"].map(|key| retried.get(key)), ["retry", "2"]);
    let connect = spans.child(failed, "connect with [redacted]")?;
    assert_eq!(["user", "password"].map(|key| connect.get(key)), ["me", "[redacted]"]);
    assert_eq!(connect.get("url"), "db://[redacted]@host");
    for end in ["/configmaps/[redacted]", "/configmaps"] {
        spans.find(end, |span| span.parent == connect.id && span.get(url).ends_with(end))?;
    }
    let inspect = spans.child(spans.calls("inspect", "login")[0], "inspect")?;
    assert!(inspect.get("data").contains("ByteString([redacted])"), "{inspect:?}");

    let (everything, bytes) = (receiver.everything(), format!("{:?}", PIN.as_bytes()));
    for form in ["kq2", &BASE64_STANDARD.encode(PIN), &bytes, "logging in", lab.token().expose()] {
        assert!(!everything.contains(form), "{form} is in {everything}");
    }
    assert!(!operator.warnings().concat().contains("OTEL"), "{:#?}", operator.warnings());
    Ok(())
}

in_styles!(the_log_is_the_same_with_traces_and_without: text, json);
async fn the_log_is_the_same_with_traces_and_without(format: &str) -> Result<()> {
    let (lab, receiver) = (Lab::start().await?, Receiver::start().await?);
    put_secret(&lab, lab.namespace(), "login", PIN).await?;
    let plain = lab.scenario("traced").args(["--log-format", format]);
    let plain = plain.env("RUST_LOG", "info,hearken_engine=trace,hearken_vault=trace");
    let mut logs = Vec::new();
    for launch in [plain.clone(), exporting(plain, &receiver)] {
        let operator = launch.start().await?;
        lab.widgets().create("a", 1).await?;
        lab.widgets().handled("a", 1).await?;
        operator.logged(&["handler succeeded", "log-in"]).await?;
        lab.widgets().delete("a").await?;
        lab.widgets().gone("a").await?;
        operator.stop().await?;
        let mut lines = operator.log();
        lines.retain(|line| line.contains("log-in"));
        // The time comes first, and ends in Z.
        logs.push(Vec::from_iter(lines.iter().map(|it| it.split_once('Z').unwrap().1.to_owned())));
    }
    assert!(logs[0].len() >= 3, "{logs:#?}");
    assert_eq!(logs[0], logs[1]);
    assert_eq!(receiver.spans().calls("log-in", "a").len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_handlers_panic_is_not_quoted_where_the_log_has_no_spans() -> Result<()> {
    let lab = Lab::start().await?;
    let operator = lab.operator().standalone().env("RUST_LOG", "error").start().await?;
    lab.widgets().create_from("a", json!({ "spec": { "size": 1, "behave": "panic" } })).await?;
    let line = operator.logged(&["ERROR", "panic"]).await?;
    assert!(!line.contains("this Widget asks"), "{line}");
    Ok(())
}
