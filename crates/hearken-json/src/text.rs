//! Bytes and JSON strings as text.

use std::borrow::Cow;

/// A response as text, with U+FFFD for what is not UTF-8, as Go's clients read it.
///
/// The API server passes a `RawExtension` on as it was sent, whatever bytes its strings hold.
pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    // The lossy conversion alone gives the same, but takes as long as all the parsing after it.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

/// What a valid JSON value says, if it is a string without half of a surrogate pair.
pub fn string(json: &str) -> Option<Cow<'_, str>> {
    match json.strip_prefix('"')?.strip_suffix('"')? {
        plain if !plain.contains('\\') => Some(plain.into()),
        _ => serde_json::from_str::<String>(json).ok().map(Cow::Owned),
    }
}
