//! Walks the outer levels of JSON text, and leaves each value below them to serde_json.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{shape::Shape, text::string, tree::Tree};

/// The deepest that serde_json builds.
const MOST_LEVELS: usize = 127;

/// A place in JSON text. Each method that reads moves it past one value.
///
/// ```
/// use hearken_json::Reader;
///
/// let mut found = Vec::new();
/// Reader::whole(r#"{"a": [1, 2], "b": null}"#, |json| {
///     json.object(|key, value| value.skip().map(|text| found.push((key.name, text))))
/// })?;
/// assert_eq!(found, [("a".into(), "[1, 2]"), ("b".into(), "null")]);
/// # Ok::<(), hearken_json::Malformed>(())
/// ```
pub struct Reader<'a> {
    text: &'a str,
    at: usize,
    /// How many arrays and objects are open.
    depth: usize,
}

/// The key of an object's member.
#[non_exhaustive]
pub struct Key<'a> {
    /// As it is written, with its quotes.
    pub json: &'a str,
    /// What it says. For a key with half of a surrogate pair, that is its JSON.
    pub name: Cow<'a, str>,
}

/// A value that [`parse`](crate::parse) accepts in the place where it stands.
#[non_exhaustive]
pub struct Checked<'a> {
    /// As it is written.
    pub json: &'a str,
    /// If true, parsing it, sorting its keys and printing it would give the same text again.
    pub is_canonical: bool,
}

/// The text is not JSON, or not the JSON that was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed {
    offset: usize,
}

impl Malformed {
    /// The first byte of the part at fault, counted from 1.
    pub fn column(self) -> usize {
        self.offset + 1
    }
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it is not the expected JSON, from column {}", self.column())
    }
}

impl std::error::Error for Malformed {}

impl<'a> Reader<'a> {
    /// Has `read` read the one value that `text` holds.
    pub fn whole<T>(
        text: &'a str,
        read: impl FnOnce(&mut Self) -> Result<T, Malformed>,
    ) -> Result<T, Malformed> {
        let mut reader = Self::new(text);
        let value = read(&mut reader)?;
        if reader.peek().is_some() { Err(reader.fault()) } else { Ok(value) }
    }

    /// Stands at the start of `text`, which may go on with anything after the values that are read.
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, depth: 0 }
    }

    /// Whether the next value is an object.
    pub fn is_object(&mut self) -> bool {
        self.peek() == Some(b'{')
    }

    /// Whether the next value is `null`.
    pub fn is_null(&mut self) -> bool {
        self.peek() == Some(b'n')
    }

    /// Reads an object. `each` must read the value of each key that it is given.
    pub fn object(
        &mut self,
        mut each: impl FnMut(Key<'a>, &mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        self.parts(b'{', b'}', |reader| {
            if reader.peek() != Some(b'"') {
                return Err(reader.fault());
            }
            let json = reader.skip()?;
            reader.require(b':')?;
            each(Key { json, name: string(json).unwrap_or(json.into()) }, reader)
        })
    }

    /// Reads an array. `each` must read one element at each call.
    pub fn array(
        &mut self,
        each: impl FnMut(&mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        self.parts(b'[', b']', each)
    }

    /// Gives a value's text, and checks only its grammar. No nesting is too deep for this, no
    /// number too large, and no escape too odd.
    pub fn skip(&mut self) -> Result<&'a str, Malformed> {
        self.read().map(|(IgnoredAny, json)| json)
    }

    /// Gives a value's text, and makes sure that it can be parsed later.
    pub fn check(&mut self) -> Result<Checked<'a>, Malformed> {
        let start = self.fault();
        let (Shape { depth, length }, json) = self.read()?;
        let checked = Checked { json, is_canonical: length == Some(json.len()) };
        if self.depth + depth > MOST_LEVELS { Err(start) } else { Ok(checked) }
    }

    /// Builds a value, if [`parse`](crate::parse) accepts it in the place where it stands.
    pub fn parse(&mut self) -> Result<Value, Malformed> {
        let start = self.fault();
        let (Tree(value), _) = self.read()?;
        if self.depth + depth(&value) > MOST_LEVELS { Err(start) } else { Ok(value) }
    }

    fn read<T: Deserialize<'a>>(&mut self) -> Result<(T, &'a str), Malformed> {
        self.peek();
        let rest = &self.text[self.at..];
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        let value = values.next().and_then(Result::ok).ok_or(self.fault())?;
        self.at += values.byte_offset();
        Ok((value, &rest[..values.byte_offset()]))
    }

    fn parts(
        &mut self,
        open: u8,
        close: u8,
        mut each: impl FnMut(&mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        self.require(open)?;
        if self.eat(close) {
            return Ok(());
        }
        self.depth += 1;
        each(self)?;
        while self.eat(b',') {
            each(self)?;
        }
        self.depth -= 1;
        self.require(close)
    }

    /// The next byte after any white space.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.text.as_bytes().get(self.at) {
                Some(b' ' | b'\t' | b'\n' | b'\r') => self.at += 1,
                next => return next.copied(),
            }
        }
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn require(&mut self, byte: u8) -> Result<(), Malformed> {
        if self.eat(byte) { Ok(()) } else { Err(self.fault()) }
    }

    fn fault(&self) -> Malformed {
        Malformed { offset: self.at }
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// The text of each of an object's values, by its key. Of equal keys, the last one counts.
pub fn members(text: &str) -> Result<BTreeMap<Cow<'_, str>, &str>, Malformed> {
    let mut all = BTreeMap::new();
    Reader::whole(text, |json| {
        json.object(|key, value| value.skip().map(|value| _ = all.insert(key.name, value)))
    })?;
    Ok(all)
}

/// The text of each of an array's elements.
pub fn elements(text: &str) -> Result<Vec<&str>, Malformed> {
    let mut all = Vec::new();
    Reader::whole(text, |json| json.array(|item| item.skip().map(|item| all.push(item))))?;
    Ok(all)
}

#[cfg(test)]
#[path = "reader_tests.rs"]
mod tests;
