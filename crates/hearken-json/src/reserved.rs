//! Finds the keys that serde_json reserves in this build.

use std::sync::LazyLock;

use serde_json::Value;

use crate::{reader::Reader, text::string};

const PREFIX: &str = "$serde_json::private::";

/// Those of the features `raw_value` and `arbitrary_precision`.
pub(crate) const KEYS: [&str; 2] =
    ["$serde_json::private::RawValue", "$serde_json::private::Number"];

/// One crate cannot see another's features, but it can see what they do.
static RESERVED: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let is_plain = |key: &str| {
        serde_json::from_str::<Value>(&format!(r#"{{"{key}":"0"}}"#)).is_ok_and(|v| v.is_object())
    };
    KEYS.into_iter().filter(|key| !is_plain(key)).collect()
});

/// Where a reserved key is in some text.
pub(crate) struct Place {
    /// Just after the key's opening quote.
    pub(crate) key: usize,
    /// Just after the opening quote of its value, if that is a string.
    pub(crate) value: Option<usize>,
}

/// Each reserved key, up to where the text stops being JSON.
pub(crate) fn places(text: &str) -> Vec<Place> {
    let mut places = Vec::new();
    if RESERVED.is_empty() || !may_spell_one(text) {
        return places;
    }
    let offset = |rest: &str| text.len() - rest.len();
    let mut rest = text;
    while let Some(quote) = rest.find('"')
        && let Ok(json) = Reader::new(&rest[quote..]).skip()
    {
        let key = offset(rest) + quote + 1;
        rest = &rest[quote + json.len()..];
        if let Some(value) = rest.trim_ascii_start().strip_prefix(':')
            && string(json).is_some_and(|name| RESERVED.contains(&&*name))
        {
            places
                .push(Place { key, value: value.trim_ascii_start().strip_prefix('"').map(offset) });
        }
    }
    places
}

/// A quick test that nearly all text fails. Go escapes `<`, `>` and `&`, but nothing in the prefix.
fn may_spell_one(text: &str) -> bool {
    let is_in_prefix = |escape: &str| {
        let code = escape.strip_prefix("u00").and_then(|rest| rest.get(..2));
        code.and_then(|hex| u8::from_str_radix(hex, 16).ok())
            .is_some_and(|byte| PREFIX.as_bytes().contains(&byte))
    };
    text.contains(PREFIX) || text.split('\\').skip(1).any(is_in_prefix)
}

pub(crate) fn is_in(value: &Value) -> bool {
    match value {
        _ if RESERVED.is_empty() => false,
        Value::Array(items) => items.iter().any(is_in),
        Value::Object(fields) => {
            fields.iter().any(|(key, value)| RESERVED.contains(&&**key) || is_in(value))
        }
        _ => false,
    }
}
