//! Whole calls, each of which starts from what the last one left.

use std::sync::Arc;

use hearken_registry::{Cause, Kind, Object, Outcome};
use jiff::Timestamp;
use kube_core::discovery::Scope;
use serde::Serialize;
use serde_json::json;

use super::{TestContext, host::DEFAULT_NAMESPACE};
use crate::{
    cache::Watchable,
    handler::{Action, Body, Context, HandlerFuture, Reconcile, Registry, Relation, Spec},
    model::{Error, Phase, Result, Type},
    runtime::Declared,
};

/// All that a [`Reconcile`] registers.
pub(super) struct Reconciler(Registry);

impl Reconciler {
    fn part(&self, cause: Cause) -> Option<&Arc<Spec>> {
        self.0.handlers().iter().find(|spec| spec.cause == cause)
    }

    pub(super) fn declared(&self) -> Declared {
        let types = |is_wanted: fn(&Relation) -> bool| {
            let wanted = |spec: &Arc<Spec>| match (&spec.action.body, &spec.kind) {
                (Body::Source(relation), Kind::Exact(resource, scope)) if is_wanted(relation) => {
                    Some(Type::new(resource, *scope == Scope::Namespaced))
                }
                _ => None,
            };
            self.0.handlers().iter().filter_map(wanted).collect()
        };
        Declared {
            owns: types(|relation| matches!(relation, Relation::Owns)),
            reads: types(|relation| matches!(relation, Relation::Reads)),
            has_cleanup: self.part(Cause::Cleanup).is_some(),
            writes: self.part(Cause::Reconcile).is_some_and(|spec| !spec.read_only),
        }
    }
}

impl TestContext {
    /// Gives the test a reconciler to [run](Self::reconcile). Its declarations then hold: a kind
    /// that it does not own or read is refused, and its conditions are derived if it asks for that.
    /// An object of a namespaced kind that has no namespace is put in `default`.
    ///
    /// # Errors
    /// It has a mistake that would keep an operator from starting.
    pub fn reconciler<K: Watchable>(mut self, reconciler: Reconcile<K>) -> Result<Self> {
        let reconciler = Reconciler(Registry::new().on(reconciler));
        if let mistakes @ [_, ..] = &reconciler.0.mistakes()[..] {
            return Err(Error::permanent(mistakes.join("; ")));
        }
        let spec = reconciler.part(Cause::Reconcile).ok_or("it is not a reconciler")?;
        let is_namespaced = matches!(spec.kind, Kind::Exact(_, Scope::Namespaced));
        if is_namespaced && self.object.namespace().is_none() {
            self.edit(json!({ "metadata": { "namespace": DEFAULT_NAMESPACE } }))?;
        }
        let test = self.id(&spec.id).cause(Cause::Reconcile);
        Ok(Self { reconciler: Some(reconciler), ..test })
    }

    /// Calls `function`, and ends the call as the engine does: a success prunes, and the edits are
    /// written either way. The next call starts from there.
    ///
    /// # Errors
    /// The function's own, which may be that it [waits](Error::is_waiting).
    pub async fn call<K, T, Fut>(
        &mut self,
        function: impl FnOnce(Arc<K>, Context) -> Fut,
    ) -> Result<T>
    where
        K: Watchable,
        Fut: HandlerFuture<T> + Send + 'static,
    {
        let object = self.object.decode().map_err(Error::permanent)?;
        self.run(async |cx| function(object, cx).erase().await).await
    }

    /// [`call`](Self::call), for the function of the [`reconciler`](Self::reconciler).
    ///
    /// # Errors
    /// As for `call`, or the test has no reconciler, or the reconciler's filters reject the object.
    pub async fn reconcile(&mut self) -> Result<Action> {
        if let Some(spec) = self.reconciler.as_ref().and_then(|it| it.part(Cause::Reconcile))
            && let Some(why) = spec.filter.objection(&self.object).map_err(Error::permanent)?
        {
            return Err(Error::permanent(format!("the reconciler would not be called: {why}")));
        }
        self.run_part(Cause::Reconcile).await
    }

    /// Marks the object as being deleted, and [calls](Self::call) the reconciler's cleanup.
    ///
    /// # Errors
    /// As for `call`, or the test has no reconciler with a cleanup.
    pub async fn clean_up(&mut self) -> Result<()> {
        if !self.object.is_terminating() {
            let now = Timestamp::now().strftime("%FT%TZ").to_string();
            self.edit(json!({ "metadata": { "deletionTimestamp": now } }))?;
        }
        self.run_part(Cause::Cleanup).await.map(drop)
    }

    /// Merges `patch` into the object between two calls, as its user would.
    ///
    /// # Errors
    /// It cannot be serialized.
    pub fn edit(&mut self, patch: impl Serialize) -> Result<()> {
        let mut object = self.object()?;
        json_patch::merge(&mut object, &serde_json::to_value(patch)?);
        let is_new = object["spec"] != self.object.json()["spec"];
        if let Some(generation) = self.object.generation().filter(|_| is_new) {
            let next = generation.saturating_add(1);
            json_patch::merge(&mut object, &json!({ "metadata": { "generation": next } }));
        }
        self.object = Object::new(object);
        self.context.take();
        Ok(())
    }

    async fn run_part(&mut self, cause: Cause) -> Result<Action> {
        let reconciler = self.reconciler.as_ref();
        let reconciler = reconciler.ok_or("give the test one with `TestContext::reconciler`")?;
        let function = reconciler.part(cause).and_then(|spec| spec.action.function().cloned());
        let function = function.ok_or("the reconciler has no cleanup")?;
        if std::mem::replace(&mut self.handler.cause, cause) != cause {
            self.context.take();
            self.begin_cycle();
        }
        self.run(async |cx| function.call(cx).await).await
    }

    async fn run<T>(&mut self, work: impl AsyncFnOnce(Context) -> Result<T>) -> Result<T> {
        let (cx, host) = self.started().clone();
        self.server.begin_call();
        let whole = async { host.finish(&cx, work(cx.clone()).await).await };
        let result = self.redactor.around(whole).await;
        self.server.end_call();

        let outcome = match &result {
            Ok(_) => Outcome::done(),
            Err(error) => error.outcome(cx.redact(&error.to_string())),
        };
        let spec = self.reconciler.as_ref().and_then(|it| it.part(self.handler.cause));
        if let Some(spec) = spec.filter(|spec| spec.action.derives_conditions) {
            let derived = Phase::edits_after(&cx.0.call, &spec.retry, &outcome, Timestamp::now());
            cx.0.edits.lock().append(derived);
        }
        let edited = self.object();
        self.context.take();
        self.object = Object::new(edited?);
        match result {
            Ok(_) => self.begin_cycle(),
            Err(_) => self.failures += u32::from(outcome.is_failure()),
        }
        result
    }

    fn begin_cycle(&mut self) {
        (self.failures, self.steps) = (0, Arc::default());
    }
}
