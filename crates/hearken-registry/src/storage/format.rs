//! Format 1 of the state annotation. Every later release must read what this one writes.
//!
//! Baselines stay text, which is quick and keeps a deep object within the parser's nesting limit.
//! What else holds any JSON is read field by field, since a derived reader would refuse some keys.
//!
//! ```json
//! {
//!   "format": 1,
//!   "serial": 3,
//!   "object": { "kind": "Widget", "namespace": "shop", "name": "a", "uid": "fd98…", "version": "v1" },
//!   "generation": 4,
//!   "handlers": {
//!     "create/provision": { "runs": 1, "done": true },
//!     "update/resize": {
//!       "field": "spec.size",
//!       "baseline": 0,
//!       "progress": { "on": "3q2-…", "since": "2026-01-01T10:00:00Z", "failures": 2,
//!                     "retryAt": "2026-01-01T10:00:03Z", "message": "the disk is busy" }
//!     }
//!   },
//!   "baselines": [{ "value": 1 }]
//! }
//! ```
//!
//! | Field | Meaning |
//! |---|---|
//! | `serial` | Grows with each write. A running operator replaces a record that is missing or older than its own |
//! | `object` | Whom the record was written on. `version` is the version of its kind, which the baselines are in. Optional |
//! | `generation` | The object's generation at that write, or 0 if its kind counts none. Optional |
//! | `epoch` | The object's resource version when the record was made, if the object can leave and return. Part of the idempotency key |
//! | `copy` | The object came with the record of another |
//! | `salt` | For digests, when it is not the uid: the record was restored from a backup |
//! | `handlers` | One entry for each known `<cause>/<id>`. Fields that are false, zero or empty are left out |
//! | `runs` | Completed cycles. Part of the idempotency key |
//! | `done` | A create or delete handler needs no further call |
//! | `idle` | The object did not match the handler's filters, and is owed no call of it. A delete handler with no entry is owed if it matches, or if nothing else accounts for the finalizer |
//! | `field`, `baseline` | The followed path, and the position in `baselines` of what the handler last finished on |
//! | `progress` | An unfinished cycle. `on` is a digest of the version that was tried; any other version is tried at once. `gaveUp` and `message` (256 characters at most) say why it stopped, and `waiting` that it waits after earlier failures. `steps` holds finished steps, and `outdated` says that one of them saw an earlier version. `key` is the idempotency key of attempts that began under another version of the kind |
//! | `baselines` | Each distinct baseline once: `{"value": …}`, where `null` is an absent field, or `{"digest": "…"}` |
//!
//! A digest is the first 16 bytes, as unpadded base64url, of SHA-256 over the salt, a zero byte,
//! the compact JSON with sorted keys, and a zero byte. Digests stand in for all baselines of a
//! Secret, and for baselines past 32 KiB in all or past the room that the object's other
//! annotations leave. After a restart, `old` is then `Old::Unknown`. `on` is the same hash over
//! four parts, each followed by a zero byte: the uid, the essence, the followed field and the value
//! of `hearken-retry`. The last two are empty if the handler follows no field, or the annotation is
//! not set.
//!
//! Ids and fields that a build does not know survive its writes, so a rollback loses nothing.
//!
//! A record of another version is converted when it is read. It is stored in the new version with
//! the object's next write, or by `migrate`.
//!
//! Early releases noted no version, and kopf notes none. Such state is taken to be of the version
//! in which it describes the object as it is now. If the object has been edited since, it is of the
//! version whose Rust type its baselines fit best.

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
