//! Keeps Secrets' values out of text: plain, base64, or as Rust's `{:?}` prints them. This catches
//! a handler that quotes a value in an error, not one that reworks it.

use std::{
    collections::BTreeSet,
    fmt,
    hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use hearken_registry::{Call, Object};
use parking_lot::RwLock;
use serde_json::Value;

use super::BoxError;

/// Shorter values match ordinary words by chance, and hiding those would give them away.
const SHORTEST: usize = 4;
/// The same for text about objects that never read the Secret, where `admin` is just a word.
const SHORTEST_ANYWHERE: usize = 12;
/// At least this many spellings are remembered, the latest, in 16 bytes each.
const GENERATION: usize = 65_536;
const HASHED_BYTES: usize = 64;
/// What another cluster may teach at once. Learning blocks a thread, and pushes out older values.
const REMOTE_VALUES: usize = 10_000;
const REMOTE_BYTES: usize = 8 << 20;

tokio::task_local! {
    static CURRENT: Redaction;
}

/// The values that must not show in text about one object. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Redactor {
    /// What the whole operator has read. A value may travel through shared state, or another task.
    anywhere: Arc<RwLock<Spellings>>,
    /// What this object's own calls have read.
    here: Arc<RwLock<Spellings>>,
}

impl Redactor {
    /// One that shares only what the whole operator has read.
    pub(crate) fn for_object(&self) -> Self {
        Self { anywhere: Arc::clone(&self.anywhere), here: Arc::default() }
    }

    /// Whether dropping it would lose nothing.
    pub(crate) fn is_unused(&self) -> bool {
        Arc::strong_count(&self.here) == 1 && self.here.read().recent.is_empty()
    }

    /// Runs a call, so that what it reads is [learnt](Self::learn_in_call).
    pub(crate) fn around<F: Future>(&self, call: F) -> impl Future<Output = F::Output> + use<F> {
        Redaction::new(self, None).around(call)
    }

    /// Learns a Secret for the whole operator.
    pub(crate) fn learn(&self, secret: &Value) {
        self.anywhere.write().add(secret, SHORTEST_ANYWHERE);
    }

    /// Learns a Secret for the object whose call is running in this task, if one is.
    pub(crate) fn learn_in_call(secret: impl FnOnce() -> Value) {
        let _outside_calls =
            CURRENT.try_with(|current| current.redactor.here.write().add(&secret(), SHORTEST));
    }

    /// That of the call which is running in this task, or else this one.
    pub(crate) fn in_call(&self) -> Self {
        Redaction::current().map_or_else(|| self.clone(), |current| current.redactor)
    }

    /// Learns another cluster's Secret, list of them or watch event, for this object alone. A
    /// stranger chooses those values, and must have no say in what is hidden for other objects.
    pub(crate) fn learn_remote(&self, response: &[u8]) -> Result<(), BoxError> {
        let json = hearken_json::parse(&hearken_json::text(response)).unwrap_or_default();
        let items = json["items"].as_array().into_iter().flatten();
        let secrets = Vec::from_iter(items.chain([&json, &json["object"]]));
        let (mut values, mut bytes) = (0, 0);
        for secret in &secrets {
            for value in strings(&secret["data"]).chain(strings(&secret["stringData"])) {
                (values, bytes) = (values + 1, bytes + value.len());
            }
        }
        if values > REMOTE_VALUES || bytes > REMOTE_BYTES {
            let error = "the cluster sends more Secret data at once than we can hide: read long \
                         lists in pages";
            return Err(error.into());
        }
        let mut here = self.here.write();
        secrets.into_iter().for_each(|secret| here.add(secret, SHORTEST));
        Ok(())
    }

    /// `text` without the values that were read, or those of `object` if that is a Secret.
    pub(crate) fn redact(&self, text: &str, object: &Object) -> String {
        hide(text, &[&self.anywhere.read(), &self.here.read(), &Spellings::of(object)])
    }

    /// [`redact`](Self::redact), and also what the Secret held before the change that a call is about.
    pub(crate) fn redact_call(&self, text: &str, call: &Call) -> String {
        let mut own = Spellings::of(&call.object);
        if let Some(old) =
            call.object.is_secret().then(|| call.old::<Value>().ok()?.known()).flatten()
        {
            // It is a Secret, its `data`, or one value of that.
            own.add_data(if old.get("metadata").is_some() { &old["data"] } else { &old }, SHORTEST);
        }
        hide(text, &[&self.anywhere.read(), &self.here.read(), &own])
    }
}

/// Hides the values of the Secrets that one call may know, as the engine does in that call's
/// errors. It is for code that sends a call's text elsewhere, such as an exporter of spans.
#[derive(Clone)]
pub struct Redaction {
    redactor: Redactor,
    call: Option<Arc<Call>>,
}

impl Redaction {
    /// The one for the call that is running in this task. It goes on learning what that call reads.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// `text`, with `[redacted]` in place of each such value.
    pub fn apply(&self, text: &str) -> String {
        match &self.call {
            Some(call) => self.redactor.redact_call(text, call),
            None => hide(text, &[&self.redactor.anywhere.read(), &self.redactor.here.read()]),
        }
    }

    pub(crate) fn new(redactor: &Redactor, call: Option<&Arc<Call>>) -> Self {
        Self { redactor: redactor.clone(), call: call.cloned() }
    }

    /// Makes it the [current](Self::current) one while `work` runs.
    pub(crate) fn around<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    pub(crate) fn in_scope<T>(self, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self, work)
    }
}

impl fmt::Debug for Redaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redaction").finish_non_exhaustive()
    }
}

/// `text` without the values of `object`, if that is a Secret.
pub(crate) fn redact(text: &str, object: &Object) -> String {
    hide(text, &[&Spellings::of(object)])
}

/// A spelling's first bytes, length and hash, which is enough to find it and too little to leak it.
type Digest = ([u8; SHORTEST], u32, u64);

#[derive(Default)]
struct Spellings {
    recent: BTreeSet<Digest>,
    older: BTreeSet<Digest>,
}

impl Spellings {
    fn of(object: &Object) -> Self {
        let mut spellings = Self::default();
        if object.is_secret() {
            spellings.add(object.json(), SHORTEST);
        }
        spellings
    }

    fn add(&mut self, secret: &Value, shortest: usize) {
        self.add_data(&secret["data"], shortest);
        for plain in strings(&secret["stringData"]) {
            self.add_value(plain.as_bytes(), shortest);
        }
    }

    fn add_data(&mut self, data: &Value, shortest: usize) {
        for encoded in strings(data) {
            self.add_value(&STANDARD.decode(encoded).unwrap_or_default(), shortest);
        }
    }

    fn add_value(&mut self, bytes: &[u8], shortest: usize) {
        if bytes.len() < shortest {
            return;
        }
        if self.recent.len() >= GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        let plain = String::from_utf8_lossy(bytes);
        let (list, encoded) = (format!("{bytes:?}"), STANDARD.encode(bytes));
        let quoted = [
            format!("{plain:?}"),
            format!("{:?}", plain.trim()),
            Value::from(plain.trim()).to_string(),
        ];
        let unquoted = quoted.iter().map(|text| &text[1..text.len() - 1]);
        let spellings = [plain.trim(), &list, &encoded].into_iter().chain(unquoted);
        self.recent.extend(spellings.filter_map(|spelling| digest(spelling.as_bytes())));
    }

    /// The length of the longest spelling that `text` starts with.
    fn longest_at(&self, text: &[u8]) -> Option<usize> {
        let start = *text.first_chunk()?;
        let within = |known: &BTreeSet<Digest>| {
            let mut limit = u32::try_from(text.len()).unwrap_or(u32::MAX);
            loop {
                let (_, length, _) =
                    *known.range((start, 0, 0)..=(start, limit, u64::MAX)).next_back()?;
                if known.contains(&digest(&text[..length as usize])?) {
                    return Some(length as usize);
                }
                limit = length - 1;
            }
        };
        within(&self.recent).max(within(&self.older))
    }
}

/// Only the ends of a long value are hashed, so that a search takes linear time in any text.
fn digest(spelling: &[u8]) -> Option<Digest> {
    let end = spelling.len().min(HASHED_BYTES);
    let ends = (&spelling[..end], &spelling[spelling.len() - end..]);
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(ends);
    Some((*spelling.first_chunk()?, spelling.len().try_into().ok()?, hash))
}

fn hide(mut text: &str, known: &[&Spellings]) -> String {
    let known = Vec::from_iter(known.iter().filter(|it| !it.recent.is_empty()));
    let mut shown = String::new();
    while let Some(next) = text.chars().next().filter(|_| !known.is_empty()) {
        let found = known.iter().filter_map(|known| known.longest_at(text.as_bytes())).max();
        match found {
            Some(_) => shown.push_str("[redacted]"),
            None => shown.push(next),
        }
        text = &text[text.ceil_char_boundary(found.unwrap_or(next.len_utf8()))..];
    }
    shown + text
}

/// A string, or the strings in a map.
fn strings(value: &Value) -> impl Iterator<Item = &str> {
    let values = value.as_object().into_iter().flat_map(|map| map.values());
    values.chain([value]).filter_map(Value::as_str)
}

#[cfg(test)]
mod tests {
    use hearken_registry::{Cause, Handler, Kind};
    use serde_json::json;

    use super::*;

    fn holding(kind: &str, value: &str) -> Object {
        let data = json!({ "key": STANDARD.encode(value) });
        Object::new(json!({ "apiVersion": "v1", "kind": kind, "data": data }))
    }

    #[test]
    fn a_secrets_values_are_hidden_in_every_usual_spelling() {
        let text = format!("hunter2 aHVudGVyMgo= {:?} {:?}", "hunter2\n", b"hunter2\n");
        assert_eq!(
            redact(&text, &holding("Secret", "hunter2\n")),
            r#"[redacted] [redacted] "[redacted]" [redacted]"#
        );
        assert_eq!(redact(&text, &holding("ConfigMap", "hunter2\n")), text);
    }

    #[test]
    fn a_long_value_that_repeats_itself_is_hidden_whole() {
        let value = "marker".repeat(50_000);
        let text = format!("{value} or {}, and {}", STANDARD.encode(&value), &value[..12]);
        assert_eq!(
            redact(&text, &holding("Secret", &value)),
            "[redacted] or [redacted], and markermarker"
        );
    }

    #[test]
    fn a_replaced_value_is_hidden_too() {
        let (old, mut handler) =
            ("it's \"old\"", Handler::new(Kind::named("secrets"), Cause::Update, "u", ()));
        for field in [None, Some("data"), Some("data.key")] {
            handler.field = field.map(|path| path.parse().unwrap());
            let call =
                Call::new(0, &handler, &holding("Secret", "newer"), jiff::Timestamp::UNIX_EPOCH)
                    .changed_from(&holding("Secret", old));
            let text = Redactor::default().redact_call(&format!("Secret {old:?} newer"), &call);
            assert_eq!(text, r#"Secret "[redacted]" [redacted]"#);
        }
    }

    #[test]
    fn another_cluster_teaches_only_its_reader_and_only_so_much() {
        let operator = Redactor::default();
        let (reader, other) = (operator.for_object(), operator.for_object());
        let (text, widget) = ("correct horse battery", holding("Widget", ""));
        let secret = json!({ "data": { "key": STANDARD.encode(text) } });
        let crowd = json!({ "items": vec![&secret; REMOTE_VALUES + 1] });
        let long = json!({ "stringData": { "key": "x".repeat(REMOTE_BYTES + 1) } });
        for response in [crowd, long] {
            assert!(reader.learn_remote(response.to_string().as_bytes()).is_err());
            assert!(reader.is_unused());
        }
        let full = json!({ "items": vec![&secret; REMOTE_VALUES] });
        reader.learn_remote(full.to_string().as_bytes()).unwrap();
        assert_eq!(reader.redact(text, &widget), "[redacted]");
        assert_eq!(other.redact(text, &widget), text);
    }

    #[tokio::test]
    async fn a_short_value_is_hidden_only_for_the_object_that_read_it() {
        let operator = Redactor::default();
        let (reader, other) = (operator.for_object(), operator.for_object());
        let read = async {
            for secret in ["admin", "correct horse battery"].map(|value| holding("Secret", value)) {
                operator.learn(secret.json());
                Redactor::learn_in_call(|| secret.json().clone());
            }
        };
        reader.around(read).await;
        let (text, widget) = ("admin: correct horse battery", holding("Widget", ""));
        assert_eq!(reader.redact(text, &widget), "[redacted]: [redacted]");
        assert_eq!(other.redact(text, &widget), "admin: [redacted]");
    }
}
