//! Format 1 of the state annotation. Every later release must read what this one writes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, value::RawValue};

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

/// The object that a record was written on.
#[derive(Serialize, Deserialize)]
pub(super) struct Identity {
    kind: String,
    #[serde(default, skip_serializing_if = "is_default")]
    namespace: Option<String>,
    name: String,
    pub(super) uid: String,
}

impl Identity {
    fn of(object: &Object) -> Self {
        Self {
            kind: object.kind().to_owned(),
            namespace: object.namespace().map(str::to_owned),
            name: object.name().to_owned(),
            uid: object.uid().to_owned(),
        }
    }

    pub(super) fn names(&self, object: &Object) -> bool {
        (&*self.kind, self.namespace.as_deref(), &*self.name)
            == (object.kind(), object.namespace(), object.name())
    }
}

#[derive(Serialize)]
struct State<'a> {
    format: u64,
    serial: u64,
    object: Identity,
    generation: u64,
    #[serde(skip_serializing_if = "is_default")]
    salt: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    epoch: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    copy: bool,
    handlers: BTreeMap<&'a str, StoredEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    baselines: Vec<StoredBaseline>,
    #[serde(flatten)]
    unknown: &'a Map<String, Value>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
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

/// Values stay raw, which is quick and keeps a deep object within the parser's nesting limit.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredBaseline {
    Value(Box<RawValue>),
    Digest(String),
}

/// The record as its next serial, with `room` bytes for baselines in full.
pub(super) fn write(object: &Object, record: &Record, mut room: usize) -> String {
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
    let baselines = distinct.into_iter().map(|baseline| {
        if let Baseline::Text(text) = baseline
            && let Some(left) = room.checked_sub(text.len())
            && let Ok(raw) = RawValue::from_string(text.to_string())
        {
            room = left;
            return StoredBaseline::Value(raw);
        }
        let (Baseline::Digest(digest) | Baseline::Text(digest)) = baseline.concealed(&record.salt);
        StoredBaseline::Digest(digest.to_string())
    });
    let state = State {
        format: FORMAT,
        serial: record.serial.saturating_add(1),
        object: Identity::of(object),
        generation: object.generation().unwrap_or_default(),
        salt: Some(record.salt.as_str()).filter(|salt| *salt != object.uid()),
        epoch: record.epoch.as_deref(),
        copy: record.copy,
        handlers,
        baselines: baselines.collect(),
        unknown: &record.unknown,
    };
    // Serialising fails only for maps whose keys are not strings.
    serde_json::to_string(&state).unwrap_or_default()
}

/// The object and the generation that a record was written on, and the record.
pub(super) fn read(text: &str) -> Result<(Identity, Option<u64>, Record), Unreadable> {
    let fields = serde_json::from_str(text).map_err(|error| {
        Unreadable::Corrupt(format!("it is not a JSON object, from column {}", error.column()))
    })?;
    let mut fields = Fields(fields);
    match fields.require("format")? {
        FORMAT => {}
        0 => return Err(bad("format")),
        newer => return Err(Unreadable::Newer(newer)),
    }
    let object: Identity = fields.require("object")?;
    let baselines: Vec<StoredBaseline> = fields.take("baselines")?.unwrap_or_default();
    let baselines = Vec::from_iter(baselines.into_iter().map(|stored| match stored {
        StoredBaseline::Value(raw) => Baseline::Text(raw.get().into()),
        StoredBaseline::Digest(digest) => Baseline::Digest(digest.into()),
    }));
    let handlers: BTreeMap<String, StoredEntry> = fields.require("handlers")?;
    let mut entries = Vec::with_capacity(handlers.len());
    for (key, StoredEntry { runs, done, idle, field, baseline, progress, unknown }) in handlers {
        let baseline =
            baseline.map(|at| baselines.get(at).cloned().ok_or_else(|| bad("baselines")));
        let baseline = baseline.transpose()?;
        entries.push(Entry { key, runs, done, idle, field, baseline, progress, unknown });
    }
    let serial = fields.require("serial")?;
    let salt = fields.take("salt")?.unwrap_or_else(|| object.uid.clone());
    let (generation, epoch) = (fields.take("generation")?, fields.take("epoch")?);
    let copy = fields.take("copy")?.unwrap_or_default();
    let unknown = fields.rest()?;
    Ok((object, generation, Record { serial, salt, epoch, copy, entries, unknown, written: None }))
}

struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl Fields<'_> {
    fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, Unreadable> {
        self.0
            .remove(key)
            .map(|raw| serde_json::from_str(raw.get()).map_err(|_| bad(key)))
            .transpose()
    }

    fn require<T: DeserializeOwned>(&mut self, key: &str) -> Result<T, Unreadable> {
        self.take(key)?.ok_or_else(|| bad(key))
    }

    fn rest(mut self) -> Result<Map<String, Value>, Unreadable> {
        let keys: Vec<_> = self.0.keys().cloned().collect();
        keys.into_iter().map(|key| self.require(&key).map(|value| (key, value))).collect()
    }
}

fn bad(key: &str) -> Unreadable {
    Unreadable::Corrupt(format!("its field {key:?} is missing or malformed"))
}
