//! Status conditions, as the API conventions want them.

use hearken_registry::{Call, Cause, Outcome, Retry, Verdict};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Edits, Reach};

/// The limits in the schema of a standard condition. Past them the whole status is refused.
const REASON_BYTES: usize = 1024;
const MESSAGE_BYTES: usize = 32 * 1024;

/// One entry of `status.conditions`, for [`Context::condition`](crate::Context::condition).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Condition {
    kind: String,
    status: Option<bool>,
    reason: String,
    pub(crate) message: String,
}

impl Condition {
    /// A condition such as `Ready` that is true, false or, given `None`, unknown. `reason` is one
    /// CamelCase word.
    pub fn new(kind: &str, status: impl Into<Option<bool>>, reason: &str) -> Self {
        let (kind, reason) = (kind.to_owned(), reason.to_owned());
        Self { kind, status: status.into(), reason, message: String::new() }
    }

    /// Adds an explanation for people. It is cut at 32 KiB.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.message = message.into();
        self
    }

    /// Sets it on an object, and leaves the others alone.
    pub(crate) fn set_on(&self, object: &mut Value, generation: Option<u64>, now: Timestamp) {
        let cut = |text: &str, bytes| text[..text.floor_char_boundary(bytes)].to_owned();
        let mut wanted = json!({
            "type": self.kind,
            "status": self.status.map_or("Unknown", |holds| if holds { "True" } else { "False" }),
            "reason": cut(&self.reason, REASON_BYTES),
            "message": cut(&self.message, MESSAGE_BYTES),
            "lastTransitionTime": now.strftime("%FT%TZ").to_string(),
        });
        if let Some(generation) = generation {
            wanted["observedGeneration"] = generation.into();
        }
        let mut all = object["status"]["conditions"].as_array().cloned().unwrap_or_default();
        match all.iter_mut().find(|known| known["type"] == wanted["type"]) {
            Some(known) => {
                if known["status"] == wanted["status"] && known["lastTransitionTime"].is_string() {
                    wanted["lastTransitionTime"] = known["lastTransitionTime"].take();
                }
                *known = wanted;
            }
            None => all.push(wanted),
        }
        json_patch::merge(object, &json!({ "status": { "conditions": all } }));
    }
}

/// Where a reconciler stands with an object. The name is the reason of the derived conditions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Reconciled,
    Waiting,
    Failing,
    GaveUp,
    Paused,
    Deleting,
}

impl Phase {
    pub(crate) fn reason(self) -> &'static str {
        ["Reconciled", "Waiting", "Failing", "GaveUp", "Paused", "Deleting"][self as usize]
    }

    /// Whether an object's conditions say this.
    pub(crate) fn is_shown_on(self, object: &Value) -> bool {
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|it| it["type"] == "Ready" && it["reason"] == self.reason())
    }

    /// The [`edits`](Self::edits) for the phase that the end of a call leads to.
    pub(crate) fn edits_after(
        call: &Call,
        retry: &Retry,
        outcome: &Outcome,
        now: Timestamp,
    ) -> Edits {
        let phase = match (call.judge(retry, outcome, now), call.cause) {
            (Verdict::GiveUp, _) => Self::GaveUp,
            (Verdict::Done, Cause::Cleanup) => return Edits::default(),
            (Verdict::RetryIn(_), Cause::Cleanup) => Self::Deleting,
            (Verdict::RetryIn(_), _) if outcome.is_failure() => Self::Failing,
            (Verdict::RetryIn(_), _) => Self::Waiting,
            (Verdict::Done, _) => Self::Reconciled,
        };
        phase.edits(outcome.message().unwrap_or_default(), call.object.generation(), now)
    }

    /// Sets `Ready`, `Reconciling`, `Stalled` and `observedGeneration`, as kstatus reads them.
    pub(crate) fn edits(self, message: &str, generation: Option<u64>, now: Timestamp) -> Edits {
        let conditions = [
            ("Ready", (self != Self::Paused).then_some(self == Self::Reconciled)),
            ("Reconciling", Some(matches!(self, Self::Waiting | Self::Failing | Self::Deleting))),
            ("Stalled", Some(self == Self::GaveUp)),
        ];
        let conditions = conditions.map(|(kind, status)| {
            let explains = kind == "Ready" || status == Some(true);
            Condition::new(kind, status, self.reason()).message(if explains { message } else { "" })
        });
        let mut edits = Edits::default();
        edits.push(Reach::Derived, move |object| {
            conditions.iter().for_each(|condition| condition.set_on(object, generation, now));
            json_patch::merge(object, &json!({ "status": { "observedGeneration": generation } }));
            Ok(())
        });
        edits
    }
}
