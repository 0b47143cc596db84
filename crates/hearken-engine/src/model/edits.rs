//! Changes that a handler wants made to its own object.

use std::{borrow::Cow, sync::Arc};

use hearken_registry::Object;
use serde_json::{Value, json};

use super::{Result, guard};

type Edit = dyn Fn(&mut Value) -> Result<()> + Send + Sync;

/// Edits are kept as functions, so that after a conflict they apply to the newer version.
#[derive(Clone, Default)]
pub(crate) struct Edits(Vec<(Reach, Arc<Edit>)>);

/// What an edit may read and change.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    Object,
    Status,
    /// All that the handler has to say in the status, in place of what it said before.
    WholeStatus,
    /// A part of the status that is set after all other edits, so that those do not undo it.
    Convention,
    /// The same, for the conditions that the engine derives.
    Derived,
    /// What the engine notes on the object for itself, which is news to no handler.
    Bookkeeping,
}

/// A step of a call, to be recorded after the edits so far.
pub(crate) struct FinishedStep {
    pub(crate) name: String,
    pub(crate) result: Value,
    /// The result holds a Secret's value, so it stays in memory.
    pub(crate) private: bool,
}

impl Edits {
    pub(crate) fn push(
        &mut self,
        reach: Reach,
        edit: impl Fn(&mut Value) -> Result<()> + Send + Sync + 'static,
    ) {
        self.append(Self(vec![(reach, Arc::new(edit))]));
    }

    pub(crate) fn append(&mut self, mut later: Self) {
        if later.has(Reach::WholeStatus) {
            self.0.retain(|(reach, _)| *reach != Reach::WholeStatus);
        }
        self.0.append(&mut later.0);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn has(&self, wanted: Reach) -> bool {
        self.0.iter().any(|(reach, _)| *reach == wanted)
    }

    /// Whether any of them is more than the derived conditions.
    pub(crate) fn has_users(&self) -> bool {
        self.0.iter().any(|(reach, _)| *reach != Reach::Derived)
    }

    /// Whether the whole status, if one was given, has this field.
    pub(crate) fn status_has(&self, field: &str) -> bool {
        let mut object = json!({});
        let mut whole = self.0.iter().filter(|(reach, _)| *reach == Reach::WholeStatus);
        whole.all(|(_, edit)| edit(&mut object).is_ok()) && object["status"].get(field).is_some()
    }

    /// As much of an object as the edits can reach.
    pub(crate) fn subject<'a>(&self, object: &'a Object) -> Cow<'a, Value> {
        match self.has(Reach::Object) || self.has(Reach::Bookkeeping) {
            true => Cow::Borrowed(object.json()),
            false => Cow::Owned(Value::from_iter([("status", object.head()["status"].clone())])),
        }
    }

    pub(crate) fn apply_to(&self, object: &mut Value) -> Result<()> {
        self.apply_news(object)?;
        self.apply_bookkeeping(object)
    }

    /// Applies all but the bookkeeping.
    pub(crate) fn apply_news(&self, object: &mut Value) -> Result<()> {
        self.apply(&[Reach::Object, Reach::Status, Reach::WholeStatus], object)?;
        self.apply(&[Reach::Convention, Reach::Derived], object)
    }

    pub(crate) fn apply_bookkeeping(&self, object: &mut Value) -> Result<()> {
        self.apply(&[Reach::Bookkeeping], object)
    }

    fn apply(&self, reaches: &[Reach], object: &mut Value) -> Result<()> {
        let mut edits = self.0.iter().filter(|(reach, _)| reaches.contains(reach));
        edits.try_for_each(|(_, edit)| guard(|| edit(object))?)
    }
}
