//! Changes that a handler wants made to its own object.

use std::{borrow::Cow, sync::Arc};

use hearken_registry::Object;
use serde::Serialize;
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;

use crate::{Context, Result, error::guard};

type Edit = dyn Fn(&mut Value) -> Result<()> + Send + Sync;

/// Edits are kept as functions, so that after a conflict they apply to the newer version.
#[derive(Clone, Default)]
pub(crate) struct Edits(Vec<(Reach, Arc<Edit>)>);

/// What an edit may read and change.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    Object,
    Status,
    /// A part of the status that is set after all other edits, so that a whole typed status does
    /// not undo it.
    Convention,
}

impl Edits {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// As much of an object as the edits can reach.
    pub(crate) fn subject<'a>(&self, object: &'a Object) -> Cow<'a, Value> {
        match self.0.iter().any(|(reach, _)| *reach == Reach::Object) {
            true => Cow::Borrowed(object.json()),
            false => Cow::Owned(json!({ "status": object.head()["status"] })),
        }
    }

    pub(crate) fn applied_to(&self, object: &Value) -> Result<Value> {
        let mut edited = object.clone();
        for last in [false, true] {
            let mut edits =
                self.0.iter().filter(|(reach, _)| (*reach == Reach::Convention) == last);
            edits.try_for_each(|(_, edit)| guard(|| edit(&mut edited))?)?;
        }
        Ok(edited)
    }

    /// Puts edits that could not be written back, ahead of any made since.
    pub(crate) fn restore(&mut self, mut earlier: Self) {
        earlier.0.append(&mut self.0);
        *self = earlier;
    }
}

/// Asks whoever drives a call to write its edits now, and then a finished step.
pub(crate) struct Flush {
    pub(crate) step: Option<(String, Value)>,
    pub(crate) done: oneshot::Sender<Result<()>>,
}

impl Context {
    /// Merges `status` into the object's status: maps key by key, and `null` removes. So a
    /// struct's `None` removes its field, unless serde skips it. Empty `conditions` are ignored.
    ///
    /// Like all edits, it is written when the call ends, whether or not the call succeeded, and
    /// never to another object that has taken the name. If the server refuses it, the call
    /// counts as failed.
    pub fn status(&self, status: impl Serialize) {
        self.merge(
            Reach::Status,
            serde_json::to_value(status).map(|mut status| {
                // A typed status has these by default, and they would erase what `condition` set.
                if let Value::Object(fields) = &mut status
                    && fields
                        .get("conditions")
                        .is_some_and(|all| all.is_null() || *all == json!([]))
                {
                    fields.remove("conditions");
                }
                Map::from_iter([("status".to_owned(), status)]).into()
            }),
        );
    }

    /// Merges `result` into `status.<handler id>`. With kopf's storage, the id of a handler that
    /// follows a field ends in that field, as it does in kopf.
    pub fn result(&self, result: impl Serialize) {
        let (key, result) = (self.0.call.result_key(), serde_json::to_value(result));
        self.merge(Reach::Status, result.map(|result| json!({ "status": { key: result } })));
    }

    /// Merges `patch` into the object. A change to its spec, labels or annotations is an update
    /// like any other.
    pub fn patch(&self, patch: impl Serialize) {
        self.merge(Reach::Object, serde_json::to_value(patch));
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

    pub(super) async fn request_flush(&self, step: Option<(String, Value)>) -> Result<()> {
        let Some(flushes) = &self.0.flushes else { return Ok(()) };
        let (done, result) = oneshot::channel();
        // If this fails, `done` is dropped with it, which the next line reports.
        let _ended = flushes.send(Flush { step, done }).await;
        result
            .await
            .unwrap_or_else(|_| Err("the call that this context belongs to has ended".into()))
    }

    pub(crate) fn take_edits(&self) -> Edits {
        std::mem::take(&mut self.0.pending.lock().edits)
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

    pub(super) fn push(
        &self,
        reach: Reach,
        edit: impl Fn(&mut Value) -> Result<()> + Send + Sync + 'static,
    ) {
        self.0.pending.lock().edits.0.push((reach, Arc::new(edit)));
    }
}
