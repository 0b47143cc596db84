//! The figures as Markdown tables, one for each workload and case.

use clap::ValueEnum as _;

use crate::{
    backlog::LONGEST_WAIT,
    contender::Operator,
    figure::{Case, Figure, Workload},
    markdown::{number, table},
    replay::READERS,
    results::{Outcome, Results, quantile},
};

pub(crate) fn render(results: &Results) -> String {
    let facts = results.environment.iter().map(|(name, value)| vec![name.clone(), value.clone()]);
    let mut text = table(&["Setup", ""], facts);
    text += "\nEach figure is a median, with the lowest and the highest sample in parentheses.\n";
    for case in results.cases() {
        for &workload in Workload::value_variants() {
            text += &figures(results, case, workload);
        }
    }
    let rows = results.faults.iter().map(|(scenario, outcomes)| {
        let cells =
            Operator::IN_FAULTS.map(|who| outcomes.get(who.name()).map_or("-".into(), outcome));
        [&[scenario.title().to_owned()][..], &cells].concat()
    });
    text += &table(&["Time until an edit is handled", "Hearken", "kube-rs", "kopf"], rows);
    let failed = results.series.iter().filter(|series| series.failures > 0).map(|series| {
        vec![series.workload.title(series.case), series.who.clone(), series.failures.to_string()]
    });
    text + &table(&["Failed", "Operator", "Runs"], failed)
}

fn figures(results: &Results, case: Case, workload: Workload) -> String {
    let figures: Vec<_> = Figure::ALL.iter().filter(|f| f.workload() == workload).collect();
    let runs = |who: &str| figures.iter().map(|f| results.samples(case, who, **f).len()).max();
    let mut columns: Vec<_> = match workload {
        Workload::Replay => READERS.into(),
        _ => Operator::value_variants().iter().map(|operator| operator.name()).collect(),
    };
    columns.retain(|who| runs(who) > Some(0));
    if columns.is_empty() {
        return String::new();
    }
    let row = |title: &str, cell: &dyn Fn(&str) -> String| -> Vec<String> {
        [title.to_owned()].into_iter().chain(columns.iter().map(|who| cell(who))).collect()
    };
    let head = row(&workload.title(case), &|who| format!("`{who}`"));
    let rows = figures.iter().map(|&&figure| {
        row(figure.title(), &|who| spread(results.samples(case, who, figure), figure))
    });
    let samples = row("Samples", &|who| runs(who).unwrap_or_default().to_string());
    table(&head.iter().map(String::as_str).collect::<Vec<_>>(), rows.chain([samples]))
}

fn spread(samples: &[f64], figure: Figure) -> String {
    let [Some(lowest), Some(median), Some(highest)] =
        [0.0, 0.5, 1.0].map(|share| quantile(samples, share))
    else {
        return "-".into();
    };
    if Figure::REPEATS.contains(&figure) {
        return samples.iter().sum::<f64>().to_string();
    }
    let [lowest, highest] = [lowest, highest].map(|value| bare(value, figure));
    if lowest == highest {
        return amount(median, figure);
    }
    format!("{} ({lowest} to {highest})", amount(median, figure))
}

pub(crate) fn outcome(outcome: &Outcome) -> String {
    match *outcome {
        Outcome::Handled { seconds } => format!("{seconds:.1} s"),
        Outcome::Exited { seconds, code: Some(code) } => {
            format!("exits with {code} in {seconds:.0} s")
        }
        Outcome::Exited { seconds, code: None } => format!("is killed in {seconds:.0} s"),
        Outcome::Nothing { seconds } => format!("more than {seconds:.0} s"),
    }
}

pub(crate) fn amount(value: f64, figure: Figure) -> String {
    format!("{} {}", bare(value, figure), figure.unit()).trim_end().into()
}

fn bare(value: f64, figure: Figure) -> String {
    if figure == Figure::BacklogEdit && value >= LONGEST_WAIT.as_secs_f64() {
        return format!("more than {}", LONGEST_WAIT.as_secs());
    }
    number(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_its_median_and_its_range() {
        for (samples, figure, text) in [
            (&[9.0, 1.0, 2.0][..], Figure::Drain, "2.00 s (1.00 to 9.00)"),
            (&[1.0, 2.0], Figure::Drain, "1.50 s (1.00 to 2.00)"),
            (&[2.0, 2.0001], Figure::Writes, "2.00"),
            (&[10.0], Figure::Drain, "10.0 s"),
            (&[10.0, 3.0, 10.0], Figure::BacklogEdit, "more than 10 s (3.00 to more than 10)"),
            (&[0.0, 1.0, 0.0], Figure::EditRepeats, "1"),
            (&[], Figure::Drain, "-"),
        ] {
            assert_eq!(spread(samples, figure), text);
        }
        let descending: Vec<_> = (0..=200).rev().map(f64::from).collect();
        assert_eq!(quantile(&descending, 0.99), Some(198.0));
    }
}
