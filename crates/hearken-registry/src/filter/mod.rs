//! Which objects a handler applies to.

mod field_selector;
mod server;

use std::{fmt, sync::Arc};

use serde::de::DeserializeOwned;
use serde_json::Value;

use self::field_selector::FieldTerm;
use crate::{DecodeError, FieldPath, Object, names};

type ValueTest = dyn Fn(Option<&Value>) -> bool + Send + Sync;
type ObjectTest = dyn Fn(&Object) -> Result<bool, DecodeError> + Send + Sync;

/// A condition on a label, an annotation or a field. A plain value converts to "equals".
#[derive(Clone)]
pub struct Match(Test);

#[derive(Clone)]
enum Test {
    Present,
    Absent,
    Equals(Value),
    Predicate(Arc<ValueTest>),
}

impl Match {
    /// There is a value.
    pub const PRESENT: Self = Self(Test::Present);
    /// There is no value.
    pub const ABSENT: Self = Self(Test::Absent);

    /// The predicate accepts the value, which is `None` when absent. It must not block.
    pub fn when(predicate: impl Fn(Option<&Value>) -> bool + Send + Sync + 'static) -> Self {
        Self(Test::Predicate(Arc::new(predicate)))
    }

    /// Applies the condition.
    pub fn accepts(&self, value: Option<&Value>) -> bool {
        let value = value.filter(|value| !value.is_null());
        match &self.0 {
            Test::Present => value.is_some(),
            Test::Absent => value.is_none(),
            Test::Equals(wanted) => value.unwrap_or(&Value::Null) == wanted,
            Test::Predicate(predicate) => predicate(value),
        }
    }
}

impl<T: Into<Value>> From<T> for Match {
    fn from(value: T) -> Self {
        Self(Test::Equals(value.into()))
    }
}

impl fmt::Debug for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Test::Present => f.write_str("be present"),
            Test::Absent => f.write_str("be absent"),
            Test::Equals(value) => write!(f, "equal {value}"),
            Test::Predicate(_) => f.write_str("satisfy its predicate"),
        }
    }
}

/// Conditions that must all hold. The empty filter accepts everything.
#[derive(Clone, Debug, Default)]
pub struct Filter(Vec<Condition>);

#[derive(Clone)]
enum Condition {
    Label(String, Match),
    Annotation(String, Match),
    Field(FieldPath, Match),
    Selected(FieldTerm),
    Closure(Arc<ObjectTest>),
}

impl Filter {
    /// Adds a condition on a label.
    pub fn label(&mut self, key: impl Into<String>, value: impl Into<Match>) -> &mut Self {
        self.and(Condition::Label(key.into(), value.into()))
    }

    /// Adds a condition on an annotation.
    pub fn annotation(&mut self, key: impl Into<String>, value: impl Into<Match>) -> &mut Self {
        self.and(Condition::Annotation(key.into(), value.into()))
    }

    /// Adds a condition on a field.
    pub fn field(&mut self, path: FieldPath, value: impl Into<Match>) -> &mut Self {
        self.and(Condition::Field(path, value.into()))
    }

    /// Adds the term `field=value` of a field selector. It compares text, as the server does.
    pub fn select_field(&mut self, field: FieldPath, value: impl Into<String>) -> &mut Self {
        self.and(Condition::Selected(FieldTerm { field, value: value.into(), negated: false }))
    }

    /// Adds the term `field!=value` of a field selector.
    pub fn select_field_not(&mut self, field: FieldPath, value: impl Into<String>) -> &mut Self {
        self.and(Condition::Selected(FieldTerm { field, value: value.into(), negated: true }))
    }

    /// Adds a closure over the decoded object. It must not block.
    pub fn when<K>(&mut self, test: impl Fn(&K) -> bool + Send + Sync + 'static) -> &mut Self
    where
        K: DeserializeOwned + Send + Sync + 'static,
    {
        self.and(Condition::Closure(Arc::new(move |object| Ok(test(&*object.decode::<K>()?)))))
    }

    fn and(&mut self, condition: Condition) -> &mut Self {
        // Closures go last, so that an object which the others reject is never decoded.
        let closures = self.0.iter().position(|c| matches!(c, Condition::Closure(_)));
        match (&condition, closures) {
            (Condition::Closure(_), _) | (_, None) => self.0.push(condition),
            (_, Some(first)) => self.0.insert(first, condition),
        }
        self
    }

    /// Whether every condition holds. Fails if a closure's type does not fit the object.
    pub fn accepts(&self, object: &Object) -> Result<bool, DecodeError> {
        Ok(self.first_unmet(object)?.is_none())
    }

    /// The first condition that does not hold, in words.
    pub fn objection(&self, object: &Object) -> Result<Option<String>, DecodeError> {
        Ok(self.first_unmet(object)?.map(|condition| format!("{condition:?}")))
    }

    /// Whether it has no condition.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether every condition holds, other than those on `field` or on a part of it.
    pub(crate) fn accepts_apart_from(&self, field: &FieldPath, object: &Object) -> bool {
        self.0.iter().all(|condition| match condition {
            Condition::Field(path, _) if path.keys().starts_with(field.keys()) => true,
            _ => condition.holds(object) == Ok(true),
        })
    }

    fn first_unmet(&self, object: &Object) -> Result<Option<&Condition>, DecodeError> {
        for condition in &self.0 {
            if !condition.holds(object)? {
                return Ok(Some(condition));
            }
        }
        Ok(None)
    }

    /// The fields that it has conditions on.
    pub(crate) fn fields(&self) -> impl Iterator<Item = &FieldPath> {
        self.0.iter().filter_map(|condition| match condition {
            Condition::Field(path, _) => Some(path),
            _ => None,
        })
    }

    pub(crate) fn mistakes(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(|condition| match condition {
            Condition::Label(key, Match(Test::Equals(value)))
            | Condition::Annotation(key, Match(Test::Equals(value)))
                if !value.is_string() =>
            {
                Some(format!("{key:?} can never equal {value}: give a string"))
            }
            Condition::Label(key, Match(Test::Equals(value))) => {
                names::check_label(key, value.as_str()).err()
            }
            Condition::Label(key, _) => names::check_label(key, None).err(),
            Condition::Annotation(key, _) if !names::is_qualified_name(&key.to_lowercase()) => {
                Some(format!("bad annotation key {key:?}"))
            }
            Condition::Selected(term) if term.text().is_none() => Some(format!(
                "a field selector cannot name {:?}: give a path such as \"spec.nodeName\"",
                term.field.to_string()
            )),
            _ => None,
        })
    }
}

impl Condition {
    fn holds(&self, object: &Object) -> Result<bool, DecodeError> {
        Ok(match self {
            Self::Label(key, test) => test.accepts(object.meta("labels").get(key)),
            Self::Annotation(key, test) => test.accepts(object.meta("annotations").get(key)),
            Self::Field(path, test) => test.accepts(object.field(path)),
            Self::Selected(term) => term.holds(object),
            Self::Closure(test) => test(object)?,
        })
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Label(key, test) => write!(f, "label {key:?} must {test:?}"),
            Self::Annotation(key, test) => write!(f, "annotation {key:?} must {test:?}"),
            Self::Field(path, test) => write!(f, "field {path} must {test:?}"),
            Self::Selected(term) => write!(f, "{term:?}"),
            Self::Closure(_) => f.write_str("its `when` closure must return true"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_unmet_condition_is_named_and_closures_come_last() {
        let object = Object::new(json!({ "metadata": { "labels": { "a": "1" } }, "n": 3 }));
        let mut filter = Filter::default();
        filter.label("a", "1").annotation("b", Match::ABSENT).field("n".parse().unwrap(), 3);
        assert_eq!(filter.objection(&object), Ok(None));

        filter.when(|_: &i64| true);
        assert!(filter.accepts(&object).is_err());
        filter.label("c", Match::PRESENT);
        assert_eq!(filter.objection(&object), Ok(Some("label \"c\" must be present".into())));
    }
}
