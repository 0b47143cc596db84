//! Which of our own writes the stream still owes us.

use std::collections::VecDeque;

use crate::version::{is_decimal, precedes};

/// How many departed objects to remember. Forgetting one costs at worst a needless audit.
const DEPARTED: usize = 128;

/// A stream delivers in order, so the highest version written stands for all the others.
#[derive(Debug, Default)]
pub(crate) struct Echoes {
    seen: String,
    /// Empty when nothing is owed.
    owed: String,
    /// Objects that have left a selector. Writes to them, to release a finalizer say, have no echo.
    departed: VecDeque<Box<str>>,
}

impl Echoes {
    /// Returns whether this is the only echo owed, so that the stream must start to wait.
    pub(crate) fn expect(&mut self, uid: &str, version: &str) -> bool {
        let first = !self.is_owed();
        let newest = if first { &self.seen } else { &self.owed };
        if !precedes(newest, version) || self.departed.iter().any(|gone| **gone == *uid) {
            return false;
        }
        version.clone_into(&mut self.owed);
        first
    }

    pub(crate) fn reached(&mut self, cursor: &str) {
        cursor.clone_into(&mut self.seen);
        if !is_decimal(cursor) || !precedes(cursor, &self.owed) {
            self.owed.clear();
        }
    }

    pub(crate) fn departed(&mut self, uid: &str) {
        if self.departed.len() == DEPARTED {
            self.departed.pop_front();
        }
        self.departed.push_back(uid.into());
    }

    pub(crate) fn returned(&mut self, uid: &str) {
        self.departed.retain(|gone| **gone != *uid);
    }

    /// A consistent list is about to be read, and it will show every write made so far.
    pub(crate) fn forget(&mut self) {
        self.owed.clear();
    }

    pub(crate) fn is_owed(&self) -> bool {
        !self.owed.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_ahead_of_the_stream_is_owed() {
        let mut echoes = Echoes::default();
        echoes.reached("10");
        for seen_or_unordered in ["10", "9", "", "abc"] {
            assert!(!echoes.expect("u", seen_or_unordered));
            assert!(!echoes.is_owed());
        }
        assert!(echoes.expect("u", "12"));
        assert!(!echoes.expect("v", "14"), "the stream is already waiting");
        echoes.expect("w", "11");
        echoes.reached("13");
        assert!(echoes.is_owed());
        echoes.reached("15");
        assert!(!echoes.is_owed());
    }

    #[test]
    fn a_write_to_an_object_outside_the_selector_owes_nothing() {
        let mut echoes = Echoes::default();
        echoes.reached("10");
        echoes.departed("u");
        assert!(!echoes.expect("u", "11"));
        echoes.returned("u");
        assert!(echoes.expect("u", "12"));
    }
}
