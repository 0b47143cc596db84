//! What Hearken sets out to reach, and whether the results do.

use std::mem::discriminant;

use crate::{
    contender::Operator,
    figure::{Case, Figure, JUDGED_OBJECTS, JUDGED_OWNERS, Phase},
    markdown::{number, table},
    replay::READERS,
    report::amount,
    results::Results,
};

/// The most that each of [`Operator::STYLES`] may take, as a share of what kube-rs takes.
const RATIOS: [(Figure, [f64; 3]); 8] = [
    (Figure::BacklogCpu, [0.6, 0.8, 1.0]),
    (Figure::BacklogRss, [0.15, 0.17, 0.17]),
    (Figure::Writes, [1.0, 1.0, 1.5]),
    (Figure::ServersCpu, [1.0, 1.25, 1.7]),
    (Figure::Drain, [1.0, 1.25, 1.7]),
    (Figure::Restart, [0.85, 1.0, 1.1]),
    (Figure::EditP50, [1.0; 3]),
    (Figure::EditP99, [1.0; 3]),
];
/// The same for the children style, over all phases.
const CHILDREN: [(Figure, f64); 3] =
    [(Figure::PhaseCpu, 0.35), (Figure::PhaseServersCpu, 0.4), (Figure::PhaseRequests, 0.25)];
const GROWTH: f64 = 1.2;

struct Target {
    who: &'static str,
    name: String,
    limit: f64,
    measured: Option<f64>,
    unit: Unit,
}

enum Unit {
    Ratio,
    /// A ratio to kube-rs, with the ratio to the tuned peer beside it.
    ToPeer(Option<f64>),
    Of(Figure),
    Count,
}

impl Target {
    fn verdict(&self) -> &'static str {
        match self.measured {
            Some(value) if value <= self.limit => "met",
            Some(_) => "MISSED",
            None => "not measured",
        }
    }

    fn row(&self) -> Vec<String> {
        let (limit, measured) = match self.unit {
            Unit::Ratio | Unit::ToPeer(_) => (self.limit.to_string(), self.measured.map(number)),
            Unit::Of(figure) => (
                format!("{} {}", self.limit, figure.unit()),
                self.measured.map(|value| amount(value, figure)),
            ),
            Unit::Count => {
                (self.limit.to_string(), self.measured.map(|count| format!("{count:.0}")))
            }
        };
        let (who, measured) = (format!("`{}`", self.who), measured.unwrap_or("-".into()));
        let mut row = vec![self.name.clone(), who, limit, measured, self.verdict().into()];
        if let Unit::ToPeer(tuned) = self.unit {
            row.push(tuned.map_or("-".into(), number));
        }
        row
    }
}

pub(crate) fn render(results: &Results) -> String {
    let (objects, owners) = (judged_objects(results), judged_owners(results));
    let section = |title: String, more: &[&str], targets: Vec<Target>| {
        let head = [&[&*title, "Operator", "At most", "Measured", "Verdict"], more].concat();
        table(&head, targets.iter().map(Target::row))
    };
    let (to_peer, tuned) =
        (|case: Case| format!("Ratio to `kube-rs`, {}", case.title()), ["To `kube-rs-tuned`"]);
    let children =
        CHILDREN.map(|(figure, limit)| ratio(results, owners, Operator::Children, figure, limit));
    [
        section(to_peer(objects), &tuned, ratios(results, objects)),
        section(to_peer(owners), &tuned, children.into()),
        section("Growth at ten times the size".into(), &[], growth(results, objects)),
        section("Other targets".into(), &[], others(results, objects, owners)),
    ]
    .concat()
}

/// The size that the targets are set for, or else the nearest one that was measured.
pub(crate) fn judged_objects(results: &Results) -> Case {
    let sizes = results.cases().into_iter().filter(|case| matches!(case, Case::Objects(_)));
    // In a trial at small sizes, the nearest may be one that only the growth workload has used.
    let key = |case: &Case| {
        let compared =
            results.series.iter().any(|s| s.case == *case && s.who == Operator::KubeRs.name());
        let distance = case.objects().abs_diff(JUDGED_OBJECTS as usize);
        (distance > 0, !compared, distance)
    };
    sizes.min_by_key(key).unwrap_or(Case::Objects(JUDGED_OBJECTS))
}

fn judged_owners(results: &Results) -> Case {
    let sizes =
        results.cases().into_iter().filter(|case| matches!(case, Case::Owners(_, Phase::All)));
    let nearest = sizes.min_by_key(|case| case.objects().abs_diff(JUDGED_OWNERS as usize));
    nearest.unwrap_or(Case::Owners(JUDGED_OWNERS, Phase::All))
}

fn ratios(results: &Results, case: Case) -> Vec<Target> {
    let of_style = |(index, style): (usize, Operator)| {
        RATIOS.map(|(figure, limits)| ratio(results, case, style, figure, limits[index]))
    };
    Operator::STYLES.into_iter().enumerate().flat_map(of_style).collect()
}

fn ratio(results: &Results, case: Case, ours: Operator, figure: Figure, limit: f64) -> Target {
    let [measured, tuned] = [Operator::KubeRs, Operator::KubeRsTuned].map(|peer| {
        let ratio = results.ratio(case, [ours.name(), peer.name()], figure)?;
        // A few retries among thousands of writes do not make another write for each object.
        Some(if figure == Figure::Writes { (100.0 * ratio).round() / 100.0 } else { ratio })
    });
    Target { who: ours.name(), name: title(figure), limit, measured, unit: Unit::ToPeer(tuned) }
}

fn growth(results: &Results, objects: Case) -> Vec<Target> {
    // Of each kind, the largest that was also measured at ten times its size, or else the default.
    let cases = results.cases();
    let base = |default: Case| {
        let alike = cases.iter().filter(|case| discriminant(*case) == discriminant(&default));
        alike.copied().rfind(|case| cases.contains(&case.tenfold())).unwrap_or(default)
    };
    let large = Case::Large { objects: 1000, kibibytes: 50 };
    let mut targets = Vec::new();
    for small in [objects, base(Case::Namespaces(200)), base(Case::Glob(200)), base(large)] {
        // CPU is recorded for each object, and memory for the whole process.
        let (each, cpu_scale) =
            if matches!(small, Case::Large { .. }) { ("byte", 10.0) } else { ("object", 1.0) };
        for who in Operator::STYLES.map(Operator::name) {
            for (cost, figure, scale) in
                [("CPU", Figure::BacklogCpu, cpu_scale), ("Peak RSS", Figure::BacklogRss, 10.0)]
            {
                let [before, after] =
                    [small, small.tenfold()].map(|case| results.median(case, who, figure));
                let measured = before.zip(after).map(|(before, after)| after / scale / before);
                let name = format!("{cost} per {each}, {}", small.tenfold().title());
                targets.push(Target { who, name, limit: GROWTH, measured, unit: Unit::Ratio });
            }
        }
    }
    targets
}

fn others(results: &Results, objects: Case, owners: Case) -> Vec<Target> {
    let mut targets = Vec::new();
    let mut add = |who, name: &str, limit, measured, unit| {
        targets.push(Target { who, name: name.into(), limit, measured, unit });
    };
    for who in Operator::STYLES.map(Operator::name) {
        for (figure, limit) in [(Figure::BacklogEdit, 2.0), (Figure::IdleCpu, 0.2)] {
            add(who, &title(figure), limit, results.median(objects, who, figure), Unit::Of(figure));
        }
        let complete = Figure::REPEATS.iter().all(|f| results.total(objects, who, *f).is_some());
        let mishaps = mishaps(results, who, complete);
        add(who, "Failed runs, and calls lost or repeated", 0.0, mishaps, Unit::Count);
    }

    let (who, count) = (Operator::Children.name(), owners.objects() as u32);
    let writes = |phase| results.total(Case::Owners(count, phase), who, Figure::PhaseWrites);
    let writes = writes(Phase::Churn).zip(writes(Phase::Restart));
    let writes = writes.map(|(churn, restart)| (churn + restart) * f64::from(count));
    add(who, "Writes in the churn and the restart, in all samples", 0.0, writes, Unit::Count);
    add(who, "Failed runs", 0.0, mishaps(results, who, writes.is_some()), Unit::Count);

    let ([ours, _, peer], replayed) = (READERS, Case::Replayed(objects.objects() as u32));
    let ratio = results.ratio(replayed, [ours, peer], Figure::ReplayCpu);
    add(ours, "Replay: CPU per object, ratio to `kube-rs`", 0.5, ratio, Unit::Ratio);
    targets
}

/// Failed runs and repeated calls, at any size. A run that loses a call fails. That there were none
/// is known only once the measurements are `complete`.
fn mishaps(results: &Results, who: &str, complete: bool) -> Option<f64> {
    let mut seen = 0.0;
    for series in results.series.iter().filter(|series| series.who == who) {
        let repeats = Figure::REPEATS.iter().filter_map(|figure| series.samples.get(figure));
        seen += f64::from(series.failures) + repeats.flatten().sum::<f64>();
    }
    (complete || seen > 0.0).then_some(seen)
}

fn title(figure: Figure) -> String {
    format!("{}: {}", figure.workload().name(), figure.title())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::figure::Workload;

    #[test]
    fn verdicts_follow_from_the_samples() {
        let (objects, owners) = (Case::Objects(20_000), |phase| Case::Owners(2000, phase));
        let large = Case::Large { objects: 10, kibibytes: 50 };
        let mut results = Results::default();
        for (case, who, figure, samples) in [
            (objects, "reconcile", Figure::BacklogCpu, &[9.0, 3.0, 1.0][..]),
            (objects, "handlers", Figure::BacklogCpu, &[3.0]),
            (objects, "kube-rs", Figure::BacklogCpu, &[3.0, 5.0]),
            (objects, "kube-rs-tuned", Figure::BacklogCpu, &[2.0]),
            (objects.tenfold(), "reconcile", Figure::BacklogCpu, &[4.5]),
            (objects.tenfold(), "kube-rs", Figure::BacklogCpu, &[100.0]),
            (objects, "reconcile", Figure::BacklogRss, &[40.0]),
            (objects.tenfold(), "reconcile", Figure::BacklogRss, &[200.0]),
            (large, "handlers", Figure::BacklogCpu, &[2.0]),
            (large.tenfold(), "handlers", Figure::BacklogCpu, &[22.0]),
            (objects, "reconcile", Figure::Writes, &[2.004]),
            (objects, "handlers-status", Figure::Writes, &[2.02]),
            (objects, "kube-rs", Figure::Writes, &[2.0]),
            (objects, "reconcile", Figure::RestartRepeats, &[0.0, 1.0, 0.0]),
            (objects, "handlers", Figure::RestartRepeats, &[0.0]),
            (objects, "reconcile", Figure::Restart, &[1.0]),
            (objects, "kube-rs", Figure::Restart, &[1.0]),
            (objects, "handlers", Figure::BacklogEdit, &[10.0]),
            (owners(Phase::All), "children", Figure::PhaseRequests, &[10.0]),
            (owners(Phase::All), "kube-rs", Figure::PhaseRequests, &[50.0]),
            (owners(Phase::Churn), "children", Figure::PhaseWrites, &[0.0, 0.0005, 0.0]),
            (owners(Phase::Restart), "children", Figure::PhaseWrites, &[0.0]),
        ] {
            let samples = samples.iter().map(|value| (figure, *value)).collect();
            results.entry(case, who, figure.workload()).record(samples);
        }
        results.forget(objects, "kube-rs", Workload::Restart);
        results.entry(large, "handlers-status", Workload::Backlog).failures = 1;
        let results = serde_json::from_str(&serde_json::to_string(&results).unwrap()).unwrap();

        let text = render(&results)
            .split(' ')
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join(" ");
        for row in [
            "Backlog: Operator's CPU per object | `reconcile` | 0.6 | 0.750 | MISSED | 1.50",
            "Backlog: Operator's CPU per object | `handlers` | 1 | 0.750 | met",
            "Backlog: Writes per object | `reconcile` | 1 | 1.00 | met",
            "Backlog: Writes per object | `handlers-status` | 1 | 1.01 | MISSED",
            "Restart: Time to the new object | `reconcile` | 0.85 | - | not measured",
            "Children: Requests per owner | `children` | 0.25 | 0.200 | met",
            "CPU per object, 200,000 objects | `reconcile` | 1.2 | 1.50 | MISSED",
            "Peak RSS per object, 200,000 objects | `reconcile` | 1.2 | 0.500 | met",
            "CPU per byte, 10 objects of 500 KiB | `handlers` | 1.2 | 1.10 | met",
            "to the handler | `handlers` | 2 s | more than 10 s | MISSED",
            "lost or repeated | `reconcile` | 0 | 1 | MISSED",
            "lost or repeated | `handlers-status` | 0 | 1 | MISSED",
            "lost or repeated | `handlers` | 0 | - | not measured",
            "the restart, in all samples | `children` | 0 | 1 | MISSED",
        ] {
            assert!(text.contains(row), "no {row:?} in {text}");
        }
    }
}
