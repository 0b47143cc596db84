//! An operator inside the test, and a journal of what its handlers did.

mod kinds;
pub(crate) mod monitoring;
mod reports;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context as _;
use futures::{FutureExt as _, future::LocalBoxFuture};
use hearken::{Action, Context, Operator, Watchable, vault::Source};
use hearken_tests::{Lab, Probes, Result, eventually, until};
use k8s_openapi::api::core::v1::{ConfigMap, Event};
use kube::{
    Api, ResourceExt as _,
    api::{DynamicObject, Patch},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

pub(crate) use self::{kinds::*, reports::*};
pub(crate) use crate::rig::{FINALIZER, STATE, event, in_styles};

pub(crate) const PAUSE: &str = "lab.example.com/hearken-pause";
pub(crate) const RETRY: &str = "lab.example.com/hearken-retry";
pub(crate) const SOON: Duration = Duration::from_millis(50);
pub(crate) const NEVER: Duration = Duration::from_secs(3600);

#[derive(Clone, Default)]
pub(crate) struct Journal(Arc<Mutex<Vec<(String, Instant)>>>);

impl Journal {
    pub(crate) fn note(&self, line: impl Into<String>) {
        self.0.lock().push((line.into(), Instant::now()));
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.0.lock().iter().map(|(line, _)| line.clone()).collect()
    }

    pub(crate) fn times(&self, line: &str) -> Vec<Instant> {
        self.0.lock().iter().filter(|(noted, _)| noted == line).map(|(_, at)| *at).collect()
    }

    /// Waits until `line` has been noted `count` times.
    pub(crate) async fn saw(&self, line: &str, count: usize) -> Result<()> {
        let what = format!("{line:?} is noted {count} times");
        let seen = until(what, || self.times(line).len() >= count).await;
        seen.with_context(|| format!("the journal has {:?}", self.lines()))
    }

    /// Waits for exactly these lines, in this order, and takes them out.
    pub(crate) async fn next(&self, lines: &[&str]) -> Result<()> {
        let found = self.take(lines.len()).await;
        anyhow::ensure!(found == lines, "expected {lines:?}, found {found:?}");
        Ok(())
    }

    /// [`next`](Self::next), in any order.
    pub(crate) async fn next_set(&self, lines: &[&str]) -> Result<()> {
        let (mut found, mut lines) = (self.take(lines.len()).await, lines.to_vec());
        found.sort();
        lines.sort_unstable();
        anyhow::ensure!(found == lines, "expected {lines:?}, found {found:?}");
        Ok(())
    }

    /// Gives a wrong call the time to happen, and fails if one did.
    pub(crate) async fn quiet(&self) -> Result<()> {
        tokio::time::sleep(Duration::from_millis(500)).await;
        self.next(&[]).await
    }

    /// Takes out all lines, once there are `count` or the wait for them is over.
    pub(crate) async fn take(&self, count: usize) -> Vec<String> {
        let _caller_compares = until("it is noted", || self.0.lock().len() >= count).await;
        self.0.lock().drain(..).map(|(line, _)| line).collect()
    }
}

/// Holds handlers up, or changes their behaviour, until the test opens it.
#[derive(Clone, Default)]
pub(crate) struct Gate(watch::Sender<bool>);

impl Gate {
    pub(crate) fn open(&self) {
        self.0.send_replace(true);
    }

    pub(crate) fn is_open(&self) -> bool {
        *self.0.borrow()
    }

    pub(crate) async fn opened(&self) {
        self.0.subscribe().wait_for(|open| *open).await.unwrap();
    }
}

/// The gate that the test has put in the operator's state.
pub(crate) fn gate(cx: &Context) -> Arc<Gate> {
    cx.state().unwrap()
}

pub(crate) fn note(cx: &Context, line: impl Into<String>) {
    cx.state::<Journal>().unwrap().note(line);
}

/// A handler that notes its id and its object's name.
pub(crate) async fn log<K: Watchable>(object: Arc<K>, cx: Context) -> hearken::Result<()> {
    note(&cx, format!("{} {}", cx.id(), object.name_any()));
    Ok(())
}

/// A reconciler that does nothing.
pub(crate) async fn idle<K>(_: Arc<K>, _: Context) -> hearken::Result<Action> {
    Ok(Action::await_change())
}

/// A lab with all rights in its namespace, an operator for it, and that operator's journal.
pub(crate) async fn set_up() -> Result<(Lab, Operator, Journal)> {
    let lab = Lab::start().await?;
    let (operator, journal) = operator(&lab).await?;
    Ok((lab, operator, journal))
}

pub(crate) async fn operator(lab: &Lab) -> Result<(Operator, Journal)> {
    let journal = Journal::default();
    Ok((successor(lab, &journal).await?, journal))
}

/// An operator that goes on with an earlier one's journal.
pub(crate) async fn successor(lab: &Lab, journal: &Journal) -> Result<Operator> {
    Ok(replica(lab, journal).await?.standalone())
}

/// An operator that takes part in an election.
pub(crate) async fn replica(lab: &Lab, journal: &Journal) -> Result<Operator> {
    let source = Source::config(lab.kubeconfig().config().await?);
    Ok(Operator::new("lab.example.com").login(source).state(journal.clone()))
}

/// Runs the operator from its first sync until `scenario` ends, and then shuts it down.
pub(crate) async fn run(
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
pub(crate) fn run_unsynced<'a>(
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

/// Runs the operator until `scenario` ends, and gives it no chance to write anything more.
pub(crate) async fn run_and_kill(
    operator: Operator,
    scenario: impl Future<Output = Result<()>>,
) -> Result<()> {
    tokio::select! {
        ended = run_unsynced(operator, std::future::pending()) => ended,
        outcome = scenario => outcome,
    }
}

/// Runs `leader` through `leading`, and on through `standing_by` with `standby` beside it. Then
/// the leader stops, and the standby runs through `afterwards`.
pub(crate) async fn fail_over(
    [leader, standby]: [Operator; 2],
    leading: impl Future<Output = Result<()>>,
    standing_by: impl Future<Output = Result<()>>,
    afterwards: impl Future<Output = Result<()>>,
) -> Result<()> {
    let (may_start, may_stop) = (Gate::default(), Gate::default());
    let leader = run(leader, async {
        leading.await?;
        may_start.open();
        may_stop.opened().await;
        Ok(())
    });
    let standby = async {
        may_start.opened().await;
        run(standby, async {
            standing_by.await?;
            may_stop.open();
            afterwards.await
        })
        .await
    };
    tokio::try_join!(leader, standby).map(drop)
}

pub(crate) fn with_probes(operator: Operator) -> Result<(Operator, Probes)> {
    let probes = Probes::reserve()?;
    Ok((operator.probes(format!("http://{}", probes.address()).parse()?), probes))
}

/// Waits until `path` answers with `status` and a body that holds `text`.
pub(crate) async fn answers(probes: Probes, path: &str, status: u16, text: &str) -> Result<()> {
    let last = Mutex::new(None);
    let wait = eventually(format!("{path} answers {status} with {text:?}"), || async {
        let answer = probes.get(path).await.ok();
        let fits = answer.as_ref().is_some_and(|a| a.status == status && a.body.contains(text));
        *last.lock() = answer;
        Ok(fits.then_some(()))
    });
    wait.await.with_context(|| format!("the last answer was {:?}", last.lock()))
}

pub(crate) fn labels(labels: Value) -> Value {
    json!({ "metadata": { "labels": labels } })
}

pub(crate) fn annotations(annotations: Value) -> Value {
    json!({ "metadata": { "annotations": annotations } })
}

/// A Widget of size 1 with the label `ours=yes`.
pub(crate) fn ours() -> Value {
    json!({ "metadata": { "labels": { "ours": "yes" } }, "spec": { "size": 1 } })
}

/// A patch that takes that label off.
pub(crate) fn not_ours() -> Value {
    labels(json!({ "ours": null }))
}

/// Merges into a Widget's status, as another controller would.
pub(crate) async fn set_status(lab: &Lab, name: &str, status: Value) -> Result<()> {
    let patch = Patch::Merge(json!({ "status": status }));
    lab.widgets().api().patch_status(name, &Default::default(), &patch).await?;
    Ok(())
}

/// Waits until a Widget has our finalizer.
pub(crate) async fn held(lab: &Lab, name: &str) -> Result<DynamicObject> {
    lab.widgets().wait_until(name, "is held", |widget| widget.finalizers() == [FINALIZER]).await
}

/// Waits until a Widget is gone, or has neither our finalizer nor our state.
pub(crate) async fn released(lab: &Lab, name: &str) -> Result<()> {
    let is_free = |widget: DynamicObject| {
        widget.finalizers().is_empty() && !widget.annotations().contains_key(STATE)
    };
    let check = || async { Ok(lab.widgets().get(name).await?.is_none_or(is_free).then_some(())) };
    eventually(format!("the Widget {name:?} is released"), check).await
}

/// Waits until the state on a Widget holds `text`.
pub(crate) async fn stored(lab: &Lab, name: &str, text: &str) -> Result<DynamicObject> {
    let has_text =
        |widget: &DynamicObject| widget.annotations().get(STATE).is_some_and(|s| s.contains(text));
    lab.widgets().wait_until(name, &format!("has {text} in its state"), has_text).await
}

pub(crate) fn config_maps(lab: &Lab) -> Api<ConfigMap> {
    Api::namespaced(lab.client(), lab.namespace())
}

/// Creates or replaces a ConfigMap.
pub(crate) async fn put_config_map(lab: &Lab, name: &str, mut document: Value) -> Result<()> {
    (document["apiVersion"], document["kind"]) = (json!("v1"), json!("ConfigMap"));
    document["metadata"]["name"] = json!(name);
    lab.plane().apply(lab.namespace(), &document).await?;
    Ok(())
}

/// Creates or replaces a Secret with one key, `password`.
pub(crate) async fn put_secret(lab: &Lab, namespace: &str, name: &str, value: &str) -> Result<()> {
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name },
        "stringData": { "password": value },
    });
    lab.plane().apply(namespace, &secret).await?;
    Ok(())
}

/// The type, reason and message of each Event in the lab, sorted, once there are `count`.
pub(crate) async fn events(lab: &Lab, count: usize) -> Result<Vec<String>> {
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
