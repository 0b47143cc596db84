//! Prometheus metrics. Labels hold kinds, served namespaces, handler ids and fixed words, and
//! never the name of an object or the text of an error.

use std::{
    borrow::Cow,
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use hearken_registry::Call;
use hearken_watch::Status;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric as _},
    metrics::{
        MetricType::{self, Counter as Count, Gauge as Level},
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::ConstGauge,
        histogram::Histogram,
    },
    registry::Registry,
};

use crate::{core::Core, plan::Served, work::Class};

type Labels = Vec<(&'static str, String)>;

const CALL_SECONDS: [f64; 10] = [0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0];

pub(crate) struct Metrics {
    calls: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
    requests: Family<[(&'static str, Cow<'static, str>); 2], Counter>,
    complaints: Family<Labels, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            calls: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(CALL_SECONDS)),
            requests: Family::default(),
            complaints: Family::default(),
        }
    }
}

impl Metrics {
    pub(crate) fn count_call(&self, kind: &Served, call: &Call, outcome: &str) {
        let mut labels = call_labels(kind, call);
        labels.push(("outcome", outcome.to_owned()));
        self.calls.get_or_create(&labels).inc();
    }

    pub(crate) fn time_call(&self, kind: &Served, call: &Call, took: Duration) {
        self.durations.get_or_create(&call_labels(kind, call)).observe(took.as_secs_f64());
    }

    pub(crate) fn count_request(&self, verb: &'static str, code: Option<u16>) {
        let code = match code {
            None => "none".into(),
            Some(200) => "200".into(),
            Some(code) => code.to_string().into(),
        };
        self.requests.get_or_create(&[("verb", verb.into()), ("code", code)]).inc();
    }

    pub(crate) fn count_complaint(&self, reason: &'static str) {
        self.complaints.get_or_create(&vec![("reason", reason.to_owned())]).inc();
    }
}

fn call_labels(kind: &Served, call: &Call) -> Labels {
    vec![
        ("kind", kind.to_string()),
        ("handler", call.id().to_owned()),
        ("cause", call.cause.to_string()),
    ]
}

pub(crate) fn register(core: &Arc<Core>, registry: &mut Registry) {
    let Metrics { calls, durations, requests, complaints } = &*core.metrics;
    let registry = registry.sub_registry_with_prefix("hearken");
    registry.register("handler_calls", "Handler calls, by outcome", calls.clone());
    registry.register("handler_duration_seconds", "How long calls took", durations.clone());
    registry.register("requests", "Requests to the API server", requests.clone());
    registry.register(
        "object_troubles",
        "Troubles with objects, outside calls",
        complaints.clone(),
    );
    registry.register_collector(Box::new(Snapshot(Arc::downgrade(core))));
}

/// Reads its values at each scrape, so a watch that is gone leaves no series behind.
#[derive(Debug)]
struct Snapshot(Weak<Core>);

type Reading = fn(&Status) -> Option<f64>;

const WATCH_METRICS: [(&str, &str, MetricType, Reading); 7] = [
    ("watch_staleness_seconds", "Time since the watch was last proven current", Level, |status| {
        status.proven_at.map(|at| at.elapsed().as_secs_f64())
    }),
    ("watch_bound_seconds", "The longest that a stall can go unnoticed", Level, |status| {
        status.bound.map(|bound| bound.as_secs_f64())
    }),
    ("watch_events", "Objects delivered", Count, |status| Some(status.counters.events as f64)),
    ("watch_stalls", "Responses that fell silent", Count, |status| {
        Some(status.counters.stalls as f64)
    }),
    ("watch_relists", "Lists after the first", Count, |status| {
        Some(status.counters.relists as f64)
    }),
    ("watch_audit_repairs", "Audits that found missed changes", Count, |status| {
        Some(status.counters.audit_repairs as f64)
    }),
    ("watch_rollbacks", "Restores of the cluster's storage", Count, |status| {
        Some(status.counters.rollbacks as f64)
    }),
];

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Some(core) = self.0.upgrade() else { return Ok(()) };
        let mut emit = |name, help, kind, series: &mut dyn Iterator<Item = (Labels, f64)>| {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, value) in series {
                let one = family.encode_family(&labels)?;
                match kind {
                    Count => ConstCounter::new(value as u64).encode(one)?,
                    _ => ConstGauge::new(value).encode(one)?,
                }
            }
            fmt::Result::Ok(())
        };

        let watches = watches(&core);
        for (name, help, kind, read) in WATCH_METRICS {
            let mut series =
                watches.iter().filter_map(|(labels, status)| Some((labels.clone(), read(status)?)));
            emit(name, help, kind, &mut series)?;
        }
        let mut troubles = watches.into_iter().filter_map(|(mut labels, status)| {
            labels.push((
                "cause",
                status.trouble.filter(|trouble| !trouble.quiet)?.kind.as_str().to_owned(),
            ));
            Some((labels, 1.0))
        });
        emit("watch_trouble", "A watch that is not following the cluster", Level, &mut troubles)?;

        let load = core.board.load();
        let age = |since: Option<tokio::time::Instant>| {
            since.map_or(0.0, |at| at.elapsed().as_secs_f64())
        };
        let lines =
            Class::ALL.map(|c| (vec![("class", c.as_str().to_owned())], load.waiting[c as usize]));
        let mut depths = lines.iter().map(|(labels, (depth, _))| (labels.clone(), *depth as f64));
        emit("queue_depth", "Objects that wait for a worker", Level, &mut depths)?;
        let mut ages = lines.iter().map(|(labels, (_, since))| (labels.clone(), age(*since)));
        emit("queue_age_seconds", "How long the first in line has waited", Level, &mut ages)?;

        let oldest = age(load.calls.iter().map(|(_, since)| *since).min());
        for (name, help, value) in [
            ("objects", "Objects held in memory for handlers", load.objects as f64),
            ("objects_parked", "Objects whose content or state cannot be read", load.parked as f64),
            ("calls_running", "Handler calls under way", load.calls.len() as f64),
            ("oldest_call_seconds", "How long the oldest call has run", oldest),
            ("daemons_running", "Daemons under way", core.daemons.child_count() as f64),
        ] {
            ConstGauge::new(value).encode(encoder.encode_descriptor(name, help, None, Level)?)?;
        }
        Ok(())
    }
}

fn watches(core: &Core) -> Vec<(Labels, Status)> {
    let labels = |kind: &str, namespace: Option<&str>| {
        vec![("kind", kind.to_owned()), ("namespace", namespace.unwrap_or_default().to_owned())]
    };
    let follower = core.plan.follower.lock().clone();
    let mut all = Vec::from_iter(follower.map(|monitor| (labels("scope", None), monitor.status())));
    for kind in core.plan.kinds() {
        for feed in kind.feeds() {
            let status = feed.monitor().map(|monitor| monitor.status());
            all.extend(
                status.map(|status| (labels(&kind.label, feed.namespace.as_deref()), status)),
            );
        }
    }
    all
}
