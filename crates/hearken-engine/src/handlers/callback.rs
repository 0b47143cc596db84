//! A handler's code, with its types erased.

use std::{fmt, sync::Arc, time::Duration};

use futures::{FutureExt as _, future::BoxFuture};
use hearken_registry::{DecodeError, Object};

use crate::{
    Action, Context, Error, HandlerFuture, Result, Watchable,
    caches::{Channel, Relation, Sink},
};

pub(crate) type Spec = hearken_registry::Handler<Callback>;

/// The code behind a handler in a [`Registry`](crate::Registry).
pub struct Callback {
    pub(crate) body: Body,
    /// Whether an object decodes as the handler's type.
    pub(crate) fits: fn(&Object) -> Result<(), DecodeError>,
    /// Whether that type holds nothing but metadata.
    pub(crate) metadata_only: bool,
    pub(crate) on_give_up: Option<Function>,
    /// How a reconciler learns of other objects.
    pub(crate) relations: Vec<Arc<Relation>>,
    pub(crate) channels: Vec<Channel>,
    /// How long a daemon may take to stop.
    pub(crate) grace: Duration,
}

pub(crate) enum Body {
    Call(Function),
    Sink(Arc<dyn Sink>),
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
            grace: Duration::from_secs(5),
        }
    }

    pub(crate) fn function(&self) -> Option<&Function> {
        match &self.body {
            Body::Call(function) => Some(function),
            Body::Sink(_) => None,
        }
    }

    pub(crate) fn sink(&self) -> Option<&dyn Sink> {
        match &self.body {
            Body::Call(_) => None,
            Body::Sink(sink) => Some(&**sink),
        }
    }
}

impl fmt::Debug for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Callback").finish_non_exhaustive()
    }
}
