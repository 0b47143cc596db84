//! Takes a stored JSON object apart, one field at a time.

use std::{borrow::Cow, collections::BTreeMap};

use serde::de::DeserializeOwned;
use serde_json::Value;

/// What is wrong with stored text, without quoting it.
pub(super) struct Corrupt(pub(super) String);

pub(super) fn bad(key: &str) -> Corrupt {
    Corrupt(format!("its field {key:?} is missing or malformed"))
}

/// The fields that have not been taken yet.
pub(super) struct Fields<'a>(BTreeMap<Cow<'a, str>, &'a str>);

impl<'a> Fields<'a> {
    pub(super) fn of(text: &'a str) -> Result<Self, Corrupt> {
        hearken_json::members(text).map(Self).map_err(|fault| {
            Corrupt(format!("it is not a JSON object, from column {}", fault.column()))
        })
    }

    pub(super) fn text(&mut self, key: &str) -> Option<&'a str> {
        self.0.remove(key)
    }

    pub(super) fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, Corrupt> {
        self.text(key).map(|text| hearken_json::from_str(text).map_err(|_| bad(key))).transpose()
    }

    pub(super) fn require<T: DeserializeOwned>(&mut self, key: &str) -> Result<T, Corrupt> {
        self.take(key)?.ok_or_else(|| bad(key))
    }

    pub(super) fn or_default<T>(&mut self, key: &str) -> Result<T, Corrupt>
    where
        T: DeserializeOwned + Default,
    {
        self.take(key).map(Option::unwrap_or_default)
    }

    pub(super) fn rest<M: FromIterator<(String, Value)>>(self) -> Result<M, Corrupt> {
        let parsed = |(key, text): (Cow<'_, str>, _)| {
            let value = hearken_json::parse(text).map_err(|_| bad(&key))?;
            Ok((key.into_owned(), value))
        };
        self.0.into_iter().map(parsed).collect()
    }
}
