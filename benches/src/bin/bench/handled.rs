//! What one operator is put through on one cluster.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use hearken_testkit::{Balancer, Fault, Matcher, Request};
use hearken_tests::{Call, Launch, Process, until};
use tokio::time::sleep;

use crate::{
    cluster::{self, Cluster},
    contender::{Operator, Programs},
    results::{Figure, Results, Workload, quantile},
    usage::{self, Threads},
    wait,
};

const RELISTS: usize = 5;

pub(crate) struct Plan<'a> {
    pub(crate) wanted: &'a [Workload],
    pub(crate) repetitions: usize,
    pub(crate) idle: Duration,
}

impl Plan<'_> {
    pub(crate) async fn run(
        &self,
        cluster: &Cluster,
        programs: &Programs,
        operator: Operator,
        results: &mut Results,
    ) -> Result<()> {
        let launch = programs.operator(&cluster.lab, operator)?;
        let (wanted, objects) = (self.wanted, cluster.size as usize);
        let mut trial = Trial { cluster, launch, operator, objects, wanted, results };
        let wants = |workload| wanted.contains(&workload);

        // The other workloads need handled objects, so there is always a backlog.
        let mut process = trial.backlog().await?;
        for _ in (1..self.repetitions).filter(|_| wants(Workload::Backlog)) {
            drop(process);
            process = trial.backlog().await?;
        }
        if wants(Workload::Edits) {
            trial.edits(&process, 100 * (self.repetitions + 1)).await?;
        }
        if wants(Workload::Idle) {
            trial.idle(&process, self.idle).await?;
        }
        drop(process);
        for _ in (0..self.repetitions + 2).filter(|_| wants(Workload::Restart)) {
            trial.restart().await?;
        }
        for _ in (0..self.repetitions).filter(|_| wants(Workload::Relists)) {
            trial.relists().await?;
        }
        Ok(())
    }
}

struct Trial<'a> {
    cluster: &'a Cluster,
    launch: Launch,
    operator: Operator,
    /// Each restart adds one.
    objects: usize,
    wanted: &'a [Workload],
    results: &'a mut Results,
}

impl Trial<'_> {
    async fn backlog(&mut self) -> Result<Process> {
        self.cluster.reset().await?;
        let writes = self.cluster.writes().await?;
        let process = self.launch.spawn()?;
        wait::calls(&process, self.objects).await?;
        // A repeated call brings the count there early, and so the calls are read after the writes.
        let written = self.cluster.last_write().await?;
        wait::quiet(&process).await?;
        let (cpu, peak) = (usage::cpu(&process)?, usage::peak(&process)?);
        let writes = self.cluster.writes().await? - writes;

        let calls = process.calls();
        let drained =
            calls.last().map(|call| call.at).max(written).context("nothing was called")?;
        let unfinished = self.cluster.unfinished().await?;
        ensure!(unfinished == 0, "{unfinished} Widgets were left unfinished");
        let repeated = repeats(&calls, (0..self.objects).map(|i| ("create", cluster::name(i), 1)))?;

        self.record(Figure::BacklogCpu, millis(cpu) / self.objects as f64);
        self.record(Figure::BacklogRss, peak);
        self.record(Figure::Writes, writes / self.objects as f64);
        self.record(Figure::Drain, (drained - process.started_at()).as_secs_f64());
        self.record(Figure::BacklogRepeats, repeated);
        Ok(process)
    }

    async fn edits(&mut self, process: &Process, count: usize) -> Result<()> {
        let (widgets, earlier) = (self.cluster.lab.widgets(), process.count(|_| true));
        let edit = |index| (cluster::name(index % self.objects), 2 + (index / self.objects) as i64);
        let mut latencies = Vec::new();
        for (name, size) in (0..count).map(edit) {
            let sent = Instant::now();
            widgets.resize(&name, size).await?;
            // Lines are timed as they arrive. Looking for them sooner would only compete.
            sleep(Duration::from_millis(25)).await;
            latencies.push(millis(process.called("update", &name, size).await?.at - sent));
            widgets.handled(&name, size).await?;
        }
        self.cluster.last_write().await?;
        let expected = (0..count).map(edit).map(|(name, size)| ("update", name, size));
        let repeated = repeats(&process.calls()[earlier..], expected)?;
        for (figure, share) in [(Figure::EditP50, 0.5), (Figure::EditP99, 0.99)] {
            self.record(figure, quantile(&latencies, share).context("there were no edits")?);
        }
        self.record(Figure::EditRepeats, repeated);
        Ok(())
    }

    async fn idle(&mut self, process: &Process, period: Duration) -> Result<()> {
        wait::quiet(process).await?;
        let (before, began) = (Threads::read(process)?, Instant::now());
        sleep(period).await;
        let share = Threads::read(process)?.since(&before).div_duration_f64(began.elapsed());
        ensure!(process.status()?.is_none(), "it exited while it was idle");
        self.record(Figure::IdleCpu, 100.0 * share);
        Ok(())
    }

    async fn restart(&mut self) -> Result<()> {
        // The name sorts last, so no operator finds it early by luck.
        let (fresh, handled) = (cluster::name(self.objects), self.objects);
        cluster::create(&self.cluster.lab, [fresh.clone()]).await?;
        self.objects += 1;
        let process = self.launch.spawn()?;
        wait::calls(&process, self.resumes(handled) + 1).await?;
        let call = process.called("create", &fresh, 1).await?;
        self.cluster.lab.widgets().handled(&fresh, 1).await?;
        wait::quiet(&process).await?;
        let repeated = self.repeats_after_start(&process, handled, Some(fresh))?;

        self.record(Figure::Restart, (call.at - process.started_at()).as_secs_f64());
        self.record(Figure::RestartCpu, millis(usage::cpu(&process)?) / self.objects as f64);
        self.record(Figure::RestartRss, usage::peak(&process)?);
        self.record(Figure::RestartRepeats, repeated);
        Ok(())
    }

    /// Only this workload has a proxy in the path, and so it reports no times.
    async fn relists(&mut self) -> Result<()> {
        let lab = &self.cluster.lab;
        let balancer = lab.plane().balancer().await?;
        let process =
            self.launch.clone().kubeconfig(lab.kubeconfig().server(balancer.url())).spawn()?;
        wait::calls(&process, self.resumes(self.objects)).await?;
        listed(&balancer, &process).await?;
        let before = usage::cpu(&process)?;
        for _ in 0..RELISTS {
            balancer.take_requests();
            let expire = Matcher::watch().when(follows).including_open().times(1);
            balancer.inject(expire, Fault::watch_error(410));
            listed(&balancer, &process).await?;
        }
        let cpu = usage::cpu(&process)? - before;
        let repeated = self.repeats_after_start(&process, self.objects, None)?;

        self.record(Figure::RelistCpu, millis(cpu) / (RELISTS * self.objects) as f64);
        self.record(Figure::RelistRss, usage::peak(&process)?);
        self.record(Figure::RelistRepeats, repeated);
        Ok(())
    }

    fn resumes(&self, handled: usize) -> usize {
        if self.operator.resumes() { handled } else { 0 }
    }

    fn repeats_after_start(
        &self,
        process: &Process,
        handled: usize,
        fresh: Option<String>,
    ) -> Result<f64> {
        let mut calls = process.calls();
        // Earlier edits have left the objects with many sizes.
        calls.iter_mut().for_each(|call| call.size = Some(1));
        let resumed = (0..self.resumes(handled)).map(|index| ("resume", cluster::name(index), 1));
        repeats(&calls, resumed.chain(fresh.map(|name| ("create", name, 1))))
    }

    fn record(&mut self, figure: Figure, value: f64) {
        if self.wanted.contains(&figure.workload()) {
            self.results.record(self.cluster.size, self.operator.name(), figure, value);
        }
    }
}

/// Whether it is a watch of Widgets, and not a streamed list.
pub(crate) fn follows(request: &Request) -> bool {
    let streamed_list = request.query("sendInitialEvents").is_some();
    request.is_watch() && request.resource() == Some("widgets") && !streamed_list
}

/// Waits until the balancer has recorded a list of whole Widgets and then a watch, and the operator
/// has digested the list.
async fn listed(balancer: &Balancer, process: &Process) -> Result<()> {
    let lists = |request: &Request| {
        let whole = !request.header("accept").is_some_and(|accept| accept.contains("Partial"));
        let reads = request.is_list() || request.is_watch();
        request.resource() == Some("widgets") && reads && whole && !follows(request)
    };
    let watching = || {
        let requests = balancer.requests();
        let mut after = requests.iter().skip_while(|request| !lists(request));
        after.any(|request| follows(request) && request.status() == Some(200))
    };
    until("the operator lists and watches", watching).await?;
    wait::quiet(process).await
}

/// How many calls came beyond one for each that is expected. A call that is missing is an error.
fn repeats<'a>(
    calls: &[Call],
    expected: impl Iterator<Item = (&'a str, String, i64)>,
) -> Result<f64> {
    let made: HashSet<_> =
        calls.iter().map(|call| (&*call.handler, &*call.name, call.size)).collect();
    let mut count = 0;
    for (handler, name, size) in expected {
        let found = made.contains(&(handler, &name, Some(size)));
        ensure!(found, "a call was lost: {handler} for {name:?} with size {size}");
        count += 1;
    }
    Ok((calls.len() - count) as f64)
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_does_not_make_up_for_a_loss() {
        let call = |name: &str| Call {
            handler: "create".into(),
            kind: String::new(),
            namespace: String::new(),
            name: name.into(),
            size: Some(1),
            line: serde_json::Value::Null,
            at: Instant::now(),
        };
        let expected = || ["a", "b"].into_iter().map(|name| ("create", name.to_owned(), 1));
        assert_eq!(repeats(&["a", "b"].map(call), expected()).unwrap(), 0.0);
        assert_eq!(repeats(&["a", "b", "a"].map(call), expected()).unwrap(), 1.0);
        assert!(repeats(&["a", "a"].map(call), expected()).is_err());
    }
}
