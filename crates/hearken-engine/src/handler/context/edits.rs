//! The changes that a call can ask for to its own object.

use std::any::type_name;

use serde::Serialize;
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;

use super::Context;
use crate::model::{Edits, FinishedStep, Reach, Result};

/// Asks whoever drives a call to write its edits now, and then a finished step.
pub(crate) struct Flush {
    pub(crate) step: Option<FinishedStep>,
    pub(crate) done: oneshot::Sender<Result<()>>,
}

/// Whether a `T` is plain JSON, or a reference to it. Serde shows no difference between a `null`
/// that was asked for and a `None` that merely says nothing, so the type must.
fn is_json<T>() -> bool {
    let name = type_name::<T>().trim_start_matches('&').trim_start_matches("mut ");
    [type_name::<Value>(), type_name::<Map<String, Value>>()].contains(&name)
}

fn drop_nulls(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, field| !field.is_null());
        fields.values_mut().for_each(drop_nulls);
    }
}

impl Context {
    /// Writes to the object's status.
    ///
    /// A struct, or any other Rust value, replaces what this handler wrote before. Its `None`
    /// leaves alone a field that somebody else wrote. JSON, as from `json!`, is merged instead:
    /// maps key by key, and `null` removes a field whoever wrote it. Empty `conditions` are ignored.
    ///
    /// Like all edits, it is written when the call ends, whether or not the call succeeded, and
    /// never to another object that has taken the name. If the server refuses it, the call
    /// counts as failed.
    pub fn status<T: Serialize>(&self, status: T) {
        let reach = if is_json::<T>() { Reach::Status } else { Reach::WholeStatus };
        let patch = hearken_json::to_value(status).map(|mut status| {
            // A typed status has these by default, and they would erase what `condition` set.
            if let Value::Object(fields) = &mut status
                && fields.get("conditions").is_some_and(|all| all.is_null() || *all == json!([]))
            {
                fields.remove("conditions");
            }
            let mut patch = json!({ "status": status });
            if reach == Reach::WholeStatus {
                drop_nulls(&mut patch);
            }
            patch
        });
        self.merge(reach, patch);
    }

    /// Merges `result` into `status.<handler id>`. With kopf's storage, the id of a handler that
    /// follows a field ends in that field, as it does in kopf.
    pub fn result(&self, result: impl Serialize) {
        let (key, result) = (self.0.call.result_key(), hearken_json::to_value(result));
        self.merge(Reach::Status, result.map(|result| json!({ "status": { key: result } })));
    }

    /// Merges `patch` into the object. A change to its spec, labels or annotations is an update
    /// like any other.
    pub fn patch(&self, patch: impl Serialize) {
        self.merge(Reach::Object, hearken_json::to_value(patch));
    }

    /// Edits the object's JSON, for changes that a merge cannot express, such as adding to a
    /// list. `edit` may run several times, each on the newest version, so make it idempotent.
    pub fn edit(&self, edit: impl Fn(&mut Value) + Send + Sync + 'static) {
        self.push(Reach::Object, move |object| {
            edit(object);
            Ok(())
        });
    }

    /// Writes the edits made so far without waiting for the call to end, as a daemon must.
    ///
    /// # Errors
    /// They could not be written. Unless the server refused them, they stay pending.
    pub async fn flush(&self) -> Result<()> {
        self.request_flush(None).await
    }

    pub(super) async fn request_flush(&self, step: Option<FinishedStep>) -> Result<()> {
        let Some(flushes) = &self.0.flushes else { return Ok(()) };
        let (done, result) = oneshot::channel();
        // If this fails, `done` is dropped with it, which the next line reports.
        let _ended = flushes.send(Flush { step, done }).await;
        result
            .await
            .unwrap_or_else(|_| Err("the call that this context belongs to has ended".into()))
    }

    pub(crate) fn take_edits(&self) -> Edits {
        std::mem::take(&mut self.0.edits.lock())
    }

    /// Takes back edits that could not be written, ahead of any made since.
    pub(crate) fn restore_edits(&self, earlier: Edits) {
        let mut edits = self.0.edits.lock();
        let later = std::mem::replace(&mut *edits, earlier);
        edits.append(later);
    }

    pub(super) fn merge(&self, reach: Reach, patch: serde_json::Result<Value>) {
        self.push(reach, move |object| match &patch {
            Ok(patch @ Value::Object(_)) => {
                json_patch::merge(object, patch);
                Ok(())
            }
            Ok(_) => Err("a patch must be a JSON object".into()),
            Err(error) => Err(format!("cannot serialize the patch: {error}").into()),
        });
    }

    pub(crate) fn push(
        &self,
        reach: Reach,
        edit: impl Fn(&mut Value) -> Result<()> + Send + Sync + 'static,
    ) {
        self.0.edits.lock().push(reach, edit);
    }
}
