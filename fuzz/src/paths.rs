//! Field paths.

use hearken_registry::FieldPath;
use serde_json::{Value, json};

/// A path survives printing, whether it was parsed from the input or has its lines as keys.
pub fn paths(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let joined = text.splitn(8, '\n').fold(FieldPath::default(), |path, key| path.join(key));
    for path in text.parse().into_iter().chain([joined]) {
        assert_eq!(path.to_string().parse().as_ref(), Ok(&path));
        if path.keys().len() <= 8 {
            let tree =
                path.keys().iter().rfold(json!(1), |tree, key| Value::from_iter([(key, tree)]));
            assert_eq!(path.get(&tree), Some(&json!(1)));
        }
    }
}
