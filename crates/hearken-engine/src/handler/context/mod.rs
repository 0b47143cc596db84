//! What a handler is given beside its object.

mod child;
mod children;
mod cluster;
mod condition;
mod edits;
mod inputs;
mod live;
mod reads;
mod signal;
mod steps;

use std::{collections::BTreeMap, fmt, sync::Arc};

pub use child::{Child, Deletion};
pub use children::Children;
pub use cluster::Cluster;
pub(crate) use cluster::UNDECLARED_CLUSTERS;
pub(crate) use edits::Flush;
use futures::future::BoxFuture;
use hearken_registry::{Call, Cause, Difference, Object, Old};
use hearken_watch::RawObject;
use jiff::Timestamp;
use kube_client::Client;
use kube_core::{ApiResource, Selector};
pub use live::Live;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub(crate) use signal::Signal;
use tokio::sync::{mpsc, watch};

use crate::{
    cache::{Lookup, Shared, Store, Values, Watchable},
    model::{
        ClusterSecret, Edits, Error, EventLevel, EventType, Generator, Name, Redactor, Result, Set,
        StopReason, Type,
    },
};

/// A call's view of the operator: what changed, shared state, the client, and what to write.
///
/// Clones share it. Edits made through it after the call has ended are dropped.
#[derive(Clone)]
pub struct Context(pub(crate) Arc<Inner>);

/// The engine, as one call sees it. A unit test has a stand-in.
pub(crate) trait Host: Send + Sync {
    /// The operator's name.
    fn operator(&self) -> &str;

    fn shared(&self) -> &Shared;

    /// It may write only during the term of ownership that the call is in.
    fn client(&self) -> Client;

    /// Values that last as long as that term.
    fn per_term(&self) -> &Values;

    fn now(&self) -> Timestamp;

    fn post(&self, level: EventLevel, reason: &str, message: &str);

    /// Hears of a child that the call is about to create.
    fn adopted(&self, resource: &ApiResource, name: Name);

    fn related(&self) -> &dyn Related;

    fn cluster(&self, secret: ClusterSecret) -> BoxFuture<'_, Result<Client>>;

    /// For an object that has no namespace only because a test has given it none.
    fn assumed_namespace(&self) -> Option<&str> {
        None
    }
}

/// A call's children, and what it reads. Each object is given as the server has it.
pub(crate) trait Related: Sync {
    /// Makes these a whole set.
    fn apply<'a>(
        &'a self,
        cx: &'a Context,
        set: &'a Set,
        children: Vec<(Name, Value)>,
    ) -> BoxFuture<'a, Result<Vec<RawObject>>>;

    fn create_once<'a>(
        &'a self,
        cx: &'a Context,
        set: &'a Set,
        name: Name,
        make: Generator<'a>,
    ) -> BoxFuture<'a, Result<RawObject>>;

    /// Deletes the sets of this name, and names the children that have yet to go.
    fn delete<'a>(&'a self, cx: &'a Context, set: &'a str) -> BoxFuture<'a, Result<Vec<String>>>;

    fn get<'a>(&'a self, of: &'a Type, name: Name) -> BoxFuture<'a, Result<Option<RawObject>>>;

    /// `place` has the namespace, and an empty name.
    fn list<'a>(
        &'a self,
        of: &'a Type,
        place: Name,
        selector: Selector,
    ) -> BoxFuture<'a, Result<Vec<RawObject>>>;

    /// Whether a change to a child of this type wakes the handler.
    fn is_watched(&self, of: &Type) -> bool;
}

pub(crate) struct Inner {
    pub(crate) host: Arc<dyn Host>,
    pub(crate) call: Arc<Call>,
    pub(crate) event: Option<EventType>,
    pub(crate) last_error: Option<String>,
    pub(crate) memos: Values,
    pub(crate) redactor: Redactor,
    pub(crate) signal: Arc<Signal>,
    pub(crate) live: Option<watch::Receiver<RawObject>>,
    /// Reaches whoever drives the call. In tests nobody does.
    pub(crate) flushes: Option<mpsc::Sender<Flush>>,
    pub(crate) edits: Mutex<Edits>,
    /// The steps that have finished, and their results.
    pub(crate) steps: Arc<Mutex<BTreeMap<String, Value>>>,
}

impl Inner {
    pub(crate) fn new(
        host: Arc<dyn Host>,
        call: impl Into<Arc<Call>>,
        memos: Values,
        redactor: Redactor,
    ) -> Self {
        let call = call.into();
        Self {
            host,
            steps: Arc::new(call.steps().clone().into()),
            call,
            event: None,
            last_error: None,
            memos,
            redactor,
            signal: Arc::default(),
            live: None,
            flushes: None,
            edits: Mutex::default(),
        }
    }
}

impl Context {
    pub(crate) fn object(&self) -> &Object {
        &self.0.call.object
    }

    /// `text` without the values of any Secret that this call may know.
    pub(crate) fn redact(&self, text: &str) -> String {
        self.0.redactor.redact_call(text, &self.0.call)
    }

    /// The operator's client. It always uses the current credentials, and it refuses to write
    /// once another replica may own the object.
    pub fn client(&self) -> Client {
        self.0.host.client()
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
    /// after a crash, and different for any other work. For a reconciler the same spec is the same
    /// work, and for a daemon the same object.
    pub fn idempotency_key(&self) -> String {
        let key = self.0.call.idempotency_key();
        // An object that a list finds missing goes with the version of the event before.
        let ends = matches!(self.0.event, Some(EventType::Deleted | EventType::Left));
        if ends { key + "-end" } else { key }
    }

    /// Whether the object was made from a copy of a handled one, as when a saved manifest is
    /// applied again. What its status names may then belong to the original, or be gone.
    pub fn is_copy(&self) -> bool {
        self.0.call.is_copy()
    }

    /// The operator's shared value of this type.
    ///
    /// # Errors
    /// None was provided.
    pub fn state<T: Send + Sync + 'static>(&self) -> Result<Arc<T>> {
        self.0.host.shared().state()
    }

    /// The store that a [`Cache<K>`](crate::Cache) fills.
    ///
    /// # Errors
    /// No such cache was registered.
    pub fn store<K: Watchable>(&self) -> Result<Store<K>> {
        self.0.host.shared().store()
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
        self.0.host.shared().index(id)
    }

    /// This object's value of type `T`, shared by its handlers and kept in memory for as long as
    /// this process handles it.
    pub fn memo<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        self.0.memos.get_or_insert_with("", T::default)
    }

    /// Posts a Normal Event about the object, in the background. `reason` is one CamelCase word.
    ///
    /// Events need `create` in either the `events.k8s.io` or the core group. Without it they are
    /// dropped, and handling goes on.
    pub fn info(&self, reason: &str, message: impl Into<String>) {
        self.post(EventLevel::Normal, reason, &message.into());
    }

    /// Posts a Warning Event about the object, in the background.
    pub fn warn(&self, reason: &str, message: impl Into<String>) {
        self.post(EventLevel::Warning, reason, &message.into());
    }

    fn post(&self, level: EventLevel, reason: &str, message: &str) {
        self.0.host.post(level, reason, &self.redact(message));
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
