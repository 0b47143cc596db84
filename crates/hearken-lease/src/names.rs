//! The names and the label of an operator's Leases.

use crate::hash::hash;

pub(crate) const LABEL: &str = "hearken-operator";
const SHARD: &str = "-shard-";
const MEMBER: &str = "-member-";
/// These three contain [`SHARD`], so they are no other operator's. They have no number, so releases
/// that do not know them pass them over.
const TAKE_OVER: &str = "-shard-takeover";
const STANDBY: &str = "-shard-standby";
const PAUSE: &str = "-shard-pause";

/// Which of an operator's Leases.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Shard(u32),
    Member(String),
    /// Its holder asks all others to stand by.
    TakeOver,
    /// Its holder tells a deaf leader that it hears more.
    Standby,
    /// Nobody holds it. It says whether the operator is paused.
    Pause,
}

impl Key {
    pub(crate) fn member(identity: &str) -> Self {
        Self::Member(format!("{:016x}", hash(&[identity])))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Names {
    /// Valid both as a label value and as the start of a name.
    pub(crate) stem: String,
}

impl Names {
    pub(crate) fn new(operator: &str) -> Self {
        let ambiguous = operator.contains(SHARD) || operator.contains(MEMBER);
        if operator.len() <= 63 && operator.split('.').all(is_dns_label) && !ambiguous {
            return Self { stem: operator.to_owned() };
        }
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        let readable: String = operator.chars().take(46).map(plain).collect();
        let stem = format!("{readable}-{:016x}", hash(&[operator]));
        Self { stem: stem.trim_start_matches('-').to_owned() }
    }

    pub(crate) fn selector(&self) -> String {
        format!("{LABEL}={}", self.stem)
    }

    pub(crate) fn of(&self, key: &Key) -> String {
        match key {
            Key::Shard(0) => self.stem.clone(),
            Key::Shard(shard) => format!("{}{SHARD}{shard}", self.stem),
            Key::Member(id) => format!("{}{MEMBER}{id}", self.stem),
            Key::TakeOver => format!("{}{TAKE_OVER}", self.stem),
            Key::Standby => format!("{}{STANDBY}", self.stem),
            Key::Pause => format!("{}{PAUSE}", self.stem),
        }
    }

    pub(crate) fn key(&self, name: &str) -> Option<Key> {
        let rest = name.strip_prefix(&self.stem)?;
        let key = match rest.strip_prefix(MEMBER) {
            Some(id) => Key::Member(id.to_owned()),
            None if rest.is_empty() => Key::Shard(0),
            None if rest == TAKE_OVER => Key::TakeOver,
            None if rest == STANDBY => Key::Standby,
            None if rest == PAUSE => Key::Pause,
            None => Key::Shard(rest.strip_prefix(SHARD)?.parse().ok()?),
        };
        // "-shard-01" is not shard 1.
        (self.of(&key) == name).then_some(key)
    }
}

pub(crate) fn host() -> Option<String> {
    Some(hostname::get().ok()?.to_string_lossy().into_owned())
}

pub(crate) fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && !text.starts_with('-')
        && !text.ends_with('-')
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn plain_operators_give_plain_names() {
        let names = Names::new("widgets.example.com");
        assert_eq!(names.of(&Key::Shard(0)), "widgets.example.com");
        assert_eq!(names.of(&Key::Shard(7)), "widgets.example.com-shard-7");
        assert_eq!(names.key("widgets.example.com-shard-07"), None);
    }

    #[test]
    fn any_operator_gives_valid_names_of_its_own() {
        let long = ["a".repeat(63), "a".repeat(64), "a.".repeat(126) + "a", "a.".repeat(126) + "b"];
        let odd = ["a", "A", "a-shard-1", "a-shard-takeover", "a..b", "-", "日本", "a,b=c", "a/b"]
            .map(String::from);
        let mut taken = BTreeSet::new();
        for operator in long.iter().chain(&odd) {
            let names = Names::new(operator);
            assert!(names.stem.len() <= 63 && names.stem.split('.').all(is_dns_label), "{names:?}");
            for key in [
                Key::Shard(0),
                Key::Shard(1),
                Key::member("Pod_1"),
                Key::TakeOver,
                Key::Standby,
                Key::Pause,
            ] {
                assert_eq!(names.key(&names.of(&key)).as_ref(), Some(&key));
                assert!(taken.insert(names.of(&key)), "{operator}");
            }
        }
    }
}
