//! Walks a document that holds secrets. serde's errors quote the value; these name only the field.

use serde_json::Value;

use crate::Error;

/// A value and its path. Null, absent and the empty string all mean "not set", as they do in Go.
#[derive(Clone)]
pub(super) struct Node<'a> {
    value: &'a Value,
    /// Ends where a child's name can follow.
    prefix: String,
}

impl<'a> Node<'a> {
    pub(super) fn root(value: &'a Value, title: &str) -> Self {
        Self { value, prefix: format!("{title}: ") }
    }

    pub(super) fn value(&self) -> &'a Value {
        self.value
    }

    pub(super) fn prefix(&self) -> &str {
        &self.prefix
    }

    pub(super) fn place(&self) -> &str {
        self.prefix.trim_end_matches(['.', ':', ' '])
    }

    pub(super) fn error(&self, problem: impl AsRef<str>) -> Error {
        Error::config(problem.as_ref()).at(self.place())
    }

    pub(super) fn is_set(&self) -> bool {
        !self.value.is_null() && self.value != ""
    }

    fn expected(&self, kind: &str) -> Error {
        let found = match self.value {
            Value::Null => "nothing",
            Value::Bool(_) => "a boolean",
            Value::Number(_) => "a number",
            Value::String(_) => "a string",
            Value::Array(_) => "a list",
            Value::Object(_) => "a mapping",
        };
        self.error(format!("expected {kind}, found {found}"))
    }

    pub(super) fn get(&self, key: &str) -> Result<Self, Error> {
        if !self.value.is_object() && !self.value.is_null() {
            return Err(self.expected("a mapping"));
        }
        Ok(Self { value: &self.value[key], prefix: format!("{}{key}.", self.prefix) })
    }

    pub(super) fn string(&self) -> Result<&'a str, Error> {
        match self.value {
            Value::Null => Ok(""),
            Value::String(text) => Ok(text),
            _ => Err(self.expected("a string")),
        }
    }

    pub(super) fn text(&self, key: &str) -> Result<Option<String>, Error> {
        Ok(Some(self.get(key)?.string()?).filter(|text| !text.is_empty()).map(str::to_owned))
    }

    pub(super) fn required(&self, key: &str) -> Result<String, Error> {
        let field = self.get(key)?;
        self.text(key)?.ok_or_else(|| field.error("is not set"))
    }

    pub(super) fn flag(&self, key: &str) -> Result<bool, Error> {
        let field = self.get(key)?;
        match field.value {
            Value::Null => Ok(false),
            Value::Bool(flag) => Ok(*flag),
            _ => Err(field.expected("true or false")),
        }
    }

    pub(super) fn items(&self) -> Result<Vec<Self>, Error> {
        let item = |(index, value)| Self { value, prefix: format!("{}[{index}].", self.place()) };
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok(items.iter().enumerate().map(item).collect()),
            _ => Err(self.expected("a list")),
        }
    }

    pub(super) fn strings(&self) -> Result<Vec<String>, Error> {
        self.items()?.iter().map(|item| item.string().map(str::to_owned)).collect()
    }

    pub(super) fn entries(&self) -> Result<Vec<(String, Self)>, Error> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Object(map) => map.keys().map(|key| Ok((key.clone(), self.get(key)?))).collect(),
            _ => Err(self.expected("a mapping")),
        }
    }
}
