//! What the handlers do when they are called. Each call writes itself into the journal.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use hearken_engine::{Action, Context, Error, Live, Result};
use k8s_openapi::api::core::v1::Secret;
use kube_client::{Api, Client};
use kube_runtime::{controller, finalizer};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    Conduct, Handler, Operator, Rule, Style, Trouble, inputs,
    journal::{Call, Given, Outcome},
    link::Link,
    operator::{ATTEMPTS, Callee},
    widget::{CONTROLLERS_FINALIZER, Essence, NAMESPACE, View, Widget, secret_key},
};

/// Far more than any script gives one object cause for.
const MOST_CALLS: usize = 1000;

/// One handler's function, in one process.
#[derive(Clone)]
pub(crate) struct Function {
    pub(crate) link: Link,
    pub(crate) operator: Arc<Operator>,
    pub(crate) callee: Callee,
}

/// A status type that all handlers share, with an optional field for each.
#[derive(Serialize)]
struct Status {
    approved: Option<bool>,
    #[serde(flatten)]
    results: BTreeMap<String, Option<BTreeMap<String, String>>>,
}

impl Function {
    pub(crate) fn handler(&self) -> &Handler {
        &self.operator.handlers[self.callee.handler]
    }

    pub(crate) async fn call(self, cx: Context) -> Result<Action> {
        let view = View::of(cx.raw());
        let old = match self.handler().style {
            Style::Update => cx.old::<Value>()?.known().map(|old| Essence::of(&old)),
            Style::UpdateSize | Style::Field => {
                cx.old()?.known().map(|size| Essence { size, ..Essence::default() })
            }
            _ => None,
        };
        let (key, event) = (cx.idempotency_key(), cx.event_type());
        let given = Given { view: view.clone(), key, old, event, is_copy: cx.is_copy() };
        let entry = self.begin(cx.raw(), given).await;
        let (outcome, result) = match self.work(&cx, &view, &entry).await {
            Ok(None) => (Outcome::Succeeded, Ok(Action::await_change())),
            Ok(Some((trouble, message))) => {
                (Outcome::Troubled(trouble), end_with(trouble, message))
            }
            Err(error) => (outcome_of(&error), Err(error)),
        };
        entry.end(outcome);
        result
    }

    /// Gives the trouble that the call is to end with, if any.
    async fn work(
        &self,
        cx: &Context,
        view: &View,
        entry: &Entry,
    ) -> Result<Option<(Trouble, String)>> {
        let (handler, size) = (self.handler(), view.essence.size);
        let password = match handler.reads_secret {
            true => read_password(cx, handler, view, entry).await?,
            false => None,
        };
        if handler.reads_inputs {
            let inputs = inputs::read(cx, view.essence.secret).await?;
            entry.update(|call| call.inputs = Some(inputs));
        }
        if handler.has_step {
            let step = cx.step("size", async {
                entry.update(|call| call.ran_step = true);
                Ok((size, password.clone()))
            });
            let (size, _) = step.await?;
            entry.update(|call| call.step = Some(size));
        }
        sleep(Duration::from_millis(handler.takes)).await;

        let message = format!("cannot log in with {password:?}");
        entry.stumble(self.conduct(), &message).await?;
        match self.conduct().trouble(view, password.is_some()) {
            None => {}
            Some(Trouble::Exhausts) if cx.failures() + 1 < ATTEMPTS => return Err(message.into()),
            Some(trouble) => {
                if trouble == Trouble::Overflows {
                    cx.status(self.status(size, "x".repeat(1_700_000)));
                }
                return Ok(Some((trouble, message)));
            }
        }
        if self.callee.deletes {
            return self.take_down(cx).await.map(|()| None);
        }
        if handler.has_children {
            self.build(cx, size).await?;
        }
        if handler.writes_status {
            cx.status(self.status(size, "done".to_owned()));
        }
        if handler.writes_spec {
            cx.patch(json!({ "spec": { "replicas": size } }));
        }
        Ok(None)
    }

    /// A daemon, which notes each version that it is shown.
    pub(crate) async fn follow(self, mut widget: Live<Widget>, cx: Context) -> Result<()> {
        let given =
            Given { view: View::of(cx.raw()), key: cx.idempotency_key(), ..Given::default() };
        let entry = self.begin(cx.raw(), given).await;
        entry.stumble(self.conduct(), "the connection broke").await?;
        loop {
            let size = widget.get().spec.size;
            entry.update(|call| call.step = Some(size));
            tokio::select! {
                biased;
                _ = cx.stopped() => break,
                _ = widget.changed() => {}
            }
        }
        sleep(Duration::from_millis(self.handler().takes)).await;
        entry.end(Outcome::Succeeded);
        Ok(())
    }

    /// A reconciler for kube-runtime's `Controller`, which keeps a finalizer of its own.
    pub(crate) async fn control(self, widget: Arc<Widget>, client: Arc<Client>) -> Result<Action> {
        let json = serde_json::to_value(&*widget)?;
        let entry = self.begin(&json, Given { view: View::of(&json), ..Given::default() }).await;
        let api = Api::namespaced(Client::clone(&client), NAMESPACE);
        let work = async |_| {
            sleep(Duration::from_millis(self.handler().takes)).await;
            Ok::<_, Infallible>(controller::Action::await_change())
        };
        let result = finalizer(&api, CONTROLLERS_FINALIZER, widget, work).await;
        entry.end(if result.is_ok() { Outcome::Succeeded } else { Outcome::Failed });
        result?;
        Ok(Action::await_change())
    }

    fn conduct(&self) -> Conduct {
        self.handler().conduct_of(self.callee)
    }

    fn status(&self, size: i64, value: String) -> Status {
        let others = (0..self.operator.handlers.len()).map(|other| (format!("h{other}"), None));
        let own = (format!("h{}", self.callee.handler), Some([(size.to_string(), value)].into()));
        Status { approved: None, results: others.chain([own]).collect() }
    }

    /// Never completes in a process that has ended.
    async fn begin(&self, widget: &Value, given: Given) -> Entry {
        match self.try_begin(widget, given) {
            Some(entry) => entry,
            None => std::future::pending().await,
        }
    }

    fn try_begin(&self, widget: &Value, given: Given) -> Option<Entry> {
        let (mut world, process, callee) = (self.link.world.lock(), self.link.process, self.callee);
        let position =
            world.journal.lives.iter().position(|life| widget["metadata"]["uid"] == life.uid);
        let position = position.filter(|_| world.network.is_alive(process))?;
        let began = world.moment();
        let life = &world.journal.lives[position];
        let term = world.journal.term_of(&life.name);
        let term = term.filter(|term| world.journal.terms[*term].process == process);
        let (earlier, call) = (life.calls_of(callee).count(), life.calls.len());
        let title = self.handler().title(callee);
        world.trace(format_args!("p{process} calls {title} on {}: {given}", life.name));
        let (ended, secret, inputs, ran_step, step) = Default::default();
        let begun =
            Call { callee, process, term, began, ended, given, secret, inputs, ran_step, step };
        world.journal.lives[position].calls.push(begun);
        if call == MOST_CALLS {
            world.violate(Rule::Rest.broken(format!("{title} is called without end")));
        }
        Some(Entry { link: self.link.clone(), life: position, call, earlier })
    }
}

fn end_with(trouble: Trouble, message: String) -> Result<Action> {
    match trouble {
        Trouble::Fails | Trouble::Exhausts => Err(message.into()),
        Trouble::GivesUp => Err(Error::permanent(message)),
        Trouble::Polls => Err(Error::waiting(Duration::from_secs(1), message)),
        Trouble::Sleeps => Err(Error::waiting(Duration::from_secs(600), message)),
        Trouble::Overflows => Ok(Action::await_change()),
        Trouble::Spins => Ok(Action::requeue(Duration::ZERO)),
    }
}

async fn read_password(
    cx: &Context,
    handler: &Handler,
    view: &View,
    entry: &Entry,
) -> Result<Option<String>> {
    let key = secret_key(view.essence.secret);
    let secret = match handler.tracks_secret {
        true => cx.get_in::<Secret>(&key.namespace, &key.name).await?,
        false => Api::namespaced(cx.client(), &key.namespace).get_opt(&key.name).await?,
    };
    let Some(secret) = secret else { return Ok(None) };
    let version = secret.metadata.resource_version.unwrap_or_default().parse()?;
    entry.update(|call| call.secret = Some(version));
    let password = secret.data.into_iter().flatten().flat_map(|(_, value)| value.0);
    Ok(Some(String::from_utf8(password.collect())?))
}

/// A call's place in the journal. If it is dropped before it has ended, the call was cancelled.
struct Entry {
    link: Link,
    life: usize,
    call: usize,
    /// How many calls this handler has had for the object before.
    earlier: usize,
}

impl Entry {
    fn update(&self, change: impl FnOnce(&mut Call)) {
        change(&mut self.link.world.lock().journal.lives[self.life].calls[self.call]);
    }

    /// The first outcome stands.
    fn end(&self, outcome: Outcome) {
        let mut world = self.link.world.lock();
        let now = world.moment();
        let call = &mut world.journal.lives[self.life].calls[self.call];
        if call.ended.is_none() {
            call.ended = Some((now, outcome));
            let (process, handler) = (call.process, call.callee.handler);
            let name = &world.journal.lives[self.life].name;
            world.trace(format_args!("p{process} h{handler} on {name}: {outcome:?}"));
        }
    }

    /// Fails in the ways that a retry gets past.
    async fn stumble(&self, conduct: Conduct, message: &str) -> Result<()> {
        match conduct {
            Conduct::FailsAtFirst(times) if self.earlier < times => {
                self.end(Outcome::Failed);
                Err(message.into())
            }
            Conduct::PanicsAtFirst if self.earlier == 0 => {
                self.end(Outcome::Failed);
                // Unlike `panic!`, this prints nothing.
                std::panic::resume_unwind(Box::new(message.to_owned()))
            }
            Conduct::HangsAtFirst if self.earlier == 0 => std::future::pending().await,
            _ => Ok(()),
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.end(Outcome::Cancelled);
    }
}

/// How a call has ended that got this error from the engine.
fn outcome_of(error: &Error) -> Outcome {
    let message = error.to_string();
    if message.contains("is not ready") || message.contains("still being deleted") {
        Outcome::Troubled(Trouble::Sleeps)
    } else if message.contains("does not own it") {
        Outcome::Troubled(Trouble::Fails)
    } else {
        Outcome::Failed
    }
}
