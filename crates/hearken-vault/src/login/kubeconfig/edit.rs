//! Changes an auth provider's settings in a kubeconfig's text, and keeps its comments and layout.
//!
//! The YAML parser gives no way to edit, so this proposes edits of the text and lets the parser
//! judge them: one is taken only if the result reads as exactly the wanted document.

use serde_json::{Value, json};

use super::Settings;
use crate::{Error, login::decode};

/// Each try parses the file again.
const TRIES: usize = 32;

/// Fails if a setting to be changed no longer has its `old` value: somebody has logged in since.
pub(super) fn update_provider(
    text: &str,
    user: &str,
    old: &Settings,
    new: &Settings,
) -> Result<String, Error> {
    let changed = || Error::config("the user's entry has changed meanwhile");
    let (mut document, mut edited) = (decode::yaml(text)?, Some(text.to_owned()));
    let users = document["users"].as_array().ok_or_else(changed)?;
    let index = users.iter().position(|item| super::name_of(item) == user).ok_or_else(changed)?;
    let pointer = format!("/users/{index}/user/auth-provider/config");
    for (key, value) in new.iter().filter(|&(key, value)| old.get(key) != Some(value)) {
        let settings = document.pointer_mut(&pointer).and_then(Value::as_object_mut);
        let before = settings.ok_or_else(changed)?.insert(key.clone(), json!(value));
        let before = before.as_ref().map(|value| value.as_str().unwrap_or_default());
        if before != old.get(key).map(String::as_str) {
            return Err(changed());
        }
        edited = edited.and_then(|text| {
            let is_right = |text: &String| decode::yaml(text).is_ok_and(|read| read == document);
            match before {
                None => insertions(&text, key, value).take(TRIES).find(is_right),
                Some("") => fillings(&text, key, value).take(TRIES).find(is_right),
                Some(before) => replacements(&text, before, value).take(TRIES).find(is_right),
            }
        });
    }
    // A value behind an alias, or folded over lines. kubectl always writes the whole file anew.
    let anew = || serde_saphyr::to_string(&document).map_err(|_| Error::config("is not YAML"));
    edited.map_or_else(anew, Ok)
}

/// Panics if saving new tokens would change anything else in the document.
#[cfg(fuzzing)]
pub(super) fn assert_only_tokens_change(text: &str, user: &str, old: &Settings) {
    let mut new = old.clone();
    new.extend(["id-token", "refresh-token"].map(|key| (key.to_owned(), format!("new {key}"))));
    let (Ok(mut wanted), Ok(edited)) = (decode::yaml(text), update_provider(text, user, old, &new))
    else {
        return;
    };
    let users = wanted["users"].as_array_mut().into_iter().flatten();
    for item in users.filter(|item| super::name_of(item) == user) {
        for key in ["id-token", "refresh-token"] {
            item["user"]["auth-provider"]["config"][key] = json!(new[key]);
        }
    }
    assert_eq!(decode::yaml(&edited).ok(), Some(wanted), "{edited}");
}

fn splice(text: &str, from: usize, to: usize, with: &str) -> String {
    [&text[..from], with, &text[to..]].concat()
}

fn replacements(text: &str, old: &str, new: &str) -> impl Iterator<Item = String> {
    text.match_indices(old).flat_map(move |(at, _)| {
        [new.to_owned(), json!(new).to_string()].map(|new| splice(text, at, at + old.len(), &new))
    })
}

/// For a value that is empty: `""`, `''`, `null` or nothing at all.
fn fillings(text: &str, key: &str, new: &str) -> impl Iterator<Item = String> {
    text.match_indices(key).filter_map(move |(at, _)| {
        let from = at + text[at..].find(':')? + 1;
        let to = from + text[from..].find(['\r', '\n', ',', '}', '#'])?;
        let to = from + text[from..to].trim_end().len();
        Some(splice(text, from, to, &format!(" {}", json!(new))))
    })
}

/// Before `client-id`, which every provider that refreshes has: on a line of its own, or in braces.
fn insertions(text: &str, key: &str, new: &str) -> impl Iterator<Item = String> {
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    text.match_indices("client-id").flat_map(move |(at, _)| {
        let before = text[..at].trim_end_matches(['"', '\'']);
        let indent = before.rsplit('\n').next().unwrap_or_default();
        let (quoted, new) = (json!(key), json!(new));
        [format!("{key}: {new}{newline}{indent}"), format!("{quoted}: {new}, ")]
            .map(|entry| splice(text, before.len(), before.len(), &entry))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update(text: &str, before: Option<&str>, value: &str) -> Result<String, Error> {
        let settings = |value: Option<&str>| value.map(|it| ("id-token".into(), it.into()));
        let [old, new] = [before, Some(value)].map(|it| settings(it).into_iter().collect());
        update_provider(text, "me", &old, &new)
    }

    fn block(entry: &str) -> String {
        format!(
            "# old, as is the client-id\nusers:\n- name: other\n  user: {{token: old}}\n- name: me\n  \
             user:\n    auth-provider:\n      config:\n        {entry}client-id: x # mine\n---\nmore\n"
        )
    }

    #[test]
    fn nothing_but_the_value_changes() {
        for (from, before, value, to) in [
            ("id-token: old", Some("old"), "new", "id-token: new"),
            ("id-token: 'old' # note", Some("old"), "new", "id-token: 'new' # note"),
            ("id-token: old", Some("old"), "123", "id-token: \"123\""),
            ("id-token: old", Some("old"), "a\nb: c", "id-token: \"a\\nb: c\""),
            ("id-token: '' # note", Some(""), "new", "id-token: \"new\" # note"),
            ("id-token:", Some(""), "new", "id-token: \"new\""),
            ("a: b", None, "new", "a: b\n        id-token: \"new\""),
        ] {
            for newline in ["\n", "\r\n"] {
                let [from, to] =
                    [from, to].map(|it| block(&format!("{it}\n        ")).replace('\n', newline));
                assert_eq!(update(&from, before, value).unwrap(), to);
            }
        }
    }

    #[test]
    fn json_stays_json() {
        let with =
            |config| json!({ "users": [{ "name": "me", "user": { "auth-provider": config } }] });
        let text = format!("{:#}", with(json!({ "config": { "client-id": "x" } })));
        let edited: Value = serde_json::from_str(&update(&text, None, "new").unwrap()).unwrap();
        assert_eq!(edited, with(json!({ "config": { "client-id": "x", "id-token": "new" } })));
    }

    #[test]
    fn a_value_behind_an_alias_changes_for_this_user_alone() {
        let text = block("id-token: *shared\n        ").replace("token: old", "token: &shared old");
        let edited = decode::yaml(&update(&text, Some("old"), "new").unwrap()).unwrap();
        assert_eq!(edited, decode::yaml(&block("id-token: new\n        ")).unwrap());
    }

    #[test]
    fn a_newer_login_is_not_overwritten() {
        let error = update(&block("id-token: newer\n        "), Some("old"), "new").unwrap_err();
        assert!(error.to_string().contains("changed meanwhile"));
    }
}
