//! Taking an operator's finalizers and state off its objects.

use futures::{StreamExt as _, stream};
use hearken_registry::{HandlerSet, Object};
use hearken_watch::RawObject;
use kube_client::Client;
use kube_core::params::{Patch, PatchParams};
use serde_json::{Value, json};

use super::{Survey, SurveyError, label};
use crate::{
    Callback,
    cluster::{Api, Failure, Found, Version},
    error::guard,
    name::Name,
    report::redact,
};

const AT_ONCE: usize = 8;
/// Writes to one object, conflicts included, before it counts as a failure.
const MOST_WRITES: u32 = 12;

impl Survey<'_> {
    /// Removes the operator's finalizer and state from every object that it serves, whatever the
    /// filters say. No handler runs, so an object that is being deleted goes without them.
    ///
    /// `each` hears of every object that is released, or with `dry_run` would be, and of every
    /// failure. One failure does not stop the rest.
    pub async fn release(
        &self,
        client: &Client,
        dry_run: bool,
        mut each: impl FnMut(Result<String, SurveyError>),
    ) {
        for (kind, set) in self.handled().filter(|(_, set)| set.writes()) {
            let set = &set;
            // Read first: a list's pages expire sooner than many writes would end.
            let mut marked = Vec::new();
            let listed = self.visit(client, kind, |raw| {
                // One that cannot be read is kept too, to be reported.
                let parsed = Version::parse(raw.clone()).map_err(Failure::other);
                if !matches!(parsed.and_then(|version| remains(set, &version.object)), Ok(None)) {
                    marked.push(raw);
                }
            });
            if let Err(error) = listed.await {
                each(Err(error));
            }
            let api = Api::new(client, &kind.resource);
            let releases = stream::iter(marked).map(|raw| async move {
                let subject = format!("{} {}", label(kind), Name::of(&raw));
                let released = if dry_run { Ok(()) } else { self.clear(api, set, raw).await };
                match released {
                    Ok(()) => Ok(subject),
                    Err(cause) => Err(SurveyError::cannot(format!("release {subject}"), cause)),
                }
            });
            releases.buffered(AT_ONCE).map(&mut each).collect::<()>().await;
        }
    }

    /// Each write is for one version, so it neither drops a finalizer that was added meanwhile
    /// nor lands on a namesake.
    async fn clear(
        &self,
        api: Api<'_>,
        set: &HandlerSet<Callback>,
        mut raw: RawObject,
    ) -> Result<(), Failure> {
        let params =
            PatchParams { field_manager: Some(self.engine.name.clone()), ..PatchParams::default() };
        let (name, mut inline_status) = (Name::of(&raw), false);
        for _ in 0..MOST_WRITES {
            let object = Version::parse(raw).map_err(Failure::other)?.object;
            let Some(mut patch) = remains(set, &object)? else { return Ok(()) };
            // The status goes first, since without its finalizer the object may be gone.
            let status = patch.get("status").is_some() && !inline_status;
            if status {
                patch = json!({ "status": patch["status"] });
            }
            patch["metadata"]["resourceVersion"] = object.version().into();
            let (subresource, patch) = (status.then_some("status"), Patch::Merge(&patch));
            raw = match api.patch(&name, subresource, &patch, &params).await {
                // The answer to the write that ends an object is the version before it.
                Ok(_) if !status => return Ok(()),
                Ok(newer) => newer,
                Err(failure) if failure.is(409) || failure.is(404) => {
                    inline_status |= failure.is(404);
                    match api.find(&name).await? {
                        Found::Object(newer) if newer.uid() == object.uid() => newer,
                        Found::Object(_) | Found::Absent => return Ok(()),
                        Found::Unserved => return Err(failure),
                    }
                }
                Err(failure) => return Err(Failure::other(redact(&failure.to_string(), &object))),
            };
        }
        Err(Failure::other("it keeps being changed by others"))
    }
}

/// A storage may ask the user's filters.
fn remains(set: &HandlerSet<Callback>, object: &Object) -> Result<Option<Value>, Failure> {
    let panicked = |error| Failure::other(redact(&format!("a filter {error}"), object));
    guard(|| set.release(object)).map_err(panicked)
}
