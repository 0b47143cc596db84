//! One call's dealings with other objects: its children, and what it reads.
//!
//! It works on any way to the API server. In the engine it has a [`Tracker`] too, which answers
//! from the mirror and notes what the call has seen.

mod apply;
mod jobs;
mod prune;
mod reads;
mod tracker;

use std::{collections::BTreeSet, sync::Arc};

use futures::{FutureExt as _, future::BoxFuture};
use hearken_registry::{Call, Cause, check_namespace};
use hearken_watch::RawObject;
use kube_core::Selector;
use parking_lot::Mutex;
use serde_json::Value;
pub(super) use tracker::Tracker;

use crate::{
    children::Owner,
    cluster::Transport,
    handler::{Context, Related},
    model::{
        Culprit, Error, Failure, Generator, Inventory, Name, Reach, Redactor, Result, Set, Type,
    },
};

/// What a reconciler has declared.
#[derive(Clone, Default)]
pub(crate) struct Declared {
    pub(crate) owns: Vec<Type>,
    pub(crate) reads: Vec<Type>,
    pub(crate) has_cleanup: bool,
    /// It may write to its own object.
    pub(crate) writes: bool,
}

pub(crate) struct Relatives {
    client: Arc<dyn Transport + Send>,
    operator: String,
    call: Call,
    owner: Owner,
    redactor: Redactor,
    /// `None` unless the call is a reconciler's, or its cleanup's.
    declared: Option<Declared>,
    tracker: Option<Tracker>,
    /// The sets that the call has declared, each with the names in it.
    reached: Mutex<Vec<(Set, BTreeSet<Name>)>>,
    inventory: Mutex<Inventory>,
}

impl Relatives {
    pub(crate) fn new(
        client: Arc<dyn Transport + Send>,
        operator: &str,
        call: &Call,
        redactor: Redactor,
        declared: Option<Declared>,
    ) -> Self {
        Self {
            owner: Owner::new(operator, call.id(), &call.object),
            inventory: Inventory::on(&call.object, operator, call.id()).into(),
            operator: operator.to_owned(),
            call: call.clone(),
            reached: Mutex::default(),
            tracker: None,
            client,
            redactor,
            declared,
        }
    }

    pub(super) fn tracked_by(self, tracker: Tracker) -> Self {
        Self { tracker: Some(tracker), ..self }
    }

    /// Ends the call, with this result of the handler's. Only a success prunes.
    pub(crate) async fn finish<T>(&self, cx: &Context, result: Result<T>) -> Result<T> {
        let result = match result {
            Ok(value) => Box::pin(self.prune(cx)).await.map(|()| value),
            failed => failed,
        };
        self.tracker.iter().for_each(|tracker| tracker.call_ended(result.is_ok()));
        let was_denied = self.tracker.as_ref().is_some_and(Tracker::was_denied);
        result.map_err(|error| if was_denied { error.denied() } else { error })
    }

    /// Checks that the call may declare this set, and records what must be known of it later.
    async fn admit(&self, cx: &Context, set: &Set, names: &BTreeSet<Name>) -> Result<()> {
        let kind = &set.of.kind;
        let is_same =
            |(known, _): &(Set, _)| known.name == set.name && known.of.is_same_kind(&set.of);
        if self.call.cause != Cause::Daemon && self.reached.lock().iter().any(is_same) {
            return Err(format!(
                "this call declares one set of {kind} twice, so a call that ends in between would \
                 delete the second part: name each with `cx.children(name)`"
            )
            .into());
        }
        // Each would overwrite the other in every call. Two that have no name are such a pair.
        let shared = self.reached.lock().iter().find_map(|(known, theirs)| {
            theirs.intersection(names).next().filter(|_| known.of.is_same_kind(&set.of)).cloned()
        });
        if let Some(name) = shared {
            return Err(format!("{kind} {name} is in two sets: give each its own name").into());
        }
        let declared = self.declared.as_ref().filter(|_| !set.name.is_empty());
        if declared.is_some_and(|declared| !declared.owns.contains(&set.of)) {
            return Err(
                format!("cannot own a {kind}: add `.owns::<{kind}>()` to the reconciler").into()
            );
        }
        let mut elsewhere = BTreeSet::new();
        for name in names {
            let misplaced =
                |rule: &str| Error::permanent(format!("cannot own {kind} {name}: {rule}"));
            self.check_namespace(&set.of, name).map_err(|rule| misplaced(&rule))?;
            if self.owner.is_beside(name) {
                continue;
            }
            if !declared.is_some_and(|it| it.writes && (it.has_cleanup || set.policy.keep)) {
                return Err(misplaced(
                    "outside its owner's namespace, a child must be in a named set of a reconciler \
                     that has a `cleanup`, since the garbage collector cannot delete it",
                ));
            }
            elsewhere.insert(name.namespace().unwrap_or_default().to_owned());
        }
        let Some(declared) = declared else { return Ok(()) };
        self.record(cx, |inventory| {
            inventory.kinds.retain(|known| !declared.owns.iter().any(|it| it.is_same_kind(known)));
            inventory.kinds.extend(declared.owns.iter().cloned());
        });
        // Nothing else would lead a later process to a child there.
        self.record_now(cx, |inventory| inventory.namespaces.append(&mut elsewhere)).await
    }

    fn check_namespace(&self, of: &Type, name: &Name) -> Result<(), String> {
        match name.namespace() {
            Some(namespace) if name.name().contains('/') => {
                Err(format!("{namespace:?} has no object of such a name"))
            }
            Some(namespace) => check_namespace(namespace),
            None if of.namespaced => {
                Err("it needs a namespace, as this object has none".to_owned())
            }
            None => Ok(()),
        }
    }

    /// Notes a set that has been applied whole.
    async fn reach(&self, set: &Set, names: BTreeSet<Name>) -> Result<()> {
        match self.call.cause {
            Cause::Daemon => self.prune_set(set, &names).await,
            cause => {
                self.reached.lock().push((set.clone(), names.clone()));
                if cause.is_deletion() { self.prune_set(set, &names).await } else { Ok(()) }
            }
        }
    }

    /// Changes the inventory, which is written with the call's edits. Says whether that is news.
    fn record(&self, cx: &Context, change: impl FnOnce(&mut Inventory)) -> bool {
        let mut inventory = self.inventory.lock();
        let mut changed = inventory.clone();
        change(&mut changed);
        if changed == *inventory || !self.declared.as_ref().is_some_and(|it| it.writes) {
            return false;
        }
        inventory.clone_from(&changed);
        let (operator, handler) = (self.operator.clone(), self.call.id().to_owned());
        cx.push(Reach::Bookkeeping, move |owner| changed.store(owner, &operator, &handler));
        true
    }

    /// Changes the inventory, and returns once it is stored.
    async fn record_now(&self, cx: &Context, change: impl FnOnce(&mut Inventory)) -> Result<()> {
        let before = self.inventory.lock().clone();
        if !self.record(cx, change) {
            return Ok(());
        }
        cx.flush().await.inspect_err(|_| *self.inventory.lock() = before)
    }

    /// The error for a failed request. It keeps the status code and the `Retry-After`.
    fn failed(&self, verb: &str, of: &Type, name: &Name, failure: Failure) -> Error {
        let message = self.redactor.redact_call(&failure.message, &self.call);
        // Nobody means us to have a right on a kind that the code no longer owns.
        let is_dropped = self.inventory.lock().kinds.contains(of) && !self.is_watched(of);
        if matches!(failure.culprit(None), Some(Culprit::Rights(_))) && !is_dropped {
            self.tracker.iter().for_each(|tracker| tracker.denied(of, name, &message));
        }
        let message = format!("cannot {verb} {} {name}: {message}", of.kind);
        match (failure.retry_after, Failure { message, ..failure }) {
            (Some(delay), failure) => Error::retry_after(delay, failure),
            (None, failure) => failure.into(),
        }
    }

    /// Whoever has a Secret may go on to quote it.
    fn learn_secret(&self, of: &Type, secret: impl FnOnce() -> Option<Value>) {
        if let Some(secret) = of.is("v1", "Secret").then(secret).flatten() {
            self.redactor.learn(&secret);
            Redactor::learn_in_call(|| secret);
        }
    }

    fn hand_out(&self, of: &Type, raw: RawObject) -> RawObject {
        self.learn_secret(of, || hearken_json::parse(raw.json()).ok());
        raw
    }
}

impl Related for Relatives {
    fn apply<'a>(
        &'a self,
        cx: &'a Context,
        set: &'a Set,
        children: Vec<(Name, Value)>,
    ) -> BoxFuture<'a, Result<Vec<RawObject>>> {
        async move {
            let names = BTreeSet::from_iter(children.iter().map(|(name, _)| name.clone()));
            if names.len() < children.len() {
                let kind = &set.of.kind;
                return Err(Error::permanent(format!(
                    "two children of the kind {kind} have one name"
                )));
            }
            self.admit(cx, set, &names).await?;
            let mut applied = Vec::new();
            for (name, content) in children {
                applied.push(self.apply_child(cx, set, &name, content).await);
            }
            let applied = applied.into_iter().map(|raw| Ok(self.hand_out(&set.of, raw?)));
            let applied = applied.collect::<Result<_>>()?;
            self.reach(set, names).await.map(|()| applied)
        }
        .boxed()
    }

    fn create_once<'a>(
        &'a self,
        cx: &'a Context,
        set: &'a Set,
        name: Name,
        make: Generator<'a>,
    ) -> BoxFuture<'a, Result<RawObject>> {
        async move {
            let names = BTreeSet::from([name.clone()]);
            self.admit(cx, set, &names).await?;
            let child = self.hand_out(&set.of, self.generate(set, &name, make).await?);
            self.reach(set, names).await.map(|()| child)
        }
        .boxed()
    }

    fn delete<'a>(&'a self, cx: &'a Context, set: &'a str) -> BoxFuture<'a, Result<Vec<String>>> {
        self.delete_set(cx, set).boxed()
    }

    fn get<'a>(&'a self, of: &'a Type, name: Name) -> BoxFuture<'a, Result<Option<RawObject>>> {
        self.read_one(of, name).boxed()
    }

    fn list<'a>(
        &'a self,
        of: &'a Type,
        place: Name,
        selector: Selector,
    ) -> BoxFuture<'a, Result<Vec<RawObject>>> {
        self.read_all(of, place, selector).boxed()
    }

    fn is_watched(&self, of: &Type) -> bool {
        self.declared.as_ref().is_some_and(|declared| declared.owns.contains(of))
    }
}
