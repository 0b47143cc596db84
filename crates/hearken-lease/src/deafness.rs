//! What a replica cannot hear, and how two replicas compare in that.
//!
//! A replica is *deaf* while one of its `watch/` or `discovery/` checks fails. It hands its work to
//! one that fails none of those checks, or only some of them. If there is neither, nothing moves.
//!
//! With up to five watches, the work moves within 20 s. A call that hangs adds 15 s. With more
//! watches, replicas notice a fault later, and a fault that strikes them all can move the work
//! once. A replica that recovers takes its share of the shards again, but a former leader stays a
//! standby.
//!
//! Watches that only an object's owner runs, such as those on what a reconciler refers to, do not
//! count. A process with `--take-over` never hands over. Nor does a release that predates this
//! feature. With one shard, work is not handed to such a release either.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

/// Every renewal carries the names, so more than this many are stored as [`EVERYTHING`].
const MOST_NAMED: usize = 16;
const EVERYTHING: &str = "*";

/// The names of a replica's watches that do not work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Deafness(BTreeSet<String>);

impl Deafness {
    pub(crate) fn new(watches: impl IntoIterator<Item: Into<String>>) -> Self {
        let names = BTreeSet::from_iter(watches.into_iter().map(Into::into));
        Self(if names.len() > MOST_NAMED { [EVERYTHING.into()].into() } else { names })
    }

    pub(crate) fn is_none(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether this misses all that `other` does, and more. Work moves only then, so it gains by
    /// each move and cannot go round in a circle.
    pub(crate) fn is_worse_than(&self, other: &Self) -> bool {
        self != other && (self.0.contains(EVERYTHING) || self.0.is_superset(&other.0))
    }
}

impl fmt::Display for Deafness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(String::as_str)).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_missing_all_that_the_other_does_and_more_is_worse() {
        let of = |names: &str| Deafness::new(names.chars());
        let (many, others) = ("abcdefghijklmnopq", "ABCDEFGHIJKLMNOPQ");
        for (one, other, worse) in [
            ("a", "", true),
            ("ab", "a", true),
            ("a", "a", false),
            ("ab", "c", false),
            (many, "z", true),
            (many, others, false),
        ] {
            assert_eq!(of(one).is_worse_than(&of(other)), worse, "{one} and {other}");
            assert!(!of(other).is_worse_than(&of(one)), "{other} and {one}");
        }
    }
}
