//! Reads the breaks out of what cargo-semver-checks prints. It has no output for machines.

use std::collections::BTreeSet;

/// The words that a finding may have before the item's path. The longer ones come first.
const KINDS: &[&str] = &[
    "trait associated type",
    "trait constant",
    "trait method",
    "trait type",
    "associated constant",
    "associated type",
    "proc macro",
    "enum",
    "Enum",
    "feature",
    "field",
    "function",
    "macro",
    "method",
    "mod",
    "static",
    "struct",
    "Struct",
    "supertrait",
    "trait",
    "type",
    "union",
    "Union",
    "variant",
];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Break {
    /// Its path within the crate, such as `Engine::start`, or the name of a Cargo feature.
    pub(super) item: String,
    /// The lint's title, such as "pub method removed or renamed".
    pub(super) what: String,
}

/// The failures in the standard output of a run on one package. Warnings are no breaks.
pub(super) fn breaks(package: &str, report: &str) -> BTreeSet<Break> {
    let mut found = BTreeSet::new();
    for failure in report.split("\n--- ").filter_map(|section| section.strip_prefix("failure ")) {
        let title = failure.lines().next().unwrap_or_default().trim_end_matches(" ---");
        let what = title.split_once(": ").map_or(title, |(_lint, what)| what);
        let findings = failure.lines().skip_while(|line| *line != "Failed in:");
        for finding in findings.filter_map(|line| line.strip_prefix("  ")) {
            found.insert(Break { item: item(package, finding), what: what.into() });
        }
    }
    found
}

fn item(package: &str, finding: &str) -> String {
    let after_kind = |kind: &&str| finding.strip_prefix(kind)?.strip_prefix(' ');
    let rest = KINDS.iter().find_map(after_kind).unwrap_or(finding);
    let words = Vec::from_iter(rest.split(' '));
    let path = match words[..] {
        [_, "of", "trait", owner, ..] if finding.starts_with("supertrait ") => owner.into(),
        [member, "of" | "in", "struct" | "trait" | "variant", owner, ..] => {
            format!("{owner}::{member}")
        }
        _ => words[0].to_owned(),
    };
    // The lints join the parts in several ways: `A::b`, `A:b`, `A.b` and `<A>::b`.
    let parts = path.split([':', '.', ',', '<', '>']).filter(|part| !part.is_empty());
    let path = Vec::from_iter(parts).join("::");
    let in_crate = path.strip_prefix(&(package.replace('-', "_") + "::"));
    in_crate.unwrap_or(&path).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPORT: &str = "
--- failure inherent_method_missing: pub method removed or renamed ---

Description:
A publicly-visible method or associated fn is no longer available under its prior name. It may have been renamed or removed entirely.
        ref: https://doc.rust-lang.org/cargo/reference/semver.html#item-remove
       impl: https://github.com/obi1kenobi/cargo-semver-checks/tree/v0.51.0/src/lints/inherent_method_missing.ron

Failed in:
  Engine::budget, previously in file /old/src/engine.rs:121
  Engine::budget, previously in file /old/src/engine.rs:121
  Handle::lost, previously in file /old/src/engine.rs:284

--- failure struct_missing: pub struct removed or renamed ---

Description:
A publicly-visible struct cannot be imported by its prior path. A `pub use` may have been removed, or the struct itself may have been renamed or removed entirely.
        ref: https://doc.rust-lang.org/cargo/reference/semver.html#item-remove
       impl: https://github.com/obi1kenobi/cargo-semver-checks/tree/v0.51.0/src/lints/struct_missing.ron

Failed in:
  struct hearken_engine::cause::Leave, previously in file /old/src/cause.rs:20

--- warning partial_ord_enum_variants_reordered: enum variants reordered in #[derive(PartialOrd)] enum ---

Failed in:
  EventLevel::Off moved from position 1 to 2, in /new/src/settings.rs:9
";

    #[test]
    fn each_failure_is_found_once_and_no_warning() {
        let found = breaks("hearken-engine", REPORT);
        let found = Vec::from_iter(found.iter().map(|it| (&*it.item, &*it.what)));
        let expected = [
            ("Engine::budget", "pub method removed or renamed"),
            ("Handle::lost", "pub method removed or renamed"),
            ("cause::Leave", "pub struct removed or renamed"),
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn every_way_to_word_a_finding_gives_the_items_path() {
        for (finding, path) in [
            ("field workers of struct Settings, previously in file a.rs:1", "Settings::workers"),
            ("field Settings.workers in a.rs:1", "Settings::workers"),
            ("field id of variant RunError::Startup in a.rs:1", "RunError::Startup::id"),
            ("variant Cause:Index in a.rs:1", "Cause::Index"),
            ("variant Cause::Index, previously in file a.rs:1", "Cause::Index"),
            ("method field of trait Storage, previously in file a.rs:1", "Storage::field"),
            ("method save in trait a_b::Storage in a.rs:1", "Storage::save"),
            ("trait method a_b::Storage::save in file a.rs:1", "Storage::save"),
            ("trait method <a_b::Storage>::save in file a.rs:1", "Storage::save"),
            ("trait a_b::Storage gained Debug in file a.rs:1", "Storage"),
            ("supertrait core::marker::Send of trait Storage in file a.rs:1", "Storage"),
            ("a_b::Call::new takes 1 parameters in a.rs:1, but now takes 2", "Call::new"),
            ("type Handle is no longer UnwindSafe, in a.rs:1", "Handle"),
            ("Struct Live (0 -> 1 required generic types) in a.rs:1", "Live"),
            ("function a_b::rules, previously in file a.rs:1", "rules"),
            ("feature web-hook in the package's Cargo.toml", "web-hook"),
            ("MAX_SHARDS in file a.rs:1", "MAX_SHARDS"),
        ] {
            assert_eq!(item("a-b", finding), path, "{finding}");
        }
    }
}
