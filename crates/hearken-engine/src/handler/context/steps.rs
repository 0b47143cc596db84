//! Named parts of a handler that are not done twice.

use serde::{Serialize, de::DeserializeOwned};

use super::Context;
use crate::model::{Error, FinishedStep, Result, redact};

/// For all names and results of one cycle. They are stored in an annotation.
const STEP_BYTES: usize = 8 * 1024;

impl Context {
    /// Runs `work` unless a step of this name has already finished in this cycle, in which case
    /// it gives what that returned. A cycle lasts until the handler succeeds.
    ///
    /// A finished step is stored on the object, after any edits so far, before this returns, so
    /// it does not run again even after a kill. Its result is stored too: keep it small. One
    /// that holds a Secret's value stays in memory, and its step runs again after a restart.
    /// Reconcilers, timers, daemons, resumes and observers keep their steps in memory only.
    ///
    /// A step that returns the handled Secret's own data fails. A reconciler that is woken
    /// between two steps finishes, and then runs again from the first.
    ///
    /// # Errors
    /// The step's own error, or that its result could not be stored. Names and results may take
    /// 8 KiB in all.
    pub async fn step<T, F>(&self, name: impl Into<String>, work: F) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        F: IntoFuture<Output = Result<T>>,
    {
        let name = name.into();
        let too_large = || Error::permanent(format!("step {name:?} is past the limit of 8 KiB"));
        let finished = self.0.steps.lock().get(&name).cloned();
        if let Some(value) = finished {
            let changed = |_| format!("step {name:?} finished with a result of another type");
            return hearken_json::from_value(&value).map_err(changed).map_err(Error::permanent);
        }
        if !self.steps_have_room(name.len()) {
            return Err(too_large());
        }

        let result = work.await?;
        let value = hearken_json::to_value(&result).map_err(Error::permanent)?;
        let text = value.to_string();
        if !self.steps_have_room(name.len() + text.len()) {
            return Err(too_large());
        }
        if redact(&text, self.object()) != text {
            return Err(Error::permanent(format!("step {name:?} returned the Secret's data")));
        }
        // Reading it back here makes a result that could never be replayed fail now.
        hearken_json::from_str::<[[[[T; 1]; 1]; 1]; 1]>(&format!("[[[[{text}]]]]")).map_err(
            |_| Error::permanent(format!("the result of step {name:?} cannot be read back")),
        )?;
        self.0.steps.lock().insert(name.clone(), value.clone());
        let private = self.redact(&text) != text;
        if private {
            tracing::warn!(step = name, "its result holds a Secret's value, so it is not stored");
        }
        let flush = self.request_flush(Some(FinishedStep { name, result: value, private }));
        flush.await.map(|()| result)
    }

    fn steps_have_room(&self, bytes: usize) -> bool {
        let used = serde_json::to_string(&*self.0.steps.lock()).map_or(0, |text| text.len());
        used + bytes <= STEP_BYTES
    }
}
