//! Status conditions and `observedGeneration`, set by hand.

use serde_json::json;

use super::Context;
use crate::model::{Condition, Reach};

impl Context {
    /// Sets a condition and leaves the others alone. `lastTransitionTime` moves only when its
    /// status does, so setting it again writes nothing.
    ///
    /// The entry gets an `observedGeneration`. It is applied after the call's other edits, so a
    /// whole struct given to `status` does not undo it.
    pub fn condition(&self, mut condition: Condition) {
        condition.message = self.redact(&condition.message);
        let (generation, now) = (self.object().generation(), self.0.host.now());
        self.push(Reach::Convention, move |object| {
            condition.set_on(object, generation, now);
            Ok(())
        });
    }

    /// Sets `status.observedGeneration` to the generation that this call was given. Like any
    /// edit it is written even if the call then fails, so call it last.
    pub fn observe_generation(&self) {
        let patch = json!({ "status": { "observedGeneration": self.object().generation() } });
        self.merge(Reach::Convention, Ok(patch));
    }
}
