//! The results as Markdown tables.

use crate::results::{Figure, Outcome, READERS, Results, Workload};

pub(crate) const OPERATORS: [&str; 4] = ["reconcile", "kube-rs", "handlers", "kopf"];
pub(crate) const AGAINST_KUBE: [&str; 2] = ["reconcile", "kube-rs"];
pub(crate) const AGAINST_KOPF: [&str; 2] = ["handlers", "kopf"];
pub(crate) const IN_FAULTS: [&str; 3] = ["handlers", "kube-rs", "kopf"];

pub(crate) fn render(results: &Results) -> String {
    let facts = results.environment.iter().map(|(name, value)| vec![name.clone(), value.clone()]);
    let mut text = table(&["Setup", ""], facts);
    for size in results.sizes() {
        let (replayed, real) = Figure::ALL.iter().partition(|f| f.workload() == Workload::Replay);
        text += &figures(results, size, real, &OPERATORS, &[AGAINST_KUBE, AGAINST_KOPF]);
        let [raw, decoding, stock] = READERS;
        text += &figures(results, size, replayed, &READERS, &[[raw, stock], [decoding, stock]]);
    }
    let rows = results.faults.iter().map(|(scenario, outcomes)| {
        let cells = IN_FAULTS.map(|who| outcomes.get(who).map_or("-".into(), outcome));
        [&[scenario.title().to_owned()][..], &cells].concat()
    });
    text + &table(&["Time until an edit is handled", "Hearken", "kube-rs", "kopf"], rows)
}

fn figures(
    results: &Results,
    size: u32,
    figures: Vec<Figure>,
    who: &[&str],
    pairs: &[[&str; 2]],
) -> String {
    let mut head = vec![format!("{} objects", count(size))];
    head.extend(who.iter().map(ToString::to_string));
    head.extend(pairs.iter().map(|pair| pair.join(" / ")));
    head.push("Runs".into());
    let row = |figure: Figure| {
        let runs = who.iter().map(|who| results.samples(size, who, figure).len());
        let runs = runs.filter(|runs| *runs > 0).min()?;
        let value =
            |who: &&str| results.value(size, who, figure).map(|value| amount(value, figure));
        let ratio = |pair: &[&str; 2]| results.ratio(size, *pair, figure).map(|r| number(r) + "x");
        let cells = who.iter().map(value).chain(pairs.iter().map(ratio));
        let mut row = vec![figure.title().to_owned()];
        row.extend(cells.map(|cell| cell.unwrap_or_else(|| "-".into())));
        row.push(runs.to_string());
        Some(row)
    };
    table(&head.iter().map(String::as_str).collect::<Vec<_>>(), figures.into_iter().filter_map(row))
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
    if Figure::REPEATS.contains(&figure) {
        return value.to_string();
    }
    format!("{} {}", number(value), figure.unit()).trim_end().into()
}

/// To three significant digits, and at most four decimals.
pub(crate) fn number(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

pub(crate) fn count(size: u32) -> String {
    if size < 1000 {
        size.to_string()
    } else {
        format!("{},{:03}", count(size / 1000), size % 1000)
    }
}

/// Nothing, if there are no rows.
pub(crate) fn table(head: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut lines = vec![head.iter().map(ToString::to_string).collect::<Vec<_>>()];
    lines.extend(rows);
    if lines.len() == 1 {
        return String::new();
    }
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<_> = (0..head.len()).filter_map(width).collect();
    lines.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());
    let line = |cells: &Vec<String>| {
        let cells = cells.iter().zip(&widths).map(|(cell, width)| format!(" {cell:width$} |"));
        format!("|{}\n", cells.collect::<String>())
    };
    format!("\n{}", lines.iter().map(line).collect::<String>())
}
