//! Estimates the memory that JSON takes once it is decoded. Its length does not tell: three bytes,
//! `{},`, make a whole Pod.

/// kube copies a body before it decodes it, and the decoded strings are one more copy.
const BYTE: usize = 4;
/// The sizes of serde_json's value, of the smallest vector of those, and of a node of its maps.
const VALUE: usize = 32;
const LIST: usize = 128;
const MAP: usize = 512;
/// An object in a list may become a struct with room for every field, as a Pod or a container does.
const ITEM: usize = 2048;

/// Takes a text in pieces.
#[derive(Default)]
pub(super) struct Footprint {
    /// The last byte outside strings that was not white space.
    last: u8,
    in_string: bool,
    is_escaped: bool,
}

impl Footprint {
    /// What this piece adds.
    pub(super) fn add(&mut self, piece: &[u8]) -> usize {
        let mut size = piece.len() * BYTE;
        for &byte in piece {
            if self.in_string {
                self.in_string = self.is_escaped || byte != b'"';
                self.is_escaped = !self.is_escaped && byte == b'\\';
            } else if !byte.is_ascii_whitespace() {
                size += match (self.last, byte) {
                    (_, b',') => VALUE,
                    (_, b'[') => LIST,
                    (b'{', b'"') => MAP,
                    (b'[' | b',', b'{') => ITEM,
                    _ => 0,
                };
                (self.last, self.in_string) = (byte, byte == b'"');
            }
        }
        size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn structure_counts_wherever_the_text_is_cut_and_strings_have_none() {
        let text = br#"{"a": [ {}, {"b":"[{\",{\\"} ]}"#;
        let expected = text.len() * BYTE + MAP * 2 + LIST + ITEM * 2 + VALUE;
        for cut in 0..text.len() {
            let mut footprint = Footprint::default();
            assert_eq!(footprint.add(&text[..cut]) + footprint.add(&text[cut..]), expected);
        }
    }
}
