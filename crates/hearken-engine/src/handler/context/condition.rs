//! Status conditions and `observedGeneration`, as the API conventions want them.

use serde_json::{Value, json};

use super::Context;
use crate::model::Reach;

/// The limits in the schema of a standard condition. Past them the whole status is refused.
const REASON_BYTES: usize = 1024;
const MESSAGE_BYTES: usize = 32 * 1024;

/// One entry of `status.conditions`, for [`Context::condition`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Condition {
    kind: String,
    status: Option<bool>,
    reason: String,
    message: String,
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
}

impl Context {
    /// Sets a condition and leaves the others alone. `lastTransitionTime` moves only when its
    /// status does, so setting it again writes nothing.
    pub fn condition(&self, condition: Condition) {
        let cut = |text: &str, bytes| text[..text.floor_char_boundary(bytes)].to_owned();
        let mut wanted = json!({
            "type": condition.kind,
            "status": condition.status.map_or("Unknown", |holds| if holds { "True" } else { "False" }),
            "reason": cut(&condition.reason, REASON_BYTES),
            "message": cut(&self.redact(&condition.message), MESSAGE_BYTES),
            "lastTransitionTime": self.0.host.now().strftime("%FT%TZ").to_string(),
        });
        if let generation @ Value::Number(_) = self.generation() {
            wanted["observedGeneration"] = generation.clone();
        }
        self.push(Reach::Convention, move |object| {
            let mut all = object["status"]["conditions"].as_array().cloned().unwrap_or_default();
            let mut wanted = wanted.clone();
            match all.iter_mut().find(|known| known["type"] == wanted["type"]) {
                Some(known) => {
                    if known["status"] == wanted["status"]
                        && known["lastTransitionTime"].is_string()
                    {
                        wanted["lastTransitionTime"] = known["lastTransitionTime"].take();
                    }
                    *known = wanted;
                }
                None => all.push(wanted),
            }
            json_patch::merge(object, &json!({ "status": { "conditions": all } }));
            Ok(())
        });
    }

    /// Sets `status.observedGeneration` to the generation that this call was given. Like any
    /// edit it is written even if the call then fails, so call it last.
    pub fn observe_generation(&self) {
        let patch = json!({ "status": { "observedGeneration": self.generation() } });
        self.merge(Reach::Convention, Ok(patch));
    }

    fn generation(&self) -> &Value {
        &self.object().head()["metadata"]["generation"]
    }
}
