//! Writes values that are read at a scrape as metrics.

use std::{collections::BTreeMap, fmt};

use prometheus_client::{
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{counter::ConstCounter, gauge::ConstGauge},
};

pub(crate) struct Encoder<'a>(pub(crate) DescriptorEncoder<'a>);

impl Encoder<'_> {
    pub(crate) fn gauge(&mut self, name: &str, help: &str, value: i64) -> fmt::Result {
        self.single(name, help, ConstGauge::new(value))
    }

    pub(crate) fn counter(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        self.single(name, help, ConstCounter::new(value))
    }

    pub(crate) fn family<M: EncodeMetric>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        series: impl Iterator<Item = (String, M)>,
    ) -> fmt::Result {
        // A task that is being replaced shares its name with its successor for a moment.
        let series = BTreeMap::from_iter(series);
        let Some(kind) = series.values().next().map(M::metric_type) else { return Ok(()) };
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        for (value, metric) in series {
            metric.encode(family.encode_family(&[(label, value)])?)?;
        }
        Ok(())
    }

    fn single(&mut self, name: &str, help: &str, metric: impl EncodeMetric) -> fmt::Result {
        metric.encode(self.0.encode_descriptor(name, help, None, metric.metric_type())?)
    }
}
