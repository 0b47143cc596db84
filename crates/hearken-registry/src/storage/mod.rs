//! Where records are kept.

mod annotation;
mod converter;
mod fields;
mod format;
mod kopf;
mod past;
mod status;

use std::{fmt::Debug, sync::Arc};

pub use annotation::AnnotationStorage;
pub use kopf::{Kopf, KopfPlace};
use kube_core::ApiResource;
use serde_json::Value;

use crate::{Conversions, Object, record::Record};

/// Where an operator keeps its state. Sealed: stored formats are a promise of this crate.
pub trait Storage: sealed::Codec + Debug + Send + Sync {
    /// The finalizer that holds objects, or `None` if objects are never written.
    fn finalizer(&self) -> Option<&str>;

    /// Whether an object carries our state or finalizer.
    fn marks(&self, object: &Object) -> bool;

    /// The key of the annotation, or of the status field, that holds the record of an object of
    /// this kind, if one does.
    fn annotation(&self, _kind: &str) -> Option<&str> {
        None
    }

    /// A merge patch that removes our state, but not the finalizer, if there is any.
    fn erase(&self, object: &Object) -> Option<Value>;

    /// The same storage, which keeps the state of this custom kind in each object's status.
    fn in_status(&self, resource: &ApiResource) -> Arc<dyn Storage>;

    /// Adds to a CRD, as JSON, the field that state in the status needs.
    fn declare_in(&self, _crd: &mut Value) {}

    /// The same storage, which also reads what was stored under other versions of these kinds.
    fn converting(&self, kinds: &[Conversions]) -> Arc<dyn Storage>;

    /// A merge patch that stores such state in the object's own version, and changes no more.
    fn convert(&self, _: &Object) -> Option<Value> {
        None
    }
}

pub(crate) mod sealed {
    use std::sync::Arc;

    use super::{Object, Record, StateError, Storage, Value};
    use crate::{FieldPath, Handler};

    /// A record, and the uid of the object that it was written on.
    pub struct Stored {
        pub(crate) record: Record,
        pub(crate) uid: String,
        /// It was written on an object of another name.
        pub(crate) elsewhere: bool,
        /// The generation that it was written on, if it says. Zero for kinds that count none.
        pub(crate) generation: Option<u64>,
        /// It is in a format without serials, so only `save` can tell whether it is up to date.
        pub(crate) foreign: bool,
    }

    /// A step in taking a record to the place where it belongs.
    pub enum Move {
        Copy,
        Remove,
    }

    pub trait Codec {
        /// The record on an object, which may be a copy of another object's.
        fn load(&self, object: &Object) -> Result<Option<Stored>, StateError>;

        /// A merge patch that stores the record as its next serial, if there is anything to write.
        fn save(&self, record: &Record, object: &Object) -> Option<Value>;

        /// Makes sure that an object which shows no record has none.
        fn check_absent(&self, _: &Object, _managed_fields: &str) -> Result<(), StateError> {
            Ok(())
        }

        /// Whether the object's record belongs in its status.
        fn uses_status(&self, _: &Object) -> bool {
            false
        }

        /// [`save`](Self::save), for such an object.
        fn save_in_status(&self, _: &Record, _: &Object) -> Option<Value> {
            None
        }

        /// The next merge patch for an object that has a record where none belongs.
        fn next_move(&self, _: &Object) -> Option<(Move, Value)> {
            None
        }

        /// The text of `object`'s record in `json`, which is that object or a patch for it, if
        /// the storage keeps it as one string.
        fn text<'a>(&self, _: &Object, _json: &'a Value) -> Option<&'a str> {
            None
        }

        /// Whether all of a record is stored, its epoch included.
        fn is_lossless(&self) -> bool {
            false
        }

        /// The storage for one kind, if its format depends on that kind's handlers.
        fn for_handlers(
            &self,
            _: &mut dyn Iterator<Item = Handler<()>>,
        ) -> Option<Arc<dyn Storage>> {
            None
        }

        /// What is wrong with its settings, or cannot be stored for these handlers.
        fn mistakes(&self, _: &mut dyn Iterator<Item = Handler<()>>) -> Vec<String> {
            Vec::new()
        }

        /// A predecessor's finalizer, which holds objects for us until it is replaced.
        fn inherited_finalizer(&self) -> Option<&str> {
            None
        }

        /// What an uninstall removes beyond what [`Storage::erase`] does, added to that `patch`.
        fn uninstall(&self, _: &Object, patch: Option<Value>) -> Option<Value> {
            patch
        }

        /// The object with another essence, if parts of it that normally count are no change.
        fn lens(&self, _: &Object) -> Option<Object> {
            None
        }

        /// Whether two views that differ as JSON count as equal all the same.
        fn is_unchanged(&self, _old: &str, _new: &str) -> bool {
            false
        }

        /// The key in the status for a handler's result, if not its id.
        fn result_key(&self, _id: &str, _field: Option<&FieldPath>) -> Option<String> {
            None
        }
    }
}

/// Stored state that cannot be used. The object is parked, and the state left as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    /// It does not parse.
    #[error("the state in {place} is corrupt ({reason}); repair it, or remove it to start afresh")]
    #[non_exhaustive]
    Corrupt {
        /// Where it is.
        place: String,
        /// What is wrong, without quoting it.
        reason: String,
    },
    /// A newer release wrote it.
    #[error("the state in {place} has format {format}, which needs a newer build of this operator")]
    #[non_exhaustive]
    Newer {
        /// Where it is.
        place: String,
        /// The format that it claims.
        format: u64,
    },
    /// It was written, and the API server no longer shows it.
    #[error(
        "the state in {place} is hidden, as the CRD has lost that field; put it back and restart \
         the operator, or clear the object's managedFields to start afresh"
    )]
    #[non_exhaustive]
    Hidden {
        /// Where it was written.
        place: String,
    },
    /// The storage must not be used for this object.
    #[error("its state cannot be stored: {reason}")]
    #[non_exhaustive]
    Refused {
        /// Why, and what to do.
        reason: String,
    },
}

/// Keeps nothing on the cluster, so every start sees every object as new.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryStorage;

impl Storage for MemoryStorage {
    fn finalizer(&self) -> Option<&str> {
        None
    }

    fn marks(&self, _: &Object) -> bool {
        false
    }

    fn erase(&self, _: &Object) -> Option<Value> {
        None
    }

    fn in_status(&self, _: &ApiResource) -> Arc<dyn Storage> {
        Arc::new(Self)
    }

    fn converting(&self, _: &[Conversions]) -> Arc<dyn Storage> {
        Arc::new(Self)
    }
}

impl sealed::Codec for MemoryStorage {
    fn load(&self, _: &Object) -> Result<Option<sealed::Stored>, StateError> {
        Ok(None)
    }

    fn save(&self, _: &Record, _: &Object) -> Option<Value> {
        None
    }
}
