//! What differs between two JSON values.

use serde_json::Value;

use crate::FieldPath;

/// One value that was added (no `old`), removed (no `new`) or changed.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Difference {
    /// Where, counted from the values that were compared.
    pub path: FieldPath,
    /// The value before.
    pub old: Option<Value>,
    /// The value after.
    pub new: Option<Value>,
}

/// Leaves the values out: they may be a Secret's.
impl std::fmt::Debug for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let verb = match (&self.old, &self.new) {
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        };
        write!(f, "{verb} {}", self.path)
    }
}

/// Compares maps key by key and everything else, lists included, whole.
pub fn diff(old: Option<&Value>, new: Option<&Value>) -> Vec<Difference> {
    let mut found = Vec::new();
    if old != new {
        descend(FieldPath::default(), old, new, &mut found);
    }
    found
}

fn descend(path: FieldPath, old: Option<&Value>, new: Option<&Value>, found: &mut Vec<Difference>) {
    let (Some(Value::Object(before)), Some(Value::Object(after))) = (old, new) else {
        return found.push(Difference { path, old: old.cloned(), new: new.cloned() });
    };
    for key in before.keys().chain(after.keys().filter(|key| !before.contains_key(*key))) {
        let (old, new) = (before.get(key), after.get(key));
        if old != new {
            descend(path.join(key), old, new, found);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn maps_are_entered_and_lists_are_not() {
        let old = json!({ "a": { "b": 1, "same": 0 }, "list": [1, 2], "x": "secret" });
        let new = json!({ "a": { "b": 2, "same": 0 }, "list": [1, 3], "y": {} });
        let found = diff(Some(&old), Some(&new));
        assert_eq!(format!("{found:?}"), "[changed a.b, changed list, removed x, added y]");
        assert_eq!((&found[0].old, &found[0].new), (&Some(json!(1)), &Some(json!(2))));
    }

    #[test]
    fn a_creation_is_one_addition_at_the_root() {
        let found = diff(None, Some(&json!({ "a": 1 })));
        assert!(matches!(&found[..], [only] if only.path.keys().is_empty() && only.old.is_none()));
        assert_eq!(diff(None, None), []);
    }
}
