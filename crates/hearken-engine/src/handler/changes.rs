//! Handlers that react to what happened to an object.
//!
//! The constructors are written out, since a macro would show in every error about a signature.

use std::sync::Arc;

use hearken_registry::{Cause, IntoFieldPath, Match};

use super::{Body, Context, Function, Handler, HandlerFuture, cause};
use crate::cache::Watchable;

/// Runs once for a new object, and for one that begins to match its filters.
pub type Create<K> = Handler<K, cause::Create>;

impl<K: Watchable> Create<K> {
    /// A handler with this id, which its progress is filed under: keep it stable.
    pub fn new<F, Fut>(id: impl Into<String>, function: F) -> Self
    where
        F: Fn(Arc<K>, Context) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        Self::with_body(Cause::Create, id, Body::Call(Function::plain(function)))
    }
}

/// Runs when an object differs from the version that this handler last finished on. Status,
/// and metadata other than labels and annotations, do not count.
pub type Update<K> = Handler<K, cause::Update>;

impl<K: Watchable> Update<K> {
    /// A handler with this id, which its progress is filed under: keep it stable.
    pub fn new<F, Fut>(id: impl Into<String>, function: F) -> Self
    where
        F: Fn(Arc<K>, Context) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        Self::with_body(Cause::Update, id, Body::Call(Function::plain(function)))
    }

    /// Follows only this field, which may be in the status. The old value, the new value and the
    /// diff are then the field's.
    pub fn field(mut self, path: impl IntoFieldPath) -> Self {
        self.spec.field = Some(self.path(path));
        self
    }
}

/// Runs when an object is deleted. A finalizer holds the object until it has succeeded. An object
/// that has ever matched gets the call, whatever the filters say by then.
pub type Delete<K> = Handler<K, cause::Delete>;

impl<K: Watchable> Delete<K> {
    /// A handler with this id, which its progress is filed under: keep it stable.
    pub fn new<F, Fut>(id: impl Into<String>, function: F) -> Self
    where
        F: Fn(Arc<K>, Context) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        Self::with_body(Cause::Delete, id, Body::Call(Function::plain(function)))
    }

    /// Adds no finalizer. The handler then runs once the object is gone, and misses deletions
    /// that happen while the operator is down.
    pub fn without_finalizer(mut self) -> Self {
        self.spec.finalizer = false;
        self
    }
}

/// Runs when an object that matched its filters stops matching, but still exists. Once it has
/// succeeded, the object is owed no delete handler or cleanup that it does not match.
pub type Leave<K> = Handler<K, cause::Leave>;

impl<K: Watchable> Leave<K> {
    /// A handler with this id, which its progress is filed under: keep it stable.
    pub fn new<F, Fut>(id: impl Into<String>, function: F) -> Self
    where
        F: Fn(Arc<K>, Context) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        Self::with_body(Cause::Leave, id, Body::Call(Function::plain(function)))
    }
}

/// Runs once for each object that was handled before this process came to own it.
pub type Resume<K> = Handler<K, cause::Resume>;

impl<K: Watchable> Resume<K> {
    /// A handler with this id, which its progress is filed under: keep it stable.
    pub fn new<F, Fut>(id: impl Into<String>, function: F) -> Self
    where
        F: Fn(Arc<K>, Context) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        Self::with_body(Cause::Resume, id, Body::Call(Function::plain(function)))
    }

    /// Also runs, ahead of the delete handlers, for an object that is already being deleted.
    pub fn while_deleting(mut self) -> Self {
        self.spec.while_deleting = true;
        self
    }
}

/// Runs for each event of the watch, with no retries and no stored progress.
/// [`Context::event_type`] tells which. Past 64 waiting events for one object, the newest
/// replaces the one before it.
pub type RawEvent<K> = Handler<K, cause::RawEvent>;

impl<K: Watchable> RawEvent<K> {
    /// A handler with this id, which its progress is filed under: keep it stable.
    pub fn new<F, Fut>(id: impl Into<String>, function: F) -> Self
    where
        F: Fn(Arc<K>, Context) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        Self::with_body(Cause::RawEvent, id, Body::Call(Function::plain(function)))
    }
}

/// Runs when one field appears, changes or goes away, including when the object is first seen.
/// The field may be in the status.
pub type Field<K> = Handler<K, cause::Field>;

impl<K: Watchable> Field<K> {
    /// A handler with this id that follows the field at `path`, such as `"spec.size"`.
    pub fn new<F, Fut>(id: impl Into<String>, path: impl IntoFieldPath, function: F) -> Self
    where
        F: Fn(Arc<K>, Context) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        let mut handler = Self::with_body(Cause::Field, id, Body::Call(Function::plain(function)));
        handler.spec.field = Some(handler.path(path));
        handler
    }
}

impl<K: Watchable, C: cause::Compares> Handler<K, C> {
    /// Runs only if the field had this value, or met this [`Match`].
    pub fn changed_from(mut self, old: impl Into<Match>) -> Self {
        self.spec.old = Some(old.into());
        self
    }

    /// Runs only if the field now has this value, or meets this [`Match`].
    pub fn changed_to(mut self, new: impl Into<Match>) -> Self {
        self.spec.new = Some(new.into());
        self
    }
}
