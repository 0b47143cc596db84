//! Where a reconciler stands with an object. Its attempts are not stored, so only conditions can tell.

use hearken_registry::{Cause, SetbackKind};
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    handler::Callback,
    model::{Code as _, Phase, Served, Version, guard, managers},
};

/// What an object's conditions say against it.
pub(super) struct Complaint {
    /// The reconciler's position, unless the conditions may be those of several.
    pub(super) handler: Option<usize>,
    pub(super) kind: SetbackKind,
    pub(super) message: String,
    pub(super) since: Option<Timestamp>,
}

/// Reads `Stalled` and `Ready`, if they are ours and are about the present spec.
pub(super) fn complaint(kind: &Served<Callback>, version: &Version) -> Option<Complaint> {
    let Version { object, raw } = version;
    let reconcilers = kind.set.iter().enumerate().filter(|(_, it)| it.cause == Cause::Reconcile);
    let mut reconcilers = reconcilers.peekable();
    reconcilers.peek()?;

    let conditions = object.head()["status"]["conditions"].as_array()?;
    let is_current = |it: &&Value| {
        it["observedGeneration"].as_u64().is_none_or(|seen| Some(seen) >= object.generation())
    };
    let find = |name: &str, status: &str| {
        conditions.iter().find(|it| it["type"] == name && it["status"] == status).filter(is_current)
    };
    let (setback, condition) = match (find("Stalled", "True"), find("Ready", "False")) {
        (Some(stalled), _) => (SetbackKind::GaveUp, stalled),
        (_, Some(it)) if it["reason"] == Phase::Failing.reason() => (SetbackKind::Failing, it),
        (_, unready) => (SetbackKind::Waiting, unready?),
    };

    // Those of a kind that another controller runs, such as Pods, say nothing about us.
    let by_hand = managers::has_written_conditions(raw, &kind.operator);
    let mut authors = Vec::from_iter(reconcilers.filter(|(_, it)| {
        (by_hand || it.action.derives_conditions())
            && matches!(guard(|| it.filter.accepts(object)), Ok(Ok(true)))
    }));
    if authors.iter().any(|(_, it)| it.action.derives_conditions()) {
        authors.retain(|(_, it)| it.action.derives_conditions());
    }
    let (position, _) = authors.pop()?;
    let text = |key: &str| condition[key].as_str().filter(|text| !text.is_empty());
    Some(Complaint {
        handler: authors.is_empty().then_some(position),
        kind: setback,
        message: text("message").or(text("reason")).unwrap_or_default().to_owned(),
        since: text("lastTransitionTime").and_then(|time| time.parse().ok()),
    })
}
