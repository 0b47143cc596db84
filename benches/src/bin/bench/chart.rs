//! The README's chart. It brings its own background, so it reads on a light or a dark page.

use crate::{
    contender::Operator,
    figure::Figure,
    report::{amount, outcome},
    results::{Outcome, Results, Scenario},
    targets,
};

const WIDTH: usize = 880;
const MARGIN: usize = 24;
const PANEL_WIDTH: usize = 424;
const ROW: usize = 23;
const LABEL_WIDTH: usize = 176;
const LONGEST_BAR: f64 = 136.0;

struct Bar {
    label: String,
    length: f64,
    text: String,
}

pub(crate) fn render(results: &Results) -> String {
    let case = targets::judged_objects(results);
    let measured = |title, figure| {
        let bars = Operator::WITHOUT_CHILDREN.into_iter().filter_map(|who| {
            let length = results.median(case, who.name(), figure)?;
            let framework = if Operator::STYLES.contains(&who) { "Hearken, " } else { "" };
            let label = format!("{framework}{}", who.name());
            Some(Bar { label, length, text: amount(length, figure) })
        });
        (title, bars.collect::<Vec<_>>())
    };
    let frozen = Operator::IN_FAULTS.into_iter().zip(["Hearken", "kube-rs", "kopf"]).filter_map(
        |(who, label)| {
            let result = results.faults.get(&Scenario::FrozenTcp)?.get(who.name())?;
            let (Outcome::Handled { seconds }
            | Outcome::Exited { seconds, .. }
            | Outcome::Nothing { seconds }) = *result;
            Some(Bar { label: label.into(), length: seconds, text: outcome(result) })
        },
    );
    let mut panels = vec![
        ("Time deaf after a connection freezes", frozen.collect()),
        measured("Peak memory", Figure::BacklogRss),
        measured("CPU per object", Figure::BacklogCpu),
        measured("Restart, until a new object is handled", Figure::Restart),
    ];
    panels.retain(|(_, bars)| !bars.is_empty());

    let panel_height = 44 + ROW * panels.iter().map(|(_, bars)| bars.len()).max().unwrap_or(0);
    let height = 96 + panel_height * panels.len().div_ceil(2);
    let title = format!("The same operator on {}. Shorter is better.", case.title());
    let facts = [("", "API server"), ("", "Machine"), ("kube-rs ", "kube-rs"), ("kopf ", "kopf")];
    let facts = facts
        .into_iter()
        .filter_map(|(prefix, name)| Some(format!("{prefix}{}", results.environment.get(name)?)));
    let setup = facts.collect::<Vec<_>>().join(" · ");
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img" font-family="-apple-system, 'Segoe UI', Helvetica, Arial, 'DejaVu Sans', sans-serif" font-size="13" fill="#1f2328">
<title>{title}</title>
<rect x="0.5" y="0.5" width="{}" height="{}" rx="8" fill="#fff" stroke="#d1d9e0"/>
"##,
        WIDTH - 1,
        height - 1,
    );
    svg += &text(MARGIN, 36, r#" font-size="17" font-weight="600""#, &title);
    for (index, (title, bars)) in panels.iter().enumerate() {
        svg += &panel(
            MARGIN + PANEL_WIDTH * (index % 2),
            76 + panel_height * (index / 2),
            title,
            bars,
        );
    }
    svg + &text(MARGIN, height - 18, r##" font-size="11" fill="#59636e""##, &setup) + "</svg>\n"
}

/// Each panel has a linear scale of its own, from zero.
fn panel(x: usize, y: usize, title: &str, bars: &[Bar]) -> String {
    let longest = bars.iter().map(|bar| bar.length).fold(f64::MIN_POSITIVE, f64::max);
    let mut svg = text(x, y, r#" font-size="14" font-weight="600""#, title);
    for (row, bar) in bars.iter().enumerate() {
        let (left, top) = (x + LABEL_WIDTH, y + 12 + ROW * row);
        let width = (LONGEST_BAR * bar.length / longest).ceil() as usize;
        let fill = if bar.label.starts_with("Hearken") { "#0969da" } else { "#afb8c1" };
        svg += &text(x, top + 13, "", &bar.label);
        svg += &format!(
            "<rect x=\"{left}\" y=\"{top}\" width=\"{width}\" height=\"17\" rx=\"2\" fill=\"{fill}\"/>\n"
        );
        svg += &text(left + width + 6, top + 13, "", &bar.text);
    }
    svg
}

fn text(x: usize, y: usize, attributes: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{x}\" y=\"{y}\"{attributes}>{content}</text>\n")
}
