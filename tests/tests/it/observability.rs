//! What an on-call engineer sees of a running operator.

use hearken_tests::{Lab, Result, eventually};
use serde_json::{Value, json};

#[tokio::test]
async fn probes_name_each_stream_and_task() -> Result<()> {
    let lab = Lab::start().await?;
    let operator = lab.operator().standalone().start().await?;
    let probes = operator.probes();
    let stream = format!("watch/widgets.lab.example.com/{}", lab.namespace());
    for path in ["/healthz", "/livez", "/readyz", &format!("/readyz/{stream}")] {
        let answer = probes.get(path).await?;
        assert_eq!((answer.status, answer.body.as_str()), (200, "ok"), "{path}");
    }
    let ready = probes.get("/readyz?verbose").await?.body;
    for check in [&stream, "credentials", "queue", "writes"] {
        assert!(ready.contains(&format!("[+]{check} ok")), "{check} is missing from {ready}");
    }
    let live = probes.get("/livez?verbose").await?.body;
    assert!(live.contains("[+]task/engine/workers ok"), "{live}");

    lab.grant().remove().await?;
    operator.unready(&[&stream, "forbidden"]).await?;
    assert_eq!(probes.metrics().await?.sum("hearken_ready", &[]), Some(0.0));
    probes.expect("/readyz?exclude=watch").await?;
    probes.expect("/readyz/queue").await?;
    probes.expect("/livez").await
}

#[tokio::test]
async fn metrics_count_the_work_and_name_no_object() -> Result<()> {
    let lab = Lab::start().await?;
    let operator = lab.operator().standalone().start().await?;
    lab.widgets().create_many("sprocket", 3, json!({ "spec": { "size": 1 } })).await?;
    let successes = [r#"handler="created""#, r#"outcome="success""#];
    let metrics = eventually("three calls are counted", || async {
        let metrics = operator.probes().metrics().await?;
        let done = metrics.sum("hearken_handler_calls_total", &successes) == Some(3.0);
        Ok(done.then_some(metrics))
    })
    .await?;

    for (name, value) in [
        ("hearken_ready", 1.0),
        ("hearken_handler_duration_seconds_count", 3.0),
        ("hearken_logins_total", 1.0),
        ("hearken_watch_bound_seconds", 7.0),
        ("hearken_watch_relists_total", 0.0),
        ("hearken_task_restarts_total", 0.0),
    ] {
        assert_eq!(metrics.sum(name, &[]), Some(value), "{name} in {}", metrics.text);
    }
    for name in [
        "hearken_watch_staleness_seconds",
        "hearken_watch_stalls_total",
        "hearken_requests_total",
        "hearken_queue_depth",
        "hearken_queue_age_seconds",
    ] {
        assert!(metrics.sum(name, &[]).is_some(), "{name} is missing from {}", metrics.text);
    }
    assert!(!metrics.text.contains("sprocket"));
    assert!(!metrics.text.contains(lab.token().expose()));
    Ok(())
}

#[tokio::test]
async fn json_logs_are_json_to_the_last_line_and_name_object_and_call() -> Result<()> {
    let lab = Lab::start().await?;
    let operator =
        lab.operator().standalone().args(["--log-format=json", "--debug"]).start().await?;
    lab.widgets().create_from("a", json!({ "spec": { "size": 1, "behave": "panic" } })).await?;
    let failure: Value = serde_json::from_str(&operator.logged(&["handler failed"]).await?)?;
    operator.stop().await?;

    assert_eq!(failure["level"], "WARN");
    let spans = failure["spans"].to_string();
    for field in [r#""handler":"created""#, r#""a""#, lab.namespace()] {
        assert!(spans.contains(field), "{field} is missing from {failure}");
    }
    for line in operator.log() {
        let parsed: Value = serde_json::from_str(&line).unwrap_or_default();
        assert!(parsed["timestamp"].is_string() && parsed["level"].is_string(), "{line}");
        assert!(!line.contains(lab.token().expose()), "the token was logged");
    }
    Ok(())
}
