//! A write to one object that can land on no other, and overwrites nobody.

use std::ops::ControlFlow::{self, Break, Continue};

use hearken_registry::{FieldPath, is_state_key};
use hearken_watch::RawObject;
use serde_json::{Value, json};

use super::patch;
use crate::model::{
    Edits, Eviction, Failure, Patch, Reach, Reply, Request, Version, managers::Author,
};

/// After this many conflicts in a row, the object waits its turn again.
const MOST_CONFLICTS: u32 = 12;

/// Ask it for the [`next`](Self::next) request, and give it each reply, until it ends.
pub(crate) struct Write {
    change: Change,
    author: Author,
    /// The version that it began on.
    pub(crate) base: Version,
    /// The newest version that it has seen.
    pub(crate) version: Version,
    /// Nobody else's change lies between `base` and `version`.
    pub(crate) alone: bool,
    /// It changes more than our state and our bookkeeping.
    pub(super) is_news: bool,
    pub(crate) conflicts: u32,
    /// The kind has turned out to have no status subresource.
    pub(crate) inline_status: bool,
    /// The fields that the server dropped without a word.
    pub(crate) pruned: Vec<FieldPath>,
    /// Whether the status took the state, if it was sent any.
    pub(super) state: Option<Result<(), Eviction>>,
    sent: Option<Sent>,
}

enum Change {
    /// Applied anew after each conflict, status first. `result` is the handler's key in the status.
    /// `record` says that the call has run. It goes along with a first request that has all edits.
    Edits { edits: Edits, result: String, parts: Parts, record: Option<Value> },
    /// Merge patches, last to first, that are right only for the version that they were made for.
    Patches(Vec<Value>),
}

/// What is left to write of some edits. A request goes to the status or to the rest.
#[derive(Clone, Copy, PartialEq)]
enum Parts {
    Both,
    Rest,
    Neither,
}

struct Sent {
    patch: Value,
    guarded: bool,
    /// What is left once it has landed.
    then: Parts,
    /// It failed so, and a read is out to tell why.
    failure: Option<Failure>,
}

pub(crate) enum End {
    Landed,
    /// The object has moved on, so the patches must be made anew. Edits never end so.
    Overtaken,
    Gone,
    Failed(Failure),
}

impl Write {
    /// A handler's edits. `result` is its key in the status.
    pub(crate) fn edits(base: Version, edits: Edits, author: Author, result: &str) -> Self {
        Self::new(
            base,
            Change::Edits { edits, result: result.to_owned(), parts: Parts::Both, record: None },
            author,
        )
    }

    /// Adds to the edits a patch of the state in the status, which is right only for this version.
    pub(super) fn with_record(mut self, patch: Option<Value>) -> Self {
        if let Change::Edits { record, .. } = &mut self.change {
            *record = patch;
        }
        self
    }

    /// A patch of state and finalizers. Its part for the status goes last: the rest holds what
    /// replaces the state that leaves the status, or takes off a finalizer that it stood for.
    pub(super) fn state(base: Version, mut patch: Value, operator: &str) -> Self {
        let status = patch.as_object_mut().and_then(|fields| fields.remove("status"));
        let rest = (patch != json!({})).then_some(patch);
        let patches = status.map(|status| json!({ "status": status })).into_iter().chain(rest);
        Self::new(base, Change::Patches(patches.collect()), Author::engine(operator))
    }

    fn new(base: Version, change: Change, author: Author) -> Self {
        Self {
            change,
            author,
            version: base.clone(),
            base,
            alone: true,
            is_news: false,
            conflicts: 0,
            inline_status: false,
            pruned: Vec::new(),
            state: None,
            sent: None,
        }
    }

    pub(super) fn is_state(&self) -> bool {
        matches!(self.change, Change::Patches(_))
    }

    /// Takes the reply to the last request, if there was one.
    pub(crate) fn next(&mut self, reply: Option<Reply>) -> ControlFlow<End, Request> {
        if let Some((sent, reply)) = self.sent.take().zip(reply)
            && let Some(read) = self.receive(sent, reply)?
        {
            return Continue(read);
        }
        let (patch, then) = match self.next_patch() {
            Ok(Some(next)) => next,
            Ok(None) => return Break(End::Landed),
            Err(failure) => return Break(End::Failed(failure)),
        };
        if self.conflicts >= MOST_CONFLICTS {
            let failure = Failure::other("it keeps being changed by others");
            return Break(End::Failed(Failure { code: Some(409), ..failure }));
        }
        Continue(self.send(patch, then))
    }

    fn next_patch(&mut self) -> Result<Option<(Value, Parts)>, Failure> {
        let (edits, result, parts, record) = match &mut self.change {
            Change::Patches(patches) => {
                return Ok(patches.pop().map(|patch| (patch, Parts::Neither)));
            }
            Change::Edits { parts: Parts::Neither, .. } => return Ok(None),
            Change::Edits { edits, result, parts, record } => {
                (edits, result, *parts, record.take())
            }
        };
        let json = &*edits.subject(&self.version.object);
        let mut wanted = json.clone();
        if let Some(status) = wanted.get_mut("status").filter(|_| edits.has(Reach::WholeStatus)) {
            // These have methods of their own, which a call need not reach each time.
            let mut keep = vec!["conditions", "observedGeneration"];
            keep.extend((!edits.status_has(result)).then_some(result.as_str()));
            self.author.withdraw(&self.version.raw, status, &keep);
        }
        edits.apply_news(&mut wanted).map_err(Failure::invalid)?;
        if !self.author.is_engine() {
            patch::keep_state(json, &mut wanted);
        }
        self.is_news = self.is_news || wanted != *json;
        edits.apply_bookkeeping(&mut wanted).map_err(Failure::invalid)?;
        let (status, rest) = patch::split(patch::between(json, &wanted));
        Ok(match (status.filter(|_| parts == Parts::Both), rest) {
            (Some(status), Some(_)) => Some((status, Parts::Rest)),
            (Some(mut status), None) => {
                if let Some(record) = record.filter(|_| status["status"].is_object()) {
                    json_patch::merge(&mut status, &record);
                }
                Some((status, Parts::Neither))
            }
            (None, Some(rest)) => Some((rest, Parts::Neither)),
            (None, None) => None,
        })
    }

    fn send(&mut self, patch: Value, then: Parts) -> Request {
        // An object that is edited without pause would win every race for its version.
        let guarded = self.conflicts >= 2 && self.conflicts.is_multiple_of(2);
        let body = if guarded {
            Patch::Json(patch::guarded(self.version.object.json(), &patch))
        } else {
            let (mut body, version) = (patch.clone(), self.version.raw.resource_version());
            json_patch::merge(&mut body, &json!({ "metadata": { "resourceVersion": version } }));
            Patch::Merge(body)
        };
        let is_status = patch.get("status").is_some();
        let manager = if is_status { &self.author.status } else { &self.author.operator }.clone();
        self.sent = Some(Sent { patch, guarded, then, failure: None });
        Request::Write { patch: body, status: is_status && !self.inline_status, manager }
    }

    /// Gives a read, if it takes one to tell what the reply means.
    fn receive(&mut self, mut sent: Sent, reply: Reply) -> ControlFlow<End, Option<Request>> {
        let is_status = sent.patch.get("status").is_some();
        match (sent.failure.take(), reply) {
            // The 404 that told us that there is no subresource may have been a stray, or the CRD
            // has gained one since. Either way the status was ignored, so ask once more.
            (None, Reply::Object(raw))
                if (is_status && self.inline_status && self.conflicts < 2)
                    && raw.resource_version() == self.version.raw.resource_version() =>
            {
                self.inline_status = false;
                self.overtaken(raw)?;
            }
            (None, Reply::Object(raw)) => self.landed(sent, raw)?,
            // A failed test in a JSON Patch looks like any other invalid request.
            (None, Reply::Failed(failure))
                if (failure.refused && sent.guarded)
                    || (!failure.refused && (failure.is(404) || failure.is(409))) =>
            {
                self.sent = Some(Sent { failure: Some(failure), ..sent });
                return Continue(Some(Request::Read));
            }
            (None, Reply::Failed(failure))
                if failure.refused && state_key(&sent.patch).is_some() =>
            {
                self.state = Some(Err(Eviction::Refused));
                // Edits are sent again on their own, so that the handler answers only for those.
                if self.is_state() {
                    return Break(End::Failed(failure));
                }
            }
            (Some(failure), Reply::Object(raw)) if raw.uid() == self.base.raw.uid() => {
                self.inline_status |= is_status && failure.is(404);
                self.overtaken(raw)?;
            }
            (_, Reply::Failed(failure)) | (Some(failure), Reply::Unserved) => {
                return Break(End::Failed(failure));
            }
            (_, Reply::Object(_) | Reply::Absent | Reply::Unserved) => return Break(End::Gone),
        }
        Continue(None)
    }

    fn landed(&mut self, mut sent: Sent, raw: RawObject) -> ControlFlow<End> {
        self.move_to(raw)?;
        if let Some(key) = state_key(&sent.patch) {
            let is_kept =
                sent.patch["status"][&key].take() == self.version.object.head()["status"][&key];
            self.state = Some(is_kept.then_some(()).ok_or(Eviction::Pruned));
        }
        let fields = sent.patch.as_object().into_iter().flat_map(|fields| fields.keys());
        self.pruned.extend(patch::first_dropped(&sent.patch, self.version.object.covering(fields)));
        self.alone &= !sent.guarded;
        let was_status = sent.patch.get("status").is_some();
        match &mut self.change {
            Change::Patches(more) if sent.guarded && !more.is_empty() => {
                return Break(End::Overtaken);
            }
            Change::Patches(_) => {}
            Change::Edits { parts, .. } => {
                // On somebody else's version, the edits may have more to do than they had.
                *parts = if sent.guarded && was_status { Parts::Rest } else { sent.then };
                self.conflicts = 0;
            }
        }
        Continue(())
    }

    fn overtaken(&mut self, raw: RawObject) -> ControlFlow<End> {
        self.alone &= raw.resource_version() == self.version.raw.resource_version();
        self.conflicts += 1;
        self.move_to(raw)?;
        if self.is_state() { Break(End::Overtaken) } else { Continue(()) }
    }

    fn move_to(&mut self, raw: RawObject) -> ControlFlow<End> {
        match Version::parse(raw) {
            Ok(version) => self.version = version,
            Err(error) => return Break(End::Failed(Failure::invalid(error))),
        }
        Continue(())
    }
}

/// The field in which a patch has state for the status. No edit of a handler's can bring one.
fn state_key(patch: &Value) -> Option<String> {
    let mut fields = patch["status"].as_object()?.iter();
    fields.find(|(key, value)| is_state_key(key) && value.is_string()).map(|(key, _)| key.clone())
}
