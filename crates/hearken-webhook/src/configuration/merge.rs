//! Puts our definition into a webhook's entry, and keeps what others have put there. No I/O.
//!
//! AKS, for one, adds expressions to every `namespaceSelector`. Server-side apply cannot share a
//! selector, which is atomic. So an annotation records the items that we wrote, by their digests.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

const SELECTORS: [&str; 2] = ["namespaceSelector", "objectSelector"];
const EXPRESSIONS: &str = "matchExpressions";
const CONDITIONS: &str = "matchConditions";

/// The items that we wrote to the lists that others may add to.
pub(super) struct Written(BTreeSet<String>);

impl Written {
    pub(super) fn of(entries: &[Value]) -> Self {
        let mut digests = BTreeSet::new();
        for entry in entries {
            let selectors = SELECTORS.map(|field| (field, &entry[field][EXPRESSIONS]));
            for (field, list) in selectors.into_iter().chain([(CONDITIONS, &entry[CONDITIONS])]) {
                digests.extend(items(list).iter().map(|item| fingerprint(entry, field, item)));
            }
        }
        Self(digests)
    }

    /// The annotation. It begins with the revision that it describes.
    pub(super) fn text(&self, revision: &str) -> String {
        self.0.iter().fold(revision.to_owned(), |text, digest| text + " " + digest)
    }

    /// `None` if `revision` was written by a release that kept no record, and took everything.
    pub(super) fn parse(text: &str, revision: &str) -> Option<Self> {
        let mut words = text.split(' ');
        (words.next()? == revision).then(|| Self(words.map(str::to_owned).collect()))
    }

    /// The `live` entry with all that `wanted` sets, and without what we no longer set.
    pub(super) fn merge(&self, wanted: &Value, live: &Value) -> Value {
        let mut entry = live.clone();
        for (field, value) in wanted.as_object().into_iter().flatten() {
            if !SELECTORS.contains(&field.as_str()) && field != CONDITIONS {
                entry[field] = value.clone();
            }
        }
        for field in SELECTORS {
            let is_ours = |item: &Value| self.0.contains(&fingerprint(live, field, item));
            merge_list(&mut entry[field], EXPRESSIONS, &wanted[field], "key", is_ours);
        }
        let is_ours = |item: &Value| self.0.contains(&fingerprint(live, CONDITIONS, item));
        merge_list(&mut entry, CONDITIONS, wanted, "name", is_ours);
        entry
    }
}

/// Items keep their places, so that it does not matter where others put theirs.
fn merge_list(
    holder: &mut Value,
    list: &str,
    wanted: &Value,
    key: &str,
    is_ours: impl Fn(&Value) -> bool,
) {
    let (wanted, mut merged) = (items(&wanted[list]), items(&holder[list]).to_vec());
    let missing = Vec::from_iter(wanted.iter().filter(|item| !merged.contains(item)).cloned());
    // An item of ours that somebody has edited would otherwise pass for theirs.
    let is_edited = |item: &Value| missing.iter().any(|ours| ours[key] == item[key]);
    merged.retain(|item| wanted.contains(item) || !(is_ours(item) || is_edited(item)));
    merged.extend(missing);
    // The API server omits an empty list.
    if !merged.is_empty() {
        holder[list] = merged.into();
    } else if let Some(holder) = holder.as_object_mut() {
        holder.remove(list);
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn fingerprint(entry: &Value, field: &str, item: &Value) -> String {
    let parts = ["key", "operator", "values", "name", "expression"].map(|part| &item[part]);
    digest(&json!([entry["name"], field, parts]))
}

pub(super) fn digest(value: &Value) -> String {
    Sha256::digest(value.to_string())[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}
