//! Puts a value through all of the parser's checks, without building it.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// How many arrays and maps the innermost part is in, itself included.
    pub(crate) depth: usize,
    /// The length of its canonical text, if its keys are in order and it has neither floats nor
    /// escapes. Text of that very length has no spaces either, and so is the canonical text.
    pub(crate) length: Option<usize>,
}

impl Shape {
    const MANY_SPELLINGS: Self = Self { depth: 0, length: None };
    /// The opening bracket. Each part then brings a comma, or the closing bracket.
    const OPEN: Self = Self { depth: 1, length: Some(1) };

    fn scalar(length: usize) -> Self {
        Self { depth: 0, length: Some(length) }
    }

    fn and(self, part: Self) -> Self {
        let length = self.length.zip(part.length).map(|(so_far, part)| so_far + part + 1);
        Self { depth: self.depth.max(part.depth + 1), length }
    }

    fn closed(self) -> Self {
        Self { length: self.length.map(|length| length.max("[]".len())), ..self }
    }
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_any(Measure)
    }
}

struct Measure;

impl<'de> Visitor<'de> for Measure {
    type Value = Shape;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Shape, E> {
        Ok(Shape::scalar("null".len()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Shape, E> {
        Ok(Shape::scalar(if value { "true" } else { "false" }.len()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Shape, E> {
        Ok(Shape::scalar(digits(value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Shape, E> {
        Ok(Shape::scalar(usize::from(value < 0) + digits(value.unsigned_abs())))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Shape, E> {
        Ok(Shape::MANY_SPELLINGS)
    }

    fn visit_borrowed_str<E>(self, value: &str) -> Result<Shape, E> {
        Ok(Shape::scalar(value.len() + 2))
    }

    fn visit_str<E>(self, _: &str) -> Result<Shape, E> {
        Ok(Shape::MANY_SPELLINGS)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Shape, A::Error> {
        let mut shape = Shape::OPEN;
        while let Some(item) = items.next_element()? {
            shape = shape.and(item);
        }
        Ok(shape.closed())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Shape, A::Error> {
        let (mut shape, mut last) = (Shape::OPEN, None);
        while let Some((Unescaped(key), mut value)) = map.next_entry::<_, Shape>()? {
            let in_order = key.filter(|_| key > last);
            value.length =
                in_order.zip(value.length).map(|(key, value)| key.len() + r#""":"#.len() + value);
            (shape, last) = (shape.and(value), key);
        }
        Ok(shape.closed())
    }
}

fn digits(value: u64) -> usize {
    1 + value.checked_ilog10().unwrap_or(0) as usize
}

/// A key, if it has no escapes.
struct Unescaped<'de>(Option<&'de str>);

impl<'de> Deserialize<'de> for Unescaped<'de> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_str(Borrow)
    }
}

struct Borrow;

impl<'de> Visitor<'de> for Borrow {
    type Value = Unescaped<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_borrowed_str<E>(self, key: &'de str) -> Result<Self::Value, E> {
        Ok(Unescaped(Some(key)))
    }

    fn visit_str<E>(self, _: &str) -> Result<Self::Value, E> {
        Ok(Unescaped(None))
    }
}
