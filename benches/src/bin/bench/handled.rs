//! The workloads on objects that the operator has already handled.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use hearken_testkit::{Balancer, Fault, Matcher, Request};
use hearken_tests::{Launch, Process, until};
use tokio::time::sleep;

use crate::{
    calls::repeats,
    cluster::Cluster,
    contender::Operator,
    figure::Figure,
    population::{self, name},
    results::{Samples, quantile},
    usage::{self, Threads, millis},
    wait,
};

const RELISTS: usize = 5;

pub(crate) struct Handled<'a> {
    cluster: &'a Cluster,
    launch: &'a Launch,
    operator: Operator,
    /// Each restart adds one.
    objects: usize,
    edits: usize,
}

impl<'a> Handled<'a> {
    pub(crate) fn new(cluster: &'a Cluster, launch: &'a Launch, operator: Operator) -> Self {
        Self { cluster, launch, operator, objects: cluster.case.objects(), edits: 0 }
    }

    pub(crate) async fn edits(&mut self, process: &Process, count: usize) -> Result<Samples> {
        let (widgets, earlier) = (self.cluster.lab.widgets(), process.with_calls(<[_]>::len));
        let edit = |index| (name(index % self.objects), 2 + (index / self.objects) as i64);
        let edits: Vec<_> = (self.edits..self.edits + count).map(edit).collect();
        self.edits += count;
        let mut latencies = Vec::new();
        for (name, size) in &edits {
            let sent = Instant::now();
            widgets.resize(name, *size).await?;
            // Lines are timed as they arrive. Looking for them sooner would only compete.
            sleep(Duration::from_millis(10)).await;
            let called = || wait::called(process, earlier, name, *size);
            until(format!("{name:?} is handled"), || called().is_some()).await?;
            latencies.extend(called().map(|at| millis(at - sent)));
            widgets.handled(name, *size).await?;
            // The operator's record of the call may follow the status, in a write of its own.
            sleep(Duration::from_millis(5)).await;
        }
        wait::quiet(process).await?;
        let expected = edits.into_iter().map(|(name, size)| ("update", name, size));
        let repeated = process.with_calls(|calls| repeats(&calls[earlier..], expected))?;
        let latency = |share| quantile(&latencies, share).context("there were no edits");
        Ok(vec![
            (Figure::EditP50, latency(0.5)?),
            (Figure::EditP99, latency(0.99)?),
            (Figure::EditRepeats, repeated),
        ])
    }

    pub(crate) async fn restart(&mut self) -> Result<Samples> {
        // The name sorts last, so no operator finds it early by luck.
        let (lab, handled) = (&self.cluster.lab, self.objects);
        let fresh = name(handled);
        population::create(lab, self.cluster.case, handled..handled + 1).await?;
        self.objects += 1;
        let process = self.launch.spawn()?;
        wait::calls(&process, self.resumes(handled) + 1).await?;
        let call = process.called("create", &fresh, 1).await?;
        lab.widgets().handled(&fresh, 1).await?;
        wait::quiet(&process).await?;
        Ok(vec![
            (Figure::Restart, (call.at - process.started_at()).as_secs_f64()),
            (Figure::RestartCpu, millis(usage::cpu(process.id())?) / self.objects as f64),
            (Figure::RestartRss, usage::peak(&process)?),
            (Figure::RestartRepeats, self.repeats_after_start(&process, handled, Some(fresh))?),
        ])
    }

    /// Only this workload has a proxy in the path, and so it reports no times.
    pub(crate) async fn relists(&self) -> Result<Samples> {
        let lab = &self.cluster.lab;
        let balancer = lab.plane().balancer().await?;
        let process =
            self.launch.clone().kubeconfig(lab.kubeconfig().server(balancer.url())).spawn()?;
        wait::calls(&process, self.resumes(self.objects)).await?;
        listed(&balancer, &process).await?;
        let before = usage::cpu(process.id())?;
        for _ in 0..RELISTS {
            balancer.take_requests();
            let expire = Matcher::watch().when(follows).including_open().times(1);
            balancer.inject(expire, Fault::watch_error(410));
            listed(&balancer, &process).await?;
        }
        let cpu = usage::cpu(process.id())? - before;
        Ok(vec![
            (Figure::RelistCpu, millis(cpu) / (RELISTS * self.objects) as f64),
            (Figure::RelistRss, usage::peak(&process)?),
            (Figure::RelistRepeats, self.repeats_after_start(&process, self.objects, None)?),
        ])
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
        let resumed = (0..self.resumes(handled)).map(|index| ("resume", name(index), 1));
        repeats(&calls, resumed.chain(fresh.map(|name| ("create", name, 1))))
    }
}

pub(crate) async fn idle(process: &Process, period: Duration) -> Result<Samples> {
    let (before, began) = (Threads::read(process)?, Instant::now());
    sleep(period).await;
    let share = Threads::read(process)?.since(&before).div_duration_f64(began.elapsed());
    ensure!(process.status()?.is_none(), "it exited while it was idle");
    Ok(vec![(Figure::IdleCpu, 100.0 * share)])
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
