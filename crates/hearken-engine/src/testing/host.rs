//! The engine, as a call in a test sees it.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use futures::{FutureExt as _, future::BoxFuture};
use hearken_registry::Call;
use hearken_watch::RawObject;
use http::StatusCode;
use jiff::Timestamp;
use kube_client::{Client, client::Body};
use kube_core::{ApiResource, DynamicObject, ResourceExt as _, Selector, SelectorExt as _};
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    OPERATOR, PostedEvent, TestContext,
    server::{Server, refusal},
};
use crate::{
    cache::{Shared, Values},
    cluster::Transport,
    handler::{Context, Host, Related, UNDECLARED_CLUSTERS},
    model::{ClusterSecret, Error, EventLevel, Generator, Name, Redactor, Result, Set, Type},
    runtime::{Declared, Relatives},
};

pub(super) const DEFAULT_NAMESPACE: &str = "default";
const FOR_A_CLUSTER: Duration = Duration::from_secs(5);

pub(super) struct TestHost {
    client: Client,
    /// `None` if the reconciler does not declare that it uses any.
    clusters: Option<BTreeMap<Name, Client>>,
    shared: Shared,
    per_term: Values,
    events: Arc<Mutex<Vec<PostedEvent>>>,
    relatives: Arc<Relatives>,
    undeclared: Option<Undeclared>,
    /// Without a reconciler, an object that has no namespace may only have been given none.
    fills_namespace: bool,
}

/// Serves a function that may be a reconciler's, whose declarations the test has not given.
struct Undeclared {
    transport: Arc<dyn Transport + Send>,
    server: Arc<Server>,
    call: Call,
    redactor: Redactor,
}

impl Undeclared {
    /// Reads and deletions keep no state in a call, so each can have relatives of its own.
    fn declaring(&self, reads: Option<&Type>) -> Arc<Relatives> {
        let (owns, reads) = (self.server.types(), Vec::from_iter(reads.cloned()));
        let declared = Some(Declared { owns, reads, ..Declared::default() });
        let (transport, redactor) = (Arc::clone(&self.transport), self.redactor.clone());
        Arc::new(Relatives::new(transport, OPERATOR, &self.call, redactor, declared))
    }
}

impl TestHost {
    pub(super) fn new(test: &TestContext, call: &Call) -> Self {
        let transport: Arc<dyn Transport + Send> = match &test.client {
            Some(client) => Arc::new(client.clone()),
            None => test.server.clone(),
        };
        let reconciler = test.reconciler.as_ref().filter(|_| !test.is_other_handler);
        let (declared, redactor) = (reconciler.map(|it| it.declared()), test.redactor.clone());
        let undeclared = (declared.is_none() && !test.is_other_handler).then(|| Undeclared {
            transport: Arc::clone(&transport),
            server: Arc::clone(&test.server),
            call: call.clone(),
            redactor: redactor.clone(),
        });
        let home = test.object.namespace().unwrap_or(DEFAULT_NAMESPACE);
        let clusters = test.clusters.iter().map(|(secret, client)| {
            (Name::new((!secret.contains('/')).then_some(home), secret), client.clone())
        });
        Self {
            clusters: reconciler.is_none_or(|it| it.uses_clusters()).then(|| clusters.collect()),
            client: test.client.clone().unwrap_or_else(no_cluster),
            shared: test.shared.clone(),
            per_term: test.per_term.clone(),
            events: Arc::clone(&test.events),
            relatives: Arc::new(Relatives::new(transport, OPERATOR, call, redactor, declared)),
            undeclared,
            fills_namespace: test.reconciler.is_none() && test.client.is_none(),
        }
    }

    pub(super) async fn finish<T>(&self, cx: &Context, result: Result<T>) -> Result<T> {
        let result = result.map_err(|error| error.wait_if_unavailable(FOR_A_CLUSTER));
        self.relatives.finish(cx, result).await
    }

    fn relatives_for(&self, reads: Option<&Type>) -> Arc<Relatives> {
        let undeclared = self.undeclared.as_ref();
        undeclared.map_or_else(|| Arc::clone(&self.relatives), |it| it.declaring(reads))
    }

    fn place(&self, of: &Type, name: Name) -> Name {
        match name.namespace() {
            None if of.namespaced && self.fills_namespace => {
                Name::new(Some(DEFAULT_NAMESPACE), name.name())
            }
            _ => name,
        }
    }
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
        &self.per_term
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn post(&self, level: EventLevel, reason: &str, message: &str) {
        let (reason, message) = (reason.to_owned(), message.to_owned());
        self.events.lock().push(PostedEvent { level, reason, message });
    }

    fn adopted(&self, _: &ApiResource, _: Name) {}

    fn related(&self) -> &dyn Related {
        self
    }

    fn cluster(&self, secret: ClusterSecret) -> BoxFuture<'_, Result<Client>> {
        let missing = || Error::from(secret.missing()).wait_if_unavailable(FOR_A_CLUSTER);
        let client = match &self.clusters {
            Some(clusters) => clusters.get(&secret.name).cloned().ok_or_else(missing),
            None => Err(UNDECLARED_CLUSTERS.into()),
        };
        std::future::ready(client).boxed()
    }

    fn assumed_namespace(&self) -> Option<&str> {
        self.fills_namespace.then_some(DEFAULT_NAMESPACE)
    }
}

impl Related for TestHost {
    fn apply<'a>(
        &'a self,
        cx: &'a Context,
        set: &'a Set,
        children: Vec<(Name, Value)>,
    ) -> BoxFuture<'a, Result<Vec<RawObject>>> {
        let place = |(name, child)| (self.place(&set.of, name), child);
        self.relatives.apply(cx, set, children.into_iter().map(place).collect())
    }

    fn create_once<'a>(
        &'a self,
        cx: &'a Context,
        set: &'a Set,
        name: Name,
        make: Generator<'a>,
    ) -> BoxFuture<'a, Result<RawObject>> {
        self.relatives.create_once(cx, set, self.place(&set.of, name), make)
    }

    fn delete<'a>(&'a self, cx: &'a Context, set: &'a str) -> BoxFuture<'a, Result<Vec<String>>> {
        async move { self.relatives_for(None).delete(cx, set).await }.boxed()
    }

    fn get<'a>(&'a self, of: &'a Type, name: Name) -> BoxFuture<'a, Result<Option<RawObject>>> {
        async move { self.relatives_for(Some(of)).get(of, self.place(of, name)).await }.boxed()
    }

    fn list<'a>(
        &'a self,
        of: &'a Type,
        place: Name,
        selector: Selector,
    ) -> BoxFuture<'a, Result<Vec<RawObject>>> {
        async move {
            let mut found = self.relatives_for(Some(of)).list(of, place, selector.clone()).await?;
            // The stand-in server has the selector only as text, which kube cannot parse.
            let matches = |object: DynamicObject| selector.matches(object.labels());
            found.retain(|raw| raw.decode().is_ok_and(matches));
            Ok(found)
        }
        .boxed()
    }

    fn is_watched(&self, of: &Type) -> bool {
        self.undeclared.is_some() || self.relatives.is_watched(of)
    }
}

fn no_cluster() -> Client {
    let refuse = |_: http::Request<Body>| async {
        let message = "this test has no cluster: give it one with `TestContext::client`";
        Ok::<_, Infallible>(refusal(StatusCode::NOT_IMPLEMENTED, message))
    };
    Client::new(tower::service_fn(refuse), DEFAULT_NAMESPACE)
}
