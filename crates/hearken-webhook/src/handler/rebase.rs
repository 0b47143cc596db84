//! Carries an edit of a typed object over to the JSON that the object was decoded from.
//!
//! A trip through a Rust type drops the fields that it does not know and adds its defaults. Both
//! `before` and `after` made that trip, so what differs between them is the handler's doing.

use std::collections::{HashMap, VecDeque};

use serde_json::{Map, Value};

/// Past this many pairs of changed list items, they are not compared with each other.
const MAX_COMPARISONS: usize = 100_000;

pub(super) fn rebase(raw: &Value, before: &Value, after: &Value) -> Value {
    match (raw, before, after) {
        _ if before == after => raw.clone(),
        (_, _, Value::Object(after)) => {
            let mut object = raw.as_object().cloned().unwrap_or_default();
            for key in before.as_object().into_iter().flat_map(Map::keys) {
                if !after.contains_key(key) {
                    object.remove(key);
                }
            }
            for (key, value) in after.iter().filter(|(key, value)| before[key] != **value) {
                if value.is_null() {
                    object.remove(key);
                } else {
                    object.insert(key.clone(), rebase(&raw[key], &before[key], value));
                }
            }
            Value::Object(object)
        }
        (Value::Array(raw), Value::Array(before), Value::Array(after)) => list(raw, before, after),
        (_, _, Value::Array(after)) => list(&[], &[], after),
        _ => after.clone(),
    }
}

fn list(raw: &[Value], before: &[Value], after: &[Value]) -> Value {
    // Decoding keeps a list's order, unless the type is a set.
    let in_order = raw.len() == before.len() && raw.iter().zip(before).all(|(a, b)| agree(a, b));
    let sources = if in_order { (0..raw.len()).map(Some).collect() } else { origins(raw, before) };
    let items = after.iter().zip(origins(before, after));
    items
        .map(|(item, origin)| match origin.and_then(|at| Some((sources[at]?, at))) {
            Some((source, at)) if item.is_object() || item.is_array() => {
                rebase(&raw[source], &before[at], item)
            }
            _ => rebase(&Value::Null, &Value::Null, item),
        })
        .collect()
}

/// Whether no plain field that both have differs.
fn agree(a: &Value, b: &Value) -> bool {
    let plain = |value: &Value| value.is_string() || value.is_number() || value.is_boolean();
    let mut fields = a.as_object().into_iter().flatten();
    fields.all(|(key, value)| !plain(value) || !plain(&b[key]) || b[key] == *value)
}

/// For each item of `new`, the item of `old` that it came from: an equal one, else one with the
/// same `name`, else the most similar, else the one in its place if the length is unchanged.
fn origins(old: &[Value], new: &[Value]) -> Vec<Option<usize>> {
    let mut pairs = Pairs { origins: vec![None; new.len()], taken: vec![false; old.len()] };
    pairs.join_by(old, new, |item| Some(item));
    pairs.join_by(old, new, |item| item.get("name").filter(|name| name.is_string()));

    let free_old: Vec<_> = (0..old.len()).filter(|&from| !pairs.taken[from]).collect();
    let free_new: Vec<_> = (0..new.len()).filter(|&to| pairs.origins[to].is_none()).collect();
    if free_old.len().saturating_mul(free_new.len()) <= MAX_COMPARISONS {
        let mut candidates: Vec<_> = free_old
            .iter()
            .flat_map(|&from| free_new.iter().map(move |&to| (from, to)))
            .filter_map(|(from, to)| {
                Some((differences(&old[from], &new[to])?, from.abs_diff(to), from, to))
            })
            .collect();
        candidates.sort_unstable();
        candidates.into_iter().for_each(|(_, _, from, to)| pairs.join(from, to));
    }
    if old.len() == new.len() {
        (0..old.len()).for_each(|at| pairs.join(at, at));
    }
    pairs.origins
}

/// How many fields of `old` differ in `new`, unless that is most of them.
fn differences(old: &Value, new: &Value) -> Option<usize> {
    let fields = || old.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let differing = fields().filter(|(key, value)| new[key] != **value).count();
    let all = fields().count();
    (all > 0 && 2 * differing <= all).then_some(differing)
}

struct Pairs {
    origins: Vec<Option<usize>>,
    taken: Vec<bool>,
}

impl Pairs {
    fn join(&mut self, from: usize, to: usize) {
        if !self.taken[from] && self.origins[to].is_none() {
            self.taken[from] = true;
            self.origins[to] = Some(from);
        }
    }

    fn join_by(&mut self, old: &[Value], new: &[Value], key: fn(&Value) -> Option<&Value>) {
        // Twins stay in their places, or editing one would swap their unknown fields.
        if old.len() == new.len() {
            for (at, (old, new)) in old.iter().zip(new).enumerate() {
                if key(old).is_some() && key(old) == key(new) {
                    self.join(at, at);
                }
            }
        }
        let mut free = HashMap::<_, VecDeque<_>>::new();
        for (from, item) in old.iter().enumerate().filter(|(from, _)| !self.taken[*from]) {
            if let Some(key) = key(item) {
                free.entry(key).or_default().push_back(from);
            }
        }
        for (to, item) in new.iter().enumerate() {
            if self.origins[to].is_none()
                && let Some(from) = key(item).and_then(|key| free.get_mut(key)?.pop_front())
            {
                self.join(from, to);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde::{Deserialize, Serialize};
    use serde_json::json;

    use super::*;

    #[derive(Clone, Default, Deserialize, Serialize)]
    #[serde(default)]
    struct Item {
        name: Option<String>,
        port: u32,
        weight: u32,
    }

    #[derive(Clone, Default, Deserialize, Serialize)]
    #[serde(default)]
    struct Spec {
        main: Item,
        spare: Option<Item>,
        items: Vec<Item>,
        tags: BTreeSet<String>,
    }

    fn edited(raw: Value, edit: impl FnOnce(&mut Spec)) -> Value {
        let mut spec = Spec::deserialize(&raw).unwrap();
        let before = json!(spec);
        edit(&mut spec);
        rebase(&raw, &before, &json!(spec))
    }

    #[test]
    fn unknown_fields_stay_and_defaults_are_not_added() {
        let raw = json!({ "x": 1, "main": { "y": 2 } });
        assert_eq!(edited(raw.clone(), |_| ()), raw);
        let result = edited(raw, |spec| spec.main.port = 8);
        assert_eq!(result, json!({ "x": 1, "main": { "y": 2, "port": 8 } }));
    }

    #[test]
    fn a_missing_parent_gets_only_the_edited_field() {
        assert_eq!(edited(json!({}), |spec| spec.main.port = 8), json!({ "main": { "port": 8 } }));
    }

    #[test]
    fn none_removes_a_field() {
        assert_eq!(edited(json!({ "spare": { "x": 1 } }), |spec| spec.spare = None), json!({}));
    }

    #[test]
    fn twins_keep_their_own_unknown_fields() {
        let raw = json!({ "items": [{ "x": 1 }, { "x": 2 }] });
        let result = edited(raw, |spec| spec.items[0].port = 8);
        assert_eq!(result, json!({ "items": [{ "x": 1, "port": 8 }, { "x": 2 }] }));
    }

    #[test]
    fn an_edited_item_without_a_name_is_followed() {
        let raw = json!({ "items": [{ "port": 1, "x": 1 }, { "port": 2, "x": 2 }] });
        let result = edited(raw, |spec| {
            spec.items.remove(0);
            spec.items[0].weight = 5;
        });
        assert_eq!(result, json!({ "items": [{ "port": 2, "x": 2, "weight": 5 }] }));
    }

    #[test]
    fn a_set_that_was_sent_unsorted_loses_the_right_member() {
        let result =
            edited(json!({ "tags": ["c", "a", "b"] }), |spec| spec.tags.retain(|t| t != "a"));
        assert_eq!(result, json!({ "tags": ["b", "c"] }));
    }

    #[test]
    fn named_items_keep_their_unknown_fields_through_any_shuffle() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let items: Vec<_> = (0..6).map(|n| json!({ "name": n.to_string(), "x": n })).collect();
            let mut expected = Vec::new();
            let result = edited(json!({ "items": items }), |spec| {
                rng.shuffle(&mut spec.items);
                spec.items.truncate(rng.usize(1..=6));
                for item in &mut spec.items {
                    let mut raw = items.iter().find(|raw| raw["name"] == json!(item.name)).cloned();
                    if rng.bool() {
                        item.port = rng.u32(1..3);
                        raw.as_mut().unwrap()["port"] = item.port.into();
                    }
                    expected.push(raw);
                }
            });
            assert_eq!(result, json!({ "items": expected }), "seed {seed}");
        }
    }
}
