//! One call of one handler.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    Cause, DecodeError, Difference, FieldPath, Handler, Object, Old, Outcome, Retry, Verdict,
    baseline::{Baseline, digest},
    diff,
    object::{self, essence},
    progress::Progress,
};

/// A handler that is due, with all that it may want to know.
#[derive(Clone, Debug)]
pub struct Call {
    /// The handler's position in its [`HandlerSet`](crate::HandlerSet).
    pub handler: usize,
    /// Why it runs.
    pub cause: Cause,
    /// The version that it runs on.
    pub object: Object,
    pub(crate) id: String,
    pub(crate) result_key: Option<String>,
    pub(crate) field: Option<FieldPath>,
    pub(crate) old: Option<Baseline>,
    /// Tells this cycle of the handler from its others, for the idempotency key.
    pub(crate) cycle: Arc<str>,
    pub(crate) progress: Progress,
    pub(crate) due: Timestamp,
    pub(crate) scheduled: bool,
    /// How many of the handler's wake-ups it answers. Later ones need another call.
    pub(crate) wakes: u32,
    pub(crate) copy: bool,
    /// The version after the handler's own patch, which is not an edit that deserves a retry.
    pub(crate) patched: Option<Object>,
}

impl Call {
    /// A first attempt, outside any cycle: for event handlers, daemons and tests.
    pub fn new<A>(position: usize, handler: &Handler<A>, object: &Object, now: Timestamp) -> Self {
        Self {
            handler: position,
            cause: handler.cause,
            object: object.clone(),
            id: handler.id.clone(),
            result_key: None,
            field: handler.field.clone(),
            old: None,
            cycle: if handler.cause == Cause::RawEvent { object.version() } else { "" }.into(),
            progress: Progress { since: Some(now), ..Progress::default() },
            due: now,
            scheduled: false,
            wakes: 0,
            copy: false,
            patched: None,
        }
    }

    /// Makes this a change from `old`, for tests of handlers.
    #[must_use]
    pub fn changed_from(mut self, old: &Object) -> Self {
        self.old = Some(Baseline::Text(essence::view(old, self.field.as_ref())));
        self
    }

    /// Makes this a change from a version that is not known, for tests of handlers.
    #[must_use]
    pub fn changed_from_unknown(mut self) -> Self {
        self.old = Some(Baseline::unknown());
        self
    }

    /// The handler's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The key in the status for the handler's result.
    pub fn result_key(&self) -> &str {
        self.result_key.as_deref().unwrap_or(&self.id)
    }

    /// How many attempts at this version have failed.
    pub fn failures(&self) -> u32 {
        self.progress.failures
    }

    /// When the first attempt at this version began.
    pub fn since(&self) -> Timestamp {
        self.progress.since.unwrap_or(self.due)
    }

    /// The steps that are finished in this cycle, and what they returned.
    pub fn steps(&self) -> &BTreeMap<String, Value> {
        &self.progress.steps
    }

    /// Whether only the time has made it due: a tick, a requeue or a retry.
    pub fn is_scheduled(&self) -> bool {
        self.scheduled
    }

    /// Whether the object was made from a copy of a handled one, state included.
    pub fn is_copy(&self) -> bool {
        self.copy
    }

    /// A key that is the same when this call repeats, and differs for any other work.
    pub fn idempotency_key(&self) -> String {
        if let Some(key) = &self.progress.key {
            return key.clone();
        }
        let work = match self.cause {
            Cause::Update | Cause::Field => self.view(),
            Cause::Reconcile => essence::without_metadata(&self.object),
            _ => "".into(),
        };
        digest(&[self.object.uid(), self.cause.as_str(), &self.id, &self.cycle, &work])
    }

    /// The followed field, or else the object without its status, as the handler last saw it.
    pub fn old<T: DeserializeOwned>(&self) -> Result<Old<T>, DecodeError> {
        Ok(match self.old_value() {
            Old::Known(value) => Old::Known(object::decode(&self.with_identity(value))?),
            Old::Absent => Old::Absent,
            Old::Unknown => Old::Unknown,
        })
    }

    /// The followed field, or else the object without its status, as it is now.
    pub fn current<T: DeserializeOwned>(&self) -> Result<Option<T>, DecodeError> {
        self.new_value().map(|value| object::decode(&self.with_identity(value))).transpose()
    }

    /// What changed, or `None` if the old value is [`Old::Unknown`].
    pub fn diff(&self) -> Option<Vec<Difference>> {
        match self.old_value() {
            Old::Unknown => None,
            old => Some(diff(old.known().as_ref(), self.new_value().as_ref())),
        }
    }

    /// What would follow from `outcome`. [`Tracker::finish`](crate::Tracker::finish) agrees.
    pub fn judge(&self, retry: &Retry, outcome: &Outcome, now: Timestamp) -> Verdict {
        let failures = self.progress.failures;
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let entropy = hasher.hash_one((self.object.uid(), failures));
        retry.judge(outcome, failures, self.progress.spent(now), entropy)
    }

    /// Counts a failed attempt, which turns a call outside any cycle into its own retry.
    pub fn fail(&mut self) {
        self.progress.failures = self.progress.failures.saturating_add(1);
    }

    /// Tells the tracker that the handler's own patch, and nothing else, led to `object`.
    pub fn patched_into(&mut self, object: &Object) {
        self.patched = Some(object.clone());
    }

    pub(crate) fn view(&self) -> Arc<str> {
        essence::view(&self.object, self.field.as_ref())
    }

    pub(crate) fn old_value(&self) -> Old<Value> {
        self.old.as_ref().map_or(Old::Absent, Baseline::value)
    }

    pub(crate) fn new_value(&self) -> Option<Value> {
        Baseline::Text(self.view()).value().known()
    }

    /// An essence lacks what never changes, and typed objects need it.
    fn with_identity(&self, mut view: Value) -> Value {
        if let (None, Value::Object(fields)) = (&self.field, &mut view) {
            for key in ["apiVersion", "kind"] {
                fields.insert(key.to_owned(), self.object.head()[key].clone());
            }
            if let Value::Object(metadata) = fields.entry("metadata").or_insert(json!({})) {
                let identity = ["name", "namespace", "uid"];
                metadata.extend(identity.map(|key| (key.into(), self.object.meta(key).clone())));
            }
        }
        view
    }
}
