//! One object, one operator and a clock, with nothing real about them.

use std::{sync::Arc, time::Duration};

use hearken_registry::{
    AnnotationStorage, Call, Cause, Decision, Handler, HandlerSet, Kind, Object, Old, Outcome,
    Presence, Situation, Storage, Tracker,
};
use jiff::Timestamp;
use kube_core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

pub(crate) const STATE: &str = "op.io/hearken-state";

pub(crate) fn handler(cause: Cause, id: &str) -> Handler<()> {
    Handler::new(Kind::named("widgets"), cause, id, ())
}

pub(crate) fn following(cause: Cause, id: &str, field: &str) -> Handler<()> {
    let mut handler = handler(cause, id);
    handler.field = Some(field.parse().unwrap());
    handler
}

pub(crate) fn labelled(cause: Cause, id: &str) -> Handler<()> {
    let mut handler = handler(cause, id);
    handler.filter.label("on", "yes");
    handler
}

/// A storage that keeps the state of Widgets in their status.
pub(crate) fn in_status(group: &str) -> Arc<dyn Storage> {
    let widgets = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", "Widget"));
    AnnotationStorage::new("op.io").in_status(&widgets)
}

pub(crate) struct World {
    pub(crate) set: HandlerSet<()>,
    pub(crate) tracker: Tracker,
    pub(crate) object: Value,
    pub(crate) now: Timestamp,
    pub(crate) presence: Presence,
    pub(crate) scope: Option<&'static str>,
    /// The ids of the handlers that fail.
    pub(crate) failing: Vec<&'static str>,
    pub(crate) writes: usize,
    /// Whether somebody else was the last to write the state.
    pub(crate) overwritten: bool,
    /// Whether the schema lacks the state's field in the status.
    pub(crate) prunes: bool,
    version: u64,
}

impl World {
    pub(crate) fn new(handlers: impl IntoIterator<Item = Handler<()>>) -> Self {
        let metadata =
            json!({ "namespace": "ns", "name": "a", "uid": "1", "resourceVersion": "0" });
        Self {
            set: HandlerSet::new("op.io", handlers.into_iter().map(Arc::new).collect()),
            tracker: Tracker::default(),
            object: json!({ "apiVersion": "x/v1", "kind": "Widget", "metadata": metadata, "spec": { "size": 1 } }),
            now: Timestamp::UNIX_EPOCH,
            presence: Presence::Served,
            scope: None,
            failing: Vec::new(),
            writes: 0,
            overwritten: false,
            prunes: false,
            version: 0,
        }
    }

    pub(crate) fn patch(&mut self, patch: Value) -> &mut Self {
        json_patch::merge(&mut self.object, &patch);
        self.version += 1;
        self.object["metadata"]["resourceVersion"] = self.version.to_string().into();
        self
    }

    pub(crate) fn resize(&mut self, size: i64) -> &mut Self {
        self.patch(json!({ "spec": { "size": size } }))
    }

    pub(crate) fn label(&mut self, on: bool) -> &mut Self {
        self.patch(json!({ "metadata": { "labels": { "on": on.then_some("yes") } } }))
    }

    pub(crate) fn annotate(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        self.patch(json!({ "metadata": { "annotations": { key: value.into() } } }))
    }

    pub(crate) fn delete(&mut self) -> &mut Self {
        self.patch(json!({ "metadata": { "deletionTimestamp": "1970-01-01T00:00:00Z" } }))
    }

    pub(crate) fn wait(&mut self, seconds: u64) -> &mut Self {
        self.now += Duration::from_secs(seconds);
        self
    }

    pub(crate) fn restart(&mut self) -> &mut Self {
        self.tracker = Tracker::default();
        self
    }

    pub(crate) fn deploy(&mut self, handlers: impl IntoIterator<Item = Handler<()>>) -> &mut Self {
        self.set = Self::new(handlers).set;
        self.restart()
    }

    /// Restarts with the state in the status, or in the annotation.
    pub(crate) fn keep_in_status(&mut self, on: bool) -> &mut Self {
        let (group, _) = self.object["apiVersion"].as_str().unwrap().split_once('/').unwrap();
        self.set = match on {
            true => HandlerSet::with_storage("op.io", self.set.to_vec(), in_status(group)),
            false => HandlerSet::new("op.io", self.set.to_vec()),
        };
        self.restart()
    }

    /// Where the object has state.
    pub(crate) fn places(&self) -> &'static str {
        match (self.state().is_empty(), self.object["status"][STATE].is_null()) {
            (true, true) => "none",
            (true, false) => "status",
            (false, true) => "annotation",
            (false, false) => "both",
        }
    }

    pub(crate) fn current(&self) -> Object {
        Object::new(self.object.clone())
    }

    pub(crate) fn state(&self) -> &str {
        self.object["metadata"]["annotations"][STATE].as_str().unwrap_or_default()
    }

    pub(crate) fn is_held(&self) -> bool {
        self.current().finalizers().any(|name| name == "op.io/hearken")
    }

    pub(crate) fn decide(&mut self) -> Decision {
        let mut situation = Situation::at(self.now);
        let manager = if self.overwritten { "kubectl" } else { "op.io" };
        let state = json!({ "f:metadata": { "f:annotations": { format!("f:{STATE}"): {} } } });
        let managers = json!([
            { "manager": "helm", "fieldsV1": { "f:spec": {} } },
            { "manager": manager, "fieldsV1": state },
        ]);
        let managers = managers.to_string();
        (situation.presence, situation.managed_fields) = (self.presence, &managers);
        situation.scope = self.scope;
        self.tracker.decide(&self.set, &Object::new(self.object.clone()), situation).unwrap()
    }

    pub(crate) fn write(&mut self, patch: Value) {
        if self.prunes && patch["status"][STATE].is_string() {
            self.writes += 1;
            return self.tracker.status_refused();
        }
        let from = self.version.to_string();
        self.patch(patch).writes += 1;
        self.overwritten = false;
        self.tracker.saved();
        self.tracker.wrote(&from, &self.version.to_string(), None);
    }

    /// Performs writes until a call is due, if one is.
    pub(crate) fn next_call(&mut self) -> Option<Call> {
        for _ in 0..5 {
            let Decision { write, calls, .. } = self.decide();
            match write {
                Some(patch) => self.write(patch),
                None => return calls.into_iter().next(),
            }
        }
        panic!("the writes do not end");
    }

    pub(crate) fn finish(&mut self, call: &Call, outcome: &Outcome) {
        self.tracker.begin(call);
        self.tracker.finish(&self.set, call, outcome, self.now);
    }

    /// Makes every call that is due, and tells of each as `id old>new`, with `!` if it failed.
    pub(crate) fn run(&mut self) -> String {
        let mut calls = Vec::new();
        while let Some(call) = self.next_call() {
            let fails = self.failing.contains(&call.id());
            self.finish(&call, &if fails { Outcome::failed("boom") } else { Outcome::done() });
            let size = |value: Value| value.pointer("/spec/size").unwrap_or(&value).to_string();
            let old = match call.old::<Value>().unwrap() {
                Old::Absent => String::new(),
                Old::Unknown => "?>".to_owned(),
                Old::Known(old) => format!("{}>", size(old)),
            };
            let new = call.current::<Value>().unwrap().map_or_else(|| "-".to_owned(), size);
            calls.push(format!("{} {old}{new}{}", call.id(), if fails { "!" } else { "" }));
            assert!(calls.len() < 20, "the calls do not end: {calls:?}");
        }
        calls.join(", ")
    }
}
