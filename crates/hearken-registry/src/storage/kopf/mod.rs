//! State as Python's kopf keeps it. All of kopf's quirks are in this module.

mod diff_base;
mod keys;
mod load;
mod note;
mod places;
mod save;
mod settings;
#[cfg(test)]
mod tests;
mod versions;

use std::sync::Arc;

use serde_json::Value;
pub use settings::{Kopf, KopfPlace};

use super::{
    AnnotationStorage, StateError, Storage,
    sealed::{Codec, Stored},
};
use crate::{
    Conversions, FieldPath, Handler, Kind, Object, baseline::digest, names, object::essence,
    path::remove, record::Record,
};

const SECRETS: &str = "kopf's format would copy a Secret's data into its diff-base; \
    use Kopf::adopt(), or accept that with .exposing_secrets()";

#[derive(Clone, Debug)]
struct KopfStorage {
    kopf: Kopf,
    operator: String,
    /// What adoption converts to.
    own: AnnotationStorage,
    /// The handlers of one kind. kopf's records mean nothing without them.
    handlers: Vec<Handler<()>>,
}

impl Kopf {
    /// The storage for the operator with this name.
    pub fn into_storage(self, operator: &str) -> Arc<dyn Storage> {
        let (own, operator) = (AnnotationStorage::new(operator), operator.to_owned());
        Arc::new(KopfStorage { kopf: self, operator, own, handlers: Vec::new() })
    }
}

/// kopf appends a followed field to the id. An id that already ends so is left alone.
fn kopf_id(id: &str, field: Option<&FieldPath>) -> String {
    let suffix = field.map(|field| format!("/{}", field.keys().join("."))).unwrap_or_default();
    format!("{}{suffix}", id.strip_suffix(&suffix).unwrap_or(id))
}

fn id_of(handler: &Handler<()>) -> String {
    kopf_id(&handler.id, handler.field.as_ref())
}

/// What a note of success says about the version that the handler finished on.
fn seal(handler: &Handler<()>, object: &Object) -> String {
    digest(&[object.uid(), &essence::view(object, handler.field.as_ref())])
}

impl KopfStorage {
    /// The handlers that kopf would keep records for.
    fn recorded(&self) -> impl Iterator<Item = &Handler<()>> {
        self.handlers.iter().filter(|h| h.cause.keeps_state() || h.cause.is_deletion())
    }

    fn fingerprint(&self, handler: &Handler<()>, object: &Object) -> String {
        essence::fingerprint(&self.operator, handler.field.as_ref(), object)
    }

    fn seen(&self, object: &Object) -> Object {
        self.lens(object).unwrap_or_else(|| object.clone())
    }

    /// Without the finalizer or a matching handler, nothing says that kopf's state is ours.
    fn is_ours(&self, object: &Object) -> bool {
        self.marks(object) || self.handlers.iter().any(|h| h.filter.accepts(object) != Ok(false))
    }

    fn exposes_secrets(&self, handler: &Handler<()>) -> bool {
        !self.kopf.adopts && !self.kopf.exposes_secrets && handler.cause.keeps_state()
    }

    fn mistakes_of(&self, handler: &Handler<()>) -> impl Iterator<Item = &'static str> {
        let secrets = matches!(&handler.kind, Kind::Exact(..) | Kind::Named(_))
            && ["secrets", "secret"].contains(&&*handler.kind.to_string().to_lowercase());
        let compatible = !self.kopf.adopts;
        let (id, field) = (id_of(handler), handler.field.as_ref());
        let keys = keys::keys(&self.kopf.progress_prefix, &id, self.kopf.v1_keys);
        let unfit = self.kopf.progress.has_annotations()
            && (handler.cause.keeps_state() || handler.cause.is_deletion())
            && !keys.iter().all(|key| names::is_qualified_name(key));
        let holds = |inner: &FieldPath| field.is_some_and(|f| inner.keys().starts_with(f.keys()));
        let follows_state = (self.kopf.progress.has_status() && holds(&self.kopf.progress_field))
            || (self.kopf.diff_base.has_status() && holds(&self.kopf.diff_base_field))
            || (self.kopf.has_unmarked_prefix()
                && field.is_some_and(|field| field.is(&["metadata", "annotations"])));
        let rules = [
            (secrets && self.exposes_secrets(handler), SECRETS),
            (compatible && unfit, "kopf cannot make an annotation key from its id"),
            (
                compatible && follows_state,
                "its field holds kopf's state; follow something narrower",
            ),
        ];
        rules.into_iter().filter_map(|(broken, rule)| broken.then_some(rule))
    }
}

impl Storage for KopfStorage {
    fn finalizer(&self) -> Option<&str> {
        if self.kopf.adopts { self.own.finalizer() } else { Some(&self.kopf.finalizer) }
    }

    fn marks(&self, object: &Object) -> bool {
        object.finalizers().any(|name| name == self.kopf.finalizer)
            || (self.kopf.adopts && self.own.marks(object))
    }

    fn annotation(&self, kind: &str) -> Option<&str> {
        self.own.annotation(kind).filter(|_| self.kopf.adopts)
    }

    /// kopf's state stays on an object that no handler matches, as it does under kopf: it may be
    /// that of another operator with the same prefix.
    fn erase(&self, object: &Object) -> Option<Value> {
        if !self.kopf.adopts {
            return None;
        }
        match self.handlers.iter().any(|handler| handler.filter.accepts(object) == Ok(true)) {
            true => self.without_traces(object, self.own.erase(object)),
            false => self.own.erase(object),
        }
    }

    fn in_status(&self, resource: &kube_core::ApiResource) -> Arc<dyn Storage> {
        Arc::new(Self { own: self.own.with_status(resource), ..self.clone() })
    }

    fn converting(&self, kinds: &[Conversions]) -> Arc<dyn Storage> {
        Arc::new(Self { own: self.own.with_conversions(kinds), ..self.clone() })
    }

    fn convert(&self, object: &Object) -> Option<Value> {
        let mut patch = self.own.convert(object);
        if self.is_ours(object) {
            self.store_converted(&self.seen(object), &mut patch);
        }
        patch
    }
}

impl Codec for KopfStorage {
    fn load(&self, object: &Object) -> Result<Option<Stored>, StateError> {
        if self.kopf.adopts
            && let Some(stored) = self.own.load(object)?.filter(|stored| !stored.elsewhere)
        {
            return Ok(Some(Stored { foreign: !self.traces(object).is_empty(), ..stored }));
        }
        let exposed = |handler: &Handler<()>| {
            self.exposes_secrets(handler) && handler.filter.accepts(object) != Ok(false)
        };
        if object.is_secret() && self.handlers.iter().any(exposed) {
            return Err(StateError::Refused { reason: SECRETS.to_owned() });
        }
        let record = self.read(&self.seen(object))?;
        let uid = object.uid().to_owned();
        Ok(record.map(|record| Stored {
            record,
            uid,
            elsewhere: false,
            generation: None,
            foreign: true,
        }))
    }

    fn is_lossless(&self) -> bool {
        self.kopf.adopts
    }

    fn save(&self, record: &Record, object: &Object) -> Option<Value> {
        match self.kopf.adopts {
            true => self.without_traces(object, self.own.save(record, object)),
            false => self.write(record, &self.seen(object)),
        }
    }

    fn for_handlers(
        &self,
        handlers: &mut dyn Iterator<Item = Handler<()>>,
    ) -> Option<Arc<dyn Storage>> {
        let handlers = Vec::from_iter(handlers);
        let own = self.own.with_handlers(handlers.clone());
        Some(Arc::new(Self { own, handlers, ..self.clone() }))
    }

    fn mistakes(&self, handlers: &mut dyn Iterator<Item = Handler<()>>) -> Vec<String> {
        let mut found = self.kopf.mistakes();
        if self.own.uses_any_status() {
            found.push(
                "state can move to the status only once the take-over from kopf is over".into(),
            );
        }
        for handler in handlers.filter(|handler| !handler.read_only) {
            found.extend(self.mistakes_of(&handler).map(|rule| format!("{handler}: {rule}")));
        }
        found
    }

    fn inherited_finalizer(&self) -> Option<&str> {
        self.kopf.adopts.then_some(&self.kopf.finalizer)
    }

    fn uninstall(&self, object: &Object, patch: Option<Value>) -> Option<Value> {
        if self.is_ours(object) { self.without_traces(object, patch) } else { patch }
    }

    fn lens(&self, object: &Object) -> Option<Object> {
        if self.kopf.has_default_prefixes() && self.kopf.ignored.is_empty() {
            return None;
        }
        let mut json = object.json().clone();
        if self.kopf.adopts {
            self.traces(object).iter().for_each(|path| remove(&mut json, path));
        } else {
            self.drop_ignored(&mut json, object);
        }
        Some(object.with_essence(essence::of(&Object::new(json))))
    }

    fn is_unchanged(&self, old: &str, new: &str) -> bool {
        !self.kopf.adopts && diff_base::same_text(old, new)
    }

    fn result_key(&self, id: &str, field: Option<&FieldPath>) -> Option<String> {
        Some(kopf_id(id, field))
    }
}
