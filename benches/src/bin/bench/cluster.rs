//! A control plane full of Widgets, which can be put back as it was.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use hearken_testkit::{ControlPlane, Snapshot};
use hearken_tests::{Lab, Metrics, PATIENCE, Widget, WidgetStatus, eventually};
use kube::{
    Api, Resource as _,
    api::{ListParams, WatchEvent, WatchParams},
    core::{PartialObjectMeta, Request},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::time::timeout;

pub(crate) struct Cluster {
    pub(crate) size: u32,
    unhandled: Snapshot,
    pub(crate) lab: Lab,
}

pub(crate) fn name(index: usize) -> String {
    format!("w-{index:06}")
}

/// Requests for the lab's Widgets, for callers that have no use for a decoded answer.
pub(crate) fn requests(lab: &Lab) -> Request {
    Request::new(Widget::url_path(&(), Some(lab.namespace())))
}

/// 20 entries of 40 random letters and digits. Hearken compresses what it keeps, so a payload that
/// repeats, within an object or between them, would flatter it.
fn spec(seed: usize) -> Value {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let entry = |index| {
        let value = String::from_iter((0..40).map(|_| random.alphanumeric()));
        (format!("key-{index:02}"), value.into())
    };
    json!({ "size": 1, "payload": (0..20).map(entry).collect::<Map<_, _>>() })
}

/// Creates Widgets of size 1.
pub(crate) async fn create(lab: &Lab, names: impl IntoIterator<Item = String>) -> Result<()> {
    let (client, requests) = (&lab.client(), &requests(lab));
    let create = |(seed, name): (usize, String)| async move {
        let spec = spec(seed);
        let head = r#""apiVersion":"lab.example.com/v1","kind":"Widget""#;
        let body =
            format!(r#"{{{head},"metadata":{{"name":{}}},"spec":{spec}}}"#, Value::from(name));
        client.request_text(requests.create(&Default::default(), body.into())?).await?;
        anyhow::Ok(())
    };
    let created = stream::iter(names).enumerate().map(create).buffer_unordered(32).try_collect();
    created.await.context("cannot create the Widgets")
}

impl Cluster {
    pub(crate) async fn populate(size: u32) -> Result<Self> {
        let lab = Lab::builder().private(ControlPlane::builder()).start().await?;
        create(&lab, (0..size as usize).map(name)).await?;
        Ok(Self { size, unhandled: lab.plane().snapshot().await?, lab })
    }

    /// Brings back the unhandled objects, on a new API server whose watch cache is full.
    pub(crate) async fn reset(&self) -> Result<()> {
        self.lab.plane().restore(&self.unhandled).await?;
        let cached = ListParams::default().labels("absent").match_any();
        let check = || async { Ok(self.metadata().list(&cached).await.ok().map(drop)) };
        eventually("the watch cache is full", check).await
    }

    /// The API server's own count of writes to Widgets and Events, refused ones included.
    pub(crate) async fn writes(&self) -> Result<f64> {
        let request = http::Request::get("/metrics").body(Vec::new())?;
        Ok(writes_in(&self.lab.client().request_text(request).await?))
    }

    /// Waits until no Widget has changed for a second, and returns when the last one did.
    pub(crate) async fn last_write(&self) -> Result<Option<Instant>> {
        let (began, mut last) = (Instant::now(), None);
        let head = self.metadata().list(&ListParams::default().limit(1)).await?;
        let mut version = head.metadata.resource_version.context("a list has no version")?;
        let params = WatchParams::default().disable_bookmarks();
        // The server closes a watch that falls behind.
        while began.elapsed() < 5 * PATIENCE {
            let mut events = self.metadata().watch(&params, &version).await?.boxed();
            loop {
                match timeout(Duration::from_secs(1), events.try_next()).await {
                    Err(_) => return Ok(last),
                    Ok(Ok(None)) => break,
                    Ok(Ok(Some(WatchEvent::Modified(widget)))) => {
                        last = Some(Instant::now());
                        version = widget.metadata.resource_version.unwrap_or(version);
                    }
                    Ok(other) => bail!("cannot follow the writes: {:?}", other?),
                }
            }
        }
        bail!("the operator never stops writing")
    }

    /// How many Widgets lack a finalizer, or have a status that differs from their spec.
    pub(crate) async fn unfinished(&self) -> Result<usize> {
        #[derive(Deserialize)]
        struct List {
            items: Vec<Item>,
        }
        #[derive(Deserialize)]
        struct Item {
            metadata: Meta,
            spec: WidgetStatus,
            #[serde(default)]
            status: WidgetStatus,
        }
        #[derive(Deserialize)]
        struct Meta {
            #[serde(default)]
            finalizers: Vec<String>,
        }
        let request = requests(&self.lab).list(&ListParams::default().match_any())?;
        let List { items } = self.lab.client().request(request).await?;
        ensure!(items.len() >= self.size as usize, "only {} Widgets are left", items.len());
        let done =
            |item: &Item| item.spec.size == item.status.size && item.metadata.finalizers.len() == 1;
        Ok(items.iter().filter(|item| !done(item)).count())
    }

    fn metadata(&self) -> Api<PartialObjectMeta<Widget>> {
        Api::namespaced(self.lab.client(), self.lab.namespace())
    }
}

fn writes_in(exposition: &str) -> f64 {
    const NAME: &str = "apiserver_request_total";
    let lines = exposition.split_inclusive('\n').filter(|line| line.starts_with(NAME));
    let metrics = Metrics { text: lines.collect() };
    let mut writes = 0.0;
    for resource in ["widgets", "events"] {
        for verb in ["POST", "PUT", "PATCH", "APPLY", "DELETE"] {
            let labels = [format!(",resource=\"{resource}\""), format!("verb=\"{verb}\"")];
            writes += metrics.sum(NAME, &[&labels[0], &labels[1]]).unwrap_or_default();
        }
    }
    writes
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_writes_to_widgets_and_events_count() {
        let text = r#"apiserver_request_total{code="200",resource="widgets",subresource="",verb="PATCH"} 1
apiserver_request_total{code="409",resource="widgets",subresource="status",verb="PUT"} 2e+01
apiserver_request_total{code="201",resource="events",subresource="",verb="POST"} 300
apiserver_request_total{code="200",resource="widgets",subresource="",verb="LIST"} 4000
apiserver_request_total{code="200",resource="leases",subresource="",verb="PUT"} 50000
apiserver_request_duration_seconds_count{group="",resource="widgets",verb="PATCH"} 600000
"#;
        assert_eq!(super::writes_in(text), 321.0);
    }
}
