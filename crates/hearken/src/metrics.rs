//! The metrics of the parts outside the engine, read at each scrape.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

use crate::vitals::Vitals;

pub(crate) fn register(vitals: &Arc<Vitals>, registry: &mut Registry) {
    registry
        .sub_registry_with_prefix("hearken")
        .register_collector(Box::new(Scrape(Arc::downgrade(vitals))));
}

#[derive(Debug)]
struct Scrape(Weak<Vitals>);

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Some(vitals) = self.0.upgrade() else { return Ok(()) };
        let encoder = &mut encoder;

        let mut groups: BTreeMap<String, i64> = BTreeMap::new();
        for (name, problem) in vitals.readiness() {
            let group = name.split('/').next().unwrap_or_default().to_owned();
            *groups.entry(group).or_default() += i64::from(problem.is_some());
        }
        let ready = groups.values().all(|failing| *failing == 0);
        single(
            encoder,
            "ready",
            "Whether every built-in readiness check passes",
            ConstGauge::new(i64::from(ready)),
        )?;
        let failing = groups.into_iter().map(|(group, failing)| (group, ConstGauge::new(failing)));
        family(encoder, "checks_failing", "Readiness checks that fail", "check", failing)?;

        let restarts = vitals.tasks().map(|task| (task.path, ConstCounter::new(task.restarts)));
        family(encoder, "task_restarts", "Restarts of supervised tasks", "task", restarts)?;

        if let Some(status) = vitals.vault.get().map(hearken_vault::Vault::status) {
            let sources = || status.sources.iter();
            let logins =
                sources().map(|source| (source.name.clone(), ConstCounter::new(source.logins)));
            family(encoder, "logins", "Logins that gave credentials", "source", logins)?;
            let failures =
                sources().map(|source| (source.name.clone(), ConstCounter::new(source.failures)));
            family(encoder, "login_failures", "Logins that gave none", "source", failures)?;
            let retirements = ConstCounter::new(status.retirements);
            single(
                encoder,
                "connection_retirements",
                "Times that all connections were dropped",
                retirements,
            )?;
            if let Some(expiry) = status.expires_at.map(|at| ConstGauge::new(at.as_second())) {
                single(
                    encoder,
                    "credentials_expiry_timestamp_seconds",
                    "When the credentials expire",
                    expiry,
                )?;
            }
        }
        #[cfg(feature = "lease")]
        if let Some(status) = vitals.ownership.get().map(hearken_lease::Ownership::status) {
            single(
                encoder,
                "shards_held",
                "Shards that this replica owns",
                ConstGauge::new(status.held.len() as f64),
            )?;
            single(
                encoder,
                "shard_transitions",
                "Shards gained and lost",
                ConstCounter::new(status.transitions),
            )?;
        }
        #[cfg(feature = "webhook")]
        if let Some(expiry) =
            vitals.webhooks.get().and_then(|server| server.status().certificate_expires_at)
        {
            let expiry = ConstGauge::new(expiry.as_second());
            single(
                encoder,
                "webhook_certificate_expiry_timestamp_seconds",
                "When the certificate expires",
                expiry,
            )?;
        }
        Ok(())
    }
}

fn single(
    encoder: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    metric: impl EncodeMetric,
) -> fmt::Result {
    metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
}

fn family<M: EncodeMetric>(
    encoder: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    label: &str,
    series: impl Iterator<Item = (String, M)>,
) -> fmt::Result {
    // A task that is being replaced shares its name with its successor for a moment.
    let series = BTreeMap::from_iter(series);
    let Some(kind) = series.values().next().map(M::metric_type) else { return Ok(()) };
    let mut family = encoder.encode_descriptor(name, help, None, kind)?;
    series
        .into_iter()
        .try_for_each(|(value, metric)| metric.encode(family.encode_family(&[(label, value)])?))
}
