//! Answers a ConversionReview.

use std::time::Duration;

use hearken_registry::Conversions;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

/// The API server asks about the same object every second, for as long as it cannot be listed.
const REPEAT_AFTER: Duration = Duration::from_secs(60);

pub(crate) struct Converter {
    kinds: Vec<Conversions>,
    /// The last failure in the log.
    logged: Mutex<Option<(String, Instant)>>,
}

impl Converter {
    pub(crate) fn new(kinds: &[Conversions]) -> Option<Self> {
        (!kinds.is_empty()).then(|| Self { kinds: kinds.into(), logged: Mutex::default() })
    }

    /// `None` if the body is no ConversionReview request.
    pub(crate) fn answer(&self, body: &[u8]) -> Option<Value> {
        let body = hearken_json::text(body);
        let review = hearken_json::members(&body).ok()?;
        let request = hearken_json::members(review.get("request")?).ok()?;
        let text = |json: Option<&&str>| Some(hearken_json::string(json?)?.into_owned());
        let (uid, desired) = (text(request.get("uid"))?, text(request.get("desiredAPIVersion"))?);
        let version = desired.rsplit_once('/')?.1;
        let objects = hearken_json::elements(request.get("objects")?).ok()?;

        let converted: Result<Vec<_>, _> = objects.iter().map(|it| self.one(it, version)).collect();
        let mut response = json!({ "uid": uid, "result": { "status": "Success" } });
        match converted {
            Ok(converted) => response["convertedObjects"] = converted.into(),
            Err(cause) => {
                self.log(&cause);
                response["result"] = json!({ "status": "Failure", "message": cause });
            }
        }
        let api_version = text(review.get("apiVersion"))?;
        let mut answer = json!({ "apiVersion": api_version, "kind": "ConversionReview" });
        answer["response"] = response;
        Some(answer)
    }

    fn one(&self, text: &str, version: &str) -> Result<Value, String> {
        let unreadable = || format!("cannot convert {}: its JSON cannot be read", name(text));
        let object = parse(text).ok_or_else(unreadable)?;
        let kind = self.kinds.iter().find(|kind| kind.is_for(&object));
        let unknown =
            || format!("cannot convert {}: this build does not know its kind", name(text));
        kind.ok_or_else(unknown)?.convert(&object, version).map_err(|error| error.to_string())
    }

    fn log(&self, cause: &str) {
        let mut logged = self.logged.lock();
        if logged.as_ref().is_none_or(|(last, at)| last != cause || at.elapsed() > REPEAT_AFTER) {
            *logged = Some((cause.to_owned(), Instant::now()));
            tracing::error!(cause, "a conversion failed");
        }
    }
}

/// Managed fields are left empty. They may be nested past the parser's limit, and the API server
/// puts them back itself.
fn parse(text: &str) -> Option<Value> {
    let mut object = Map::new();
    for (key, text) in hearken_json::members(text).ok()? {
        let value =
            if key == "metadata" { metadata(text)? } else { hearken_json::parse(text).ok()? };
        object.insert(key.into_owned(), value);
    }
    Some(object.into())
}

fn metadata(text: &str) -> Option<Value> {
    let fields = hearken_json::members(text).ok()?.into_iter().map(|(key, text)| {
        let value = hearken_json::parse(if key == "managedFields" { "[]" } else { text }).ok()?;
        Some((key.into_owned(), value))
    });
    fields.collect::<Option<Map<_, _>>>().map(Value::Object)
}

/// Whatever the rest of the object holds.
fn name(text: &str) -> String {
    let fields = hearken_json::members(text).unwrap_or_default();
    let metadata = fields.get("metadata").and_then(|text| metadata(text)).unwrap_or_default();
    let parts = ["namespace", "name"].into_iter().filter_map(|key| metadata[key].as_str());
    Vec::from_iter(parts).join("/").escape_debug().to_string()
}
