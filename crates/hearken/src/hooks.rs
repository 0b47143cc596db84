//! The user's code that belongs to the operator as a whole, and not to an object.

use std::{collections::HashSet, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable as _};
use futures::{FutureExt as _, future::BoxFuture};
use hearken_engine::{Error, Handle, Result, Shared};
use hearken_supervisor::{BoxError, Child, Fatal};

use crate::{OperatorContext, RunError};

const STARTUP_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(60))
    .without_max_times();

type Call = BoxFuture<'static, Result<()>>;
type Function = Arc<dyn Fn(OperatorContext) -> Call + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Phase {
    Startup,
    Task,
    Shutdown,
}

#[derive(Default)]
pub(crate) struct Hooks {
    all: Vec<(Phase, String, Function)>,
    /// Whether a task is for the leader only.
    pub(crate) lead: bool,
}

impl Hooks {
    pub(crate) fn add(
        &mut self,
        phase: Phase,
        id: String,
        function: impl Fn(OperatorContext) -> Call + Send + Sync + 'static,
    ) {
        self.all.push((phase, id, Arc::new(function)));
    }

    pub(crate) fn mistakes(&self) -> impl Iterator<Item = String> {
        let mut seen = HashSet::new();
        let repeated = self.all.iter().filter(move |(phase, id, _)| !seen.insert((phase, id)));
        repeated.map(|(phase, id, _)| format!("{phase:?} {id:?}: its id is already taken"))
    }

    fn of(&self, phase: Phase) -> impl DoubleEndedIterator<Item = (&String, &Function)> {
        self.all.iter().filter(move |hook| hook.0 == phase).map(|(_, id, function)| (id, function))
    }

    pub(crate) async fn start_up(&self, cx: OperatorContext) -> Result<(), RunError> {
        for (id, function) in self.of(Phase::Startup) {
            let call = || async {
                let call = AssertUnwindSafe(async { function(cx.clone()).await });
                let outcome = call.catch_unwind().await;
                outcome.unwrap_or_else(|panic| Err(Error::permanent(Error::from_panic(&*panic))))
            };
            call.retry(STARTUP_BACKOFF)
                .when(|error| !error.is_permanent())
                .adjust(|error, backoff| error.delay().or(backoff))
                .notify(|error, delay| {
                    let error = error.to_string();
                    tracing::warn!(handler = id, error, ?delay, "startup is not finished");
                })
                .await
                .map_err(|error| RunError::Startup { id: id.clone(), error })?;
        }
        Ok(())
    }

    /// A supervisor stops its children in reverse, so shutdown handlers come first, and last to first.
    pub(crate) fn children(&self, engine: &Handle, shared: &Shared) -> Vec<Child> {
        let child = |(id, function): (&String, &Function), phase| {
            let (engine, shared, function) = (engine.clone(), shared.clone(), Arc::clone(function));
            let name = format!("{}:{id}", if phase == Phase::Task { "task" } else { "shutdown" });
            Child::new(name, move |stop| {
                let cx = OperatorContext::new(&engine, &shared, stop);
                let function = Arc::clone(&function);
                async move {
                    if phase == Phase::Shutdown {
                        cx.stopped().await;
                    }
                    function(cx).await.map_err(|error| match error.is_permanent() {
                        true => BoxError::from(Fatal::new(error.into_source())),
                        false => error.into_source(),
                    })
                }
            })
        };
        let shutdowns = self.of(Phase::Shutdown).rev().map(|hook| child(hook, Phase::Shutdown));
        shutdowns.chain(self.of(Phase::Task).map(|hook| child(hook, Phase::Task))).collect()
    }
}
