//! Calling a handler without a cluster.

use std::{convert::Infallible, fmt, sync::Arc};

use hearken_registry::{Call, Cause, Handler, IntoFieldPath, Kind, Object};
use jiff::Timestamp;
use kube_client::{Client, client::Body};
use serde::Serialize;
use serde_json::Value;

use super::{Access, Inner, Operator};
use crate::{
    Context, EventLevel, Lookup, Result, Shared, StopReason,
    report::{Notes, Recorder},
};

/// Makes a [`Context`] for a unit test, and shows what the handler did with it.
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
/// let pod = Pod::default();
/// let mut test = TestContext::new(&pod)?;
/// start(Arc::new(pod), test.context()).await?;
/// assert_eq!(test.object()?["status"]["phase"], "Running");
/// # Ok(()) }
/// ```
pub struct TestContext {
    handler: Handler<()>,
    object: Object,
    old: Option<Object>,
    client: Option<Client>,
    operator: Arc<Operator>,
    notes: Notes,
    context: Option<Context>,
}

impl TestContext {
    /// The creation of `object`.
    ///
    /// # Errors
    /// It cannot be serialized.
    pub fn new(object: &impl Serialize) -> Result<Self> {
        let (recorder, notes) = Recorder::new(EventLevel::Normal);
        let name = "test.example.com".to_owned();
        Ok(Self {
            handler: Handler::new(Kind::named("test"), Cause::Create, "test", ()),
            object: Object::new(serde_json::to_value(object)?),
            old: None,
            client: None,
            operator: Arc::new(Operator { name, shared: Shared::default(), recorder }),
            notes,
            context: None,
        })
    }

    /// Makes it an update from `old`.
    ///
    /// # Errors
    /// It cannot be serialized.
    pub fn old(mut self, old: &impl Serialize) -> Result<Self> {
        self.old = Some(Object::new(serde_json::to_value(old)?));
        Ok(self.cause(Cause::Update))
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
        self
    }

    /// Provides shared state, or a [`Store`](crate::Store).
    #[must_use]
    pub fn state<T: Send + Sync + 'static>(self, value: T) -> Self {
        self.operator.shared.insert(value);
        self
    }

    /// Provides an index.
    #[must_use]
    pub fn index<Key, Value>(self, id: &str, lookup: Lookup<Key, Value>) -> Self
    where
        Key: Send + Sync + 'static,
        Value: Send + Sync + 'static,
    {
        self.operator.shared.insert_named(id, lookup);
        self
    }

    /// Provides the client. Without one, every request fails.
    #[must_use]
    pub fn client(mut self, client: Client) -> Self {
        self.client = Some(client);
        self
    }

    /// The context, the same each time, so that a second call finds the steps that the first
    /// finished. Call this inside a tokio runtime.
    pub fn context(&mut self) -> Context {
        let Self { handler, object, old, client, operator, context, .. } = self;
        let context = context.get_or_insert_with(|| {
            let call = Call::new(0, handler, object, Timestamp::now());
            let call = old.iter().fold(call, Call::changed_from);
            let client = client.take().unwrap_or_else(no_cluster);
            let access = Arc::new(Access { client, derived: Shared::default() });
            Context(Arc::new(Inner::new(Arc::clone(operator), access, call)))
        });
        context.clone()
    }

    /// Tells the handler to wind up.
    pub fn stop(&mut self, reason: StopReason) {
        self.context().0.signal.raise(reason);
    }

    /// The object with the handler's edits applied.
    ///
    /// # Errors
    /// An edit is malformed.
    pub fn object(&mut self) -> Result<Value> {
        let edits = self.context().0.pending.lock().edits.clone();
        edits.applied_to(self.object.json())
    }

    /// The reason and message of each Event that was posted since this was last called.
    pub fn events(&mut self) -> Vec<(String, String)> {
        let notes = std::iter::from_fn(|| self.notes.try_recv().ok());
        notes.map(|note| (note.event.reason, note.event.note.unwrap_or_default())).collect()
    }
}

fn no_cluster() -> Client {
    let refuse = |_: http::Request<Body>| async {
        let mut response = http::Response::new(Body::from(b"this test has no cluster".to_vec()));
        *response.status_mut() = http::StatusCode::NOT_IMPLEMENTED;
        Ok::<_, Infallible>(response)
    };
    Client::new(tower::service_fn(refuse), "default")
}

impl fmt::Debug for TestContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TestContext for {:?}", self.object)
    }
}
