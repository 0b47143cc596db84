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
    model::{
        Edits, Failure, Name, Namespaces, Reach, Served, Version, guard, managers::Author, redact,
    },
    object::{End, Write},
};

const AT_ONCE: usize = 8;

/// How [`Inspector::release`] goes about it. By default it writes, and skips terminating objects.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Release {
    /// Write nothing.
    pub dry_run: bool,
    /// Release terminating objects too, which then go without their cleanup.
    pub force: bool,
}

/// What became of one object, which is given by its kind and name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Released {
    /// It has nothing of the operator's any more, or would not after a real run.
    Done(String),
    /// It is terminating, and was left as it is.
    Skipped(String),
}

impl Inspector<'_> {
    /// The namespaces that are served, as they were chosen.
    pub fn namespaces(&self) -> &Namespaces {
        &self.setup.namespaces
    }

    /// What [`release`](Self::release) looks at, in words.
    pub fn release_scope(&self, client: &Client) -> String {
        let namespaces = match self.namespaces() {
            it if *it == Namespaces::default() => {
                format!("namespace {}, the client's default", client.default_namespace())
            }
            it if it.is_all() || it.selector().is_some() => it.to_string(),
            it => format!("namespace {it}"),
        };
        let kinds = self.handled().filter(|kind| kind.set.writes()).map(|kind| {
            let place = kind.place.field_selector().map(|terms| format!(" with {terms:?}"));
            let within = if kind.namespaced { &namespaces } else { "the whole cluster" };
            format!("{kind}{} in {within}", place.unwrap_or_default())
        });
        Vec::from_iter(kinds).join("; ")
    }

    /// Removes the operator's finalizer and state from every object that it serves, whatever the
    /// filters say. No handler runs.
    ///
    /// `each` hears of every object that has either, and of every failure. One failure does not
    /// stop the rest.
    pub async fn release(
        &self,
        client: &Client,
        how: Release,
        mut each: impl FnMut(Result<Released, InspectError>),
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
                match clear(api, kind, raw, how).await {
                    Ok(true) => Ok(Released::Done(subject)),
                    Ok(false) => Ok(Released::Skipped(subject)),
                    Err(cause) => Err(InspectError::cannot(format!("release {subject}"), cause)),
                }
            });
            releases.buffered(AT_ONCE).map(&mut each).collect::<()>().await;
        }
    }
}

/// Returns whether the object is rid of us, and was not skipped.
///
/// The status goes first, as in any edit, since without its finalizer the object may be gone.
async fn clear(
    api: Api<'_>,
    kind: &Arc<Served<Callback>>,
    raw: RawObject,
    how: Release,
) -> Result<bool, Failure> {
    let (name, base) = (Name::of(&raw), Version::parse(raw).map_err(Failure::other)?);
    let skips = move |object: &Object| object.is_terminating() && !how.force;
    if how.dry_run || skips(&base.object) {
        return Ok(!skips(&base.object));
    }
    let (mut edits, of) = (Edits::default(), Arc::clone(kind));
    edits.push(Reach::Object, move |json| {
        // After a conflict this runs again, on an object that may have been deleted meanwhile.
        let object = Object::new(json.clone());
        let patch = remains(&of, &object)?.filter(|_| !skips(&object));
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
            ControlFlow::Break(End::Gone) => return Ok(true),
            ControlFlow::Break(_) => {
                let object = &write.version.object;
                return Ok(!skips(object) || remains(kind, object)?.is_none());
            }
        }
    }
}

/// A storage may ask the user's filters.
fn remains(kind: &Served<Callback>, object: &Object) -> Result<Option<Value>, Failure> {
    let panicked = |error| Failure::other(redact(&format!("a filter {error}"), object));
    guard(|| kind.set.release(object)).map_err(panicked)
}
