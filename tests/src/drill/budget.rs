//! What an operator costs, and how it behaves, while nothing happens.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use hearken_testkit::{Fault, Matcher, Permission, Request};
use serde_json::json;
use tokio::time::sleep;

use super::Sheet;
use crate::{Lab, Process, full_lists, until};

pub(super) async fn budget_20_watches(sheet: Sheet) -> Result<()> {
    let requests = one_window(&sheet, 20, Duration::from_secs(20)).await?;
    let rate = requests.len() as f64 / 20.0;
    sheet.figure("all requests", rate, 1.2, "/s");
    ensure!(rate <= 1.2, "20 idle watches cost {rate} requests/s");
    Ok(())
}

/// The window is at its cap of 60 s, and each stream has an audit every ten minutes.
pub(super) async fn budget_500_watches(sheet: Sheet) -> Result<()> {
    let requests = one_window(&sheet, 500, Duration::from_secs(60)).await?;
    let renewals = requests.iter().filter(|request| request.is_watch()).count();
    sheet.figure("renewals", renewals as f64 / 60.0, 8.34, "/s");
    sheet.figure("all requests", requests.len() as f64 / 60.0, 9.17, "/s");
    let reads = requests.iter().filter(|request| request.query("timeout").is_some()).count();
    ensure!(
        requests.len() <= 550,
        "500 idle watches cost {} requests a minute: {renewals} renewals, {reads} reads of storage",
        requests.len()
    );
    Ok(())
}

/// Runs `watches` streams, one for each namespace, and returns their requests during one window.
async fn one_window(sheet: &Sheet, watches: usize, window: Duration) -> Result<Vec<Request>> {
    let lab = Lab::builder().balancer().start().await?;
    let reading = Permission::new("lab.example.com", "widgets", ["list", "watch"]);
    lab.account().grant_cluster([reading]).await?;
    // It is told that it has no such right, as if it had a Role in each. Or else it would share a watch.
    let denied = Fault::replay(json!({ "status": { "allowed": false } }).to_string());
    lab.balancer().inject(Matcher::any().resource("selfsubjectaccessreviews"), denied);
    // A namespace need not exist to be watched.
    let others = (1..watches).map(|index| format!("--namespace={}-{index}", lab.namespace()));
    let operator = lab.operator().standalone().args(others).start().await?;
    until("every namespace is watched", || {
        let open = lab.balancer().open_requests();
        let watched = open.iter().filter(|request| request.is_watch()).map(Request::namespace);
        watched.collect::<HashSet<_>>().len() == watches
    })
    .await?;
    sheet.time("all watches are open", operator.started_at(), Instant::now(), None);

    // Let the start's own requests pass. The last of them look for each empty namespace in turn.
    until("each missing namespace is named", || operator.warnings().len() >= watches - 1).await?;
    sleep(Duration::from_secs(6)).await;
    let from = Instant::now();
    sleep(window).await;
    let mut requests = lab.balancer().requests();
    requests.retain(|request| (from..from + window).contains(&request.at()));
    let renewed = requests.iter().filter(|request| request.is_watch()).count();
    ensure!(renewed >= watches / 2, "only {renewed} of {watches} watches proved their life");
    operator.probes().expect("/readyz").await?;
    still_listens(sheet, &lab, &operator).await?;
    Ok(requests)
}

pub(super) async fn idle(sheet: Sheet, period: Duration) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    lab.widgets().create_many("w", 20, json!({ "spec": { "size": 1 } })).await?;
    let operator = lab.operator().arg("--secrets").start().await?;
    lab.widgets().all_handled().await?;
    lab.balancer().take_requests();

    let load = Load::on_every_core()?;
    operator.stays_ready(period).await?;
    drop(load);

    let (relists, warnings) = (lab.balancer().count(&full_lists()), operator.warnings());
    sheet.figure("idle and ready under load", period.as_secs_f64() / 60.0, None, "min");
    sheet.figure("watch renewals", lab.balancer().count(&Matcher::watch()) as f64, None, "");
    sheet.figure("relists", relists as f64, 0.0, "");
    sheet.figure("warnings", warnings.len() as f64, 0.0, "");
    ensure!(relists == 0, "it listed again {relists} times");
    ensure!(warnings.is_empty(), "it warned: {warnings:#?}");
    still_listens(&sheet, &lab, &operator).await
}

async fn still_listens(sheet: &Sheet, lab: &Lab, operator: &Process) -> Result<()> {
    lab.widgets().create("a", 1).await?;
    let created = Instant::now();
    sheet.time("a change is handled", created, operator.called("create", "a", 1).await?.at, 1.0);
    Ok(())
}

/// Threads that spin until this is dropped.
struct Load(Arc<AtomicBool>);

impl Load {
    fn on_every_core() -> Result<Self> {
        let load = Self(Arc::new(AtomicBool::new(true)));
        for _ in 0..thread::available_parallelism()?.get() {
            let on = Arc::clone(&load.0);
            thread::spawn(move || {
                while on.load(Relaxed) {
                    std::hint::spin_loop();
                }
            });
        }
        Ok(load)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}
