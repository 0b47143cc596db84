//! What comes from the cluster is read with hearken-json, and never with serde_json directly.
//!
//! Tests may use serde_json on their own data, which clippy's list of methods could not allow.

use super::source::Crate;

/// The reader itself, the test kit, and the vault, which reads a tenant's input through serde-value.
pub(super) const EXEMPT: &[&str] = &["hearken-json", "hearken-testkit", "hearken-vault"];

const READERS: [&str; 3] = ["Deserializer", "RawValue", "StreamDeserializer"];

pub(super) fn check(source: &Crate) -> Vec<String> {
    let mut problems = Vec::new();
    for (path, module) in &source.modules {
        for mention in &module.mentions {
            let external = source.resolve(path, mention).external;
            let named = external.as_ref().unwrap_or(&mention.path);
            if reads_json(&Vec::from_iter(named.iter().map(String::as_str))) {
                let place = module.at(mention.line);
                problems.push(format!("{place}: {mention} misreads some keys; use hearken_json"));
            }
        }
    }
    problems
}

fn reads_json(path: &[&str]) -> bool {
    match path {
        ["serde_json", "from_reader" | "from_slice" | "from_str" | "from_value"] => true,
        ["serde_json", rest @ ..] if rest.iter().any(|name| READERS.contains(name)) => true,
        // Hand-written `Deserialize` impls start from these two.
        ["Option" | "String", "deserialize"] => false,
        ["serde_path_to_error", ..] | [_, .., "deserialize"] => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::{super::fixture::problems, *};

    #[test]
    fn each_way_to_read_is_named_outside_tests() {
        let text = "use serde_json::{Value, json};
            use serde_json::value::RawValue;
            fn a() { serde_json::from_slice::<Value>(b); }
            fn b() { Value::deserialize(&tree); }
            fn c() { serde_json::Deserializer::from_str(text); }
            fn d() { K::deserialize(tree); }
            fn fine() { serde_json::to_value(hearken_json::from_str(text)); }
            #[cfg(test)] fn test() { serde_json::from_str(text); }";
        let found = problems(&[("lib.rs", text)], check);
        let lines = Vec::from_iter(found.iter().filter_map(|problem| problem.split(':').nth(1)));
        assert_eq!(lines, ["2", "3", "4", "5", "6"], "{found:#?}");
    }
}
