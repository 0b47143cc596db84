//! An operator inside the test, and a journal of what its handlers did.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context as _;
use futures::{FutureExt as _, future::LocalBoxFuture};
use hearken::{Context, Operator, Watchable, vault::Source};
use hearken_tests::{Lab, Probes, Result, eventually, until};
use k8s_openapi::api::core::v1::{ConfigMap, Event};
use kube::{Api, ResourceExt as _};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub(super) const STATE: &str = "lab.example.com/hearken-state";
pub(super) const PAUSE: &str = "lab.example.com/hearken-pause";
pub(super) const RETRY: &str = "lab.example.com/hearken-retry";
pub(super) const SOON: Duration = Duration::from_millis(50);
pub(super) const NEVER: Duration = Duration::from_secs(3600);

#[derive(Clone, Default)]
pub(super) struct Journal(Arc<Mutex<Vec<(String, Instant)>>>);

impl Journal {
    pub(super) fn note(&self, line: impl Into<String>) {
        self.0.lock().push((line.into(), Instant::now()));
    }

    pub(super) fn lines(&self) -> Vec<String> {
        self.0.lock().iter().map(|(line, _)| line.clone()).collect()
    }

    pub(super) fn times(&self, line: &str) -> Vec<Instant> {
        self.0.lock().iter().filter(|(noted, _)| noted == line).map(|(_, at)| *at).collect()
    }

    /// Waits until `line` has been noted `count` times.
    pub(super) async fn saw(&self, line: &str, count: usize) -> Result<()> {
        let what = format!("{line:?} is noted {count} times");
        let seen = until(what, || self.times(line).len() >= count).await;
        seen.with_context(|| format!("the journal has {:?}", self.lines()))
    }

    /// Waits for exactly these lines, in this order, and takes them out.
    pub(super) async fn next(&self, lines: &[&str]) -> Result<()> {
        let found = self.take(lines.len()).await;
        anyhow::ensure!(found == lines, "expected {lines:?}, found {found:?}");
        Ok(())
    }

    /// [`next`](Self::next), in any order.
    pub(super) async fn next_set(&self, lines: &[&str]) -> Result<()> {
        let (mut found, mut lines) = (self.take(lines.len()).await, lines.to_vec());
        found.sort();
        lines.sort_unstable();
        anyhow::ensure!(found == lines, "expected {lines:?}, found {found:?}");
        Ok(())
    }

    /// Gives a wrong call the time to happen, and fails if one did.
    pub(super) async fn quiet(&self) -> Result<()> {
        tokio::time::sleep(Duration::from_millis(500)).await;
        self.next(&[]).await
    }

    /// Takes out all lines, once there are `count` or the wait for them is over.
    pub(super) async fn take(&self, count: usize) -> Vec<String> {
        let _caller_compares = until("it is noted", || self.0.lock().len() >= count).await;
        self.0.lock().drain(..).map(|(line, _)| line).collect()
    }
}

pub(super) fn note(cx: &Context, line: impl Into<String>) {
    cx.state::<Journal>().unwrap().note(line);
}

/// A handler that notes its id and its object's name.
pub(super) async fn log<K: Watchable>(object: Arc<K>, cx: Context) -> hearken::Result<()> {
    note(&cx, format!("{} {}", cx.id(), object.name_any()));
    Ok(())
}

/// A lab with all rights in its namespace, an operator for it, and that operator's journal.
pub(super) async fn set_up() -> Result<(Lab, Operator, Journal)> {
    let lab = Lab::start().await?;
    let (operator, journal) = operator(&lab).await?;
    Ok((lab, operator, journal))
}

pub(super) async fn operator(lab: &Lab) -> Result<(Operator, Journal)> {
    let (source, journal) = (Source::config(lab.kubeconfig().config().await?), Journal::default());
    let operator = Operator::new("lab.example.com").standalone().login(source);
    Ok((operator.state(journal.clone()), journal))
}

/// Runs the operator from its first sync until `scenario` ends, and then shuts it down.
pub(super) async fn run(
    operator: Operator,
    scenario: impl Future<Output = Result<()>>,
) -> Result<()> {
    let synced = Journal::default();
    let noted = synced.clone();
    let operator = operator.on_synced("scenario", move |_| {
        noted.note("synced");
        async { Ok(()) }
    });
    run_unsynced(operator, async {
        synced.saw("synced", 1).await?;
        scenario.await
    })
    .await
}

/// [`run`], for a scenario that begins at once.
pub(super) fn run_unsynced<'a>(
    operator: Operator,
    scenario: impl Future<Output = Result<()>> + 'a,
) -> LocalBoxFuture<'a, Result<()>> {
    // Erased, so that the operator's future is compiled once and not for each test.
    async fn erased(operator: Operator, scenario: LocalBoxFuture<'_, Result<()>>) -> Result<()> {
        let mut outcome = None;
        operator.run(async { outcome = Some(scenario.await) }).await?;
        outcome.context("the operator ended before it was asked to")?
    }
    erased(operator, scenario.boxed_local()).boxed_local()
}

pub(super) fn with_probes(operator: Operator) -> Result<(Operator, Probes)> {
    let probes = Probes::reserve()?;
    Ok((operator.probes(format!("http://{}", probes.address()).parse()?), probes))
}

/// Waits until `path` answers with `status` and a body that holds `text`.
pub(super) async fn answers(probes: Probes, path: &str, status: u16, text: &str) -> Result<()> {
    let last = Mutex::new(None);
    let wait = eventually(format!("{path} answers {status} with {text:?}"), || async {
        let answer = probes.get(path).await.ok();
        let fits = answer.as_ref().is_some_and(|a| a.status == status && a.body.contains(text));
        *last.lock() = answer;
        Ok(fits.then_some(()))
    });
    wait.await.with_context(|| format!("the last answer was {:?}", last.lock()))
}

pub(super) fn labels(labels: Value) -> Value {
    json!({ "metadata": { "labels": labels } })
}

pub(super) fn annotations(annotations: Value) -> Value {
    json!({ "metadata": { "annotations": annotations } })
}

pub(super) fn config_maps(lab: &Lab) -> Api<ConfigMap> {
    Api::namespaced(lab.client(), lab.namespace())
}

/// Creates or replaces a ConfigMap.
pub(super) async fn put_config_map(lab: &Lab, name: &str, mut document: Value) -> Result<()> {
    (document["apiVersion"], document["kind"]) = (json!("v1"), json!("ConfigMap"));
    document["metadata"]["name"] = json!(name);
    lab.plane().apply(lab.namespace(), &document).await?;
    Ok(())
}

/// The type, reason and message of each Event in the lab, sorted, once there are `count`.
pub(super) async fn events(lab: &Lab, count: usize) -> Result<Vec<String>> {
    let api = Api::<Event>::namespaced(lab.client(), lab.namespace());
    let line = |event: Event| {
        [event.type_, event.reason, event.message].map(Option::unwrap_or_default).join(" ")
    };
    eventually(format!("there are {count} Events"), || async {
        let mut lines = Vec::from_iter(api.list(&Default::default()).await?.into_iter().map(line));
        lines.sort();
        Ok((lines.len() >= count).then_some(lines))
    })
    .await
}
