//! Where a reconciler stands with an object. Its attempts are not stored, so only conditions can tell.
//!
//! Conditions that the reconciler sets itself count too. Those of another controller do not, and
//! nor do those from before the last edit of the spec.
//!
//! | Condition | State |
//! |---|---|
//! | `Stalled` is true | `gave_up` |
//! | `Ready` is false, with the reason `Failing` | `failing` |
//! | `Ready` is false, with any other reason | `waiting` |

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
    let find = |name: &str, status: &str| {
        let found = conditions.iter().find(|it| it["type"] == name && it["status"] == status);
        found.filter(|it| is_current(it, version, &kind.operator))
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

/// Without a status subresource, the write of a condition itself raises the generation by one.
fn is_current(condition: &Value, version: &Version, operator: &str) -> bool {
    let generations = condition["observedGeneration"].as_u64().zip(version.object.generation());
    match generations.map_or(0, |(seen, present)| present.saturating_sub(seen)) {
        0 => true,
        1 => managers::has_written_conditions_inline(&version.raw, operator),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use hearken_watch::RawObject;
    use serde_json::json;

    use super::*;

    #[test]
    fn our_own_write_does_not_outdate_a_condition_but_an_edit_does() {
        for (manager, subresource, newest) in
            [("op.io/h", None, 4), ("op.io/h", Some("status"), 3), ("other", None, 3)]
        {
            let mut entry =
                json!({ "manager": manager, "fieldsV1": { "f:status": { "f:conditions": {} } } });
            if let Some(subresource) = subresource {
                entry["subresource"] = subresource.into();
            }
            for generation in 3..=5 {
                let metadata =
                    json!({ "name": "a", "generation": generation, "managedFields": [&entry] });
                let object = json!({ "apiVersion": "v1", "kind": "X", "metadata": metadata });
                let version =
                    Version::parse(RawObject::from_resource(&object).unwrap()).ok().unwrap();
                let found = is_current(&json!({ "observedGeneration": 3 }), &version, "op.io");
                assert_eq!(found, generation <= newest, "{object}");
            }
        }
    }
}
