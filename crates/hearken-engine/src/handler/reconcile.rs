//! Level-triggered handlers, and what wakes them.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt as _, TryFutureExt as _};
use hearken_registry::{Cause, Kind, Object, Register as _};
use kube_client::Client;
use kube_core::{DynamicObject, PartialObjectMeta, discovery::Scope};
use kube_runtime::reflector::ObjectRef;

use super::{Action, Body, Context, Function, Handler, HandlerFuture, Relation, cause};
use crate::{
    cache::Watchable,
    model::{Error, Name, Result},
};

/// Makes the world match an object. It runs when the object is first seen, after every change
/// that is not its own write through the [`Context`], and when something related wakes it.
///
/// Each related kind must exist, and needs the rights `list` and `watch`.
///
/// | The reconciler is | It runs at once after |
/// |---|---|
/// | Waiting, after `Error::waiting` | Any change |
/// | Backing off after an error, or has given up | An edit of the object, or a change to a related object. A change to the object's status alone is not enough |
///
/// A requeue is kept in memory only, and a change of the system's clock does not move it. A failure
/// replaces it with the retry. Giving up drops it.
pub type Reconcile<K> = Handler<K, cause::Reconcile>;

impl<K: Watchable> Reconcile<K> {
    /// A reconciler with this id.
    pub fn new<F, Fut>(id: impl Into<String>, function: F) -> Self
    where
        F: Fn(Arc<K>, Context) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture<Action> + Send + 'static,
    {
        Self::with_body(Cause::Reconcile, id, Body::Call(Function::new(function, |action| action)))
    }

    /// A reconciler written for kube-runtime's `Controller`. `context` makes its second argument
    /// from the client, once for each shard that this process comes to own. As there, it is also
    /// called for an object that is being deleted, so that it can remove a finalizer of its own.
    pub fn from_controller<F, Fut, T, E>(
        id: impl Into<String>,
        function: F,
        context: impl Fn(Client) -> T + Send + Sync + 'static,
    ) -> Self
    where
        F: Fn(Arc<K>, Arc<T>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Action, E>> + Send + 'static,
        T: Send + Sync + 'static,
        E: Into<Error> + 'static,
    {
        // The client may write only while its shard is held, so the context cannot outlive that.
        let id = id.into();
        let key = format!("{}/{id}", std::any::type_name::<K>());
        let mut handler = Self::new(id, move |object, cx| {
            let shared = cx.0.host.per_term().get_or_insert_with(&key, || context(cx.client()));
            function(object, shared).map_err(Into::into)
        });
        handler.spec.while_deleting = true;
        handler
    }

    /// Also runs this long after each successful call.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.spec.schedule.interval = Some(interval);
        self
    }

    /// Holds objects with a finalizer, and calls `function` when they are deleted. It has the
    /// reconciler's backoff, timeout and wake-ups, but is retried without a limit.
    pub fn cleanup<F, Fut>(mut self, function: F) -> Self
    where
        F: Fn(Arc<K>, Context) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        self.cleanup = Some(Function::plain(function));
        self
    }

    /// Keeps the conditions `Ready`, `Reconciling` and `Stalled`, and `status.observedGeneration`,
    /// true to how its calls end. They name the child or the error that blocks the object, and
    /// also show a pause and a deletion.
    pub fn derive_conditions(mut self) -> Self {
        self.spec.action.derives_conditions = true;
        self
    }

    /// Declares a kind of [children](Context::children). A change to one wakes its owner, and one
    /// that is up to date costs no request. Every `C` is watched, and only the children are kept.
    ///
    /// When a release drops a kind from here, its children are pruned at the next success, except
    /// those that are kept.
    pub fn owns<C: Watchable<DynamicType = ()>>(self) -> Self {
        self.owning::<C>(Kind::of::<C>())
    }

    /// [`owns`](Self::owns), for a kind that has no Rust type.
    pub fn owns_kind(self, kind: Kind) -> Self {
        self.owning::<DynamicObject>(Some(kind))
    }

    fn owning<C: Watchable>(self, kind: Option<Kind>) -> Self {
        // A function of kube-runtime's has no context, and so no use for the children's content.
        match self.spec.while_deleting {
            true => self.related::<PartialObjectMeta>(kind, Relation::Owns),
            false => self.related::<C>(kind, Relation::Owns),
        }
    }

    /// Declares a kind that calls may [`get`](Context::get) and [`list`](Context::list).
    pub fn reads<R: Watchable<DynamicType = ()>>(self) -> Self {
        self.related::<DynamicObject>(Kind::of::<R>(), Relation::Reads)
    }

    /// Wakes an object when an `O` that it names appears, changes or goes, such as the Secret in
    /// its spec. A reference without a namespace means the object's own. Only the metadata of
    /// `O` is watched, in whichever namespaces the references lead to, and `references` must not block.
    ///
    /// `check` asks for the rights that the existing references need. Without them, the object gets
    /// a `NotWatched` Event. So does a cluster-scoped object with a reference that has no
    /// namespace.
    pub fn refers_to<O, I>(self, references: impl Fn(&K) -> I + Send + Sync + 'static) -> Self
    where
        O: Watchable<DynamicType = ()>,
        I: IntoIterator<Item = ObjectRef<O>>,
    {
        let namespaced = matches!(Kind::of::<O>(), Some(Kind::Exact(_, Scope::Namespaced)));
        let references = Box::new(move |object: &Object| {
            let name = |to: ObjectRef<O>| {
                let namespace = to.namespace.as_deref().or(object.namespace());
                Name::new(namespace.filter(|_| namespaced), &to.name)
            };
            Ok(references(&*object.decode::<K>()?).into_iter().map(name).collect())
        });
        self.related::<PartialObjectMeta<O>>(Kind::of::<O>(), Relation::Refers(references))
    }

    /// Wakes the objects that `map` names when an `O` changes, and those that it named before
    /// the change. `map` must not block.
    pub fn watches<O, I>(self, map: impl Fn(&O) -> I + Send + Sync + 'static) -> Self
    where
        O: Watchable<DynamicType = ()>,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        self.watches_kind_of(Kind::of::<O>(), map)
    }

    /// [`watches`](Self::watches), for a type like `DynamicObject` that has no kind of its own.
    pub fn watches_kind<O, I>(
        self,
        kind: Kind,
        map: impl Fn(&O) -> I + Send + Sync + 'static,
    ) -> Self
    where
        O: Watchable,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        self.watches_kind_of(Some(kind), map)
    }

    /// Wakes every object when any `O` changes, for things like namespaces or shared settings.
    pub fn watches_all<O: Watchable<DynamicType = ()>>(self) -> Self {
        self.related::<PartialObjectMeta<O>>(Kind::of::<O>(), Relation::All)
    }

    /// Wakes each object that `stream` names, such as the receiving end of a channel. Names that
    /// are unknown, or that another replica owns, are ignored.
    pub fn woken_by(mut self, stream: impl Stream<Item = ObjectRef<K>> + Send + 'static) -> Self {
        self.spec.action.channels.push(stream.map(target).boxed().into());
        self
    }

    fn watches_kind_of<O, I>(
        self,
        kind: Option<Kind>,
        map: impl Fn(&O) -> I + Send + Sync + 'static,
    ) -> Self
    where
        O: Watchable,
        I: IntoIterator<Item = ObjectRef<K>>,
    {
        let names = Box::new(move |object: &Object| {
            Ok(map(&*object.decode::<O>()?).into_iter().map(target).collect())
        });
        self.related::<O>(kind, Relation::Maps(names))
    }
}

impl<K: Watchable, C> Handler<K, C> {
    pub(super) fn related<O: Watchable>(mut self, kind: Option<Kind>, relation: Relation) -> Self {
        let relation = Arc::new(relation);
        let Self { spec, .. } = &self;
        let id = format!("{}/{}/{}", spec.kind, spec.id, spec.action.relations.len());
        let mut feeder =
            Handler::<O, ()>::with_body(Cause::Index, id, Body::Source(Arc::clone(&relation)));
        if let Some(kind) = kind {
            feeder = feeder.kind(kind);
        }
        self.spec.action.relations.push(relation);
        self.related.push(Box::new(move |optional, registry| {
            feeder.spec.optional = optional;
            feeder.register(registry);
        }));
        self
    }
}

fn target<K: Watchable>(object: ObjectRef<K>) -> Name {
    Name::new(object.namespace.as_deref(), &object.name)
}
