//! `cargo xtask simulate`.

use std::{
    collections::BTreeMap,
    io::Write as _,
    ops::Range,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use clap::Parser;
use hearken_simulation::{Rule, Scenario, Violation, run};
use tracing_subscriber::EnvFilter;

/// A seed takes milliseconds. One that takes this long is spinning, so its time cannot advance.
const STUCK: Duration = Duration::from_secs(30);
const EXAMPLES: usize = 8;

/// Runs the engine against a model of the API server, with random handlers, edits and faults.
#[derive(Parser)]
#[command(bin_name = "cargo xtask simulate")]
struct Args {
    /// How many seeds to run, on all cores
    #[arg(long, default_value_t = 10_000)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Run only this seed, and print its trace. RUST_LOG adds the operator's log
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let passed = match args.seed {
        Some(seed) => replay(seed),
        None => sweep(args.from..args.from.saturating_add(args.seeds)),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64) -> bool {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("off"));
    let log = tracing_subscriber::fmt().with_env_filter(filter);
    log.without_time().with_ansi(false).init();
    let scenario = Scenario::random(seed);
    println!("{}", scenario.operator);
    let print = |line: std::fmt::Arguments<'_>| drop(writeln!(std::io::stdout(), "{line}"));
    run(&scenario, Some(Arc::new(print))).is_empty()
}

fn sweep(seeds: Range<u64>) -> bool {
    let (started, next) = (Instant::now(), Arc::new(AtomicU64::new(seeds.start)));
    let (sender, results) = mpsc::channel();
    let cores = thread::available_parallelism().map_or(1, usize::from);
    for sender in std::iter::repeat_n(sender, cores) {
        let (next, end) = (Arc::clone(&next), seeds.end);
        thread::spawn(move || {
            let mut seeds = std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
                .take_while(|seed| *seed < end);
            seeds.try_for_each(|seed| sender.send((seed, run(&Scenario::random(seed), None))))
        });
    }
    let mut outcomes = BTreeMap::new();
    let is_stuck = loop {
        match results.recv_timeout(STUCK) {
            Ok((seed, violations)) => drop(outcomes.insert(seed, violations)),
            Err(error) => break error == RecvTimeoutError::Timeout,
        }
    };

    let (seconds, failed) =
        (started.elapsed().as_secs_f64(), outcomes.values().filter(|v| !v.is_empty()).count());
    let rate = outcomes.len() as f64 / seconds;
    println!(
        "{} seeds in {seconds:.1} s on {cores} cores, {rate:.0} a second; {failed} failed",
        outcomes.len()
    );
    print_failures(&outcomes);
    let begun = seeds.start..next.load(Relaxed).min(seeds.end);
    let unfinished = Vec::from_iter(begun.filter(|seed| !outcomes.contains_key(seed)));
    if !unfinished.is_empty() {
        println!(
            "these seeds {}: {unfinished:?}",
            if is_stuck { "never ended" } else { "panicked" }
        );
    }
    failed == 0 && unfinished.is_empty()
}

fn print_failures(outcomes: &BTreeMap<u64, Vec<Violation>>) {
    let mut by_rule: BTreeMap<Rule, BTreeMap<u64, &str>> = BTreeMap::new();
    for (seed, violations) in outcomes {
        for Violation { rule, text } in violations {
            by_rule.entry(*rule).or_default().entry(*seed).or_insert(text);
        }
    }
    for (rule, seeds) in by_rule {
        println!("\n{rule:?}: {} seeds", seeds.len());
        for (seed, text) in seeds.into_iter().take(EXAMPLES) {
            println!("  --seed {seed}: {}", text.lines().next().unwrap_or_default());
        }
    }
}
