//! Splits a body into lines, copying only those that span chunks.

use std::mem;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct TooLong;

pub(super) struct Lines {
    partial: Vec<u8>,
    limit: usize,
}

impl Lines {
    pub(super) fn new(limit: usize) -> Self {
        Self { partial: Vec::new(), limit }
    }

    /// Passes on each line that `chunk` completes, without its newline.
    pub(super) fn feed(
        &mut self,
        mut chunk: &[u8],
        mut each: impl FnMut(&[u8]),
    ) -> Result<(), TooLong> {
        loop {
            let end = memchr::memchr(b'\n', chunk);
            let piece = &chunk[..end.unwrap_or(chunk.len())];
            if self.partial.len() + piece.len() > self.limit {
                return Err(TooLong);
            }
            let Some(end) = end else {
                self.partial.extend_from_slice(piece);
                return Ok(());
            };
            if self.partial.is_empty() {
                each(piece);
            } else {
                self.partial.extend_from_slice(piece);
                each(&mem::take(&mut self.partial));
            }
            chunk = &chunk[end + 1..];
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn chunk_boundaries_change_nothing(
            chunks in vec(vec(prop_oneof![1 => Just(b'\n'), 6 => any::<u8>()], 0..24), 0..12),
            limit in 0..48_usize,
        ) {
            let whole = chunks.concat();
            let pieces: Vec<&[u8]> = whole.split(|byte| *byte == b'\n').collect();
            let too_long = pieces.iter().position(|piece| piece.len() > limit);
            let expected = &pieces[..too_long.unwrap_or(pieces.len() - 1)];

            let (mut lines, mut found) = (Lines::new(limit), Vec::new());
            let outcome = chunks.iter().try_for_each(|chunk| lines.feed(chunk, |line| found.push(line.to_vec())));

            prop_assert_eq!(found, expected);
            prop_assert_eq!(outcome.is_err(), too_long.is_some());
            prop_assert!(lines.partial.len() <= limit);
        }
    }
}
