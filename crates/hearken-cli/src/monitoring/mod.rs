//! The objects that have Prometheus scrape one installation and alert on it, and Grafana show it.

mod dashboard;

use serde_json::{Value, json};

use crate::{
    install::{Installation, NAME_LABEL, PROBE_PORT_NAME},
    output::Result,
};

const API_VERSION: &str = "monitoring.coreos.com/v1";
const ALERTS: &str = include_str!("alerts.yaml");

/// It selects Pods, since a Service drops a replica just when it is not ready.
pub(crate) fn pod_monitor(installation: &Installation<'_>) -> Value {
    let mut monitor = installation.namesake(API_VERSION, "PodMonitor");
    monitor["spec"] = json!({
        "selector": { "matchLabels": installation.labels() },
        "jobLabel": NAME_LABEL,
        "podMetricsEndpoints": [{ "port": PROBE_PORT_NAME, "path": "/metrics" }],
    });
    monitor
}

pub(crate) fn alerts(installation: &Installation<'_>) -> Result<Value> {
    let (mut spec, target): (Value, _) = (serde_saphyr::from_str(ALERTS)?, target(installation));
    let groups = spec["groups"].as_array_mut().into_iter().flatten();
    for rule in groups.filter_map(|group| group["rules"].as_array_mut()).flatten() {
        rule["expr"] = narrow(rule["expr"].as_str().unwrap_or_default().trim(), &target).into();
    }
    let mut rules = installation.namesake(API_VERSION, "PrometheusRule");
    rules["spec"] = spec;
    Ok(rules)
}

/// Grafana's sidecar finds it by its label, and puts the files of all namespaces into one folder.
pub(crate) fn dashboard(installation: &Installation<'_>) -> Value {
    let (name, home, target) = (installation.name(), &installation.home, target(installation));
    let title = format!("{} in {home}", installation.operator.name);
    let model = dashboard::model(&title, |query| narrow(query, &target));
    let mut map = installation.object("v1", "ConfigMap", &format!("{name}-dashboard"), Some(home));
    map["metadata"]["labels"]["grafana_dashboard"] = "1".into();
    map["data"] = json!({ format!("{name}.{home}.json"): model.to_string() });
    map
}

/// The labels that the [`pod_monitor`] gives to each series, as PromQL.
fn target(installation: &Installation<'_>) -> String {
    format!("job={}, namespace={}", json!(installation.name()), json!(installation.home))
}

/// Adds `matchers` to each metric in one of our own queries. In those, no label and no quoted text
/// reads like a metric's name.
fn narrow(query: &str, matchers: &str) -> String {
    let is_boundary = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let pieces = query.split_inclusive(is_boundary).map(|piece| {
        let (word, next) = piece.split_at(piece.find(is_boundary).unwrap_or(piece.len()));
        match (word == "up" || word.starts_with("hearken_"), next) {
            (false, _) => piece.to_owned(),
            (true, "{") => format!("{word}{{{matchers}, "),
            (true, _) => format!("{word}{{{matchers}}}{next}"),
        }
    });
    pieces.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_metric_is_narrowed_and_nothing_else() {
        assert_eq!(
            narrow(r#"group(up) or rate(hearken_a{b="gave_up"}[5m]) / hearken_c"#, "x"),
            r#"group(up{x}) or rate(hearken_a{x, b="gave_up"}[5m]) / hearken_c{x}"#
        );
    }
}
