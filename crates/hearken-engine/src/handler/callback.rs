//! A handler's code, with its types erased.

use std::{fmt, sync::Arc, time::Duration};

use futures::{FutureExt as _, future::BoxFuture};
use hearken_registry::{DecodeError, Object};

use super::{Context, HandlerFuture, Relation, relation::Channel};
use crate::{
    cache::{Sink, Watchable},
    model::{Code, Error, Mirrored, Result},
};

/// A list of handlers. It is a plain value: build it anywhere, and add it with `on`.
pub type Registry = hearken_registry::Registry<Callback>;

pub(crate) type Spec = hearken_registry::Handler<Callback>;

/// When a reconciler wants to run again, if nothing wakes it sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Action(Option<Duration>);

impl Action {
    /// After this long.
    pub const fn requeue(delay: Duration) -> Self {
        Self(Some(delay))
    }

    /// Only when something changes.
    pub const fn await_change() -> Self {
        Self(None)
    }

    /// The delay given to [`requeue`](Self::requeue).
    pub const fn requeue_after(&self) -> Option<Duration> {
        self.0
    }
}

/// The code behind a handler in a [`Registry`](crate::Registry).
pub struct Callback {
    pub(crate) body: Body,
    fits: fn(&Object) -> Result<(), DecodeError>,
    /// Whether the handler's type holds nothing but metadata.
    pub(crate) metadata_only: bool,
    pub(crate) on_give_up: Option<Function>,
    /// How a reconciler learns of other objects.
    pub(crate) relations: Vec<Arc<Relation>>,
    pub(crate) channels: Vec<Channel>,
    pub(crate) derives_conditions: bool,
    pub(crate) uses_clusters: bool,
    /// How long a daemon may take to stop.
    pub(crate) grace: Duration,
}

pub(crate) enum Body {
    Call(Function),
    /// It fills a store or an index.
    Sink(Arc<dyn Sink>),
    /// Its kind is the other end of a reconciler's relation.
    Source(Arc<Relation>),
}

type Erased = dyn Fn(Context) -> BoxFuture<'static, Result<Action>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Function(Arc<Erased>);

impl Function {
    pub(super) fn new<K, T, Fut>(
        function: impl Fn(Arc<K>, Context) -> Fut + Send + Sync + 'static,
        action: fn(T) -> Action,
    ) -> Self
    where
        K: Watchable,
        T: 'static,
        Fut: HandlerFuture<T> + Send + 'static,
    {
        Self(Arc::new(move |cx| match cx.object().decode::<K>() {
            Ok(object) => {
                function(object, cx).erase().map(move |result| result.map(action)).boxed()
            }
            Err(error) => std::future::ready(Err(Error::permanent(error))).boxed(),
        }))
    }

    pub(super) fn plain<K, Fut>(
        function: impl Fn(Arc<K>, Context) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        K: Watchable,
        Fut: HandlerFuture + Send + 'static,
    {
        Self::new(function, |()| Action::await_change())
    }

    /// Calls it. A panic, even before the first await, is an error like any other.
    pub(crate) async fn call(&self, cx: Context) -> Result<Action> {
        let call = std::panic::AssertUnwindSafe(async { (self.0)(cx).await });
        call.catch_unwind().await.unwrap_or_else(|payload| Err(Error::from_panic(&*payload)))
    }
}

impl Callback {
    pub(super) fn new<K: Watchable>(body: Body) -> Self {
        Self {
            body,
            fits: |object| object.decode::<K>().map(drop),
            metadata_only: K::metadata_api(),
            on_give_up: None,
            relations: Vec::new(),
            channels: Vec::new(),
            derives_conditions: false,
            uses_clusters: false,
            grace: Duration::from_secs(5),
        }
    }

    pub(crate) fn function(&self) -> Option<&Function> {
        match &self.body {
            Body::Call(function) => Some(function),
            _ => None,
        }
    }

    pub(crate) fn sink(&self) -> Option<&dyn Sink> {
        match &self.body {
            Body::Sink(sink) => Some(&**sink),
            _ => None,
        }
    }
}

impl Code for Callback {
    fn fits(&self, object: &Object) -> Result<(), DecodeError> {
        (self.fits)(object)
    }

    fn has_hook(&self) -> bool {
        self.on_give_up.is_some()
    }

    /// Referents count, or every referrer would be called once more when they have been listed.
    fn is_read(&self) -> bool {
        match &self.body {
            Body::Call(_) => false,
            Body::Sink(_) => true,
            Body::Source(relation) => matches!(**relation, Relation::Refers(_)),
        }
    }

    fn mirrors(&self) -> Option<Mirrored> {
        let Body::Source(relation) = &self.body else { return None };
        match **relation {
            Relation::Owns if !self.metadata_only => Some(Mirrored::Children),
            Relation::Reads => Some(Mirrored::Reads),
            _ => None,
        }
    }

    fn derives_conditions(&self) -> bool {
        self.derives_conditions
    }
}

impl fmt::Debug for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Callback").finish_non_exhaustive()
    }
}
