//! The Grafana dashboard.

use serde_json::{Value, json};

/// Grafana's grid is 24 units wide.
const COLUMNS: usize = 3;
const WIDTH: usize = 24 / COLUMNS;
const HEIGHT: usize = 8;

struct Panel {
    title: &'static str,
    description: &'static str,
    /// Grafana's id for it.
    unit: &'static str,
    /// Each with its legend.
    queries: &'static [(&'static str, &'static str)],
}

const ROWS: [(&str, [Panel; COLUMNS]); 5] = [
    (
        "Health",
        [
            Panel {
                title: "Replicas",
                description: "A replica is ready while all its built-in checks pass.",
                unit: "short",
                queries: &[
                    ("sum(up)", "scraped"),
                    ("sum(hearken_ready)", "ready"),
                    ("sum(hearken_paused)", "paused"),
                ],
            },
            Panel {
                title: "Failing checks",
                description: "A replica's /readyz says why a check fails.",
                unit: "short",
                queries: &[("sum by (check) (hearken_checks_failing)", "{{check}}")],
            },
            Panel {
                title: "Shards held",
                description: "A leader holds one, and a standby none. A standalone operator has no data.",
                unit: "short",
                queries: &[("sum by (pod) (hearken_shards_held)", "{{pod}}")],
            },
        ],
    ),
    (
        "Objects",
        [
            Panel {
                title: "Objects by state",
                description: "The operator's command `status` lists those that are in trouble.",
                unit: "short",
                queries: &[(
                    "sum by (kind, state) (hearken_object_states) > 0",
                    "{{kind}} {{state}}",
                )],
            },
            Panel {
                title: "Queue",
                description: "Objects that wait for a worker, and the calls that the workers are making.",
                unit: "short",
                queries: &[
                    ("sum by (class) (hearken_queue_depth)", "{{class}}"),
                    ("sum(hearken_calls_running)", "running"),
                ],
            },
            Panel {
                title: "Longest wait",
                description: "How long the first in line has waited, and the oldest call has run.",
                unit: "s",
                queries: &[
                    ("max by (class) (hearken_queue_age_seconds)", "{{class}}"),
                    ("max(hearken_oldest_call_seconds)", "oldest call"),
                ],
            },
        ],
    ),
    (
        "Handlers",
        [
            Panel {
                title: "Calls",
                description: "Calls that have ended, however they ended.",
                unit: "ops",
                queries: &[(
                    "sum by (kind, handler) (rate(hearken_handler_calls_total[$__rate_interval]))",
                    "{{kind}} {{handler}}",
                )],
            },
            Panel {
                title: "Failed calls",
                description: "The objects' Events have the errors.",
                unit: "ops",
                queries: &[(
                    r#"sum by (kind, handler, outcome) (rate(hearken_handler_calls_total{outcome=~"retry|gave_up"}[$__rate_interval]))"#,
                    "{{kind}} {{handler}} {{outcome}}",
                )],
            },
            Panel {
                title: "Duration of calls",
                description: "The 99th percentile.",
                unit: "s",
                queries: &[(
                    "histogram_quantile(0.99, sum by (kind, handler, le) (rate(hearken_handler_duration_seconds_bucket[$__rate_interval])))",
                    "{{kind}} {{handler}}",
                )],
            },
        ],
    ),
    (
        "Watches",
        [
            Panel {
                title: "Staleness",
                description: "The time since a watch was known to be current. It should stay under the bound.",
                unit: "s",
                queries: &[
                    ("max by (kind) (hearken_watch_staleness_seconds)", "{{kind}}"),
                    ("max(hearken_watch_bound_seconds)", "bound"),
                ],
            },
            Panel {
                title: "Events",
                description: "Objects that the watches delivered, to the replica that got the most.",
                unit: "ops",
                queries: &[(
                    "max by (kind) (sum by (kind, pod) (rate(hearken_watch_events_total[$__rate_interval])))",
                    "{{kind}}",
                )],
            },
            Panel {
                title: "Interruptions",
                description: "Watches that fell silent, listed again or missed changes, in the last 5 minutes.",
                unit: "short",
                queries: &[
                    (
                        "sum by (kind) (increase(hearken_watch_stalls_total[5m]))",
                        "{{kind}} stalled",
                    ),
                    (
                        "sum by (kind) (increase(hearken_watch_relists_total[5m]))",
                        "{{kind}} listed again",
                    ),
                    (
                        "sum by (kind) (increase(hearken_watch_audit_repairs_total[5m]))",
                        "{{kind}} missed changes",
                    ),
                ],
            },
        ],
    ),
    (
        "Requests and tasks",
        [
            Panel {
                title: "Requests",
                description: "Requests of watches and handlers to the API server.",
                unit: "reqps",
                queries: &[(
                    "sum by (verb) (rate(hearken_requests_total[$__rate_interval]))",
                    "{{verb}}",
                )],
            },
            Panel {
                title: "Failed requests",
                description: "By HTTP status, or `none` if no response came. A few 404s and 409s are normal.",
                unit: "reqps",
                queries: &[(
                    r#"sum by (code) (rate(hearken_requests_total{code!~"[12].."}[$__rate_interval]))"#,
                    "{{code}}",
                )],
            },
            Panel {
                title: "Failed logins and restarted tasks",
                description: "In the last 5 minutes. The log has the errors.",
                unit: "short",
                queries: &[
                    (
                        "sum by (source) (increase(hearken_login_failures_total[5m]))",
                        "login: {{source}}",
                    ),
                    ("sum by (task) (increase(hearken_task_restarts_total[5m]))", "task: {{task}}"),
                ],
            },
        ],
    ),
];

/// The dashboard as Grafana imports it, with each query passed through `narrow`.
///
/// It has no `uid`, so Grafana gives each installation's dashboard its own.
pub(super) fn model(title: &str, narrow: impl Fn(&str) -> String) -> Value {
    let source = json!({ "type": "prometheus", "uid": "${datasource}" });
    let mut panels = Vec::new();
    for (row, (heading, members)) in ROWS.iter().enumerate() {
        let y = row * (HEIGHT + 1);
        panels.push(json!({
            "id": panels.len() + 1,
            "type": "row",
            "title": heading,
            "gridPos": { "x": 0, "y": y, "w": COLUMNS * WIDTH, "h": 1 },
        }));
        for (column, panel) in members.iter().enumerate() {
            let targets = panel.queries.iter().zip('A'..).map(|((query, legend), id)| {
                json!({ "refId": id, "expr": narrow(query), "legendFormat": legend })
            });
            panels.push(json!({
                "id": panels.len() + 1,
                "type": "timeseries",
                "title": panel.title,
                "description": panel.description,
                "gridPos": { "x": column * WIDTH, "y": y + 1, "w": WIDTH, "h": HEIGHT },
                "datasource": source,
                "fieldConfig": { "defaults": { "unit": panel.unit, "min": 0 }, "overrides": [] },
                "targets": Vec::from_iter(targets),
            }));
        }
    }
    json!({
        "title": title,
        "tags": ["hearken"],
        "schemaVersion": 39,
        "time": { "from": "now-3h", "to": "now" },
        "refresh": "1m",
        "graphTooltip": 1,
        "templating": { "list": [
            { "name": "datasource", "label": "Data source", "type": "datasource", "query": "prometheus" },
        ]},
        "panels": panels,
    })
}
