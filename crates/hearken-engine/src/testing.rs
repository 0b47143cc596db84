//! Calling a handler without a cluster.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fmt,
    sync::{Arc, OnceLock},
};

use hearken_registry::{Call, Cause, Handler, IntoFieldPath, Kind, Object, Old};
use jiff::Timestamp;
use kube_client::{Client, client::Body};
use kube_core::ApiResource;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Context, EventLevel, EventType, Lookup, Result, Shared, StopReason, Watchable,
    cache::Values,
    handler::{Host, Inner, Related},
    model::{Name, Redactor},
    runtime::{Declared, Relatives},
};

const OPERATOR: &str = "test.example.com";

/// Makes a [`Context`] for a unit test, and shows what the handler did with it. Describe the
/// call first: it is fixed once [`context`](Self::context) has been asked for.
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
/// let test = TestContext::new(&pod)?;
/// start(Arc::new(pod), test.context()).await?;
/// assert_eq!(test.object()?["status"]["phase"], "Running");
/// # Ok(()) }
/// ```
pub struct TestContext {
    handler: Handler<()>,
    object: Object,
    old: Old<Object>,
    failures: u32,
    event: Option<EventType>,
    last_error: Option<String>,
    client: Option<Client>,
    shared: Shared,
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
            object: Object::new(serde_json::to_value(object)?),
            old: Old::Absent,
            failures: 0,
            event: None,
            last_error: None,
            client: None,
            shared: Shared::default(),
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

    /// Provides the client. Without one, children are only [recorded](Self::children), and every
    /// other request fails.
    #[must_use]
    pub fn client(mut self, client: Client) -> Self {
        self.client = Some(client);
        self
    }

    /// The context, the same each time, so that a second call finds the steps that the first
    /// finished. Call this inside a tokio runtime.
    pub fn context(&self) -> Context {
        self.started().0.clone()
    }

    fn started(&self) -> &(Context, Arc<TestHost>) {
        let Self { handler, object, old, client, context, .. } = self;
        context.get_or_init(|| {
            let call = Call::new(0, handler, object, Timestamp::now());
            let mut call = match old {
                Old::Absent => call,
                Old::Known(old) => call.changed_from(old),
                Old::Unknown => call.changed_from_unknown(),
            };
            (0..self.failures).for_each(|_| call.fail());
            let (applied, redactor) = (client.is_none().then(Mutex::default), Redactor::default());
            let client = client.clone().unwrap_or_else(no_cluster);
            let host = Arc::new(TestHost {
                relatives: Relatives::new(
                    Arc::new(client.clone()),
                    OPERATOR,
                    &call,
                    redactor.clone(),
                    None::<Declared>,
                ),
                client,
                shared: self.shared.clone(),
                values: Values::default(),
                events: Mutex::default(),
                applied,
            });
            let inner = Inner::new(host.clone(), call, Values::default(), redactor);
            let inner = Inner { event: self.event, last_error: self.last_error.clone(), ..inner };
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
        let (edits, mut object) =
            (self.context().0.edits.lock().clone(), self.object.json().clone());
        edits.apply_to(&mut object).map(|()| object)
    }

    /// The children of kind `C` that the handler has applied, by name. With a
    /// [`client`](Self::client) there are none here: they are in its cluster.
    ///
    /// # Errors
    /// One does not decode as `C`.
    pub fn children<C: Watchable<DynamicType = ()>>(&self) -> Result<Vec<C>> {
        let Some(applied) = self.started().1.applied.as_ref().map(|applied| applied.lock()) else {
            return Ok(Vec::new());
        };
        let of_kind = applied.iter().filter(|((version, kind, _), _)| {
            *version == C::api_version(&()) && *kind == C::kind(&())
        });
        of_kind.map(|(_, child)| Ok(hearken_json::from_value(child)?)).collect()
    }

    /// The Events that were posted since this was last called.
    pub fn events(&self) -> Vec<PostedEvent> {
        std::mem::take(&mut self.started().1.events.lock())
    }
}

/// Children by API version, kind and name.
type Applied = BTreeMap<(String, String, Name), Value>;

struct TestHost {
    client: Client,
    shared: Shared,
    values: Values,
    events: Mutex<Vec<PostedEvent>>,
    relatives: Relatives,
    /// Stands in for the cluster in a test that has none.
    applied: Option<Mutex<Applied>>,
}

impl Host for TestHost {
    fn operator(&self) -> &str {
        OPERATOR
    }

    fn shared(&self) -> &Shared {
        &self.shared
    }

    fn client(&self) -> Client {
        self.client.clone()
    }

    fn per_term(&self) -> &Values {
        &self.values
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn post(&self, level: EventLevel, reason: &str, message: &str) {
        self.events.lock().push(PostedEvent {
            level,
            reason: reason.to_owned(),
            message: message.to_owned(),
        });
    }

    fn adopted(&self, _: &ApiResource, _: Name) {}

    fn related(&self) -> &dyn Related {
        &self.relatives
    }
}

fn no_cluster() -> Client {
    let refuse = |_: http::Request<Body>| async {
        let message = "this test has no cluster: give it one with `TestContext::client`";
        let status = json!({ "status": "Failure", "code": 501, "message": message });
        let mut response = http::Response::new(Body::from(status.to_string().into_bytes()));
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
