//! What a user writes: handlers, and what they take and return.

mod denial;
mod hook;
mod mutation;
mod rebase;
mod request;
mod review;

use std::{fmt, sync::Arc, time::Duration};

use futures::{FutureExt as _, future::BoxFuture};
use kube_core::{ApiResource, DynamicObject, Resource, Selector};
use serde::de::DeserializeOwned;

pub use self::{denial::Denial, mutation::Mutation, review::Review};
pub(crate) use self::{
    hook::{Hook, Spec},
    request::{Envelope, Posted, Surroundings},
};
use crate::{Operation, phase::Phase};

/// A handler that allows or denies: `async fn(Review<K>) -> Result<(), Denial>`.
pub type Validate<K> = Handler<K, ()>;

/// A handler that may also change the object: `async fn(Review<K>) -> Result<Mutation, Denial>`.
pub type Mutate<K> = Handler<K, Mutation>;

/// What a handler returns when it allows a request: `()` or a [`Mutation`]. It is sealed.
pub trait Outcome: sealed::Outcome {}

impl Outcome for () {}
impl Outcome for Mutation {}

mod sealed {
    use crate::Mutation;

    pub trait Outcome: Send + 'static {
        const MUTATES: bool;
        fn into_mutation(self) -> Mutation;
    }

    impl Outcome for () {
        const MUTATES: bool = false;
        fn into_mutation(self) -> Mutation {
            Mutation::none()
        }
    }

    impl Outcome for Mutation {
        const MUTATES: bool = true;
        fn into_mutation(self) -> Mutation {
            self
        }
    }
}

/// What the API server does when it gets no answer. A denial is an answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailurePolicy {
    /// It refuses the request.
    #[default]
    Fail,
    /// It goes on without the handler.
    Ignore,
}

/// Whether a handler changes anything but the object under review.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SideEffects {
    /// It never does.
    #[default]
    None,
    /// It does, except when [`Review::is_dry_run`].
    NoneOnDryRun,
}

type Function<K, R> = dyn Fn(Review<K>) -> BoxFuture<'static, Result<R, Denial>> + Send + Sync;
type Filter<K> = dyn Fn(&Review<K>) -> bool + Send + Sync;

/// A function and the requests that it is called for. Name it [`Validate`] or [`Mutate`].
#[must_use = "a handler does nothing until it is given to `Webhooks::on`"]
pub struct Handler<K, R> {
    spec: Spec,
    function: Box<Function<K, R>>,
    filters: Vec<Box<Filter<K>>>,
}

impl<R: Outcome> Handler<DynamicObject, R> {
    /// A handler for a resource chosen at run time. Its group, version and plural may be `*`.
    pub fn dynamic<F, Fut>(resource: ApiResource, id: impl Into<String>, function: F) -> Self
    where
        F: Fn(Review<DynamicObject>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<R, Denial>> + Send + 'static,
    {
        let function = Box::new(move |review| function(review).boxed());
        Self::with(resource, None, id.into(), function)
    }
}

impl<K: DeserializeOwned + Send + Sync + 'static, R: Outcome> Handler<K, R> {
    /// A handler for creations and updates of `K`.
    ///
    /// `id` is lowercase letters, digits, `-` and `.`. It is part of the webhook's name and path.
    pub fn new<F, Fut>(id: impl Into<String>, function: F) -> Self
    where
        K: Resource<DynamicType = ()>,
        F: Fn(Review<K>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<R, Denial>> + Send + 'static,
    {
        let function = Box::new(move |review| function(review).boxed());
        Self::with(ApiResource::erase::<K>(&()), Some(K::kind(&()).into()), id.into(), function)
    }

    fn with(
        resource: ApiResource,
        kind: Option<String>,
        id: String,
        function: Box<Function<K, R>>,
    ) -> Self {
        let spec = Spec {
            id,
            phase: if R::MUTATES { Phase::Mutating } else { Phase::Validating },
            resource,
            kind,
            operations: vec![Operation::Create, Operation::Update],
            subresources: vec![String::new()],
            labels: Selector::default(),
            namespaces: Selector::default(),
            conditions: Vec::new(),
            failure_policy: FailurePolicy::default(),
            side_effects: SideEffects::default(),
            timeout: Duration::from_secs(10),
            reinvoke: false,
        };
        Self { spec, function, filters: Vec::new() }
    }

    /// Sets the operations, in place of create and update.
    pub fn operations(mut self, operations: impl IntoIterator<Item = Operation>) -> Self {
        self.spec.operations = operations.into_iter().collect();
        self
    }

    /// Sets the subresources, in place of the main resource. `""` is that, and `"*"` is all.
    pub fn subresources(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.spec.subresources = names.into_iter().map(Into::into).collect();
        self
    }

    /// Serves a subresource of `P` that carries a `K`, such as the `Scale` of a Deployment.
    pub fn subresource_of<P: Resource<DynamicType = ()>>(mut self, name: &str) -> Self {
        self.spec.resource = ApiResource::erase::<P>(&());
        self.subresources([name])
    }

    /// Takes only requests whose old or new object has these labels. Calls add up.
    pub fn labels(mut self, selector: impl Into<Selector>) -> Self {
        self.spec.labels.extend(selector.into());
        self
    }

    /// Takes only requests in those namespaces of the [scope](crate::Webhooks::scope) that have
    /// these labels. The API server alone checks this.
    pub fn namespace_labels(mut self, selector: impl Into<Selector>) -> Self {
        self.spec.namespaces.extend(selector.into());
        self
    }

    /// Takes only requests for which a CEL expression holds. The API server alone checks this.
    pub fn match_condition(mut self, name: impl Into<String>, cel: impl Into<String>) -> Self {
        self.spec.conditions.push((name.into(), cel.into()));
        self
    }

    /// Allows a request without calling the handler, unless `filter` holds. Calls add up.
    pub fn when(mut self, filter: impl Fn(&Review<K>) -> bool + Send + Sync + 'static) -> Self {
        self.filters.push(Box::new(filter));
        self
    }

    /// Sets what the API server does when no replica answers.
    pub fn failure_policy(mut self, policy: FailurePolicy) -> Self {
        self.spec.failure_policy = policy;
        self
    }

    /// Declares the handler's side effects.
    pub fn side_effects(mut self, side_effects: SideEffects) -> Self {
        self.spec.side_effects = side_effects;
        self
    }

    /// Sets how long the API server waits: whole seconds from 1 to 30, and 10 by default.
    ///
    /// The handler is cancelled half a second earlier, so that the denial arrives in time.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.spec.timeout = timeout;
        self
    }

    pub(crate) fn erase(self) -> Hook {
        let spec = self.spec.clone();
        let handler = Arc::new(self);
        let call = move |request| {
            let handler = Arc::clone(&handler);
            async move {
                let review = Review::decode(request)?;
                if !handler.filters.iter().all(|filter| filter(&review)) {
                    return Ok(Mutation::none());
                }
                (handler.function)(review).await.map(R::into_mutation)
            }
            .boxed()
        };
        Hook { spec, call: Arc::new(call) }
    }
}

impl<K> Handler<K, Mutation> {
    /// Asks to be called again if a later webhook changes the object.
    pub fn reinvoke_if_needed(mut self) -> Self {
        self.spec.reinvoke = true;
        self
    }
}

impl<K, R> fmt::Debug for Handler<K, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handler").field("id", &self.spec.id).finish_non_exhaustive()
    }
}
