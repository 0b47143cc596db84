//! Brings the `Warning` headers of responses to the log, and to the object that caused them.

use std::collections::HashMap;

use http::{HeaderMap, header::WARNING};
use parking_lot::Mutex;

use super::{site::Site, subject::Subject};
use crate::model::{Version, outline};

/// Past this many different warnings, further ones still reach their objects but not the log.
const MOST_LOGGED: usize = 1024;
const TEXT_BYTES: usize = 1024;

/// Each warning that has been logged, and whether a read has had it. Such a one is about the API
/// and not about an object, as the notice of a deprecated version is.
#[derive(Default)]
pub(super) struct Warnings(Mutex<HashMap<String, bool>>);

impl Warnings {
    pub(super) fn hear(&self, headers: &HeaderMap, is_read: bool) {
        let values = headers.get_all(WARNING).into_iter();
        for text in values.flat_map(|value| texts(&String::from_utf8_lossy(value.as_bytes()))) {
            let reported = Subject::with(|Subject { site, object: raw, redactor }| {
                let object = Version::parse(raw.clone())
                    .map_or_else(|_| outline(&site.kind.served.resource, raw), |it| it.object);
                let text = redactor.redact(&text, &object);
                if !self.log_once(&text, is_read) {
                    let Site { runtime, key, .. } = &**site;
                    runtime.reporter.warned(site.about(&object), &text);
                    runtime.work.lock(|state| state.note_warning(key, text, runtime.clock.now()));
                }
            });
            if reported.is_none() {
                self.log_once(&text, is_read);
            }
        }
    }

    /// Says whether the warning is about the API.
    fn log_once(&self, text: &str, is_read: bool) -> bool {
        let (text, mut logged) = (&text[..text.floor_char_boundary(TEXT_BYTES)], self.0.lock());
        if logged.len() < MOST_LOGGED && !logged.contains_key(text) {
            tracing::warn!(warning = text, "the API server warns");
            logged.insert(text.to_owned(), false);
        }
        logged.get_mut(text).map_or(is_read, |is_general| {
            *is_general |= is_read;
            *is_general
        })
    }
}

/// The API server's warnings in one header, each of the form `299 - "text"`.
fn texts(header: &str) -> Vec<String> {
    let (mut texts, mut rest) = (Vec::new(), header);
    while let Some((head, quoted)) = rest.split_once('"') {
        let (mut text, mut chars) = (String::new(), quoted.chars());
        while let Some(char) = chars.next().filter(|char| *char != '"') {
            text.extend(if char == '\\' { chars.next() } else { Some(char) });
        }
        texts.extend(head.trim_start_matches([',', ' ']).starts_with("299 ").then_some(text));
        rest = chars.as_str();
    }
    texts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_may_hold_several_warnings_and_those_of_caches() {
        let header = r#"299 - "say \"a, b\" \\", 110 proxy "stale" "a date", 299 - "é"#;
        assert_eq!(texts(header), [r#"say "a, b" \"#, "é"]);
    }
}
