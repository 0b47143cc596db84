//! Label and field selectors.

use serde_json::Value;

const SELECTABLE: [&str; 3] = ["metadata.name", "metadata.namespace", "spec.size"];

#[derive(Clone, Default)]
pub(crate) struct Selector(Vec<Requirement>);

#[derive(Clone)]
struct Requirement {
    is_label: bool,
    key: String,
    /// `None` asks only that the key is present.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Selector {
    /// `None` if a field is one that the model cannot select by.
    pub(super) fn parse(labels: Option<&str>, fields: Option<&str>) -> Option<Self> {
        let mut all = Vec::from_iter(terms(labels).map(Requirement::parse));
        for term in terms(fields) {
            let requirement = Requirement { is_label: false, ..Requirement::parse(term) };
            SELECTABLE.contains(&requirement.key.as_str()).then_some(())?;
            all.push(requirement);
        }
        Some(Self(all))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn accepts(&self, object: &Value) -> bool {
        self.0.iter().all(|Requirement { is_label, key, values, negated }| {
            let found = match is_label {
                true => &object["metadata"]["labels"][key],
                false => key.split('.').fold(object, |value, key| &value[key]),
            };
            let number = found.as_i64().map(|number| number.to_string());
            let listed = |found| values.as_ref().is_none_or(|all| all.iter().any(|v| v == found));
            found.as_str().or(number.as_deref()).is_some_and(listed) != *negated
        })
    }
}

/// Splits at the commas that are outside parentheses.
fn terms(text: Option<&str>) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let separates = move |c| {
        inside = (inside || c == '(') && c != ')';
        c == ',' && !inside
    };
    text.unwrap_or("").split(separates).map(str::trim).filter(|term| !term.is_empty())
}

impl Requirement {
    fn parse(term: &str) -> Self {
        let operators =
            [(" notin ", true), (" in ", false), ("!=", true), ("==", false), ("=", false)];
        let compared = operators.into_iter().find_map(|(operator, negated)| {
            let (key, values) = term.split_once(operator)?;
            let values = values.trim_matches([' ', '(', ')']).split(',');
            Some((key, Some(values.map(|value| value.trim().to_owned()).collect()), negated))
        });
        let (key, values, negated) =
            compared.unwrap_or((term.trim_start_matches('!'), None, term.starts_with('!')));
        Self { is_label: true, key: key.trim().to_owned(), values, negated }
    }
}
