//! The handlers of one resource.

use std::{ops::Deref, sync::Arc};

use serde_json::{Value, json};

use crate::{AnnotationStorage, Cause, Handler, MemoryStorage, Object, Storage, object::essence};

/// The handlers of one resource, and where their state is kept. Derefs to the handlers.
#[derive(Debug)]
pub struct HandlerSet<A> {
    handlers: Vec<Arc<Handler<A>>>,
    storage: Arc<dyn Storage>,
    operator: String,
    pause: String,
    left: String,
}

impl<A> HandlerSet<A> {
    /// Handlers that keep their state in the operator's annotation.
    pub fn new(operator: &str, handlers: Vec<Arc<Handler<A>>>) -> Self {
        Self::with_storage(operator, handlers, Arc::new(AnnotationStorage::new(operator)))
    }

    /// Handlers that keep their state in memory, and never write.
    pub fn observing(operator: &str, handlers: Vec<Arc<Handler<A>>>) -> Self {
        Self::with_storage(operator, handlers, Arc::new(MemoryStorage))
    }

    /// Handlers that keep their state in `storage`.
    pub fn with_storage(
        operator: &str,
        handlers: Vec<Arc<Handler<A>>>,
        storage: Arc<dyn Storage>,
    ) -> Self {
        let pause = format!("{operator}/hearken-pause");
        let left = format!("{operator}/hearken-left");
        let bound = storage.for_handlers(&mut handlers.iter().map(|handler| handler.outline()));
        Self {
            handlers,
            storage: bound.unwrap_or(storage),
            operator: operator.to_owned(),
            pause,
            left,
        }
    }

    /// Where state is kept.
    pub fn storage(&self) -> &dyn Storage {
        &*self.storage
    }

    /// Whether objects are ever written.
    pub fn writes(&self) -> bool {
        self.storage.finalizer().is_some()
    }

    /// Whether this finalizer is the operator's own, or that of a predecessor which it replaces.
    pub fn owns_finalizer(&self, name: &str) -> bool {
        [self.storage.finalizer(), self.storage.inherited_finalizer()].contains(&Some(name))
    }

    /// The merge patch that takes all of the operator's state and finalizers off an object, if it
    /// has any. It is only right for this version, so it needs a precondition.
    pub fn release(&self, object: &Object) -> Option<Value> {
        let mut patch = self.storage.uninstall(object, self.storage.erase(object));
        if object.finalizers().any(|name| self.owns_finalizer(name)) {
            let others = Vec::from_iter(object.finalizers().filter(|f| !self.owns_finalizer(f)));
            patch.get_or_insert(json!({}))["metadata"]["finalizers"] = others.into();
        }
        if self.left_scope(object).is_some() {
            self.set_left_scope(&mut patch, None);
        }
        patch
    }

    /// The scope that the object was last served by, if it has left that with the finalizer on.
    pub fn left_scope<'a>(&self, object: &'a Object) -> Option<&'a str> {
        object.annotation(&self.left)
    }

    /// Adds to `patch` what makes that `scope`.
    pub(crate) fn set_left_scope(&self, patch: &mut Option<Value>, scope: Option<&str>) {
        patch.get_or_insert(json!({}))["metadata"]["annotations"][&self.left] = scope.into();
    }

    /// Whether any handler has this cause.
    pub fn has(&self, cause: Cause) -> bool {
        self.handlers.iter().any(|handler| handler.cause == cause)
    }

    /// Whether the object's owner has asked for it to be left alone.
    pub fn is_paused(&self, object: &Object) -> bool {
        object.annotation(&self.pause).is_some_and(|value| value != "false")
    }

    /// Changes when the object is edited, or when its owner asks for a retry.
    pub fn fingerprint(&self, handler: &Handler<A>, object: &Object) -> String {
        essence::fingerprint(&self.operator, handler.field.as_ref(), object)
    }

    /// The [`fingerprint`](Self::fingerprint) for a handler that follows no field.
    pub fn edit_digest(&self, object: &Object) -> String {
        essence::fingerprint(&self.operator, None, object)
    }

    /// Whether a field manager other than the operator and its handlers owns the record.
    pub(crate) fn is_overwritten(&self, object: &Object, managed_fields: &str) -> bool {
        let Some(key) = self.storage.annotation(object.kind()) else { return false };
        let field = format!("\"f:{key}\"");
        let manager = format!("\"manager\":\"{}", self.operator);
        let is_ours = |entry: &str| {
            entry.split_once(&manager).is_some_and(|(_, rest)| rest.starts_with(['"', '/']))
        };
        // Most entries are of no interest, and a search is far cheaper than a parse.
        managed_fields.contains(&field)
            && hearken_json::elements(managed_fields)
                .unwrap_or_default()
                .iter()
                .any(|entry| entry.contains(&field) && !is_ours(entry))
    }

    /// Whether the object is marked as restored from a backup.
    pub(crate) fn is_restored(&self, object: &Object) -> bool {
        object.is_restored(&self.operator)
    }
}

impl<A> Deref for HandlerSet<A> {
    type Target = [Arc<Handler<A>>];

    fn deref(&self) -> &Self::Target {
        &self.handlers
    }
}
