//! The queries in the alert rules and the dashboard that `manifests` prints.

use hearken_tests::Result;
use serde_json::Value;

const KEYWORDS: [&str; 9] = ["and", "or", "unless", "by", "without", "on", "sum", "max", "group"];

pub(crate) struct Query {
    pub(crate) expression: String,
    /// The alert's summary, or the panel's legend.
    caption: String,
}

pub(crate) fn queries(objects: &[Value]) -> Result<Vec<Query>> {
    let the = |kind: &str| objects.iter().find(|object| object["kind"] == kind).expect(kind);
    let file = the("ConfigMap")["data"].as_object().unwrap().values().next().unwrap();
    let dashboard: Value = serde_json::from_str(file.as_str().unwrap())?;
    let mut all = Vec::new();
    for (groups, members, caption) in [
        (&the("PrometheusRule")["spec"]["groups"], "rules", "/annotations/summary"),
        (&dashboard["panels"], "targets", "/legendFormat"),
    ] {
        let before = all.len();
        let found = groups.as_array().unwrap().iter().filter_map(|it| it[members].as_array());
        all.extend(found.flatten().map(|it| Query {
            expression: it["expr"].as_str().unwrap().to_owned(),
            caption: it.pointer(caption).unwrap().as_str().unwrap().to_owned(),
        }));
        assert!(all.len() > before, "there are no {members}");
    }
    Ok(all)
}

impl Query {
    pub(crate) fn metrics(&self) -> Vec<&str> {
        self.names().filter(|name| is_metric(name)).collect()
    }

    /// Those that the expression or the caption names.
    pub(crate) fn labels(&self) -> Vec<&str> {
        let in_summary = self.caption.split("$labels.").skip(1);
        let in_legend = self.caption.split("{{").skip(1).filter(|it| it.starts_with(is_in_name));
        let in_caption =
            in_summary.chain(in_legend).filter_map(|it| it.split(|c| !is_in_name(c)).next());
        self.names().filter(|name| !is_metric(name)).chain(in_caption).collect()
    }

    /// The expression's words, without quoted text, functions, keywords, numbers and `$__` variables.
    fn names(&self) -> impl Iterator<Item = &str> {
        let unquoted = self.expression.split('"').step_by(2);
        let pieces = unquoted.flat_map(|text| text.split_inclusive(|c| !is_in_name(c)));
        let words = pieces
            .filter(|it| !it.ends_with('('))
            .map(|it| it.trim_end_matches(|c| !is_in_name(c)));
        words.filter(|word| {
            word.starts_with(|c: char| c.is_ascii_alphabetic()) && !KEYWORDS.contains(word)
        })
    }
}

fn is_metric(name: &str) -> bool {
    name == "up" || name.starts_with("hearken_")
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
