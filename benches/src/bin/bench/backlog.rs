//! A start on objects that have never been handled.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use hearken_tests::{Launch, Process};
use tokio::time::{interval, sleep};

use crate::{
    calls::repeats,
    cluster::Cluster,
    figure::Figure,
    population::name,
    requests::Requests,
    results::Samples,
    usage::{self, Servers, millis},
    wait,
};

/// How long an edit in a backlog is waited for.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(10);
const EDITS: usize = 20;
const BETWEEN_EDITS: Duration = Duration::from_millis(200);

/// The servers' readings as the operator starts.
pub(crate) struct Start {
    requests: Requests,
    servers: Servers,
}

pub(crate) async fn start(cluster: &Cluster, launch: &Launch) -> Result<(Process, Start)> {
    cluster.reset().await?;
    let requests = Requests::read(&cluster.lab).await?;
    let start = Start { requests, servers: cluster.servers().await? };
    Ok((launch.spawn()?, start))
}

pub(crate) async fn drain(cluster: &Cluster, process: &Process, start: Start) -> Result<Samples> {
    eprintln!("         pid {}", process.id());
    let objects = cluster.case.objects();
    wait::calls(process, objects).await?;
    // A repeated call brings the count there early, and so the calls are read after the writes.
    let written = cluster.last_write().await?;
    wait::quiet(process).await?;
    let (cpu, peak) = (usage::cpu(process.id())?, usage::peak(process)?);
    let servers = cluster.servers().await?.since(start.servers);
    let requests = Requests::read(&cluster.lab).await?.since(&start.requests);

    let called = process.with_calls(|calls| calls.last().map(|call| call.at));
    let drained = called.max(written).context("nothing was called")? - process.started_at();
    eprintln!("         {drained:.1?}, CPU {cpu:.2?}, {peak:.1} MiB, {}", requests.describe());
    cluster.check_widgets(1).await?;
    let expected = (0..objects).map(|index| ("create", name(index), 1));
    let each = |cpu| millis(cpu) / objects as f64;
    Ok(vec![
        (Figure::BacklogCpu, each(cpu)),
        (Figure::BacklogRss, peak),
        (Figure::Writes, requests.writes() / objects as f64),
        (Figure::ApiserverCpu, each(servers.apiserver)),
        (Figure::EtcdCpu, each(servers.etcd)),
        (Figure::ServersCpu, each(servers.sum())),
        (Figure::Drain, drained.as_secs_f64()),
        (Figure::BacklogRepeats, process.with_calls(|calls| repeats(calls, expected))?),
    ])
}

/// Edits objects that still wait their turn, and stops without draining the backlog.
pub(crate) async fn edit(cluster: &Cluster, launch: &Launch) -> Result<Samples> {
    cluster.reset().await?;
    let (process, widgets) = (launch.spawn()?, cluster.lab.widgets());
    wait::calls(&process, 1).await?;

    let (mut pace, mut taken, mut seen) = (interval(BETWEEN_EDITS), HashSet::new(), 0);
    let mut edits = Vec::new();
    for turn in 0..EDITS {
        pace.tick().await;
        process.with_calls(|calls| {
            taken.extend(calls[seen..].iter().map(|call| call.name.clone()));
            seen = calls.len();
        });
        let Some(name) = choose(turn, cluster.case.objects(), &taken) else { break };
        let sent = Instant::now();
        widgets.resize(&name, 2).await?;
        taken.insert(name.clone());
        edits.push((name, seen, sent));
    }
    ensure!(!edits.is_empty(), "the backlog was over before the first edit");
    eprintln!("         {} edits, the last after {seen} calls", edits.len());

    let mut longest = Duration::ZERO;
    for (name, earlier, sent) in edits {
        let called = || wait::called(&process, earlier, &name, 2);
        while called().is_none() && sent.elapsed() < LONGEST_WAIT {
            sleep(Duration::from_millis(100)).await;
        }
        longest = longest.max(called().map_or(LONGEST_WAIT, |at| at - sent)).min(LONGEST_WAIT);
        if longest == LONGEST_WAIT {
            break;
        }
    }
    ensure!(process.status()?.is_none(), "it exited during the backlog");
    Ok(vec![(Figure::BacklogEdit, longest.as_secs_f64())])
}

/// The first name not yet taken, from a point that jumps about the whole range. An operator that
/// works through the names in either direction then reaches few of them soon by luck.
fn choose(turn: usize, objects: usize, taken: &HashSet<String>) -> Option<String> {
    let last = objects - 1;
    let from = last - (7 * turn % EDITS) * objects / EDITS;
    (from..objects).chain(0..from).map(name).find(|name| !taken.contains(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_cover_the_range_and_avoid_handled_objects() {
        let chosen: HashSet<_> =
            (0..EDITS).filter_map(|turn| choose(turn, 200, &[].into())).collect();
        assert_eq!(chosen, (9..200).step_by(10).map(name).collect());
        assert_eq!(choose(0, 3, &[name(0), name(2)].into()), Some(name(1)));
        assert_eq!(choose(0, 1, &[name(0)].into()), None);
    }
}
