//! Keeps a Secret's data out of text about it.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use hearken_registry::Object;

/// Shorter values match ordinary words by chance, and hiding those would give them away.
const SHORTEST: usize = 4;

/// `text` without the values of `object`, if that is a Secret: plain, base64, or as Rust's `{:?}`
/// prints them. This catches a handler that quotes a value in an error, not one that reworks it.
pub(crate) fn redact(text: &str, object: &Object) -> String {
    let mut text = text.to_owned();
    if !object.is_secret() {
        return text;
    }
    let values =
        |key| object.json()[key].as_object().into_iter().flatten().filter_map(|(_, v)| v.as_str());
    let mut secrets = Vec::from_iter(values("stringData").map(str::to_owned));
    for encoded in values("data") {
        let bytes = STANDARD.decode(encoded).unwrap_or_default();
        let plain = String::from_utf8_lossy(&bytes);
        secrets.extend([
            encoded.to_owned(),
            format!("{bytes:?}"),
            plain.escape_debug().to_string(),
        ]);
        secrets.push(plain.trim().to_owned());
    }
    // Longest first, or hiding a short one could break up a long one that contains it.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    for secret in secrets.iter().filter(|secret| secret.len() >= SHORTEST) {
        text = text.replace(secret, "[redacted]");
    }
    text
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
}
