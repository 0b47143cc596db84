//! Handlers that react to what happened to an object.

use std::sync::Arc;

use hearken_registry::{Cause, IntoFieldPath, Match};

use super::{Body, Function, Handler, cause};
use crate::{Context, Result, Watchable};

/// Declares handlers that are made from an id and `async fn(Arc<K>, Context) -> Result<()>`.
macro_rules! handlers {
    ($($(#[$doc:meta])* $name:ident = $cause:ident;)*) => {$(
        $(#[$doc])*
        pub type $name<K> = Handler<K, cause::$name>;

        impl<K: Watchable> $name<K> {
            /// A handler with this id, which its progress is filed under: keep it stable.
            pub fn new<F, Fut>(id: impl Into<String>, function: F) -> Self
            where
                F: Fn(Arc<K>, Context) -> Fut + Send + Sync + 'static,
                Fut: Future<Output = Result<()>> + Send + 'static,
            {
                Self::with_body(Cause::$cause, id, Body::Call(Function::plain(function)))
            }
        }
    )*};
}
pub(super) use handlers;

handlers! {
    /// Runs once for a new object, and for one that begins to match its filters.
    Create = Create;

    /// Runs when an object differs from the version that this handler last finished on. Status,
    /// and metadata other than labels and annotations, do not count.
    Update = Update;

    /// Runs when an object is deleted. A finalizer holds the object until it has finished.
    Delete = Delete;

    /// Runs when an object that matched its filters stops matching, but still exists.
    Leave = Leave;

    /// Runs once for each object that was handled before this process came to own it.
    Resume = Resume;

    /// Runs for each event of the watch, with no retries and no stored progress.
    /// [`Context::event_type`] tells which. Past 64 waiting events for one object, the newest
    /// replaces the one before it.
    RawEvent = Event;
}

/// Runs when one field appears, changes or goes away, including when the object is first seen.
/// The field may be in the status.
pub type Field<K> = Handler<K, cause::Field>;

impl<K: Watchable> Field<K> {
    /// A handler with this id that follows the field at `path`, such as `"spec.size"`.
    pub fn new<F, Fut>(id: impl Into<String>, path: impl IntoFieldPath, function: F) -> Self
    where
        F: Fn(Arc<K>, Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<()>> + Send + 'static,
    {
        let mut handler = Self::with_body(Cause::Field, id, Body::Call(Function::plain(function)));
        handler.spec.field = Some(handler.path(path));
        handler
    }
}

impl<K: Watchable> Update<K> {
    /// Follows only this field, which may be in the status. The old value, the new value and the
    /// diff are then the field's.
    pub fn field(mut self, path: impl IntoFieldPath) -> Self {
        self.spec.field = Some(self.path(path));
        self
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

impl<K: Watchable> Delete<K> {
    /// Adds no finalizer. The handler then runs once the object is gone, and misses deletions
    /// that happen while the operator is down.
    pub fn without_finalizer(mut self) -> Self {
        self.spec.finalizer = false;
        self
    }
}

impl<K: Watchable> Resume<K> {
    /// Also runs, ahead of the delete handlers, for an object that is already being deleted.
    pub fn while_deleting(mut self) -> Self {
        self.spec.while_deleting = true;
        self
    }
}
