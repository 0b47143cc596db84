//! The `OTEL_*` variables, each of which is either read or warned of. No warning quotes a value,
//! since endpoints and headers may hold keys.

use std::{collections::BTreeMap, ffi::OsString, ops::RangeInclusive};

pub(crate) struct Variables {
    unread: BTreeMap<String, String>,
    pub(crate) warnings: Vec<String>,
}

impl Variables {
    /// One that is empty counts as not set.
    pub(crate) fn new(environment: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let text = |text: OsString| text.to_string_lossy().trim().to_owned();
        let all = environment.into_iter().map(|(name, value)| (text(name), text(value)));
        let ours = all.filter(|(name, value)| name.starts_with("OTEL_") && !value.is_empty());
        Self { unread: ours.collect(), warnings: Vec::new() }
    }

    /// Takes all of `names`, and gives what `parse` makes of the first name and value that it accepts.
    pub(crate) fn first<T>(
        &mut self,
        names: &[impl AsRef<str>],
        expected: &str,
        parse: impl Fn(&str, &str) -> Option<T>,
    ) -> Option<T> {
        let mut found = None;
        for name in names.iter().map(AsRef::as_ref) {
            if let Some(value) = self.unread.remove(name).filter(|_| found.is_none()) {
                found = parse(name, &value);
                if found.is_none() {
                    self.warnings.push(format!("{name} is ignored: it must be {expected}"));
                }
            }
        }
        found
    }

    /// One of these words, in either case.
    pub(crate) fn choice<T: Clone>(
        &mut self,
        names: &[impl AsRef<str>],
        choices: &[(&str, T)],
    ) -> Option<T> {
        let words = Vec::from_iter(choices.iter().map(|(word, _)| *word)).join(" or ");
        self.first(names, &words, |_, value| {
            let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value));
            chosen.map(|(_, choice)| choice.clone())
        })
    }

    pub(crate) fn number(
        &mut self,
        names: &[impl AsRef<str>],
        range: RangeInclusive<u32>,
    ) -> Option<u32> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.first(names, &expected, |_, value| value.parse().ok().filter(|it| range.contains(it)))
    }

    /// Whether a list has the `wanted` word. Of the others, only the `harmless` get no warning.
    pub(crate) fn lists(&mut self, name: &str, wanted: &str, harmless: &[&str]) -> Option<bool> {
        let list = self.unread.remove(name)?.to_lowercase();
        let words = || list.split(',').map(str::trim);
        if words().any(|word| word != wanted && !harmless.contains(&word)) {
            self.warnings.push(format!("of what {name} lists, only {wanted} is supported"));
        }
        Some(words().any(|word| word == wanted))
    }

    /// Warns, with this reason, of all that have not been read.
    pub(crate) fn ignore_rest(&mut self, reason: &str) {
        // These turn off what is not there anyway.
        self.unread.retain(|name, value| {
            !(name.ends_with("_EXPORTER") && value.eq_ignore_ascii_case("none"))
        });
        let names = Vec::from_iter(std::mem::take(&mut self.unread).into_keys()).join(", ");
        if !names.is_empty() {
            self.warnings.push(format!("these variables are ignored, {reason}: {names}"));
        }
    }
}

/// The pairs of `a=1,b=2`, still percent-encoded.
pub(crate) fn pairs(list: &str) -> Option<Vec<(&str, &str)>> {
    let entries = list.split(',').filter(|entry| !entry.trim().is_empty());
    let split = entries.map(|entry| {
        let (key, value) = entry.split_once('=')?;
        Some((key.trim(), value.trim())).filter(|(key, _)| !key.is_empty())
    });
    split.collect()
}
