//! What a handler is given beside its object.

mod children;
mod condition;
mod edits;
mod live;
mod shared;
mod signal;
mod steps;
mod testing;

use std::{collections::BTreeMap, fmt, sync::Arc};

pub(crate) use children::{Prune, Rehearsal};
pub use condition::Condition;
pub(crate) use edits::{Edits, Flush};
use hearken_registry::{Call, Cause, Difference, Object, Old};
use hearken_watch::RawObject;
use jiff::Timestamp;
use kube_client::Client;
pub use live::Live;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use shared::Shared;
pub(crate) use signal::Signal;
pub use signal::StopReason;
pub use testing::{PostedEvent, TestContext};
use tokio::sync::{mpsc, watch};

use crate::{
    Error, EventLevel, Lookup, Result, Store, Watchable, caches::Relation, report::Recorder,
};

/// A call's view of the operator: what changed, shared state, the client, and what to write.
///
/// Clones share it. Edits made through it after the call has ended are dropped.
#[derive(Clone)]
pub struct Context(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) operator: Arc<Operator>,
    pub(crate) access: Arc<Access>,
    pub(crate) call: Call,
    pub(crate) event: Option<EventType>,
    pub(crate) last_error: Option<String>,
    pub(crate) relations: Vec<Arc<Relation>>,
    pub(crate) memos: Shared,
    pub(crate) signal: Arc<Signal>,
    pub(crate) live: Option<watch::Receiver<RawObject>>,
    /// Reaches whoever drives the call. In tests nobody does.
    pub(crate) flushes: Option<mpsc::Sender<Flush>>,
    pub(crate) pending: Mutex<Pending>,
    /// Stands in for the cluster in a test that has none.
    pub(crate) rehearsal: Option<Box<Rehearsal>>,
}

/// What all of an operator's calls share.
pub(crate) struct Operator {
    pub(crate) name: String,
    pub(crate) shared: Shared,
    pub(crate) recorder: Recorder,
}

/// A client that may write for one period of ownership, and whatever was made from it.
pub(crate) struct Access {
    pub(crate) client: Client,
    pub(crate) derived: Shared,
}

/// What a call has asked for so far.
#[derive(Default)]
pub(crate) struct Pending {
    pub(crate) edits: Edits,
    pub(crate) prunes: Vec<Prune>,
    pub(crate) steps: BTreeMap<String, Value>,
}

/// What the watch said, for a [`RawEvent`](crate::RawEvent) handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventType {
    /// A list found the object.
    Listed,
    /// It is new.
    Added,
    /// It has changed.
    Modified,
    /// It is gone.
    Deleted,
    /// It exists, but is no longer watched.
    Left,
}

impl Inner {
    pub(crate) fn new(operator: Arc<Operator>, access: Arc<Access>, call: Call) -> Self {
        Self {
            operator,
            access,
            pending: Pending { steps: call.steps().clone(), ..Pending::default() }.into(),
            call,
            event: None,
            last_error: None,
            relations: Vec::new(),
            memos: Shared::default(),
            signal: Arc::default(),
            live: None,
            flushes: None,
            rehearsal: None,
        }
    }
}

impl Context {
    pub(crate) fn object(&self) -> &Object {
        &self.0.call.object
    }

    pub(crate) fn per_tenure(&self) -> &Shared {
        &self.0.access.derived
    }

    /// The operator's client. It always uses the current credentials, and it refuses to write
    /// once another replica may own the object.
    pub fn client(&self) -> Client {
        self.0.access.client.clone()
    }

    /// The handler's id.
    pub fn id(&self) -> &str {
        self.0.call.id()
    }

    /// Why the handler runs.
    pub fn cause(&self) -> Cause {
        self.0.call.cause
    }

    /// What the watch said, if this is a [`RawEvent`](crate::RawEvent) handler.
    pub fn event_type(&self) -> Option<EventType> {
        self.0.event
    }

    /// The object as the server sent it, with the fields that its Rust type does not know.
    pub fn raw(&self) -> &Value {
        self.object().json()
    }

    /// The handler's field as it last finished on it. For a handler with no field, the object
    /// without its status.
    ///
    /// # Errors
    /// It does not decode as `T`.
    pub fn old<T: DeserializeOwned>(&self) -> Result<Old<T>> {
        self.0.call.old().map_err(Error::permanent)
    }

    /// The new value that goes with [`old`](Self::old), or `None` if the field is absent.
    ///
    /// # Errors
    /// It does not decode as `T`.
    pub fn current<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.0.call.current().map_err(Error::permanent)
    }

    /// How the new value differs from the old, or `None` if the old one is [`Old::Unknown`].
    pub fn diff(&self) -> Option<Vec<Difference>> {
        self.0.call.diff()
    }

    /// How many attempts at this version have failed before this one.
    pub fn failures(&self) -> u32 {
        self.0.call.failures()
    }

    /// When the first attempt at this version began.
    pub fn started(&self) -> Timestamp {
        self.0.call.since()
    }

    /// Why the handler gave up, in an [`on_give_up`](crate::Handler::on_give_up) hook.
    pub fn last_error(&self) -> Option<&str> {
        self.0.last_error.as_deref()
    }

    /// A key for systems outside the cluster: the same when this call is retried or repeats
    /// after a crash, and different for any other work.
    pub fn idempotency_key(&self) -> String {
        self.0.call.idempotency_key()
    }

    /// The operator's shared value of this type.
    ///
    /// # Errors
    /// None was provided.
    pub fn state<T: Send + Sync + 'static>(&self) -> Result<Arc<T>> {
        self.0.operator.shared.state()
    }

    /// The store that a [`Cache<K>`](crate::Cache) fills.
    ///
    /// # Errors
    /// No such cache was registered.
    pub fn store<K: Watchable>(&self) -> Result<Store<K>> {
        self.0.operator.shared.store()
    }

    /// The lookup that the [`Index`](crate::Index) with this id fills.
    ///
    /// # Errors
    /// No index has this id and these types.
    pub fn index<Key, Value>(&self, id: &str) -> Result<Lookup<Key, Value>>
    where
        Key: Send + Sync + 'static,
        Value: Send + Sync + 'static,
    {
        self.0.operator.shared.index(id)
    }

    /// This object's value of type `T`, shared by its handlers and kept in memory for as long as
    /// this process handles it.
    pub fn memo<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        self.0.memos.get_or_insert_with("", T::default)
    }

    /// Posts a Normal Event about the object, in the background. `reason` is one CamelCase word.
    pub fn info(&self, reason: &str, message: impl Into<String>) {
        self.post(EventLevel::Normal, reason, &message.into());
    }

    /// Posts a Warning Event about the object, in the background.
    pub fn warn(&self, reason: &str, message: impl Into<String>) {
        self.post(EventLevel::Warning, reason, &message.into());
    }

    fn post(&self, level: EventLevel, reason: &str, message: &str) {
        let Inner { operator, access, .. } = &*self.0;
        let message = crate::report::redact_call(message, &self.0.call);
        operator.recorder.post(&access.client, self.object(), level, reason, &message);
    }

    /// Completes when the call should wind up, with the reason. Daemons wait for this; other
    /// handlers may, to end early on a shutdown. Cancel safe.
    pub async fn stopped(&self) -> StopReason {
        self.0.signal.wait().await
    }

    /// Why the call should wind up, if it should.
    pub fn stop_reason(&self) -> Option<StopReason> {
        self.0.signal.reason()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} handler {:?} on {:?}", self.cause(), self.id(), self.object())
    }
}
