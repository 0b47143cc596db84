//! Keeps a Secret's data out of text about it.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use hearken_registry::{Call, Object};
use serde_json::Value;

/// Shorter values match ordinary words by chance, and hiding those would give them away.
const SHORTEST: usize = 4;

/// `text` without the values of `object`, if that is a Secret: plain, base64, or as Rust's `{:?}`
/// prints them. This catches a handler that quotes a value in an error, not one that reworks it.
pub(crate) fn redact(text: &str, object: &Object) -> String {
    hide(text, object, &Value::Null)
}

/// [`redact`], and also what the Secret held before the change that a call is about.
pub(crate) fn redact_call(text: &str, call: &Call) -> String {
    let old = call.object.is_secret().then(|| call.old().ok()?.known()).flatten();
    hide(text, &call.object, &old.unwrap_or_default())
}

/// `old` is a Secret, its `data`, or one value of that.
fn hide(text: &str, object: &Object, old: &Value) -> String {
    let mut text = text.to_owned();
    if !object.is_secret() {
        return text;
    }
    let old = if old.get("metadata").is_some() { &old["data"] } else { old };
    let mut secrets = Vec::from_iter(strings(&object.json()["stringData"]).map(str::to_owned));
    for encoded in strings(&object.json()["data"]).chain(strings(old)) {
        let bytes = STANDARD.decode(encoded).unwrap_or_default();
        let plain = String::from_utf8_lossy(&bytes);
        secrets.extend([encoded.to_owned(), format!("{bytes:?}"), plain.trim().to_owned()]);
        for quoted in [format!("{plain:?}"), format!("{:?}", plain.trim())] {
            secrets.push(quoted[1..quoted.len() - 1].to_owned());
        }
    }
    // Longest first, or hiding a short one could break up a long one that contains it.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    for secret in secrets.iter().filter(|secret| secret.len() >= SHORTEST) {
        text = text.replace(secret, "[redacted]");
    }
    text
}

/// A string, or the strings in a map.
fn strings(value: &Value) -> impl Iterator<Item = &str> {
    let values = value.as_object().into_iter().flat_map(|map| map.values());
    values.chain([value]).filter_map(Value::as_str)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secrets_values_are_hidden_in_every_usual_spelling() {
        let data = json!({ "key": STANDARD.encode("hunter2\n") });
        let object = |kind| Object::new(json!({ "apiVersion": "v1", "kind": kind, "data": data }));
        let text = format!("hunter2 aHVudGVyMgo= {:?} {:?}", "hunter2\n", b"hunter2\n");
        assert_eq!(
            redact(&text, &object("Secret")),
            r#"[redacted] [redacted] "[redacted]" [redacted]"#
        );
        assert_eq!(redact(&text, &object("ConfigMap")), text);
    }

    #[test]
    fn a_replaced_value_is_hidden_too() {
        use hearken_registry::{Cause, Handler, Kind};
        let secret = |value| {
            let data = json!({ "key": STANDARD.encode(value) });
            Object::new(json!({ "apiVersion": "v1", "kind": "Secret", "data": data }))
        };
        let (old, mut handler) =
            ("it's \"old\"", Handler::new(Kind::named("secrets"), Cause::Update, "u", ()));
        for field in [None, Some("data"), Some("data.key")] {
            handler.field = field.map(|path| path.parse().unwrap());
            let call = Call::new(0, &handler, &secret("newer"), jiff::Timestamp::UNIX_EPOCH);
            let text =
                redact_call(&format!("Secret {old:?} newer"), &call.changed_from(&secret(old)));
            assert_eq!(text, r#"Secret "[redacted]" [redacted]"#);
        }
    }
}
