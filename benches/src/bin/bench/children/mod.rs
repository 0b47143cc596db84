//! Owners with five children each, taken through four phases.

mod check;

use std::{
    mem,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use hearken_tests::{Launch, Process};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Resource as _,
    api::{Patch, PatchParams},
    core::Request,
};
use serde_json::json;

use crate::{
    calls::repeats,
    cluster::Cluster,
    contender::Operator,
    figure::{Case, Figure, Phase, Workload},
    population::{self, name},
    requests::Requests,
    results::Samples,
    run::Run,
    usage::{self, millis},
    wait,
};

pub(crate) async fn measure(
    run: &mut Run,
    cluster: &Cluster,
    launch: &Launch,
    operator: Operator,
) -> Result<()> {
    cluster.reset().await?;
    let requests = Requests::read(&cluster.lab).await?;
    let mut trial =
        Trial { cluster, launch, running: None, requests, passwords: None, all: Vec::new() };
    let case = |phase| Case::Owners(cluster.case.objects() as u32, phase);
    for phase in [Phase::Create, Phase::Ready, Phase::Churn, Phase::Restart] {
        run.sample(case(phase), operator.name(), Workload::Children, trial.phase(phase)).await?;
    }
    run.sample(case(Phase::All), operator.name(), Workload::Children, async { Ok(trial.all) }).await
}

/// The operator's readings run on from one phase to the next, so nothing that it does goes uncounted.
/// The servers' CPU is read afresh, to leave out the checks between the phases.
struct Trial<'a> {
    cluster: &'a Cluster,
    launch: &'a Launch,
    running: Option<Running>,
    requests: Requests,
    passwords: Option<check::Passwords>,
    all: Samples,
}

/// The process, and what earlier phases have counted of it.
struct Running {
    process: Process,
    cpu: Duration,
    calls: usize,
}

impl Trial<'_> {
    async fn phase(&mut self, phase: Phase) -> Result<Samples> {
        let (cluster, owners) = (self.cluster, self.cluster.case.objects());
        let running = self.running.take().filter(|_| phase != Phase::Restart);
        let (servers, began) = (cluster.servers().await?, Instant::now());
        let Running { process, cpu: earlier_cpu, calls: earlier_calls } = match running {
            Some(running) => running,
            None => Running { process: self.launch.spawn()?, cpu: Duration::ZERO, calls: 0 },
        };
        eprintln!("         pid {}", process.id());
        if matches!(phase, Phase::Ready | Phase::Churn) {
            self.report_ready(phase).await?;
        }
        // An operator may ignore a change that leaves its child ready.
        let due = if phase == Phase::Churn { 0 } else { owners };
        let provoked = Instant::now();
        wait::calls(&process, earlier_calls + due).await?;
        wait::rest(&process, cluster).await?;

        let (cpu, peak) = (usage::cpu(process.id())?, usage::peak(&process)?);
        let servers = cluster.servers().await?.since(servers);
        let (calls, last) =
            process.with_calls(|calls| (calls.len(), calls.last().map(|call| call.at)));
        let earlier = mem::replace(&mut self.requests, Requests::read(&cluster.lab).await?);
        let requests = self.requests.since(&earlier);
        eprintln!("         {} calls, {}", calls - earlier_calls, requests.describe());

        ensure!(requests.all >= requests.writes(), "flow control did not count all the requests");
        let expected = (0..due).map(|index| ("reconcile", name(index), 1));
        process.with_calls(|calls| repeats(&calls[earlier_calls..], expected))?;
        let passwords = check::children(cluster, phase != Phase::Create).await?;
        let first = self.passwords.get_or_insert_with(|| passwords.clone());
        ensure!(*first == passwords, "a password was generated again");

        let each = |amount: f64| amount / owners as f64;
        let samples = vec![
            (Figure::PhaseCpu, each(millis(cpu - earlier_cpu))),
            (Figure::PhaseRss, peak),
            (Figure::PhaseApiserverCpu, each(millis(servers.apiserver))),
            (Figure::PhaseEtcdCpu, each(millis(servers.etcd))),
            (Figure::PhaseServersCpu, each(millis(servers.sum()))),
            (Figure::PhaseRequests, each(requests.all)),
            (Figure::PhaseWrites, each(requests.writes())),
            (Figure::PhaseCalls, each((calls - earlier_calls) as f64)),
            (Figure::PhaseTime, (provoked.max(last.unwrap_or(provoked)) - began).as_secs_f64()),
        ];
        add(&mut self.all, &samples);
        self.running = Some(Running { process, cpu, calls });
        Ok(samples)
    }

    /// Writes each Deployment's status as its controller would after a rollout. In the churn, only
    /// the time in a condition differs.
    async fn report_ready(&self, phase: Phase) -> Result<()> {
        let time = format!("2026-01-01T00:00:{:02}Z", phase as u8);
        let status = Patch::Merge(json!({ "status": {
            "observedGeneration": 1,
            "replicas": 1,
            "updatedReplicas": 1,
            "readyReplicas": 1,
            "availableReplicas": 1,
            "conditions": [
                { "type": "Available", "status": "True", "reason": "MinimumReplicasAvailable" },
                {
                    "type": "Progressing",
                    "status": "True",
                    "reason": "NewReplicaSetAvailable",
                    "lastUpdateTime": time,
                },
            ],
        }}));
        let lab = &self.cluster.lab;
        let deployments = Request::new(Deployment::url_path(&(), Some(lab.namespace())));
        let params = PatchParams::default();
        let write =
            |index| Ok(deployments.patch_subresource("status", &name(index), &params, &status)?);
        population::send(lab, (0..self.cluster.case.objects()).map(write)).await
    }
}

/// Costs add up over the phases, but of the peaks the highest counts.
fn add(all: &mut Samples, phase: &Samples) {
    for &(figure, value) in phase {
        match all.iter_mut().find(|(known, _)| *known == figure) {
            Some((Figure::PhaseRss, peak)) => *peak = peak.max(value),
            Some((_, sum)) => *sum += value,
            None => all.push((figure, value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costs_add_up_and_peaks_do_not() {
        let mut all = Samples::new();
        for (cpu, peak) in [(1.0, 30.0), (2.0, 50.0), (4.0, 40.0)] {
            add(&mut all, &vec![(Figure::PhaseCpu, cpu), (Figure::PhaseRss, peak)]);
        }
        assert!(all == [(Figure::PhaseCpu, 7.0), (Figure::PhaseRss, 50.0)]);
    }
}
