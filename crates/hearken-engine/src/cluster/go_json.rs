//! JSON as Go writes it. The `test` of a JSON Patch compares strings and numbers with the stored
//! ones byte by byte, so `"a<b"` does not equal the server's `"a\u003cb"`.

use std::io::{self, Write};

use serde::Serialize as _;
use serde_json::{Serializer, Value, ser::Formatter};

pub(super) fn to_vec(value: &Value) -> serde_json::Result<Vec<u8>> {
    let mut text = Vec::new();
    value.serialize(&mut Serializer::with_formatter(&mut text, Go))?;
    Ok(text)
}

struct Go;

impl Formatter for Go {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        text.chars().try_for_each(|char| match char {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => write!(out, "\\u{:04x}", u32::from(char)),
            _ => write!(out, "{char}"),
        })
    }

    fn write_f64<W: ?Sized + Write>(&mut self, out: &mut W, number: f64) -> io::Result<()> {
        match number.abs() {
            1e21.. => write!(out, "{}", format!("{number:e}").replace('e', "e+")),
            0.0 | 1e-6.. => write!(out, "{number}"),
            _ => write!(out, "{number:e}"),
        }
    }
}
