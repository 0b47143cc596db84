//! The part of a filter that the API server can check, and what is left for us.

use std::collections::BTreeSet;

use kube_core::ApiResource;
use serde_json::Value;

use super::{Condition, FieldTerm, Filter, Match, Test};
use crate::{FieldPath, names};

impl Filter {
    /// The conditions that all of `filters` share and that a server can check.
    pub fn shared<'a>(mut filters: impl Iterator<Item = &'a Self>) -> Self {
        let Some(first) = filters.next() else { return Self::default() };
        let mut shared = first.part(Condition::is_for_server);
        filters.for_each(|other| shared.0.retain(|condition| other.has(condition)));
        shared
    }

    /// The label conditions that a server can check, as a selector.
    pub fn label_selector(&self) -> Option<String> {
        selector(self.0.iter().filter_map(Condition::label_term))
    }

    /// The terms of [`select_field`](Self::select_field) and its negation, as a selector.
    pub fn field_selector(&self) -> Option<String> {
        selector(self.field_terms().filter_map(FieldTerm::text))
    }

    /// The fields that those terms name.
    pub fn selected_fields(&self) -> impl Iterator<Item = &FieldPath> {
        self.field_terms().map(|term| &term.field)
    }

    /// The terms that name a place which an object can never leave: its name, its namespace, or a
    /// Pod's node.
    #[must_use]
    pub fn place(&self, resource: &ApiResource) -> Self {
        self.part(|it| matches!(it, Condition::Selected(term) if term.is_place(resource)))
    }

    /// What is left to check of an object that a server has selected by `checked`.
    #[must_use]
    pub fn without(&self, checked: &Self) -> Self {
        self.part(|condition| !checked.has(condition))
    }

    /// Whether nothing would be left [`without`](Self::without) `checked`.
    pub fn follows_from(&self, checked: &Self) -> bool {
        self.0.iter().all(|condition| checked.has(condition))
    }

    /// Whether it has a condition on a field that an object's metadata does not show.
    pub fn looks_beyond_metadata(&self) -> bool {
        let mut fields = self.fields().chain(self.selected_fields());
        fields.any(|field| field.keys().first().is_none_or(|key| key != "metadata"))
    }

    fn field_terms(&self) -> impl Iterator<Item = &FieldTerm> {
        self.0.iter().filter_map(|condition| match condition {
            Condition::Selected(term) => Some(term),
            _ => None,
        })
    }

    fn part(&self, keep: impl Fn(&Condition) -> bool) -> Self {
        Self(self.0.iter().filter(|condition| keep(condition)).cloned().collect())
    }

    /// Only conditions that a server can check can be compared.
    fn has(&self, wanted: &Condition) -> bool {
        self.0.iter().any(|condition| match (condition, wanted) {
            (Condition::Selected(ours), Condition::Selected(theirs)) => ours == theirs,
            _ => condition.label_term().is_some_and(|ours| Some(ours) == wanted.label_term()),
        })
    }
}

fn selector(terms: impl Iterator<Item = String>) -> Option<String> {
    let terms = BTreeSet::from_iter(terms);
    (!terms.is_empty()).then(|| Vec::from_iter(terms).join(","))
}

impl Condition {
    fn is_for_server(&self) -> bool {
        match self {
            Self::Selected(term) => term.text().is_some(),
            _ => self.label_term().is_some(),
        }
    }

    fn label_term(&self) -> Option<String> {
        let Self::Label(key, Match(test)) = self else { return None };
        let (term, value) = match test {
            Test::Present => (key.clone(), None),
            Test::Absent => (format!("!{key}"), None),
            Test::Equals(Value::String(value)) => (format!("{key}={value}"), Some(value.as_str())),
            _ => return None,
        };
        names::check_label(key, value).ok().map(|()| term)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_labels_that_every_filter_wants_go_to_the_server() {
        let (mut one, mut two) = (Filter::default(), Filter::default());
        one.label("a", "1").label("b", Match::ABSENT).label("c", "x").label("d", "e,f");
        two.label("b", Match::ABSENT).label("a", "1").label("c", "y").label("d", "e,f");
        let selector =
            |filters: &[&Filter]| Filter::shared(filters.iter().copied()).label_selector();
        assert_eq!(selector(&[&one, &two]).as_deref(), Some("!b,a=1"));
        assert_eq!(selector(&[&one, &Filter::default()]), None);
    }

    #[test]
    fn a_field_goes_to_the_server_only_with_the_same_value_and_sense_in_every_filter() {
        let (mut one, mut two) = (Filter::default(), Filter::default());
        let path = |text: &str| text.parse::<FieldPath>().unwrap();
        for filter in [&mut one, &mut two] {
            filter.label("a", "1").select_field(path("a"), "1").field(path("d"), 1);
        }
        one.select_field(path("b"), "x").select_field(path("c"), "x");
        two.select_field(path("b"), "y").select_field_not(path("c"), "x");

        let shared = Filter::shared([&one, &two].into_iter());
        assert_eq!(shared.field_selector().as_deref(), Some("a=1"));
        let rest = two.without(&shared);
        assert_eq!(rest.field_selector().as_deref(), Some("b=y,c!=x"));
        assert_eq!((rest.label_selector(), rest.fields().count()), (None, 1));
        assert!(shared.follows_from(&two) && !two.follows_from(&shared));
    }
}
