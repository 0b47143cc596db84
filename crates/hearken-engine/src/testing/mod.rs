//! Calling a handler without a cluster.
//!
//! Children and reads go through the engine's own code, so a test is refused what an operator is.
//! Only the API server is a stand-in.

mod calls;
mod cluster;
mod host;
mod objects;
mod server;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
};

use calls::Reconciler;
pub use cluster::TestCluster;
use hearken_registry::{Call, Cause, Handler, IntoFieldPath, Kind, Object, Old};
use host::TestHost;
use jiff::Timestamp;
use kube_client::Client;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use server::Server;

use crate::{
    cache::{Lookup, Shared, Values},
    handler::{Context, Inner},
    model::{EventLevel, EventType, Redactor, Result, StopReason},
};

const OPERATOR: &str = "test.example.com";

/// Calls a handler in a unit test, and shows what it did. Describe the call first: it is fixed once
/// [`context`](Self::context) has been asked for.
///
/// ```
/// # use std::sync::Arc;
/// # use hearken_engine::{Context, Result, TestContext};
/// # use k8s_openapi::api::core::v1::Pod;
/// # use serde_json::json;
/// async fn start(_: Arc<Pod>, cx: Context) -> Result<()> {
///     cx.status(json!({ "phase": "Running" }));
///     Ok(())
/// }
///
/// # #[tokio::main] async fn main() -> Result<()> {
/// let mut test = TestContext::new(&Pod::default())?;
/// test.call(start).await?;
/// assert_eq!(test.object()?["status"]["phase"], "Running");
/// # Ok(()) }
/// ```
///
/// Without a reconciler every kind is allowed, but a namespaced object's children must be in its
/// own namespace. Only the best-known immutable fields are enforced. A workload that `delete()`
/// removes stays until the end of that call, as if it waited for its Pods.
pub struct TestContext {
    handler: Handler<()>,
    object: Object,
    old: Old<Object>,
    failures: u32,
    event: Option<EventType>,
    last_error: Option<String>,
    client: Option<Client>,
    /// By the names of their Secrets.
    clusters: BTreeMap<String, Client>,
    shared: Shared,
    /// The test has named a cause that is neither a reconciler's nor a cleanup's.
    is_other_handler: bool,
    reconciler: Option<Reconciler>,
    server: Arc<Server>,
    // What outlasts a call.
    memos: Values,
    per_term: Values,
    redactor: Redactor,
    steps: Arc<Mutex<BTreeMap<String, Value>>>,
    events: Arc<Mutex<Vec<PostedEvent>>>,
    context: OnceLock<(Context, Arc<TestHost>)>,
}

/// A Kubernetes Event that a handler posted in a test.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PostedEvent {
    /// `Normal` from [`Context::info`], `Warning` from [`Context::warn`].
    pub level: EventLevel,
    /// The reason.
    pub reason: String,
    /// The message.
    pub message: String,
}

impl TestContext {
    /// The creation of `object`.
    ///
    /// # Errors
    /// It cannot be serialized.
    pub fn new(object: &impl Serialize) -> Result<Self> {
        Ok(Self {
            handler: Handler::new(Kind::named("test"), Cause::Create, "test", ()),
            object: Object::new(hearken_json::to_value(object)?),
            old: Old::Absent,
            failures: 0,
            event: None,
            last_error: None,
            client: None,
            clusters: BTreeMap::new(),
            shared: Shared::default(),
            is_other_handler: false,
            reconciler: None,
            server: Arc::default(),
            memos: Values::default(),
            per_term: Values::default(),
            redactor: Redactor::default(),
            steps: Arc::default(),
            events: Arc::default(),
            context: OnceLock::new(),
        })
    }

    /// Makes it an update from `old`.
    ///
    /// # Errors
    /// It cannot be serialized.
    pub fn old(mut self, old: &impl Serialize) -> Result<Self> {
        self.old = Old::Known(Object::new(serde_json::to_value(old)?));
        Ok(self.cause(Cause::Update))
    }

    /// Makes it an update whose old value is [`Old::Unknown`].
    #[must_use]
    pub fn old_unknown(mut self) -> Self {
        self.old = Old::Unknown;
        self.cause(Cause::Update)
    }

    /// Narrows the old value, the new value and the diff to a field.
    ///
    /// # Errors
    /// The path is malformed.
    pub fn field(mut self, path: impl IntoFieldPath) -> Result<Self> {
        self.handler.field = Some(path.into_field_path()?);
        Ok(self)
    }

    /// Sets the cause.
    #[must_use]
    pub fn cause(mut self, cause: Cause) -> Self {
        self.handler.cause = cause;
        self.is_other_handler = !matches!(cause, Cause::Reconcile | Cause::Cleanup);
        self
    }

    /// Sets the handler's id, which is `test` by default.
    #[must_use]
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.handler.id = id.into();
        self
    }

    /// Makes it a retry, after this many failed attempts.
    #[must_use]
    pub fn failures(self, failures: u32) -> Self {
        Self { failures, ..self }
    }

    /// Makes it a call of a [`RawEvent`](crate::RawEvent) handler.
    #[must_use]
    pub fn event_type(self, event: EventType) -> Self {
        Self { event: Some(event), ..self }.cause(Cause::RawEvent)
    }

    /// Makes it a call of the hook for giving up, after this error.
    #[must_use]
    pub fn last_error(self, error: impl Into<String>) -> Self {
        Self { last_error: Some(error.into()), ..self }
    }

    /// Provides shared state, or a [`Store`](crate::Store).
    #[must_use]
    pub fn state<T: Send + Sync + 'static>(self, value: T) -> Self {
        self.shared.insert(value);
        self
    }

    /// Provides an index.
    #[must_use]
    pub fn index<Key, Value>(self, id: &str, lookup: Lookup<Key, Value>) -> Self
    where
        Key: Send + Sync + 'static,
        Value: Send + Sync + 'static,
    {
        self.shared.0.insert(id, lookup);
        self
    }

    /// Provides the client, which children and reads then use too. Without one, those are
    /// [kept in memory](Self::put), and every other request fails.
    #[must_use]
    pub fn client(mut self, client: Client) -> Self {
        self.client = Some(client);
        self
    }

    /// Provides what [`Context::cluster`] gives for this Secret, such as the client of a
    /// [`TestCluster`]. The name may be `namespace/name`. For any other Secret, the handler waits.
    #[must_use]
    pub fn cluster(mut self, secret: impl Into<String>, client: Client) -> Self {
        self.clusters.insert(secret.into(), client);
        self
    }

    /// The context, for calling a function yourself. It is the same until a [`call`](Self::call)
    /// ends, and nothing is pruned before that. Call this inside a tokio runtime.
    pub fn context(&self) -> Context {
        self.started().0.clone()
    }

    fn started(&self) -> &(Context, Arc<TestHost>) {
        let Self { handler, object, old, context, .. } = self;
        context.get_or_init(|| {
            let call = Call::new(0, handler, object, Timestamp::now());
            let mut call = match old {
                Old::Absent => call,
                Old::Known(old) => call.changed_from(old),
                Old::Unknown => call.changed_from_unknown(),
            };
            (0..self.failures).for_each(|_| call.fail());
            let host = Arc::new(TestHost::new(self, &call));
            let inner = Inner {
                event: self.event,
                last_error: self.last_error.clone(),
                steps: Arc::clone(&self.steps),
                ..Inner::new(host.clone(), call, self.memos.clone(), self.redactor.clone())
            };
            (Context(Arc::new(inner)), host)
        })
    }

    /// Tells the handler to wind up.
    pub fn stop(&self, reason: StopReason) {
        self.context().0.signal.raise(reason);
    }

    /// The object with the handler's edits applied. The status that it came with counts as
    /// somebody else's.
    ///
    /// # Errors
    /// An edit is malformed.
    pub fn object(&self) -> Result<Value> {
        let mut object = self.object.json().clone();
        if let Some((cx, _)) = self.context.get() {
            let edits = cx.0.edits.lock().clone();
            edits.apply_to(&mut object)?;
        }
        Ok(object)
    }

    /// The Events that were posted since this was last called.
    pub fn events(&self) -> Vec<PostedEvent> {
        std::mem::take(&mut self.events.lock())
    }
}

impl fmt::Debug for TestContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TestContext for {:?}", self.object)
    }
}
