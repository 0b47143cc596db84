//! Random faults strike the reference operator while a writer edits its Widgets.
//!
//! Faults come in rounds. After each round the writer rests, and the operator's trace must come to
//! agree with the cluster: every version is handled, every deletion is cleaned up, no finalizer is
//! stuck, and no two replicas had one object at once. A call may repeat only if a witness, which
//! watches the cluster for itself, had seen no record of it when its process was killed or gave up
//! the shard, or if a restore undid it. An observer keeps no record, and starts afresh when killed.
//!
//! The seed fixes the faults and the writer's choices, but not how they interleave.
//!
//! No restored server here overtakes the operator's cursor before it reconnects. The drill
//! `restore-passes-the-cursor` covers that.

mod check;
#[cfg(test)]
mod check_tests;
mod evidence;
mod schedule;
mod site;
mod stage;
mod writer;

use std::{collections::BTreeMap, fmt, time::Duration};

use anyhow::{Result, anyhow, ensure};
use futures::future::{join_all, select_all, try_join_all};
use hearken_testkit::ControlPlane;
use tokio::time::Instant;

pub use self::schedule::Kind;
use self::{site::Site, stage::Stage};
use crate::{Lab, with_logs};

/// A style of `widget-operator`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Style {
    /// Create, update and delete handlers
    #[default]
    Handlers,
    /// One reconcile function with a cleanup
    Reconcile,
    /// Read-only
    Observe,
}

impl Style {
    fn as_str(self) -> &'static str {
        match self {
            Self::Handlers => "handlers",
            Self::Reconcile => "reconcile",
            Self::Observe => "observe",
        }
    }
}

/// The settings of a soak.
#[derive(Clone, Debug, clap::Args)]
pub struct Soak {
    /// Fixes the faults and the edits [default: random]
    #[arg(long, default_value_t = fastrand::u32(..).into(), hide_default_value = true)]
    pub seed: u64,
    /// How long it lasts. It goes on until each kind of fault has had a turn
    #[arg(long, default_value_t = 1)]
    pub minutes: u32,
    /// Only this style [default: all three at once]
    #[arg(long)]
    pub style: Option<Style>,
    /// Replicas of each operator that writes. One replica with one shard runs standalone
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=12))]
    pub replicas: u8,
    /// Shards for the replicas to share
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub shards: u16,
}

/// What a soak that passed has been through.
#[derive(Debug, Default)]
pub struct Report {
    /// How many faults of each kind hit traffic.
    pub hits: BTreeMap<Kind, usize>,
    /// The work of each operator.
    pub tallies: Vec<Tally>,
}

/// The work of one operator.
#[derive(Debug)]
pub struct Tally {
    /// Its style.
    pub style: Style,
    /// The writer's creates, edits and deletions.
    pub writes: usize,
    /// Its handler calls.
    pub calls: usize,
    /// How often it listed the Widgets.
    pub lists: usize,
}

impl Soak {
    /// Whether the operators that write use Leases.
    pub fn has_leases(&self) -> bool {
        self.replicas > 1 || self.shards > 1
    }

    /// Runs it on a control plane of its own, and tells `progress` of each round.
    pub async fn run(&self, mut progress: impl FnMut(&str)) -> Result<Report> {
        let mut schedule = String::new();
        let outcome = with_logs(self.perform(|line| {
            progress(line);
            schedule += &format!("\n{line}");
        }));
        let outcome = outcome.await;
        outcome.map_err(|error| {
            anyhow!("{error:#}\nThe soak failed with --seed {}. Its schedule:{schedule}", self.seed)
        })
    }

    async fn perform(&self, announce: impl FnMut(&str)) -> Result<Report> {
        let lab = Lab::builder().private(ControlPlane::builder()).start().await?;
        let styles = [Style::Handlers, Style::Reconcile, Style::Observe].into_iter();
        let styles = styles.filter(|style| self.style.is_none_or(|only| only == *style));
        let sites = try_join_all(styles.map(|style| Site::start(&lab, self, style))).await?;
        let stage = Stage { lab: &lab, sites: &sites };
        let witnesses = select_all(sites.iter().map(|site| Box::pin(site.witness())));
        let hits = tokio::select! {
            hits = self.play(&stage, announce) => hits?,
            (never, ..) = witnesses => match never {},
        };
        let tally = |site: &Site| Tally {
            style: site.style,
            writes: site.writer.writes(),
            calls: site.evidence.borrow().calls.len(),
            lists: site.lists.get(),
        };
        let tallies = Vec::from_iter(sites.iter().map(tally));
        ensure!(tallies.iter().all(|tally| tally.calls > 0), "an operator had nothing to do");
        Ok(Report { hits, tallies })
    }

    async fn play(
        &self,
        stage: &Stage<'_>,
        mut announce: impl FnMut(&str),
    ) -> Result<BTreeMap<Kind, usize>> {
        join_all(stage.sites.iter().map(|site| site.writer.populate())).await;
        stage.ready().await?;
        stage.settle().await?;

        let (start, mut hits) = (Instant::now(), BTreeMap::new());
        let decks = schedule::decks(self.seed, self.has_leases()).enumerate();
        let rounds = decks.flat_map(|(deck, rounds)| rounds.into_iter().map(move |it| (deck, it)));
        for (deck, round) in rounds {
            if deck > 0 && start.elapsed() >= Duration::from_mins(self.minutes.into()) {
                break;
            }
            let strikes = Vec::from_iter(round.iter().map(ToString::to_string)).join(", ");
            let (seconds, so_far) = (start.elapsed().as_secs(), hits.values().sum::<usize>());
            announce(&format!("{seconds:5} s, {so_far:3} hits so far. Next: {strikes}"));
            for kind in stage.play(&round).await? {
                *hits.entry(kind).or_default() += 1;
            }
            stage.settle().await?;
        }
        stage.ready().await?;
        // A repeat may come after the last object has looked right.
        stage.settle().await?;
        Ok(hits)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} faults hit traffic:", self.hits.values().sum::<usize>())?;
        for (kind, count) in &self.hits {
            writeln!(f, "{count:5}  {kind:?}")?;
        }
        for Tally { style, writes, calls, lists } in &self.tallies {
            writeln!(f, "{}: {writes} writes, {calls} calls, {lists} lists", style.as_str())?;
        }
        write!(f, "Nothing was lost, and no call was repeated without cause.")
    }
}
