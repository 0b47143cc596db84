//! Where records are kept.

mod annotation;
mod format;

use std::fmt::Debug;

pub use annotation::AnnotationStorage;
use serde_json::Value;

use crate::{Object, record::Record};

/// Where an operator keeps its state. Sealed: stored formats are a promise of this crate.
pub trait Storage: sealed::Codec + Debug + Send + Sync {
    /// The finalizer that holds objects, or `None` if objects are never written.
    fn finalizer(&self) -> Option<&str>;

    /// Whether an object, of which the metadata is enough, carries our state or finalizer.
    fn marks(&self, object: &Object) -> bool;

    /// A merge patch that removes our state, but not the finalizer, if there is any.
    fn erase(&self, object: &Object) -> Option<Value>;
}

pub(crate) mod sealed {
    use super::{Object, Record, StateError, Value};

    /// A record, and the uid of the object that it was written on.
    pub struct Stored {
        pub(crate) record: Record,
        pub(crate) uid: String,
    }

    pub trait Codec {
        /// The record on an object, unless it has none or has a copy of another object's.
        fn load(&self, object: &Object) -> Result<Option<Stored>, StateError>;

        /// A merge patch that stores the record as its next serial.
        fn save(&self, record: &Record, object: &Object) -> Option<Value>;
    }
}

/// Stored state that cannot be used. The object is parked, and the state left as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    /// It does not parse.
    #[error("the state in {place} is corrupt ({reason}); repair it, or remove it to start afresh")]
    Corrupt {
        /// Where it is.
        place: String,
        /// What is wrong, without quoting it.
        reason: String,
    },
    /// A newer release wrote it.
    #[error("the state in {place} has format {format}, which needs a newer build of this operator")]
    Newer {
        /// Where it is.
        place: String,
        /// The format that it claims.
        format: u64,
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
}

impl sealed::Codec for MemoryStorage {
    fn load(&self, _: &Object) -> Result<Option<sealed::Stored>, StateError> {
        Ok(None)
    }

    fn save(&self, _: &Record, _: &Object) -> Option<Value> {
        None
    }
}
