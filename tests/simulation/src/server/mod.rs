//! A model of the API server. It is told the time, and knows nothing of connections or faults.

mod fields;
mod reads;
mod request;
mod selector;
mod writes;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use jiff::Timestamp;
pub(crate) use reads::Watcher;
pub use request::Kind;
pub(crate) use request::{Key, Refusal, Request, Verb};
use serde_json::Value;

use self::fields::Managers;

/// The version before the first change. To a client, 0 means any version.
const ORIGIN: u64 = 100;

#[derive(Default)]
pub(crate) struct Server {
    objects: BTreeMap<Key, Arc<Stored>>,
    /// Each change has the next version.
    changes: Vec<Change>,
    /// No watch or page can start before this version.
    compacted: u64,
}

#[derive(Clone)]
pub(crate) struct Change {
    pub(crate) key: Key,
    pub(crate) before: Option<Arc<Stored>>,
    pub(crate) after: Option<Arc<Stored>>,
}

/// One version of an object.
pub(crate) struct Stored {
    kind: Kind,
    /// All but `managedFields`.
    pub(crate) json: Value,
    managers: Managers,
    /// The metadata and the rest, each written once however many clients read it.
    text: OnceLock<(String, String)>,
}

/// How an object is sent.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Whole,
    /// As an item in a list of a built-in kind.
    Untyped,
    Metadata,
}

impl Server {
    /// Answers anything but a watch, with a status code and a body.
    pub(crate) fn handle(
        &mut self,
        request: &Request,
        now: Timestamp,
    ) -> Result<(u16, String), Refusal> {
        let (code, object) = match &request.verb {
            Verb::List { limit, token } => {
                return Ok((200, self.list(request, *limit, token.as_deref())?));
            }
            Verb::Delete { preconditions } => {
                match self.delete(&request.key, preconditions, now)? {
                    Some(terminating) => (200, terminating),
                    None => {
                        return Ok((
                            200,
                            r#"{"apiVersion":"v1","kind":"Status","status":"Success"}"#.into(),
                        ));
                    }
                }
            }
            Verb::Get | Verb::Watch { .. } => (200, self.existing(&request.key)?),
            Verb::Create(body) => (201, self.create(request, body.clone(), now)?),
            Verb::Apply { body, .. } if !self.objects.contains_key(&request.key) => {
                // Unlike a uid, a resourceVersion does not keep an apply from creating.
                if !body["metadata"]["uid"].is_null() {
                    return Err(Refusal::conflict("uid mismatch: no existing object was found"));
                }
                (201, self.create(request, body.clone(), now)?)
            }
            _ => (200, self.update(request, now)?),
        };
        let mut body = String::new();
        object.write(Form::of(request), &mut body);
        Ok((code, body))
    }

    pub(crate) fn version(&self) -> u64 {
        ORIGIN + self.changes.len() as u64
    }

    pub(crate) fn changes_after(&self, version: u64) -> &[Change] {
        self.changes.get(version.saturating_sub(ORIGIN) as usize..).unwrap_or_default()
    }

    pub(crate) fn compact(&mut self) {
        self.compacted = self.version();
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&Value> {
        self.objects.get(key).map(|stored| &stored.json)
    }

    /// Whether this manager still owns a field that it has applied.
    pub(crate) fn has_applied(&self, manager: &str, key: &Key) -> bool {
        self.objects.get(key).is_some_and(|stored| stored.managers.has_applied(manager))
    }

    pub(crate) fn all(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Value)> {
        let of_kind = self.objects.iter().filter(move |(key, _)| key.kind == kind);
        of_kind.map(|(key, stored)| (key, &stored.json))
    }

    fn existing(&self, key: &Key) -> Result<Arc<Stored>, Refusal> {
        self.objects.get(key).cloned().ok_or_else(|| Refusal::not_found(key))
    }

    fn commit(&mut self, key: &Key, after: Option<Arc<Stored>>) {
        let before = match &after {
            Some(after) => self.objects.insert(key.clone(), Arc::clone(after)),
            None => self.objects.remove(key),
        };
        self.changes.push(Change { key: key.clone(), before, after });
    }
}

impl Form {
    fn of(request: &Request) -> Self {
        if request.metadata_only { Self::Metadata } else { Self::Whole }
    }
}

impl Stored {
    fn new(kind: Kind, mut json: Value, managers: Managers, version: u64) -> Arc<Self> {
        json["metadata"]["resourceVersion"] = version.to_string().into();
        Self::unsaved(kind, json, managers)
    }

    /// An answer that is never stored, and so has no version of its own.
    fn unsaved(kind: Kind, json: Value, managers: Managers) -> Arc<Self> {
        Arc::new(Self { kind, json, managers, text: OnceLock::new() })
    }

    fn text(&self) -> &(String, String) {
        self.text.get_or_init(|| {
            let text = |value| serde_json::to_string(value).unwrap_or_default();
            let mut metadata = text(&self.json["metadata"]);
            metadata.pop();
            self.managers.write(self.kind.api_version(), &mut metadata);
            metadata.push('}');
            let mut rest = String::new();
            for (key, value) in self.json.as_object().into_iter().flatten() {
                if !matches!(key.as_str(), "apiVersion" | "kind" | "metadata") {
                    rest.extend([",\"", key, "\":", &text(value)]);
                }
            }
            (metadata, rest)
        })
    }

    fn write(&self, form: Form, out: &mut String) {
        let (metadata, rest) = self.text();
        let (api_version, kind, rest) = match form {
            Form::Metadata => ("meta.k8s.io/v1", "PartialObjectMetadata", ""),
            _ => (self.kind.api_version(), self.json["kind"].as_str().unwrap_or(""), rest.as_str()),
        };
        out.reserve(metadata.len() + rest.len() + 100);
        out.push('{');
        if form != Form::Untyped {
            out.extend([r#""apiVersion":""#, api_version, r#"","kind":""#, kind, "\","]);
        }
        out.extend([r#""metadata":"#, metadata, rest, "}"]);
    }
}
