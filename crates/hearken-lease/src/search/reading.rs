//! Reads an operator's Leases together with the server's time, which tells how old they are.

use std::{collections::BTreeMap, error::Error, time::Duration};

use hearken_json::Malformed;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use k8s_openapi::api::coordination::v1::Lease;
use kube_client::{
    Client, Resource as _,
    api::{GetParams, ListParams},
    core::Request,
};

use super::SearchError;
use crate::{
    format::{Record, Stamp},
    names::{Key, Names},
    store::{GROUP, root_cause},
    timings::Timings,
};

/// The server's times are rounded down to this.
const SECOND: Duration = Duration::from_secs(1);

/// The Leases of one namespace, the first shard's first.
#[derive(Debug)]
pub(super) struct Reading {
    pub(super) namespace: String,
    pub(super) leases: Vec<Record>,
    /// The Lease that says whether the operator is paused, which is not among those.
    pub(super) pause: Option<Record>,
    server_time: Option<Timestamp>,
}

impl Reading {
    pub(super) fn held(&self) -> impl Iterator<Item = &Record> {
        self.leases.iter().filter(|record| record.holder.is_some())
    }

    /// What the installation serves: `*` for all, or if unknown.
    pub(super) fn scope(&self) -> &str {
        let record = self.held().next().or(self.leases.first()).or(self.pause.as_ref());
        match record.map(|record| &record.stamp) {
            Some(Stamp::Known(layout)) => &layout.namespaces,
            _ => "*",
        }
    }

    /// How long ago a Lease was last written. The server stamps that itself, so it does not depend
    /// on the holder's clock.
    pub(super) fn written_ago(&self, record: &Record) -> Option<Duration> {
        let writes = record.lease.metadata.managed_fields.iter().flatten();
        self.age(writes.filter_map(|entry| Some(entry.time.as_ref()?.0)).max())
    }

    /// Whether the holder of a Lease may still be at work.
    pub(super) fn may_be_live(&self, record: &Record, timings: &Timings) -> bool {
        self.written_ago(record).is_none_or(|age| age <= timings.renew_deadline + SECOND)
    }

    /// For how long the Leases must stay as they are to show that no holder is at work.
    pub(super) fn doubt(&self, timings: &Timings) -> Duration {
        let doubt = |record: &Record| {
            // If the holder's clock is slow, it still shows itself by renewing.
            let renewed = record.lease.spec.as_ref().and_then(|it| Some(it.renew_time.as_ref()?.0));
            let left = timings.renew_deadline.saturating_sub(self.age(renewed).unwrap_or_default());
            left.max(timings.retry * 3 / 2)
        };
        self.held().filter(|it| self.may_be_live(it, timings)).map(doubt).max().unwrap_or_default()
    }

    fn age(&self, time: Option<Timestamp>) -> Option<Duration> {
        Some(self.server_time?.duration_since(time?).try_into().unwrap_or_default())
    }
}

pub(super) struct Reader {
    pub(super) client: Client,
    pub(super) names: Names,
    pub(super) timings: Timings,
}

type Answer = Option<(Vec<Lease>, Option<Timestamp>)>;

impl Reader {
    /// Reads one namespace, or all. `None` means that the client may not.
    pub(super) async fn read(
        &self,
        namespace: Option<&str>,
    ) -> Result<Option<Vec<Reading>>, SearchError> {
        // Short timings are no reason to give up on a first connection.
        let limit = self.timings.request().max(Timings::default().request());
        let cause = match tokio::time::timeout(limit, self.fetch(namespace)).await {
            Ok(Ok(answer)) => return Ok(answer.map(|(leases, time)| self.group(leases, time))),
            Ok(Err(error)) => root_cause(&*error),
            Err(_) => format!("no answer in {limit:.1?}"),
        };
        let place = namespace.map_or("all namespaces".into(), |name| format!("namespace {name:?}"));
        Err(SearchError(format!("cannot read leases.{GROUP} in {place}: {cause:.400}")))
    }

    /// Sent raw, since a typed call drops the `Date` header.
    async fn fetch(&self, namespace: Option<&str>) -> Result<Answer, Box<dyn Error + Send + Sync>> {
        let leases = Request::new(Lease::url_path(&(), namespace));
        let list = leases.list(&ListParams::default().labels(&self.names.selector()))?;
        let mut response = self.client.send(list.map(Into::into)).await?;
        let by_name = response.status() == 403 && namespace.is_some();
        if by_name {
            let get = leases.get(&self.names.of(&Key::Shard(0)), &GetParams::default())?;
            response = self.client.send(get.map(Into::into)).await?;
        }
        let (head, body) = response.into_parts();
        let body = body.collect_bytes().await?;
        let date = head.headers.get("date");
        let time = date.and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
        let leases = match head.status.as_u16() {
            200 if by_name => vec![hearken_json::from_slice(&body)?],
            200 => leases_in(&body)?,
            403 => return Ok(None),
            404 => Vec::new(),
            _ => return Err(format!("the server answered {}", head.status).into()),
        };
        Ok(Some((leases, time)))
    }

    fn group(&self, leases: Vec<Lease>, server_time: Option<Timestamp>) -> Vec<Reading> {
        let mut namespaces = BTreeMap::<String, BTreeMap<Key, Record>>::new();
        for lease in leases {
            let key = lease.metadata.name.as_deref().and_then(|name| self.names.key(name));
            let Some((key, namespace)) = key.zip(lease.metadata.namespace.clone()) else {
                continue;
            };
            let record = Record::read(lease, self.timings.duration);
            namespaces.entry(namespace).or_default().insert(key, record);
        }
        let reading = |(namespace, mut leases): (String, BTreeMap<Key, Record>)| Reading {
            namespace,
            pause: leases.remove(&Key::Pause),
            leases: leases.into_values().collect(),
            server_time,
        };
        namespaces.into_iter().map(reading).collect()
    }
}

/// Anybody can put our label on a Lease of theirs, so one that does not decode spoils no other.
fn leases_in(list: &[u8]) -> Result<Vec<Lease>, Malformed> {
    let list = hearken_json::text(list);
    let items = match hearken_json::members(&list)?.get("items").copied().unwrap_or_default() {
        "null" => Vec::new(),
        items => hearken_json::elements(items)?,
    };
    let warn = |error: &hearken_json::Error| tracing::warn!("skipping a Lease: {error}");
    Ok(items
        .into_iter()
        .filter_map(|item| hearken_json::from_str(item).inspect_err(warn).ok())
        .collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lease_that_does_not_decode_spoils_no_other() {
        let odd = json!({ "spec": { "renewTime": "9999-12-31T23:59:59.000000Z" } });
        let list = json!({ "items": [odd, { "metadata": { "name": "ours" } }] }).to_string();
        let names = leases_in(list.as_bytes()).unwrap().into_iter().map(|it| it.metadata.name);
        assert_eq!(Vec::from_iter(names), [Some("ours".to_owned())]);
        assert!(leases_in(br#"{"kind":"Status"}"#).is_err());
    }

    #[test]
    fn only_the_servers_clock_can_rule_a_holder_out_at_once() {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let ago = |seconds| Timestamp::from_second(now.as_second() - seconds).unwrap();
        for (holder, written, renewed, server_time, seconds) in [
            ("", 0, 0, Some(now), 0),
            ("dead", 12, 12, Some(now), 0),
            ("dead, with a fast clock", 12, -3600, Some(now), 0),
            ("dying", 4, 4, Some(now), 6),
            ("with a slow clock", 1, 3600, Some(now), 3),
            ("with a fast clock", 1, -3600, Some(now), 10),
            ("behind a proxy that drops the date", 3600, 3600, None, 10),
        ] {
            let lease = json!({
                "metadata": { "managedFields": [{ "time": ago(written) }] },
                "spec": { "holderIdentity": holder, "renewTime": ago(renewed) },
            });
            let leases = vec![Record::read(serde_json::from_value(lease).unwrap(), SECOND)];
            let reading = Reading { namespace: String::new(), leases, pause: None, server_time };
            assert_eq!(reading.doubt(&Timings::default()), seconds * SECOND, "{holder}");
        }
    }
}
