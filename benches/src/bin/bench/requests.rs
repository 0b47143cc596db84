//! The operator's requests, as the API server counts them.

use std::collections::BTreeMap;

use anyhow::Result;
use hearken_tests::{Lab, Metrics};

/// What an operator may write to. The API server's own writes, to Leases and the like, stay out.
const RESOURCES: [&str; 6] =
    ["widgets", "events", "configmaps", "secrets", "services", "deployments"];
const WRITES: [&str; 5] = ["POST", "PUT", "PATCH", "APPLY", "DELETE"];
/// Only the harness writes this.
const OUR_OWN: &str = "deployments/status";

const ANSWERED: &str = "apiserver_request_total";
/// Flow control sorts requests by their sender, and counts a watch as it opens. The operator is the
/// only service account, and the harness and the API server itself are in another class.
const ADMITTED: &str = "apiserver_flowcontrol_dispatched_requests_total";
const REJECTED: &str = "apiserver_flowcontrol_rejected_requests_total";

#[derive(Default)]
pub(crate) struct Requests {
    /// Of every kind, lists and watches included.
    pub(crate) all: f64,
    /// By verb and resource. Those that were refused or changed nothing count too.
    writes: BTreeMap<String, f64>,
}

impl Requests {
    /// This costs the API server some CPU, so keep it outside the span that is measured.
    pub(crate) async fn read(lab: &Lab) -> Result<Self> {
        let request = http::Request::get("/metrics").body(Vec::new())?;
        Ok(Self::parse(&lab.client().request_text(request).await?))
    }

    fn parse(exposition: &str) -> Self {
        let wanted =
            |line: &&str| [ANSWERED, ADMITTED, REJECTED].iter().any(|name| line.starts_with(name));
        let metrics = Metrics { text: exposition.split_inclusive('\n').filter(wanted).collect() };
        let sent = |name| metrics.sum(name, &[r#"flow_schema="service-accounts""#]).unwrap_or(0.0);
        let mut writes = BTreeMap::new();
        for (series, count) in metrics.samples().filter(|(series, _)| series.starts_with(ANSWERED))
        {
            let [verb, resource, part] =
                ["verb", "resource", "subresource"].map(|name| label(series, name));
            let path = if part.is_empty() { resource.into() } else { format!("{resource}/{part}") };
            if WRITES.contains(&verb) && RESOURCES.contains(&resource) && path != OUR_OWN {
                *writes.entry(format!("{verb} {path}")).or_default() += count;
            }
        }
        Self { all: sent(ADMITTED) + sent(REJECTED), writes }
    }

    pub(crate) fn since(&self, earlier: &Self) -> Self {
        let added = |(key, now): (&String, &f64)| {
            (key.clone(), now - earlier.writes.get(key).unwrap_or(&0.0))
        };
        let writes = self.writes.iter().map(added).filter(|(_, count)| *count > 0.0).collect();
        Self { all: self.all - earlier.all, writes }
    }

    pub(crate) fn writes(&self) -> f64 {
        self.writes.values().fold(0.0, |sum, count| sum + count)
    }

    /// A line that tells which requests they were.
    pub(crate) fn describe(&self) -> String {
        let writes = self.writes.iter().map(|(key, count)| format!(", {count} {key}"));
        format!("{} reads{}", self.all - self.writes(), writes.collect::<String>())
    }
}

fn label<'a>(series: &'a str, name: &str) -> &'a str {
    let mut labels = series.split(['{', ',', '}']).filter_map(|label| label.split_once('='));
    labels.find(|(key, _)| *key == name).map_or("", |(_, value)| value.trim_matches('"'))
}

#[cfg(test)]
mod tests {
    use super::Requests;

    #[test]
    fn only_the_operators_requests_count() {
        let before = r#"apiserver_request_total{code="201",resource="secrets",subresource="",verb="POST"} 7
apiserver_flowcontrol_dispatched_requests_total{flow_schema="service-accounts"} 7
"#;
        let after = r#"apiserver_request_total{code="201",resource="secrets",subresource="",verb="POST"} 7
apiserver_request_total{code="200",resource="widgets",subresource="",verb="PATCH"} 1
apiserver_request_total{code="409",resource="widgets",subresource="",verb="PATCH"} 2e+01
apiserver_request_total{code="200",resource="widgets",subresource="status",verb="APPLY"} 300
apiserver_request_total{code="200",resource="widgets",subresource="",verb="LIST"} 4000
apiserver_request_total{code="200",resource="leases",subresource="",verb="PUT"} 50000
apiserver_request_total{code="200",resource="deployments",subresource="status",verb="PATCH"} 50000
apiserver_request_duration_seconds_count{group="",resource="widgets",verb="PATCH"} 600000
apiserver_flowcontrol_dispatched_requests_total{flow_schema="exempt"} 100000
apiserver_flowcontrol_dispatched_requests_total{flow_schema="kube-system-service-accounts"} 9
apiserver_flowcontrol_dispatched_requests_total{flow_schema="service-accounts"} 4327
apiserver_flowcontrol_rejected_requests_total{flow_schema="service-accounts",reason="time-out"} 1
"#;
        let made = Requests::parse(after).since(&Requests::parse(before));
        assert_eq!((made.all, made.writes()), (4321.0, 321.0));
        assert_eq!(made.describe(), "4000 reads, 300 APPLY widgets/status, 21 PATCH widgets");
    }
}
