use std::fmt;

use json_patch::{AddOperation, PatchOperation, ReplaceOperation, TestOperation};
use serde_json::Value;

use super::rebase::rebase;
use crate::Denial;

/// The changes that a mutating handler asks for. [`Review::edit`](crate::Review::edit) makes one
/// from an edit of the typed object.
///
/// On a deletion it is ignored. To replace a list item whole, use `json_patch`.
#[derive(Clone, Default)]
#[must_use = "a mutation does nothing unless the handler returns it"]
pub struct Mutation(Vec<Step>);

#[derive(Clone)]
enum Step {
    Edit { before: Value, after: Value },
    Merge(Value),
    Patch(Value),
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

    /// A JSON Patch: an array of operations. If it is malformed or does not apply, the request is
    /// denied.
    pub fn json_patch(patch: Value) -> Self {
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
                Step::Patch(patch) => json_patch::patch(&mut object, &operations(patch)?)?,
            }
        }
        if !object.is_object() {
            return Err(Denial::internal("the mutation does not leave a JSON object"));
        }
        Ok(object)
    }
}

/// serde's own messages quote values, which may be secrets, so these give only the place.
fn operations(patch: &Value) -> Result<Vec<PatchOperation>, Denial> {
    let all = patch.as_array().ok_or_else(|| Denial::internal("the JSON Patch is not an array"))?;
    let parse = |(index, operation)| {
        self::operation(operation).ok_or_else(|| {
            Denial::internal(format!(
                "operation {index} of the JSON Patch is malformed; check its op, path and value"
            ))
        })
    };
    all.iter().enumerate().map(parse).collect()
}

/// The value may be any JSON, so it is moved into the operation and not decoded.
fn operation(json: &Value) -> Option<PatchOperation> {
    let mut json = json.clone();
    let given = json.get_mut("value").map(Value::take);
    let mut operation = hearken_json::from_value(&json).ok()?;
    if let PatchOperation::Add(AddOperation { value, .. })
    | PatchOperation::Replace(ReplaceOperation { value, .. })
    | PatchOperation::Test(TestOperation { value, .. }) = &mut operation
    {
        *value = given?;
    }
    Some(operation)
}

/// Leaves out the values, which may be secrets.
impl fmt::Debug for Mutation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mutation").field("steps", &self.0.len()).finish()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;

    use crate::{Mutation, Review};

    #[test]
    fn the_diff_of_a_review_is_a_patch_from_old_to_new() {
        let (old, new) = (json!({ "data": { "a": "1" } }), json!({ "data": { "a": "2" } }));
        let diff = Review::<ConfigMap>::update(&old, &new).unwrap().diff();
        assert_eq!(diff, json!([{ "op": "replace", "path": "/data/a", "value": "2" }]));
        assert_eq!(Mutation::json_patch(diff).apply(&old), Ok(new));
    }

    #[test]
    fn a_patch_may_hold_a_key_that_serde_json_reserves() {
        let value = json!({ "$serde_json::private::RawValue": "1" });
        let patch = json!([{ "op": "add", "path": "/a", "value": value }]);
        assert_eq!(Mutation::json_patch(patch).apply(&json!({})), Ok(json!({ "a": value })));
    }

    #[test]
    fn a_malformed_patch_denies_without_quoting_it() {
        let fine = json!({ "op": "add", "path": "/a", "value": 1 });
        for (patch, cause) in [
            (json!("hunter2"), "not an array"),
            (json!([fine, { "op": "hunter2", "path": "/a" }]), "operation 1 "),
        ] {
            let denial = Mutation::json_patch(patch).apply(&json!({})).unwrap_err();
            assert_eq!(denial.code(), 500);
            assert!(denial.message().contains(cause) && !denial.message().contains("hunter2"));
        }
    }
}
