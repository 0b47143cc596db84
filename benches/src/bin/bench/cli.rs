//! The command line.

use std::path::PathBuf;

use clap::{Parser, ValueEnum, value_parser};

use crate::{
    contender::Operator,
    figure::{JUDGED_OBJECTS, JUDGED_OWNERS, Workload},
};

/// Measures the reference operator and its peers against a control plane of its own.
///
/// A run replaces the saved results of what it measured, and keeps the rest.
#[derive(Parser)]
#[command(name = "cargo xtask bench", bin_name = "cargo xtask bench")]
#[command(after_help = "`cargo xtask bench micro [filter]` runs the Criterion benchmarks.")]
pub(crate) struct Cli {
    /// The operators to run [default: all]
    #[arg(long, value_delimiter = ',')]
    operators: Vec<Operator>,
    /// The workloads to run [default: all]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// What grows tenfold in the growth workload [default: each in turn]
    #[arg(long, value_delimiter = ',')]
    growth: Vec<Growth>,
    /// Samples of each figure. Edits and restarts get at least 3, idling 1, and the replay 2N+3
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    pub(crate) repetitions: u16,
    /// Add the samples to the saved ones, and replace nothing
    #[arg(long)]
    pub(crate) add: bool,
    /// Numbers of objects. Idling, the replay and growth use only the one nearest to 20,000
    #[arg(long, value_delimiter = ',', default_values_t = [JUDGED_OBJECTS])]
    #[arg(value_parser = value_parser!(u32).range(1..=500_000))]
    pub(crate) sizes: Vec<u32>,
    /// The number of owners in the children workload
    #[arg(long, value_name = "N", default_value_t = JUDGED_OWNERS)]
    #[arg(value_parser = value_parser!(u32).range(1..=500_000))]
    pub(crate) owners: u32,
    /// The number of namespaces, before it grows
    #[arg(long, value_name = "N", default_value_t = 200)]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000))]
    pub(crate) namespaces: u32,
    /// The number of objects that grow from 50 KiB to 500 KiB
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u32).range(1..=2000))]
    pub(crate) large_objects: u32,
    /// The edits behind each sample of p50 and p99
    #[arg(long, value_name = "N", default_value_t = 400)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub(crate) edits: u16,
    /// How long an idle operator is observed
    #[arg(long, value_name = "SECONDS", default_value_t = 15)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub(crate) idle: u16,
    /// How long to wait for an operator after a fault
    #[arg(long, value_name = "SECONDS", default_value_t = 90)]
    pub(crate) cap: u16,
    /// Measure unoptimised binaries, to try the harness. Their results are kept apart
    #[arg(long)]
    pub(crate) debug_build: bool,
    /// Measure nothing: print the saved results, and draw their chart
    #[arg(long)]
    pub(crate) report: bool,
    /// Where to draw the chart [default: beside the results]
    #[arg(long, value_name = "FILE")]
    pub(crate) chart: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Growth {
    /// The number of objects
    Objects,
    /// The number of namespaces, served with -A
    Namespaces,
    /// The number of namespaces, served with a glob
    Glob,
    /// The size of each object
    Bytes,
}

impl Cli {
    pub(crate) fn operators(&self) -> &[Operator] {
        if self.operators.is_empty() { Operator::value_variants() } else { &self.operators }
    }

    /// Those of `able` that were asked for.
    pub(crate) fn among(&self, able: &[Operator]) -> Vec<Operator> {
        self.operators().iter().copied().filter(|operator| able.contains(operator)).collect()
    }

    pub(crate) fn wants(&self, workload: Workload) -> bool {
        self.workloads.is_empty() || self.workloads.contains(&workload)
    }

    pub(crate) fn grows(&self, growth: Growth) -> bool {
        self.wants(Workload::Growth) && (self.growth.is_empty() || self.growth.contains(&growth))
    }

    pub(crate) fn main_size(&self) -> u32 {
        let nearest = self.sizes.iter().copied().min_by_key(|size| size.abs_diff(JUDGED_OBJECTS));
        nearest.unwrap_or(JUDGED_OBJECTS)
    }
}
