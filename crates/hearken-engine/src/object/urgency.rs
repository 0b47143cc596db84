//! Whether an object that no worker has seen is known to have changed, and so should go first.

use hearken_registry::{Cause, Object, Situation, Tracker};
use hearken_watch::RawObject;
use jiff::Timestamp;

use crate::model::{Served, Version, guard};

/// Whether [`looks_changed`] could hold. It is a search of the text, and far cheaper.
pub(crate) fn may_look_changed(raw: &RawObject) -> bool {
    let signs =
        ["\"observedGeneration\"", "\"deletionTimestamp\"", "\"annotations\"", "/hearken-state\""];
    signs.iter().any(|sign| raw.json().contains(sign))
}

/// Whether the object itself shows a change that no handler has dealt with. It runs the filters.
///
/// An object that was never handled is a change only if its kind `had_owner`. What an operator finds
/// when it is first installed has been there all along.
pub(crate) fn looks_changed<A>(
    kind: &Served<A>,
    raw: RawObject,
    had_owner: bool,
    now: Timestamp,
) -> bool {
    let Ok(Version { object, .. }) = Version::parse(raw) else { return false };
    let decided = guard(|| Tracker::default().decide(&kind.set, &object, Situation::at(now)));
    let Ok(Ok(decision)) = decided else { return false };
    let is_new = had_owner && decision.write.is_some() && !kind.set.storage().marks(&object);
    decision.calls.iter().any(|call| match call.cause {
        Cause::Create => had_owner && !call.is_scheduled(),
        Cause::Update | Cause::Leave | Cause::Delete | Cause::Cleanup => !call.is_scheduled(),
        Cause::Field => {
            !call.is_scheduled()
                && call
                    .old::<serde_json::Value>()
                    .is_ok_and(|old| old != hearken_registry::Old::Absent)
        }
        Cause::Reconcile => is_new || object.is_terminating() || is_status_behind(&object),
        _ => false,
    })
}

fn is_status_behind(object: &Object) -> bool {
    let status = &object.head()["status"];
    let conditions = status["conditions"].as_array().into_iter().flatten();
    let observed =
        conditions.chain([status]).filter_map(|part| part["observedGeneration"].as_u64());
    observed.max().is_some_and(|observed| Some(observed) < object.generation())
}

/// Whether the step from one version to the next is more than an operator's own doing. Without a
/// generation to tell, every step is.
pub(crate) fn is_edit(from: &RawObject, to: &RawObject) -> bool {
    let parse = |raw: &RawObject| Version::parse(raw.clone()).ok().map(|version| version.object);
    let Some((from, to)) = parse(from).zip(parse(to)) else { return true };
    let labels = |object: &Object| object.head()["metadata"]["labels"].clone();
    (from.uid(), from.generation(), labels(&from)) != (to.uid(), to.generation(), labels(&to))
        || to.generation().is_none()
}
