//! The handlers of one resource.

use std::{ops::Deref, sync::Arc};

use serde_json::{Value, json};

use crate::{
    AnnotationStorage, Cause, FieldPath, Filter, Handler, MemoryStorage, Object, Storage,
    baseline::digest, essence,
};

/// The handlers of one resource, and where their state is kept. Derefs to the handlers.
#[derive(Debug)]
pub struct HandlerSet<A> {
    handlers: Vec<Arc<Handler<A>>>,
    storage: Arc<dyn Storage>,
    pause: String,
    retry: String,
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
        let bound = storage.for_handlers(&mut handlers.iter().map(|handler| handler.outline()));
        Self { handlers, storage: bound.unwrap_or(storage), pause, retry: retry_key(operator) }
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
        patch
    }

    /// Whether any handler has this cause.
    pub fn has(&self, cause: Cause) -> bool {
        self.handlers.iter().any(|handler| handler.cause == cause)
    }

    /// The label conditions that every handler has, which the server can apply for us.
    pub fn shared_filter(&self) -> Filter {
        Filter::shared(self.handlers.iter().map(|handler| &handler.filter))
    }

    /// Whether the object's owner has asked for it to be left alone.
    pub fn is_paused(&self, object: &Object) -> bool {
        object.annotation(&self.pause).is_some_and(|value| value != "false")
    }

    /// Changes when the object is edited, or when its owner asks for a retry.
    #[doc(hidden)]
    pub fn fingerprint(&self, handler: &Handler<A>, object: &Object) -> String {
        fingerprint(&self.retry, handler.field.as_ref(), object)
    }
}

pub(crate) fn retry_key(operator: &str) -> String {
    format!("{operator}/hearken-retry")
}

pub(crate) fn fingerprint(retry_key: &str, field: Option<&FieldPath>, object: &Object) -> String {
    let field = field.map(|field| essence::view(object, Some(field)));
    let retry = object.annotation(retry_key).unwrap_or_default();
    digest(&[object.uid(), object.essence(), field.as_deref().unwrap_or_default(), retry])
}

impl<A> Deref for HandlerSet<A> {
    type Target = [Arc<Handler<A>>];

    fn deref(&self) -> &Self::Target {
        &self.handlers
    }
}
