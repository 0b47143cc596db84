//! Taking an operator's finalizers and state off its objects.

use std::{ops::ControlFlow, sync::Arc};

use futures::{StreamExt as _, stream};
use hearken_registry::Object;
use hearken_watch::RawObject;
use kube_client::Client;
use serde_json::Value;

use super::{InspectError, Inspector};
use crate::{
    cluster::Api,
    handler::Callback,
    model::{Edits, Failure, Name, Reach, Served, Version, guard, managers::Author, redact},
    object::{End, Write},
};

const AT_ONCE: usize = 8;

impl Inspector<'_> {
    /// Removes the operator's finalizer and state from every object that it serves, whatever the
    /// filters say. No handler runs, so an object that is being deleted goes without them.
    ///
    /// `each` hears of every object that is released, or with `dry_run` would be, and of every
    /// failure. One failure does not stop the rest.
    pub async fn release(
        &self,
        client: &Client,
        dry_run: bool,
        mut each: impl FnMut(Result<String, InspectError>),
    ) {
        for kind in self.handled().filter(|kind| kind.set.writes()) {
            // Read first: a list's pages expire sooner than many writes would end.
            let mut marked = Vec::new();
            let listed = self.visit(client, kind, |raw| {
                // One that cannot be read is kept too, to be reported.
                let parsed = Version::parse(raw.clone()).map_err(Failure::other);
                if !matches!(parsed.and_then(|version| remains(kind, &version.object)), Ok(None)) {
                    marked.push(raw);
                }
            });
            if let Err(error) = listed.await {
                each(Err(error));
            }
            let api = Api::new(client, &kind.resource);
            let releases = stream::iter(marked).map(|raw| async move {
                let subject = format!("{kind} {}", Name::of(&raw));
                let released = if dry_run { Ok(()) } else { clear(api, kind, raw).await };
                match released {
                    Ok(()) => Ok(subject),
                    Err(cause) => Err(InspectError::cannot(format!("release {subject}"), cause)),
                }
            });
            releases.buffered(AT_ONCE).map(&mut each).collect::<()>().await;
        }
    }
}

/// The status goes first, as in any edit, since without its finalizer the object may be gone.
async fn clear(api: Api<'_>, kind: &Arc<Served<Callback>>, raw: RawObject) -> Result<(), Failure> {
    let (name, base) = (Name::of(&raw), Version::parse(raw).map_err(Failure::other)?);
    let (mut edits, of) = (Edits::default(), Arc::clone(kind));
    edits.push(Reach::Object, move |json| {
        let patch = remains(&of, &Object::new(json.clone()))?;
        patch.iter().for_each(|patch| json_patch::merge(json, patch));
        Ok(())
    });
    let (mut write, mut reply) =
        (Write::edits(base, edits, Author::engine(&kind.operator), ""), None);
    loop {
        match write.next(reply) {
            ControlFlow::Continue(request) => reply = Some(api.perform(&name, request).await),
            ControlFlow::Break(End::Failed(failure)) => {
                return Err(Failure {
                    message: redact(&failure.message, &write.version.object),
                    ..failure
                });
            }
            ControlFlow::Break(_) => return Ok(()),
        }
    }
}

/// A storage may ask the user's filters.
fn remains(kind: &Served<Callback>, object: &Object) -> Result<Option<Value>, Failure> {
    let panicked = |error| Failure::other(redact(&format!("a filter {error}"), object));
    guard(|| kind.set.release(object)).map_err(panicked)
}
