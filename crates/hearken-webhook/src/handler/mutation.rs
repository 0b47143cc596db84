use std::fmt;

use serde_json::Value;

use super::rebase::rebase;
use crate::Denial;

/// The changes that a mutating handler asks for. [`Review::edit`](crate::Review::edit) makes one
/// from an edit of the typed object.
#[derive(Clone, Default)]
#[must_use = "a mutation does nothing unless the handler returns it"]
pub struct Mutation(Vec<Step>);

#[derive(Clone)]
enum Step {
    Edit { before: Value, after: Value },
    Merge(Value),
    Patch(json_patch::Patch),
}

impl Mutation {
    /// Admits the object as it is.
    pub fn none() -> Self {
        Self::default()
    }

    /// A JSON merge patch: null removes a field, and a list is replaced whole.
    pub fn merge(patch: Value) -> Self {
        Self(vec![Step::Merge(patch)])
    }

    /// A JSON Patch. If it does not apply, the request is denied.
    pub fn json_patch(patch: json_patch::Patch) -> Self {
        Self(vec![Step::Patch(patch)])
    }

    pub(crate) fn edit(before: Value, after: Value) -> Self {
        Self(vec![Step::Edit { before, after }])
    }

    /// This, and then `next`.
    pub fn and(mut self, next: Self) -> Self {
        self.0.extend(next.0);
        self
    }

    pub(crate) fn apply(&self, raw: &Value) -> Result<Value, Denial> {
        let mut object = raw.clone();
        for step in &self.0 {
            match step {
                Step::Edit { before, after } => object = rebase(&object, before, after),
                Step::Merge(patch) => json_patch::merge(&mut object, patch),
                Step::Patch(patch) => json_patch::patch(&mut object, patch)?,
            }
        }
        if !object.is_object() {
            return Err(Denial::internal("the mutation does not leave a JSON object"));
        }
        Ok(object)
    }
}

/// Leaves out the values, which may be secrets.
impl fmt::Debug for Mutation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mutation").field("steps", &self.0.len()).finish()
    }
}
