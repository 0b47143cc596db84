//! What Hearken sets out to reach, and whether the results do.

use crate::{
    report::{AGAINST_KOPF, AGAINST_KUBE, count, number, table},
    results::{Figure, READERS, Results},
};

const REPLAYED: [&str; 2] = [READERS[0], READERS[2]];

/// The most that ours may take, as a share of what the peer takes.
const RATIOS: &[([&str; 2], Figure, f64)] = &[
    (AGAINST_KUBE, Figure::BacklogCpu, 0.8),
    (AGAINST_KUBE, Figure::BacklogRss, 0.2),
    (AGAINST_KUBE, Figure::RelistRss, 0.2),
    (AGAINST_KUBE, Figure::Writes, 1.0),
    (AGAINST_KUBE, Figure::Drain, 1.1),
    (AGAINST_KUBE, Figure::Restart, 1.1),
    (AGAINST_KUBE, Figure::EditP50, 1.1),
    (AGAINST_KOPF, Figure::BacklogCpu, 0.13),
    (AGAINST_KOPF, Figure::BacklogRss, 0.15),
    (AGAINST_KOPF, Figure::RelistRss, 0.15),
    (AGAINST_KOPF, Figure::Writes, 1.0),
    (AGAINST_KOPF, Figure::Restart, 0.15),
    (REPLAYED, Figure::ReplayCpu, 0.5),
];

struct Target {
    name: String,
    limit: f64,
    unit: &'static str,
    measured: Option<f64>,
}

impl Target {
    fn verdict(&self) -> &'static str {
        match self.measured {
            Some(value) if value <= self.limit => "met",
            Some(_) => "MISSED",
            None => "not measured",
        }
    }
}

/// Judges the largest size, and the growth from the smallest.
pub(crate) fn render(results: &Results) -> String {
    let (Some(small), Some(large)) = (results.sizes().next(), results.sizes().next_back()) else {
        return String::new();
    };
    let row = |target: Target| {
        let Target { limit, unit, .. } = target;
        let show =
            |value: f64| if unit.is_empty() { value.to_string() } else { number(value) + unit };
        let measured = target.measured.map_or("-".into(), show);
        vec![target.name.clone(), format!("{limit}{unit}"), measured, target.verdict().into()]
    };
    let title = format!("Target at {} objects", count(large));
    table(&[&title, "At most", "Measured", ""], targets(results, small, large).into_iter().map(row))
}

fn targets(results: &Results, small: u32, large: u32) -> Vec<Target> {
    let mut targets = Vec::new();
    let mut add =
        |name, limit, unit, measured| targets.push(Target { name, limit, unit, measured });
    for &(pair, figure, limit) in RATIOS {
        let name = format!("{}, {}", figure.title(), pair.join(" / "));
        add(name, limit, "x", results.ratio(large, pair, figure));
    }
    for ours in [AGAINST_KUBE[0], AGAINST_KOPF[0]] {
        let more_objects = f64::from(large) / f64::from(small);
        for (figure, limit) in [(Figure::BacklogCpu, 1.2), (Figure::BacklogRss, more_objects)] {
            let growth = results.value(large, ours, figure).zip(results.value(small, ours, figure));
            let growth = growth.filter(|_| small < large).map(|(large, small)| large / small);
            add(
                format!("{}, {ours}, growth from {}", figure.title(), count(small)),
                limit,
                "x",
                growth,
            );
        }
        let idle = Figure::IdleCpu;
        add(format!("{}, {ours}", idle.title()), 0.2, "%", results.value(large, ours, idle));
        // A workload that lost a call has failed, and has no figures.
        let repeats = Figure::REPEATS.map(|figure| results.value(large, ours, figure));
        let seen: f64 = repeats.iter().flatten().sum();
        let known = seen > 0.0 || repeats.iter().all(Option::is_some);
        add(format!("Calls lost or repeated, {ours}"), 0.0, "", known.then_some(seen));
    }
    targets
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::{Workload, quantile};

    #[test]
    fn verdicts_follow_from_the_samples() {
        let mut results = Results::default();
        for (size, who, figure, samples) in [
            (100, "reconcile", Figure::BacklogCpu, &[9.0, 3.0, 1.0][..]),
            (100, "kube-rs", Figure::BacklogCpu, &[3.0, 5.0]),
            (10, "reconcile", Figure::BacklogCpu, &[2.0]),
            (100, "reconcile", Figure::Writes, &[2.0]),
            (100, "kube-rs", Figure::Writes, &[2.0]),
            (100, "reconcile", Figure::RestartRepeats, &[0.0, 1.0, 0.0]),
            (100, "handlers", Figure::RestartRepeats, &[0.0]),
            (100, "reconcile", Figure::Restart, &[1.0]),
            (100, "kube-rs", Figure::Restart, &[1.0]),
        ] {
            samples.iter().for_each(|value| results.record(size, who, figure, *value));
        }
        results.forget(100, "kube-rs", &[Workload::Restart]);
        let results = serde_json::from_str(&serde_json::to_string(&results).unwrap()).unwrap();

        let targets = targets(&results, 10, 100);
        for (name, measured, verdict) in [
            ("Backlog: CPU per object, reconcile / kube-rs", Some(0.75), "met"),
            ("Backlog: writes per object, reconcile / kube-rs", Some(1.0), "met"),
            ("Backlog: CPU per object, reconcile, growth from 10", Some(1.5), "MISSED"),
            ("Restart: time to the new object, reconcile / kube-rs", None, "not measured"),
            ("Calls lost or repeated, reconcile", Some(1.0), "MISSED"),
            ("Calls lost or repeated, handlers", None, "not measured"),
        ] {
            let target = targets.iter().find(|target| target.name == name).unwrap();
            assert_eq!((target.measured, target.verdict()), (measured, verdict), "{name}");
        }
        let descending: Vec<_> = (0..=200).rev().map(f64::from).collect();
        assert_eq!(quantile(&descending, 0.99), Some(198.0));
        assert_eq!([287.4, 0.9, 0.01234].map(number), ["287", "0.900", "0.0123"]);
    }
}
