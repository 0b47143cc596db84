//! Prometheus metrics. Labels hold kinds, served namespaces, handler ids and fixed words, and
//! never the name of an object or the text of an error.
//!
//! They appear after the first login, and a counter with a `handler`, `verb` or `reason` label with
//! its first count. A watch that is fed by a stock watcher has no staleness and no bound. An object
//! with several states counts as the last of them in `STATES`, and keeps its state while a retry
//! runs.

use std::{borrow::Cow, fmt, time::Duration};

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

use super::{Snapshot, WatchUse};
use crate::model::{Class, Reason};

type Labels = Vec<(&'static str, String)>;

const CALL_SECONDS: [f64; 10] = [0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0];

pub(crate) struct Metrics {
    calls: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
    requests: Family<[(&'static str, Cow<'static, str>); 2], Counter>,
    troubles: Family<Labels, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            calls: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(CALL_SECONDS)),
            requests: Family::default(),
            troubles: Family::default(),
        }
    }
}

impl Metrics {
    pub(crate) fn count_call(&self, kind: &str, call: &Call, outcome: &str) {
        let mut labels = call_labels(kind, call);
        labels.push(("outcome", outcome.to_owned()));
        self.calls.get_or_create(&labels).inc();
    }

    pub(crate) fn time_call(&self, kind: &str, call: &Call, took: Duration) {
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

    pub(crate) fn count_trouble(&self, reason: &'static str) {
        self.troubles.get_or_create(&vec![("reason", reason.to_owned())]).inc();
    }

    /// `snapshot` is asked at each scrape, and gives none once the engine is gone.
    pub(crate) fn register(
        &self,
        registry: &mut Registry,
        snapshot: impl Fn() -> Option<Snapshot> + Send + Sync + 'static,
    ) {
        let Self { calls, durations, requests, troubles } = self;
        let registry = registry.sub_registry_with_prefix("hearken");
        registry.register("handler_calls", "Handler calls, by outcome", calls.clone());
        registry.register("handler_duration_seconds", "How long calls took", durations.clone());
        registry.register("requests", "Requests to the API server", requests.clone());
        registry.register(
            "object_troubles",
            "Troubles with objects, outside calls",
            troubles.clone(),
        );
        registry.register_collector(Box::new(Scrape(Box::new(snapshot))));
    }
}

fn call_labels(kind: &str, call: &Call) -> Labels {
    vec![
        ("kind", kind.to_string()),
        ("handler", call.id().to_owned()),
        ("cause", call.cause.to_string()),
    ]
}

/// Reads its values at each scrape, so a watch that is gone leaves no series behind.
struct Scrape(Box<dyn Fn() -> Option<Snapshot> + Send + Sync>);

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scrape").finish_non_exhaustive()
    }
}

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

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Some(snapshot) = self.0() else { return Ok(()) };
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

        let watches = watches(&snapshot);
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

        let by_state =
            |(state, count): &(&str, usize)| (vec![("state", (*state).to_owned())], *count as f64);
        let mut clusters = snapshot.clusters.iter().map(by_state);
        emit("clusters", "Other clusters that handlers use", Level, &mut clusters)?;

        let Snapshot { load, kinds, calls, daemons, .. } = snapshot;
        let queues =
            Class::ALL.map(|c| (vec![("class", c.as_str().to_owned())], load.queues[c as usize]));
        let mut depths = queues.iter().map(|(labels, (depth, _))| (labels.clone(), *depth as f64));
        emit("queue_depth", "Objects that wait for a worker", Level, &mut depths)?;
        let mut ages = queues.iter().map(|(labels, (_, age))| (labels.clone(), age.as_secs_f64()));
        emit("queue_age_seconds", "How long the first in line has waited", Level, &mut ages)?;

        let mut states = kinds.iter().flat_map(|(id, kind)| {
            let counts = load.states.get(id).copied().unwrap_or_default();
            let labels = |state: &str| vec![("kind", kind.clone()), ("state", state.to_owned())];
            Reason::STATES
                .into_iter()
                .zip(counts)
                .map(move |(state, count)| (labels(state), count as f64))
        });
        emit(
            "object_states",
            "Objects of this replica, by what they wait for",
            Level,
            &mut states,
        )?;

        let parked: usize = load.states.values().map(|counts| counts[Reason::Parked.state()]).sum();
        let oldest = calls.iter().map(|(_, age)| *age).max().unwrap_or_default();
        for (name, help, value) in [
            ("objects", "Objects held in memory for handlers", load.objects as f64),
            ("objects_parked", "Objects whose content or state cannot be read", parked as f64),
            ("calls_running", "Handler calls under way", calls.len() as f64),
            ("oldest_call_seconds", "How long the oldest call has run", oldest.as_secs_f64()),
            ("daemons_running", "Daemons under way", daemons as f64),
        ] {
            ConstGauge::new(value).encode(encoder.encode_descriptor(name, help, None, Level)?)?;
        }
        Ok(())
    }
}

/// A watch of leftovers would have the labels of its kind's own, so it is left out.
fn watches(snapshot: &Snapshot) -> Vec<(Labels, Status)> {
    let measured = snapshot.watches.iter().filter(|watch| watch.used_for != WatchUse::Leftovers);
    let series = measured.filter_map(|watch| {
        let namespace = watch.namespace.clone().unwrap_or_default();
        Some((vec![("kind", watch.kind.clone()), ("namespace", namespace)], watch.status.clone()?))
    });
    series.collect()
}
