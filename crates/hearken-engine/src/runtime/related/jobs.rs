//! A Job that removes itself, and must not run again for that.
//!
//! Its `ttlSecondsAfterFinished` is held back until its outcome is recorded on the owner. So it is
//! never removed unseen, however long the operator is down.
//!
//! It runs again only if its content changes, or if it is taken out of its set and put back.

use hearken_watch::RawObject;
use serde_json::{Value, json};

use super::Relatives;
use crate::{
    handler::{Context, Related as _},
    model::{
        FinishedJob, Name, Readiness, Result, Set, Version, digest, is_terminating, readiness,
    },
};

const TTL: &str = "ttlSecondsAfterFinished";
/// Of the reason for a failure, this much is stored.
const FAILURE_BYTES: usize = 256;

impl Relatives {
    pub(super) async fn apply_child(
        &self,
        cx: &Context,
        set: &Set,
        name: &Name,
        content: Value,
    ) -> Result<RawObject> {
        let expires = set.of.is("batch/v1", "Job") && content["spec"][TTL].is_number();
        let can_record = self.is_watched(&set.of) && self.declared.iter().any(|it| it.writes);
        if !(expires && can_record) {
            return self.create_or_update(set, name, content).await;
        }
        let mut lasting = content.clone();
        json_patch::merge(&mut lasting, &json!({ "spec": { TTL: null } }));
        let (hash, key) = (digest(&mut lasting), name.to_string());
        let recorded =
            self.inventory.lock().finished.get(&set.name).and_then(|it| it.get(&key).cloned());
        let finished = match recorded.filter(|job| job.hash == hash) {
            Some(finished) => finished,
            None => {
                let job = self.create_or_update(set, name, lasting).await?;
                let Some(failure) = outcome(&job)? else { return Ok(job) };
                let finished = FinishedJob { hash, failure };
                self.record_now(cx, |inventory| {
                    inventory
                        .finished
                        .entry(set.name.clone())
                        .or_default()
                        .insert(key, finished.clone());
                })
                .await?;
                finished
            }
        };
        match self.converge(set, name, content.clone(), false).await? {
            Some(job) if !is_terminating(&job) => Ok(job),
            _ => as_it_ended(self.owner.body(set, name, content).json().clone(), finished),
        }
    }

    async fn create_or_update(&self, set: &Set, name: &Name, content: Value) -> Result<RawObject> {
        self.converge(set, name, content, true).await?.ok_or_else(|| "no child was made".into())
    }
}

/// `None` while it runs. Then why it failed, if it did.
fn outcome(job: &RawObject) -> Result<Option<Option<String>>> {
    let job = Version::parse(job.clone())?.object;
    Ok(match readiness(job.json()) {
        _ if job.is_terminating() => None,
        Readiness::Pending(_) => None,
        Readiness::Ready => Some(None),
        Readiness::Failed(why) => Some(Some(why[..why.floor_char_boundary(FAILURE_BYTES)].into())),
    })
}

fn as_it_ended(mut job: Value, FinishedJob { failure, .. }: FinishedJob) -> Result<RawObject> {
    let kind = if failure.is_some() { "Failed" } else { "Complete" };
    job["status"] =
        json!({ "conditions": [{ "type": kind, "status": "True", "message": failure }] });
    Ok(RawObject::from_resource(&job)?)
}
