//! The alert rules and the dashboard, as Prometheus reads them. The suite `metrics` checks that
//! what they ask for is served.

use std::{fs, path::Path};

use hearken_tests::{Lab, Result};
use serde_json::json;

use super::{objects, the};
use crate::support::monitoring::queries;

/// Ours fails a check, and then vanishes. So do others, which must raise nothing.
const NARROWED: &str = r#"
rule_files: [alerts.json]
tests:
  - interval: 1m
    input_series:
      - { series: 'hearken_ready{job="lab-example-com", namespace="shop"}', values: 0x9 stale }
      - { series: 'hearken_ready{job="lab-example-com", namespace="lab"}', values: 0x9 stale }
      - { series: 'hearken_ready{job="other", namespace="shop"}', values: 1x20 }
      - { series: 'hearken_checks_failing{job="lab-example-com", namespace="shop", check="watch"}', values: 1x9 }
      - { series: 'hearken_checks_failing{job="lab-example-com", namespace="lab", check="watch"}', values: 1x9 }
      - { series: 'hearken_checks_failing{job="other", namespace="shop", check="watch"}', values: 1x9 }
    alert_rule_test:
      - eval_time: 6m
        alertname: HearkenNotReady
        exp_alerts:
          - exp_labels: { severity: critical, job: lab-example-com, namespace: shop, check: watch }
            exp_annotations: { summary: lab-example-com fails its watch check; /readyz says why }
      - eval_time: 16m
        alertname: HearkenDown
        exp_alerts:
          - exp_labels: { severity: critical, job: lab-example-com, namespace: shop }
            exp_annotations: { summary: lab-example-com has no replica that answers scrapes }
  - name: it never started, while another operator runs
    interval: 1m
    input_series:
      - { series: 'hearken_ready{job="other", namespace="shop"}', values: 1x20 }
    alert_rule_test:
      - eval_time: 6m
        alertname: HearkenDown
        exp_alerts:
          - exp_labels: { severity: critical, job: lab-example-com, namespace: shop }
            exp_annotations: { summary: lab-example-com has no replica that answers scrapes }
"#;

#[tokio::test]
async fn the_rules_pass_their_own_tests() -> Result<()> {
    let tests = "../crates/hearken-cli/src/monitoring/alerts.test.yaml";
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join(tests);
    Lab::start().await?.promtool(&["test", "rules", tests.to_str().unwrap()]).await.map(drop)
}

#[tokio::test]
async fn the_printed_rules_and_dashboard_are_valid_and_about_one_installation() -> Result<()> {
    let lab = Lab::start().await?;
    let manifests = lab.operator().without_namespace().args(["-n", "shop", "manifests"]);
    let printed = manifests.arg("--only=deployment,pod-monitor,alerts,dashboard").stdout().await?;
    let printed = objects(&printed)?;

    let (monitor, deployment) = (&the(&printed, "PodMonitor")["spec"], the(&printed, "Deployment"));
    let pod = &deployment["spec"]["template"];
    assert_eq!(pod["metadata"]["labels"][monitor["jobLabel"].as_str().unwrap()], "lab-example-com");
    let port = &pod["spec"]["containers"][0]["ports"][0]["name"];
    assert_eq!(monitor["podMetricsEndpoints"], json!([{ "port": port, "path": "/metrics" }]));

    fs::write(lab.dir().join("alerts.json"), the(&printed, "PrometheusRule")["spec"].to_string())?;
    fs::write(lab.dir().join("narrowed.yaml"), NARROWED)?;
    lab.promtool(&["test", "rules", "narrowed.yaml"]).await?;

    // promtool parses a query only as part of a rule.
    let mut rules = Vec::new();
    for (n, query) in queries(&printed)?.iter().enumerate() {
        let narrowed = query.expression.matches(r#"{job="lab-example-com", namespace="shop""#);
        assert_eq!(narrowed.count(), query.metrics().len(), "{}", query.expression);
        let expression = query.expression.replace("$__rate_interval", "1m");
        rules.push(json!({ "record": format!("query:{n}"), "expr": expression }));
    }
    let file = json!({ "groups": [{ "name": "queries", "rules": rules }] });
    fs::write(lab.dir().join("queries.json"), file.to_string())?;
    let said = lab.promtool(&["check", "rules", "alerts.json", "queries.json"]).await?;
    assert!(said.contains(&format!("SUCCESS: {} rules", rules.len())), "{said}");
    Ok(())
}
