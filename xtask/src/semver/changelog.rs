//! Which breaks the changelog gives an upgrade step for.

use std::{collections::BTreeSet, fs};

use anyhow::{Context as _, Result};

use super::revision::Revision;

const FILE: &str = "CHANGELOG.md";
const STEP: &str = "Upgrade:";

/// Everything in backticks in the new entries that have an upgrade step.
pub(super) struct Upgrades(BTreeSet<String>);

impl Upgrades {
    pub(super) fn since(revision: &Revision) -> Result<Self> {
        let had_one = !revision.files(&[FILE])?.is_empty();
        let old = if had_one { revision.read(FILE)? } else { String::new() };
        let new = fs::read_to_string(revision.root().join(FILE));
        Ok(Self::between(&old, &new.with_context(|| format!("cannot read {FILE}"))?))
    }

    fn between(old: &str, new: &str) -> Self {
        let (old, new) = (entries(old), entries(new));
        let has_step =
            |entry: &&String| entry.split_once(STEP).is_some_and(|(_, step)| !step.is_empty());
        let explained = new.difference(&old).filter(has_step);
        let names = explained.flat_map(|entry| entry.split('`').skip(1).step_by(2));
        Self(names.map(String::from).collect())
    }

    pub(super) fn name(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    /// Whether an entry names `item`: alone, under its crate, or under the facade.
    pub(super) fn name_item(&self, package: &str, item: &str) -> bool {
        let prefixes = [String::new(), package.replace('-', "_") + "::", "hearken::".into()];
        prefixes.iter().any(|prefix| self.name(&format!("{prefix}{item}")))
    }
}

/// What to do about a break that no entry covers.
pub(super) fn advice(name: &str) -> String {
    format!("undo that, or name `{name}` in a new entry of {FILE} that has \"{STEP} ...\"")
}

/// The items of the lists, each as one line, so that wrapping one anew does not make it new.
fn entries(changelog: &str) -> BTreeSet<String> {
    let mut entries = BTreeSet::new();
    let mut lines = changelog.lines().peekable();
    while let Some(line) = lines.next() {
        let Some(first) = line.strip_prefix("- ") else { continue };
        let mut words = Vec::from_iter(first.split_whitespace());
        while let Some(more) = lines.next_if(|line| line.is_empty() || line.starts_with(' ')) {
            words.extend(more.split_whitespace());
        }
        entries.insert(words.join(" "));
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "\
## Unreleased

- `Engine::old` takes a name. Upgrade: pass one.
";

    const NEW: &str = "\
# Changelog

Only an entry counts, and not `Prose`. Upgrade: never.

## Unreleased

- `Engine::bare` is gone.
- `Engine::survey` and `hearken_watch::Budget` are
  renamed.

  Upgrade: write `hearken::Store::get`.
- `Engine::blank` is gone. Upgrade:

## 0.2.0

- `Engine::old` takes a name.
  Upgrade: pass one.
";

    fn covered(package: &str, item: &str) -> bool {
        Upgrades::between(OLD, NEW).name_item(package, item)
    }

    #[test]
    fn an_item_may_be_named_alone_under_its_crate_or_under_the_facade() {
        assert!(covered("hearken-engine", "Engine::survey"));
        assert!(covered("hearken-watch", "Budget"));
        assert!(covered("hearken-engine", "Store::get"));
    }

    #[test]
    fn a_similar_name_covers_nothing() {
        assert!(!covered("hearken-supervisor", "Budget"));
        for item in ["Engine", "survey", "Engine::surveyed", "Handle::survey", "renamed"] {
            assert!(!covered("hearken-engine", item), "{item}");
        }
    }

    #[test]
    fn an_entry_needs_an_upgrade_step_of_its_own() {
        for item in ["Engine::bare", "Engine::blank", "Prose"] {
            assert!(!covered("hearken-engine", item), "{item}");
        }
    }

    #[test]
    fn an_entry_that_the_revision_had_covers_no_new_break() {
        assert!(!covered("hearken-engine", "Engine::old"));
        assert!(Upgrades::between("", NEW).name("Engine::old"));
    }
}
