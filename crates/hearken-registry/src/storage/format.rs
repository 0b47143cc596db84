//! Format 1 of the state annotation. Every later release must read what this one writes.
//!
//! Baselines stay text, which is quick and keeps a deep object within the parser's nesting limit.
//! What else holds any JSON is read field by field, since a derived reader would refuse some keys.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::fields::{Corrupt, Fields, bad};
use crate::{
    Object,
    baseline::Baseline,
    progress::{Progress, is_default},
    record::{Entry, Record},
};

const FORMAT: u64 = 1;

pub(super) enum Unreadable {
    Corrupt(String),
    Newer(u64),
}

impl From<Corrupt> for Unreadable {
    fn from(Corrupt(reason): Corrupt) -> Self {
        Self::Corrupt(reason)
    }
}

/// The object that a record was written on.
#[derive(Serialize, Deserialize)]
pub(super) struct Identity {
    kind: String,
    #[serde(default, skip_serializing_if = "is_default")]
    namespace: Option<String>,
    name: String,
    pub(super) uid: String,
    /// The version of its kind. It is in here because a build that does not know it must drop it,
    /// where other unknown fields are kept: that build may write baselines of another version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) version: Option<String>,
}

impl Identity {
    fn of(object: &Object) -> Self {
        Self {
            kind: object.kind().to_owned(),
            namespace: object.namespace().map(str::to_owned),
            name: object.name().to_owned(),
            uid: object.uid().to_owned(),
            version: Some(object.kind_version().to_owned()),
        }
    }

    pub(super) fn names(&self, object: &Object) -> bool {
        (&*self.kind, self.namespace.as_deref(), &*self.name)
            == (object.kind(), object.namespace(), object.name())
    }
}

/// Which write a stored record is from.
pub(super) struct Heading {
    pub(super) serial: u64,
    pub(super) object: Identity,
    pub(super) generation: Option<u64>,
}

impl Heading {
    pub(super) fn next(record: &Record, object: &Object) -> Self {
        Self {
            serial: record.serial.saturating_add(1),
            object: Identity::of(object),
            generation: Some(object.generation().unwrap_or_default()),
        }
    }
}

#[derive(Serialize)]
struct State<'a> {
    format: u64,
    serial: u64,
    object: Identity,
    #[serde(skip_serializing_if = "is_default")]
    generation: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    salt: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    epoch: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    copy: bool,
    handlers: BTreeMap<&'a str, StoredEntry>,
}

#[derive(Serialize)]
struct StoredEntry {
    #[serde(skip_serializing_if = "is_default")]
    runs: u64,
    #[serde(skip_serializing_if = "is_default")]
    done: bool,
    #[serde(skip_serializing_if = "is_default")]
    idle: bool,
    #[serde(skip_serializing_if = "is_default")]
    field: Option<String>,
    /// A position in `baselines`.
    #[serde(skip_serializing_if = "is_default")]
    baseline: Option<usize>,
    #[serde(skip_serializing_if = "is_default")]
    progress: Option<Box<Progress>>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

/// The record, with `room` bytes for baselines in full.
pub(super) fn write(heading: Heading, record: &Record, mut room: usize) -> String {
    let mut distinct: Vec<&Baseline> = Vec::new();
    let mut handlers = BTreeMap::new();
    for entry in &record.entries {
        let baseline = entry.baseline.as_ref().map(|baseline| {
            distinct.iter().position(|known| *known == baseline).unwrap_or_else(|| {
                distinct.push(baseline);
                distinct.len() - 1
            })
        });
        let Entry { runs, done, idle, field, progress, unknown, .. } = entry.clone();
        let stored = StoredEntry { runs, done, idle, field, baseline, progress, unknown };
        handlers.insert(entry.key.as_str(), stored);
    }
    let baselines = Vec::from_iter(distinct.into_iter().map(|baseline| {
        if let Baseline::Text(text) = baseline
            && let Some(left) = room.checked_sub(text.len())
        {
            room = left;
            return format!(r#"{{"value":{text}}}"#);
        }
        let (Baseline::Digest(digest) | Baseline::Text(digest)) = baseline.concealed(&record.salt);
        format!(r#"{{"digest":{}}}"#, Value::from(&*digest))
    }));
    let state = State {
        format: FORMAT,
        serial: heading.serial,
        salt: Some(record.salt.as_str()).filter(|salt| *salt != heading.object.uid),
        object: heading.object,
        generation: heading.generation,
        epoch: record.epoch.as_deref(),
        copy: record.copy,
        handlers,
    };
    // Serialising fails only for maps whose keys are not strings.
    let mut text = serde_json::to_string(&state).unwrap_or_default();
    text.pop();
    if !baselines.is_empty() {
        text.extend([r#","baselines":["#, &baselines.join(","), "]"]);
    }
    text.extend(
        record.unknown.iter().map(|(key, value)| format!(",{}:{value}", Value::from(&**key))),
    );
    text + "}"
}

pub(super) fn read(text: &str) -> Result<(Heading, Record), Unreadable> {
    let mut fields = Fields::of(text)?;
    match fields.require("format")? {
        FORMAT => {}
        0 => return Err(bad("format").into()),
        newer => return Err(Unreadable::Newer(newer)),
    }
    let object: Identity = fields.require("object")?;
    let baselines = fields.text("baselines").map_or(Some(Vec::new()), |all| {
        hearken_json::elements(all).ok()?.into_iter().map(baseline).collect()
    });
    let baselines = baselines.ok_or_else(|| bad("baselines"))?;
    let handlers = fields.text("handlers").and_then(|all| hearken_json::members(all).ok());
    let handlers = handlers.ok_or_else(|| bad("handlers"))?;
    let mut entries = Vec::with_capacity(handlers.len());
    for (key, text) in handlers {
        let StoredEntry { runs, done, idle, field, baseline, progress, unknown } =
            entry(text).map_err(|_| bad("handlers"))?;
        let baseline =
            baseline.map(|at| baselines.get(at).cloned().ok_or_else(|| bad("baselines")));
        let (key, baseline) = (key.into_owned(), baseline.transpose()?);
        entries.push(Entry { key, runs, done, idle, field, baseline, progress, unknown });
    }
    let serial = fields.require("serial")?;
    let salt = fields.take("salt")?.unwrap_or_else(|| object.uid.clone());
    let (generation, epoch) = (fields.take("generation")?, fields.take("epoch")?);
    let copy = fields.or_default("copy")?;
    let unknown = fields.rest()?;
    let record = Record { serial, salt, epoch, copy, entries, unknown, written: None };
    Ok((Heading { serial, object, generation }, record))
}

fn baseline(text: &str) -> Option<Baseline> {
    let mut fields = hearken_json::members(text).ok().filter(|fields| fields.len() == 1)?;
    let (key, json) = fields.pop_first()?;
    match &*key {
        "value" => Some(Baseline::Text(json.into())),
        "digest" => Some(Baseline::Digest(hearken_json::string(json)?.into())),
        _ => None,
    }
}

fn entry(text: &str) -> Result<StoredEntry, Corrupt> {
    let mut fields = Fields::of(text)?;
    let unfinished = fields.text("progress").filter(|text| *text != "null");
    Ok(StoredEntry {
        runs: fields.or_default("runs")?,
        done: fields.or_default("done")?,
        idle: fields.or_default("idle")?,
        field: fields.or_default("field")?,
        baseline: fields.or_default("baseline")?,
        progress: unfinished.map(progress).transpose()?.map(Box::new),
        unknown: fields.rest()?,
    })
}

fn progress(text: &str) -> Result<Progress, Corrupt> {
    let mut fields = Fields::of(text)?;
    Ok(Progress {
        on: fields.or_default("on")?,
        key: fields.or_default("key")?,
        since: fields.or_default("since")?,
        failures: fields.or_default("failures")?,
        retry_at: fields.or_default("retryAt")?,
        message: fields.or_default("message")?,
        gave_up: fields.or_default("gaveUp")?,
        waiting: fields.or_default("waiting")?,
        steps: Fields::of(fields.text("steps").unwrap_or("{}"))?.rest()?,
        private_steps: BTreeMap::new(),
        outdated: fields.or_default("outdated")?,
        unknown: fields.rest()?,
    })
}
