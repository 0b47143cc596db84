//! `managedFields`: who owns which field, and what a server-side apply makes of that.
//!
//! Maps are granular. Finalizers are a set, owner references are keyed by uid, and any other list
//! is one value.

use std::{
    collections::BTreeSet,
    fmt::Write as _,
    sync::{Arc, OnceLock},
};

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::request::{Refusal, Request, Verb};

/// Elements as `fieldsV1` writes them, such as `f:spec`.
type Path = Vec<String>;

#[derive(Clone)]
struct Manager {
    name: String,
    applies: bool,
    to_status: bool,
    /// `None` if it has only applied what was there already.
    time: Option<Timestamp>,
    fields: BTreeSet<Path>,
    text: OnceLock<String>,
}

#[derive(Clone, Default)]
pub(super) struct Managers(Vec<Arc<Manager>>);

#[derive(Default)]
struct Difference {
    written: Vec<Path>,
    removed: Vec<Path>,
}

impl Managers {
    /// The `managedFields` that a write brings. With none, it keeps those that are stored.
    pub(super) fn parse(entries: &Value) -> Option<Self> {
        let entries = entries.as_array().filter(|entries| !entries.is_empty())?;
        Some(Self(entries.iter().filter_map(Manager::parse).map(Arc::new).collect()))
    }

    pub(super) fn has_applied(&self, name: &str) -> bool {
        self.0.iter().any(|manager| manager.applies && manager.name == name)
    }

    /// The managers once `request` has turned `old` into `new`.
    pub(super) fn after(
        &self,
        request: &Request,
        old: &Value,
        new: &Value,
        now: Timestamp,
    ) -> Self {
        let Difference { written, removed } = Difference::between(old, new);
        let (mut all, mut own) = (Vec::new(), None);
        for manager in &self.0 {
            let mut manager = Arc::clone(manager);
            for path in written.iter().chain(&removed) {
                if manager.fields.contains(path) {
                    let changed = Arc::make_mut(&mut manager);
                    changed.fields.remove(path);
                    changed.text.take();
                }
            }
            if manager.made(request) { own = Some(manager) } else { all.push(manager) }
        }
        let fields = match &request.verb {
            Verb::Apply { body, .. } => Some(leaves(body)),
            _ if written.is_empty() => None,
            _ => Some(own.iter().flat_map(|own| own.fields.clone()).chain(written).collect()),
        };
        let is_news =
            |fields: &_| old != new || own.as_ref().is_none_or(|own| own.fields != *fields);
        let time = if old == new { own.as_ref().and_then(|own| own.time) } else { Some(now) };
        match fields.filter(is_news) {
            Some(fields) => all.push(Arc::new(Manager::new(request, fields, time))),
            None => all.extend(own),
        }
        all.retain(|manager| !manager.fields.is_empty());
        all.sort_by(|a, b| a.order().cmp(&b.order()));
        Self(all)
    }

    /// What `live` becomes when `request` applies `body` to it.
    pub(super) fn apply(
        &self,
        request: &Request,
        live: &Value,
        body: &Value,
        force: bool,
    ) -> Result<Value, Refusal> {
        let mut new = live.clone();
        json_patch::merge(&mut new, body);
        let uid = |owner: &Value| owner["uid"].clone();
        if let Some(owners) =
            new["metadata"].get_mut("ownerReferences").and_then(Value::as_array_mut)
        {
            let applied = Vec::from_iter(owners.iter().map(uid));
            let present = live["metadata"]["ownerReferences"].as_array().into_iter().flatten();
            owners.splice(..0, present.filter(|owner| !applied.contains(&uid(owner))).cloned());
        }
        let is_shared = |path: &Path| {
            self.0.iter().any(|other| !other.made(request) && other.fields.contains(path))
        };
        if !force && Difference::between(live, &new).written.iter().any(is_shared) {
            return Err(Refusal::conflict("Apply failed with conflicts"));
        }
        let wanted = leaves(body);
        let before = self.0.iter().filter(|own| own.made(request)).flat_map(|own| &own.fields);
        for path in before.filter(|path| !wanted.contains(*path) && !is_shared(path)) {
            remove(&mut new, path);
        }
        Ok(new)
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&Arc<Manager>, &Arc<Manager>)| {
            Arc::ptr_eq(a, b) || (a.order() == b.order() && a.fields == b.fields)
        };
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(is_same)
    }

    /// Adds `managedFields` to a JSON object that is still open.
    pub(super) fn write(&self, api_version: &str, out: &mut String) {
        for (position, manager) in self.0.iter().enumerate() {
            out.push_str(if position == 0 { r#","managedFields":["# } else { "," });
            out.push_str(manager.text.get_or_init(|| manager.render(api_version)));
        }
        out.extend(self.0.first().map(|_| ']'));
    }
}

impl Manager {
    fn new(request: &Request, fields: BTreeSet<Path>, time: Option<Timestamp>) -> Self {
        let (name, applies) = (request.manager.clone(), matches!(request.verb, Verb::Apply { .. }));
        Self { name, applies, to_status: request.to_status, time, fields, text: OnceLock::new() }
    }

    fn parse(entry: &Value) -> Option<Self> {
        let mut fields = BTreeSet::new();
        collect_paths(&entry["fieldsV1"], &mut Path::new(), &mut fields);
        Some(Self {
            name: entry["manager"].as_str()?.to_owned(),
            applies: entry["operation"] == "Apply",
            to_status: entry["subresource"] == "status",
            time: entry["time"].as_str().and_then(|time| time.parse().ok()),
            fields,
            text: OnceLock::new(),
        })
    }

    fn made(&self, request: &Request) -> bool {
        self.name == request.manager
            && self.applies == matches!(request.verb, Verb::Apply { .. })
            && self.to_status == request.to_status
    }

    fn order(&self) -> impl Ord + '_ {
        (!self.applies, self.time, &self.name, self.to_status)
    }

    fn render(&self, api_version: &str) -> String {
        let mut tree = json!({});
        // A path sorts before those under it, so it is known by then whether it is owned itself.
        for path in &self.fields {
            let mut node = &mut tree;
            for (depth, element) in path.iter().enumerate() {
                if depth > 0 && self.fields.contains(&path[..depth]) {
                    node["."] = json!({});
                }
                node = &mut node[element];
            }
            *node = json!({});
        }
        let operation = if self.applies { "Apply" } else { "Update" };
        let mut text = format!(r#"{{"manager":{},"operation":"{operation}","#, json!(self.name));
        text.extend(self.time.map(|time| format!(r#""time":"{time}","#)));
        let _infallible = write!(
            text,
            r#""apiVersion":"{api_version}","fieldsType":"FieldsV1","fieldsV1":{tree}"#
        );
        text + if self.to_status { r#","subresource":"status"}"# } else { "}" }
    }
}

impl Difference {
    fn between(old: &Value, new: &Value) -> Self {
        let mut difference = Self::default();
        difference.descend(&mut Path::new(), Some(old), Some(new));
        difference
    }

    fn descend(&mut self, path: &mut Path, old: Option<&Value>, new: Option<&Value>) {
        let (old, new) = (members(path, old), members(path, new));
        let find = |all: &[(String, &'_ Value)], element: &str| {
            all.iter().position(|(other, _)| other == element)
        };
        let gone = old.iter().filter(|(element, _)| find(&new, element).is_none());
        for (element, _) in new.iter().chain(gone) {
            let before = find(&old, element).map(|at| old[at].1);
            let after = find(&new, element).map(|at| new[at].1);
            if before == after {
                continue;
            }
            path.push(element.clone());
            match (before, after) {
                _ if *path == ["f:metadata"] => {}
                (_, None) => self.removed.push(path.clone()),
                (Some(a), Some(b)) if is_granular(path, a) && is_granular(path, b) => {}
                _ => self.written.push(path.clone()),
            }
            self.descend(path, before, after);
            path.pop();
        }
    }
}

/// The paths that a `fieldsV1` tree owns.
fn collect_paths(node: &Value, path: &mut Path, owned: &mut BTreeSet<Path>) {
    let Some(below) = node.as_object() else { return };
    if !path.is_empty() && (below.is_empty() || below.contains_key(".")) {
        owned.insert(path.clone());
    }
    for (element, node) in below.iter().filter(|(element, _)| *element != ".") {
        path.push(element.clone());
        collect_paths(node, path, owned);
        path.pop();
    }
}

fn is_granular(path: &[String], value: &Value) -> bool {
    match (path.last().map_or("", String::as_str), value) {
        (last, Value::Object(_)) => !last.starts_with("k:"),
        ("f:finalizers" | "f:ownerReferences", Value::Array(_)) => true,
        _ => false,
    }
}

/// The parts of a value that can have owners of their own.
fn members<'a>(path: &[String], value: Option<&'a Value>) -> Vec<(String, &'a Value)> {
    let is_tracked = |key: &str| match path {
        [] => !matches!(key, "apiVersion" | "kind"),
        [only] if only == "f:metadata" => {
            matches!(
                key,
                "annotations" | "finalizers" | "generateName" | "labels" | "ownerReferences"
            )
        }
        _ => true,
    };
    match value.filter(|value| is_granular(path, value)) {
        Some(Value::Object(fields)) => {
            let tracked = fields.iter().filter(|(key, _)| is_tracked(key));
            tracked.map(|(key, value)| (["f:", key].concat(), value)).collect()
        }
        Some(Value::Array(items)) => items.iter().map(|item| (element_of(item), item)).collect(),
        _ => Vec::new(),
    }
}

fn element_of(item: &Value) -> String {
    match item.get("uid") {
        Some(uid) => format!(r#"k:{{"uid":{uid}}}"#),
        None => format!("v:{item}"),
    }
}

/// What an applied body claims: its values, and not the maps around them.
fn leaves(body: &Value) -> BTreeSet<Path> {
    let all = Difference::between(&Value::Object(Map::new()), body).written;
    let is_leaf = |path: &&Path| !all.iter().any(|other| other != *path && other.starts_with(path));
    all.iter().filter(is_leaf).cloned().collect()
}

fn remove(value: &mut Value, path: &[String]) {
    match (value, path) {
        (Value::Array(items), [last]) => items.retain(|item| element_of(item) != *last),
        (Value::Object(fields), [last]) => drop(fields.remove(&last[2..])),
        (Value::Object(fields), [first, rest @ ..]) => {
            fields.get_mut(&first[2..]).into_iter().for_each(|inner| remove(inner, rest));
        }
        _ => {}
    }
}
