//! The `fieldsV1` of managed fields, as a set of paths. No I/O.
//!
//! A step of a path is `f:<name>` for a field, `k:<keys>` for an item of a list that is a map, and
//! `v:<value>` for an item of a list that is a set. Any other list is owned whole.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

pub(super) type Path = Vec<String>;
pub(super) type FieldSet = BTreeSet<Path>;

/// Each path repeats the steps above it, so a long key over many fields would take gigabytes.
const MOST_MIB: usize = 32;
/// What a step takes beside its text.
const STEP_BYTES: usize = 32;

/// The paths would take more memory than the limit allows.
#[derive(Debug)]
pub(super) struct TooLarge;

impl From<TooLarge> for String {
    fn from(_: TooLarge) -> Self {
        format!("its managedFields cannot be moved: its fields' paths take over {MOST_MIB} MiB")
    }
}

/// Counts the memory that paths take.
#[derive(Default)]
pub(super) struct Budget(usize);

impl Budget {
    pub(super) fn spend(&mut self, path: &[String]) -> Result<(), TooLarge> {
        self.0 += path.iter().map(|step| STEP_BYTES + step.len()).sum::<usize>();
        if self.0 > MOST_MIB << 20 { Err(TooLarge) } else { Ok(()) }
    }
}

pub(super) fn parse(fields_v1: &Value, budget: &mut Budget) -> Result<FieldSet, TooLarge> {
    fn add(
        tree: &Value,
        path: &mut Path,
        set: &mut FieldSet,
        budget: &mut Budget,
    ) -> Result<(), TooLarge> {
        let Some(steps) = tree.as_object() else { return Ok(()) };
        if !path.is_empty() && (steps.is_empty() || steps.contains_key(".")) {
            budget.spend(path)?;
            set.insert(path.clone());
        }
        for (step, below) in steps.iter().filter(|(step, _)| *step != ".") {
            // Go spells some JSON differently.
            let item = step.split_once(':').filter(|(sort, _)| matches!(*sort, "k" | "v"));
            let item = item.and_then(|(sort, json)| Some((sort, hearken_json::parse(json).ok()?)));
            path.push(item.map_or_else(|| step.clone(), |(sort, json)| item_step(sort, json)));
            add(below, path, set, budget)?;
            path.pop();
        }
        Ok(())
    }
    let mut set = FieldSet::new();
    add(fields_v1, &mut Path::new(), &mut set, budget)?;
    Ok(set)
}

pub(super) fn print(set: &FieldSet) -> Value {
    let mut tree = json!({});
    let mut paths = set.iter().peekable();
    while let Some(path) = paths.next() {
        let has_more = paths.peek().is_some_and(|next| next.starts_with(path));
        *path.iter().fold(&mut tree, |tree, step| &mut tree[step]) =
            if has_more { json!({ ".": {} }) } else { json!({}) };
    }
    tree
}

fn item_step(sort: &str, mut json: Value) -> String {
    json.sort_all_objects();
    format!("{sort}:{json}")
}

/// A part of an object that a manager can own.
pub(super) struct Part<'a> {
    pub(super) pointer: String,
    pub(super) value: &'a Value,
    /// It has no parts of its own.
    pub(super) is_leaf: bool,
    /// It identifies an item of a list.
    pub(super) is_key: bool,
}

pub(super) type Parts<'a> = BTreeMap<Path, Part<'a>>;

pub(super) fn parts<'a>(object: &'a Value, schema: &Value) -> Result<Parts<'a>, TooLarge> {
    let mut all = Parts::new();
    add_parts(object, schema, &[], (&[], ""), &mut all, &mut Budget::default())?;
    Ok(all)
}

/// Returns whether `value` has any parts.
fn add_parts<'a>(
    value: &'a Value,
    schema: &Value,
    keys: &[&str],
    (path, pointer): (&[String], &str),
    all: &mut Parts<'a>,
    budget: &mut Budget,
) -> Result<bool, TooLarge> {
    let before = all.len();
    let mut add =
        |step: String, token: &str, value: &'a Value, below: Option<(&Value, &[&str])>| {
            let path = [path, &[step]].concat();
            budget.spend(&path)?;
            let pointer = format!("{pointer}/{}", token.replace('~', "~0").replace('/', "~1"));
            let is_leaf = match below {
                Some((schema, keys)) => {
                    !add_parts(value, schema, keys, (&path, &pointer), all, budget)?
                }
                None => true,
            };
            all.insert(path, Part { pointer, value, is_leaf, is_key: keys.contains(&token) });
            Ok::<_, TooLarge>(())
        };
    match (value, schema["x-kubernetes-list-type"].as_str()) {
        (Value::Object(fields), _) if schema["x-kubernetes-map-type"] != "atomic" => {
            for (key, field) in fields {
                let own = schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
                add(format!("f:{key}"), key, field, Some((own, &[])))?;
            }
        }
        (Value::Array(items), Some("set")) => {
            for (at, item) in items.iter().enumerate() {
                add(item_step("v", item.clone()), &at.to_string(), item, None)?;
            }
        }
        (Value::Array(items), Some("map")) => {
            let names = schema["x-kubernetes-list-map-keys"].as_array().into_iter().flatten();
            let names = Vec::from_iter(names.filter_map(Value::as_str));
            for (at, item) in items.iter().enumerate() {
                let identity = Value::from_iter(names.iter().map(|key| (*key, item[key].clone())));
                let below = Some((&schema["items"], &names[..]));
                add(item_step("k", identity), &at.to_string(), item, below)?;
            }
        }
        _ => {}
    }
    Ok(all.len() > before)
}

/// The part at `path`, and all below it.
pub(super) fn within<'a, 'b>(
    parts: &'a Parts<'b>,
    path: &'a Path,
) -> impl Iterator<Item = (&'a Path, &'a Part<'b>)> {
    parts.range(path.clone()..).take_while(move |(below, _)| below.starts_with(path))
}
