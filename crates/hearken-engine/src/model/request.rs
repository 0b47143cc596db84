//! A request about one object, and its answer, as data.

use hearken_watch::RawObject;
use serde_json::Value;

use super::Failure;

pub(crate) enum Request {
    Read,
    Write {
        patch: Patch,
        /// It goes to the status subresource.
        status: bool,
        manager: String,
    },
}

pub(crate) enum Patch {
    Merge(Value),
    Json(Value),
}

pub(crate) enum Reply {
    /// What has the name now, which may be another uid.
    Object(RawObject),
    /// A read found nothing of that name.
    Absent,
    /// A read found that the kind is not served, which says nothing about the object.
    Unserved,
    Failed(Failure),
}
