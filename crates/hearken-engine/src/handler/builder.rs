//! The options that handlers have in common.

use std::{any::type_name, fmt, marker::PhantomData, sync::Arc, time::Duration};

use hearken_registry::{Cause, FieldPath, IntoFieldPath, Kind, Match, Register};

use super::{Body, Callback, Context, Function, HandlerFuture, Registry, Spec, cause};
use crate::cache::Watchable;

/// Registers a handler of another kind, once it is known whether that kind is optional.
type Feeder = Box<dyn FnOnce(bool, &mut Registry) + Send + Sync>;

/// A handler for objects of type `K`, being described. Start from one of its aliases:
/// [`Create`](crate::Create), [`Update`](crate::Update), [`Field`](crate::Field),
/// [`Delete`](crate::Delete), [`Leave`](crate::Leave), [`Resume`](crate::Resume),
/// [`Reconcile`](crate::Reconcile), [`Timer`](crate::Timer), [`Daemon`](crate::Daemon),
/// [`RawEvent`](crate::RawEvent), [`Cache`](crate::Cache) or [`Index`](crate::Index).
///
/// All filters must hold, and none may block. Mistakes are reported together when the operator
/// starts.
///
/// The operator watches each kind once. If all of the kind's handlers, stores and indexes have the
/// same `label` or `select_field` condition, the server checks it, and does not send the other
/// objects. Such conditions are the watch's *selector*. A `Match::when` is never among them. A kind
/// that a reconciler owns, reads or watches has no selector.
///
/// An edit that makes an object match is an update, unless a create handler begins to match with
/// it. The operator must have seen the object before that edit. It has not if the selector hid the
/// object, or if it restarted in between while no handler kept state on the object. A condition on
/// the followed field, as in `.field("spec.size").having("spec.size", 2)`, holds across restarts
/// too.
#[must_use = "a handler does nothing until it is passed to `on`"]
pub struct Handler<K, C> {
    pub(super) spec: Spec,
    pub(super) cleanup: Option<Function>,
    /// What feeds a reconciler's relations.
    pub(super) related: Vec<Feeder>,
    pub(super) mistakes: Vec<String>,
    has_kind: bool,
    types: PhantomData<fn(K, C)>,
}

impl<K: Watchable, C> Handler<K, C> {
    pub(super) fn with_body(cause: Cause, id: impl Into<String>, body: Body) -> Self {
        let kind = Kind::of::<K>();
        let has_kind = kind.is_some();
        let kind = kind.unwrap_or_else(|| Kind::named("unknown"));
        Self {
            spec: Spec::new(kind, cause, id, Callback::new::<K>(body)),
            cleanup: None,
            related: Vec::new(),
            mistakes: Vec::new(),
            has_kind,
            types: PhantomData,
        }
    }

    pub(super) fn path(&mut self, path: impl IntoFieldPath) -> FieldPath {
        path.into_field_path().unwrap_or_else(|error| {
            self.mistakes.push(error.to_string());
            FieldPath::default()
        })
    }

    /// Sets the kind, for types like `DynamicObject` that do not have one of their own.
    pub fn kind(mut self, kind: Kind) -> Self {
        (self.spec.kind, self.has_kind) = (kind, true);
        self
    }

    /// Raises no alarm while the cluster lacks the kind, unless another handler requires it. The
    /// same then goes for the kinds that a reconciler owns or watches.
    pub fn optional(mut self) -> Self {
        self.spec.optional = true;
        self
    }

    /// Keeps progress in memory and never writes to these objects, so that list and watch are
    /// the only rights needed. Every start then sees every object as new. All handlers of the
    /// kind must agree.
    pub fn read_only(mut self) -> Self {
        self.spec.read_only = true;
        self
    }

    /// Applies only to objects whose label has this value, or meets this [`Match`]. What all
    /// handlers of a kind ask of labels is checked by the server.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<Match>) -> Self {
        self.spec.filter.label(key, value);
        self
    }

    /// Applies only to objects whose annotation has this value, or meets this [`Match`].
    pub fn annotation(mut self, key: impl Into<String>, value: impl Into<Match>) -> Self {
        self.spec.filter.annotation(key, value);
        self
    }

    /// Applies only to objects whose field has this value, or meets this [`Match`].
    pub fn having(mut self, path: impl IntoFieldPath, value: impl Into<Match>) -> Self {
        let path = self.path(path);
        self.spec.filter.field(path, value);
        self
    }

    /// Applies only to objects that the field selector `path=value` matches, such as the Pods whose
    /// `spec.nodeName` is this node. What all handlers and stores of a kind select by is checked by
    /// the server, so that other objects are never sent.
    ///
    /// The server must support the field for this kind. For any other, use
    /// [`having`](Self::having). Values are compared as text, and an absent field is `""`.
    ///
    /// A Pod's absent `spec.hostNetwork` and a Node's `spec.unschedulable` are `false` instead, and
    /// a Job's `status.successful` is `0`. A CRD's `selectableFields` need Kubernetes 1.31. If the
    /// server refuses a field, the log and `check` name it, and the operator is not ready while
    /// that field is in the watch's selector.
    ///
    /// An object whose field changes so that it no longer matches has left, as it has when it loses
    /// a label. The operator knows such an object by its finalizer or state, so installations that
    /// select different objects need different names. But no object can change its name or
    /// namespace, and no Pod its node. If all of a kind's handlers select one of those, every other
    /// object is left alone.
    #[doc(alias = "field_selector")]
    pub fn select_field(mut self, path: impl IntoFieldPath, value: impl fmt::Display) -> Self {
        let path = self.path(path);
        self.spec.filter.select_field(path, value.to_string());
        self
    }

    /// [`select_field`](Self::select_field), for the selector `path!=value`.
    pub fn select_field_not(mut self, path: impl IntoFieldPath, value: impl fmt::Display) -> Self {
        let path = self.path(path);
        self.spec.filter.select_field_not(path, value.to_string());
        self
    }

    /// Applies only to objects that the closure accepts.
    pub fn when(mut self, test: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.spec.filter.when(test);
        self
    }
}

impl<K: Watchable, C: cause::Calls> Handler<K, C> {
    /// Cancels a call that takes longer than this, which counts as a failure.
    ///
    /// Deleting the object cancels a call too, unless it is that of a delete handler, a cleanup, a
    /// `RawEvent` handler or `from_controller`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.spec.retry.timeout = Some(timeout);
        self
    }
}

impl<K: Watchable, C: cause::Retries> Handler<K, C> {
    /// Waits `first` after a failure, doubling up to `longest`: 1 s and 5 minutes by default.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        (self.spec.retry.min_delay, self.spec.retry.max_delay) = (first, longest);
        self
    }

    /// Gives up after this many failed attempts at one version.
    ///
    /// A right that is missing for a child or a tracked read counts as one failure at most, and
    /// never as the last.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.spec.retry.attempts = Some(attempts);
        self
    }

    /// Gives up when an attempt ends unfinished this long after the first began.
    pub fn give_up_after(mut self, deadline: Duration) -> Self {
        self.spec.retry.deadline = Some(deadline);
        self
    }

    /// Calls `hook` once when the handler gives up, typically to say so in the status.
    /// [`Context::last_error`] tells why.
    pub fn on_give_up<F, Fut>(mut self, hook: F) -> Self
    where
        F: Fn(Arc<K>, Context) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        self.spec.action.on_give_up = Some(Function::plain(hook));
        self
    }
}

impl<K: Watchable, C: cause::Holds> Handler<K, C> {
    /// Takes the finalizer off an object that stops matching, so that nothing is called when it is
    /// deleted. By default it keeps the finalizer, until a [`Leave`](crate::Leave) handler has run.
    ///
    /// An object that keeps it gets a `FinalizerKept` Event. To find such objects outside the
    /// watch's selector, the operator lists the metadata of the whole kind as it starts. It goes on
    /// watching that while any of them is owed something.
    pub fn release_on_leave(mut self) -> Self {
        self.spec.release_on_leave = true;
        self
    }
}

impl<K: Watchable, C: cause::CleansUp> Handler<K, C> {
    /// Lets the object go when this handler, or a reconciler's cleanup, gives up. By default the
    /// finalizer stays, and an edit or a requested retry revives the handler.
    pub fn release_on_give_up(mut self) -> Self {
        self.spec.release_on_give_up = true;
        self
    }
}

impl<K: Watchable, C> Register<Callback> for Handler<K, C> {
    fn register(self, registry: &mut Registry) {
        let Self { mut spec, cleanup, related, mut mistakes, has_kind, .. } = self;
        if !has_kind {
            let name = type_name::<K>().rsplit("::").next().unwrap_or_default();
            mistakes.push(format!("{name} has no fixed kind: add .kind(Kind::named(\"...\"))"));
        }
        if spec.cause == Cause::Index && matches!(spec.kind, Kind::Category(_)) {
            mistakes.push("it holds one kind, so it cannot take a category".to_owned());
        }
        if spec.read_only && spec.action.derives_conditions {
            mistakes.push("it is read-only, so it cannot derive conditions".to_owned());
        }
        for mistake in mistakes {
            registry.report(format!("{spec}: {mistake}"));
        }
        let cleanup = cleanup.map(|function| {
            let mut callback = Callback::new::<K>(Body::Call(function));
            callback.on_give_up.clone_from(&spec.action.on_give_up);
            callback.derives_conditions = spec.action.derives_conditions;
            callback.uses_clusters = spec.action.uses_clusters;
            let mut cleanup = Spec::new(spec.kind.clone(), Cause::Cleanup, &spec.id, callback);
            (cleanup.filter, cleanup.retry) = (spec.filter.clone(), spec.retry);
            (cleanup.read_only, cleanup.optional) = (spec.read_only, spec.optional);
            // A limit that suits the work would make a leak of the cleanup.
            (cleanup.retry.attempts, cleanup.retry.deadline) = (None, None);
            cleanup.release_on_leave = spec.release_on_leave;
            cleanup.release_on_give_up = spec.release_on_give_up;
            cleanup
        });
        spec.release_on_give_up &= spec.cause != Cause::Reconcile;
        let optional = spec.optional;
        [spec].into_iter().chain(cleanup).for_each(|spec| spec.register(registry));
        related.into_iter().for_each(|register| register(optional, registry));
    }
}

impl<K, C> fmt::Debug for Handler<K, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.spec, f)
    }
}
