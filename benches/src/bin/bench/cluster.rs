//! A control plane full of Widgets, which can be put back as it was.

use std::{
    mem,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, bail, ensure};
use futures::{StreamExt as _, TryStreamExt as _};
use hearken_testkit::{ControlPlane, Snapshot};
use hearken_tests::{Lab, PATIENCE, Widget, WidgetStatus};
use kube::{
    Api, Resource as _,
    api::{ListParams, WatchEvent, WatchParams},
    core::{ListMeta, PartialObjectMeta, Request},
};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::{sleep, timeout};

use crate::{
    figure::Case,
    population,
    usage::{GLANCE, Servers},
};

/// etcd keeps each version until the next compaction, and the largest cases outgrow its 2 GiB.
const QUOTA: u64 = 8 << 30;
/// The payload in one page of a list, in KiB.
const PAGE: u32 = 2000;

pub(crate) struct Cluster {
    pub(crate) case: Case,
    unhandled: Option<Snapshot>,
    pub(crate) lab: Lab,
}

impl Cluster {
    /// Without a snapshot, it serves for one start of one operator.
    pub(crate) async fn populate(case: Case, snapshot: bool) -> Result<Self> {
        let plane = ControlPlane::builder().etcd_flag(format!("--quota-backend-bytes={QUOTA}"));
        let lab = Lab::builder().private(plane).start().await?;
        population::populate(&lab, case).await?;
        let unhandled = if snapshot { Some(lab.plane().snapshot().await?) } else { None };
        Ok(Self { case, unhandled, lab })
    }

    /// Brings back the unhandled objects, on a new API server whose watch cache is full.
    pub(crate) async fn reset(&self) -> Result<()> {
        let Some(unhandled) = &self.unhandled else { return Ok(()) };
        self.lab.plane().restore(unhandled).await?;
        let (began, cached) = (Instant::now(), ListParams::default().labels("absent").match_any());
        // The client's own retries would wait for ever longer.
        let mut config = self.lab.plane().config();
        config.default_retry = false;
        let widgets = Api::<PartialObjectMeta<Widget>>::all(config.try_into()?);
        while let Err(error) = widgets.list(&cached).await {
            ensure!(began.elapsed() < 5 * PATIENCE, "the watch cache does not fill: {error}");
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    pub(crate) async fn servers(&self) -> Result<Servers> {
        Servers::read(self.lab.plane()).await
    }

    /// Waits until no Widget has changed for about a second, and returns when the last one did.
    ///
    /// Only time in which the servers are all but idle counts, since large writes can take longer.
    pub(crate) async fn last_write(&self) -> Result<Option<Instant>> {
        let (began, mut last) = (Instant::now(), None);
        let head = self.metadata().list(&ListParams::default().limit(1)).await?;
        let mut version = head.metadata.resource_version.context("a list has no version")?;
        let params = WatchParams::default().disable_bookmarks();
        let (mut servers, mut calm) = (self.servers().await?, 0);
        // The server closes a watch that falls behind.
        while began.elapsed() < 5 * PATIENCE {
            let mut events = self.metadata().watch(&params, &version).await?.boxed();
            while began.elapsed() < 5 * PATIENCE {
                match timeout(GLANCE, events.try_next()).await {
                    Err(_) => {
                        let earlier = mem::replace(&mut servers, self.servers().await?);
                        calm = if servers.since(earlier).is_busy() { 0 } else { calm + 1 };
                        if calm == 3 {
                            return Ok(last);
                        }
                    }
                    Ok(Ok(None)) => break,
                    Ok(Ok(Some(WatchEvent::Modified(widget)))) => {
                        (last, calm) = (Some(Instant::now()), 0);
                        version = widget.metadata.resource_version.unwrap_or(version);
                    }
                    Ok(other) => bail!("cannot follow the writes: {:?}", other?),
                }
            }
        }
        bail!("the operator never stops writing")
    }

    /// Fails unless every Widget has its size in its status, and that many finalizers.
    pub(crate) async fn check_widgets(&self, finalizers: usize) -> Result<()> {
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
        let items: Vec<Item> = self.list(Widget::url_path(&(), None)).await?;
        let done = |item: &&Item| {
            item.spec.size == item.status.size && item.metadata.finalizers.len() == finalizers
        };
        let (done, all) = (items.iter().filter(done).count(), self.case.objects());
        ensure!(done == all, "{done} of {all} Widgets are finished");
        Ok(())
    }

    /// Reads in pages, and keeps only what `T` takes from each object.
    pub(crate) async fn list<T: DeserializeOwned>(&self, path: String) -> Result<Vec<T>> {
        #[derive(Deserialize)]
        struct Page<T> {
            metadata: ListMeta,
            items: Vec<T>,
        }
        let limit = match self.case {
            Case::Large { kibibytes, .. } => PAGE.div_ceil(kibibytes),
            _ => PAGE,
        };
        let (requests, mut params) = (Request::new(path), ListParams::default().limit(limit));
        let mut items = Vec::new();
        loop {
            let page: Page<T> = self.lab.client().request(requests.list(&params)?).await?;
            items.extend(page.items);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(items);
            }
        }
    }

    fn metadata(&self) -> Api<PartialObjectMeta<Widget>> {
        Api::all(self.lab.client())
    }
}
