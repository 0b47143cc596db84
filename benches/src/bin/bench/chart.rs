//! The README's chart. It brings its own background, so it reads on a light or a dark page.

use crate::{
    report::{IN_FAULTS, OPERATORS, amount, count, outcome},
    results::{Figure, Outcome, Results, Scenario},
};

const WIDTH: usize = 880;
const MARGIN: usize = 24;
const PANEL: (usize, usize) = (432, 136);
const LABEL_WIDTH: usize = 128;
const LONGEST_BAR: f64 = 170.0;

struct Bar {
    label: &'static str,
    length: f64,
    text: String,
}

pub(crate) fn render(results: &Results) -> String {
    let size = results.sizes().next_back().unwrap_or_default();
    let measured = |title, figure| {
        let labels = ["Hearken, reconcile", "kube-rs", "Hearken, handlers", "kopf"];
        let bars = OPERATORS.into_iter().zip(labels).filter_map(|(who, label)| {
            let length = results.value(size, who, figure)?;
            Some(Bar { label, length, text: amount(length, figure) })
        });
        (title, bars.collect::<Vec<_>>())
    };
    let frozen =
        IN_FAULTS.into_iter().zip(["Hearken", "kube-rs", "kopf"]).filter_map(|(who, label)| {
            let result = results.faults.get(&Scenario::FrozenTcp)?.get(who)?;
            let (Outcome::Handled { seconds }
            | Outcome::Exited { seconds, .. }
            | Outcome::Nothing { seconds }) = *result;
            Some(Bar { label, length: seconds, text: outcome(result) })
        });
    let mut panels = vec![
        ("Time deaf after a connection freezes", frozen.collect()),
        measured("Peak memory", Figure::BacklogRss),
        measured("CPU per object", Figure::BacklogCpu),
        measured("Restart, until a new object is handled", Figure::Restart),
    ];
    panels.retain(|(_, bars)| !bars.is_empty());

    let height = 96 + PANEL.1 * panels.len().div_ceil(2);
    let fact = |name| results.environment.get(name).map_or("", String::as_str);
    let title = format!("The same operator on {} objects. Shorter is better.", count(size));
    let setup = format!(
        "{} · {} · kube-rs {} · kopf {}",
        fact("API server"),
        fact("Machine"),
        fact("kube-rs"),
        fact("kopf"),
    );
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
        svg += &panel(MARGIN + PANEL.0 * (index % 2), 76 + PANEL.1 * (index / 2), title, bars);
    }
    svg + &text(MARGIN, height - 18, r##" font-size="11" fill="#59636e""##, &setup) + "</svg>\n"
}

/// Each panel has a linear scale of its own, from zero.
fn panel(x: usize, y: usize, title: &str, bars: &[Bar]) -> String {
    let longest = bars.iter().map(|bar| bar.length).fold(f64::MIN_POSITIVE, f64::max);
    let mut svg = text(x, y, r#" font-size="14" font-weight="600""#, title);
    for (row, bar) in bars.iter().enumerate() {
        let (left, top) = (x + LABEL_WIDTH, y + 12 + 23 * row);
        let width = (LONGEST_BAR * bar.length / longest).ceil() as usize;
        let fill = if bar.label.starts_with("Hearken") { "#0969da" } else { "#afb8c1" };
        svg += &text(x, top + 13, "", bar.label);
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
