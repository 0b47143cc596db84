//! Who owns which field of a child, as its `managedFields` tell.
//!
//! There, a field is the key `f:<name>`, and an item of a list is `k:<its keys>` or `v:<its value>`.
//! The key `.` stands for the node itself. A node that has nothing below it is owned whole.

use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher};

use hearken_watch::RawObject;
use serde_json::{Map, Value, json};

/// What the server does not record an owner of. The status is so where it is a subresource.
const UNRECORDED: [&str; 3] = ["apiVersion", "kind", "status"];
const UNRECORDED_METADATA: [&str; 2] = ["name", "namespace"];

pub(crate) struct Managers<'a> {
    object: &'a RawObject,
    operator: &'a str,
    /// The text of each entry that names the operator. Most are never parsed.
    ours: Vec<&'a str>,
    others: Vec<&'a str>,
}

/// What to do about the fields that others own beside us.
pub(crate) enum Sharing {
    None,
    /// Write these as the `managedFields`.
    Ended(Value),
}

fn parse(entry: &str) -> Value {
    hearken_json::parse(entry).unwrap_or_default()
}

impl<'a> Managers<'a> {
    pub(crate) fn of(object: &'a RawObject, operator: &'a str) -> Self {
        let name = format!("\"manager\":\"{operator}\"");
        let entries = hearken_json::elements(object.managed_fields()).unwrap_or_default();
        let (ours, others) = entries.into_iter().partition(|entry| entry.contains(&name));
        Self { object, operator, ours, others }
    }

    fn applied(&self) -> Option<&'a str> {
        self.ours.iter().copied().find(|entry| entry.contains("\"operation\":\"Apply\""))
    }

    pub(crate) fn has_ours(&self) -> bool {
        self.applied().is_some()
    }

    /// Whether we have also written to its spec in another way, as we do to remove a default.
    pub(crate) fn has_our_patch(&self) -> bool {
        let is_patch = |entry: &&&str| entry.contains("\"operation\":\"Update\"");
        self.ours.iter().filter(is_patch).any(|entry| entry.contains("\"f:spec\""))
    }

    /// Whether anybody but our applies has written to it, other than through a subresource.
    pub(crate) fn has_other_authors(&self) -> bool {
        let all = self.ours.iter().chain(&self.others);
        all.filter(|entry| Some(**entry) != self.applied())
            .any(|it| !it.contains("\"subresource\":"))
    }

    /// It changes when we lose a field. Where the server keeps no record, any change counts.
    pub(crate) fn digest(&self) -> u64 {
        let fields =
            self.applied().and_then(|it| hearken_json::members(it).ok()?.remove("fieldsV1"));
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        hasher.hash_one(fields.unwrap_or(self.object.resource_version()))
    }

    /// Whether we own every field of `body`, on an object that is now `live`.
    pub(crate) fn own_all(&self, body: &Value, live: &Value) -> bool {
        let (Some(ours), Value::Object(mut body)) = (self.applied().map(parse), body.clone())
        else {
            return false;
        };
        let ours = &ours["fieldsV1"];
        body.retain(|key, _| {
            !UNRECORDED.contains(&key.as_str()) || ours.get(format!("f:{key}")).is_some()
        });
        if let Some(Value::Object(metadata)) = body.get_mut("metadata") {
            metadata.retain(|key, _| !UNRECORDED_METADATA.contains(&key.as_str()));
        }
        let others = Vec::from_iter(self.others.iter().map(|entry| parse(entry)));
        let others = Vec::from_iter(others.iter().map(|entry| &entry["fieldsV1"]));
        owns(&body.into(), live, Some(ours), &others)
    }

    /// Who last wrote to it, other than we and other than to its status.
    pub(crate) fn rival(&self) -> Option<String> {
        let others = self.others.iter().map(|entry| parse(entry));
        let writers = others.filter(|entry| entry["subresource"] != "status");
        let last =
            writers.max_by(|one, other| one["time"].as_str().cmp(&other["time"].as_str()))?;
        last["manager"].as_str().map(str::to_owned)
    }

    /// A merge patch for the keys of a Secret that were once applied as `stringData`, and are not
    /// in `body`. Nobody owns them in `data`, so no apply would remove them.
    pub(crate) fn dropped_string_data(&self, body: &Value) -> Option<Value> {
        let ours = self.applied().map(parse)?;
        let others = Vec::from_iter(self.others.iter().map(|entry| parse(entry)));
        let is_theirs =
            |field: &str| others.iter().any(|it| it["fieldsV1"]["f:data"][field].is_object());
        let fields = ours["fieldsV1"]["f:stringData"].as_object()?.keys();
        let keys = fields.filter(|field| !is_theirs(field)).filter_map(|it| it.strip_prefix("f:"));
        let dropped = keys.filter(|key| body["data"].get(key).is_none());
        let data = Map::from_iter(dropped.map(|key| (key.to_owned(), Value::Null)));
        (!data.is_empty()).then(|| json!({ "data": data }))
    }

    /// Makes the fields that we apply ours alone, since one that is shared stays when we drop it.
    /// What others write through a subresource, as an autoscaler does, stays theirs.
    pub(crate) fn sharing(&self) -> Sharing {
        let Some(ours) = self.applied().map(parse) else { return Sharing::None };
        let before = Vec::from_iter(self.ours.iter().chain(&self.others).map(|entry| parse(entry)));
        let mut after = before.clone();
        after.retain_mut(|entry| {
            let is_ours = entry["manager"] == self.operator && entry["operation"] == "Apply";
            is_ours
                || entry["subresource"].is_string()
                || entry.get_mut("fieldsV1").is_some_and(|it| subtract(it, &ours["fieldsV1"]))
        });
        if after == before { Sharing::None } else { Sharing::Ended(after.into()) }
    }
}

/// The server records nothing for these.
fn is_void(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => !fields.is_empty() && fields.values().all(is_void),
        _ => false,
    }
}

fn owns(body: &Value, live: &Value, ours: Option<&Value>, others: &[&Value]) -> bool {
    let Some(ours) = ours.and_then(Value::as_object) else { return is_void(body) };
    let below = |key: &str| Vec::from_iter(others.iter().filter_map(|other| other.get(key)));
    match body {
        _ if is_void(body) => true,
        // Either it is atomic, or it is all that is left to us of a map whose keys we have lost.
        Value::Object(fields) if ours.is_empty() && !fields.is_empty() => {
            let is_divided =
                others.iter().any(|it| it.as_object().is_some_and(|it| !it.is_empty()));
            !is_divided && fields.keys().any(|key| live.get(key).is_some())
        }
        Value::Object(fields) => fields.iter().all(|(name, field)| {
            let key = format!("f:{name}");
            owns(field, &live[name], ours.get(&key), &below(&key))
        }),
        Value::Array(items) if !ours.is_empty() => {
            let mut unused = keyed_items(ours);
            items.iter().all(|item| {
                let fits = |(key, id): &(&str, Value)| {
                    let mut live = live.as_array().into_iter().flatten();
                    let live = live.find(|live| is_named(live, id)).unwrap_or(&Value::Null);
                    is_named(item, id) && owns(item, live, ours.get(*key), &below(key))
                };
                unused.iter().position(fits).map(|at| unused.swap_remove(at)).is_some()
            })
        }
        _ => true,
    }
}

/// Each item's key, and what that says of the item.
fn keyed_items(list: &Map<String, Value>) -> Vec<(&str, Value)> {
    let id = |key: &str| key.strip_prefix("k:").or(key.strip_prefix("v:")).map(parse);
    list.keys().filter_map(|key| Some((key.as_str(), id(key)?))).collect()
}

/// An item may leave out a key that has a default, as a port does its protocol.
fn is_named(item: &Value, id: &Value) -> bool {
    match id {
        Value::Object(keys) => keys.iter().all(|(key, id)| item.get(key).is_none_or(|it| it == id)),
        value => item == value,
    }
}

/// Takes `ours` out of `theirs`, and says whether anything is left.
fn subtract(theirs: &mut Value, ours: &Value) -> bool {
    let (Value::Object(theirs), Value::Object(ours)) = (theirs, ours) else { return true };
    theirs.retain(|key, below| match ours.get(key) {
        Some(ours) => subtract(below, ours),
        // A map that holds nothing of theirs any more must be free to go with our keys.
        None => key != ".",
    });
    !theirs.is_empty()
}
