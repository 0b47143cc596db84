//! One object's turn with a worker: step the machine, do what it says, and step it again.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::FutureExt as _;
use jiff::Timestamp;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::{Instrument as _, Span};

use super::{
    Runtime,
    call::RunningCall,
    daemon,
    echo::{self, Echo},
    extras::Extras,
    site::Site,
    state::{OpenTurn, State, admits},
    subject::Subject,
    trace::{self, Trace},
};
use crate::{
    handler::Callback,
    model::{Class, Key, Next, Reason, Reply, Request, Wait, after},
    object::{Conditions, Input, Invocation, Machine, Purpose, Report, Step},
    report::object_span,
    schedule::{Turn, Verdict},
};

/// Puts the object back when dropped, so that neither a panic nor a cancellation can lose it.
pub(super) struct Worker {
    pub(super) site: Arc<Site>,
    bell: Arc<Notify>,
    turn: Option<Turn<Extras>>,
    taken: Timestamp,
    verdict: Option<Verdict>,
    _drain_waits: TaskTrackerToken,
}

impl Worker {
    /// Takes the next object that may be worked on, or else says when to look again.
    pub(super) fn next(runtime: &Arc<Runtime>) -> Result<Self, Option<Timestamp>> {
        runtime.work.lock(|state| {
            let State { scheduler, next_look, topology, terms, catalog, turns, .. } = state;
            let admits = |key: &Key, shard, class| {
                admits(topology, terms, key, shard, class) && catalog.kinds.contains_key(&key.kind)
            };
            let hears = |key: &Key| catalog.kinds[&key.kind].served.hears_events();
            let now = runtime.clock.now();
            let taken = scheduler.take(admits, hears, now);
            *next_look = match taken {
                Ok(_) => Timestamp::MIN,
                Err(alarm) => alarm.unwrap_or(Timestamp::MAX),
            };
            let turn = taken?;
            if turn.class != Class::Fresh {
                topology.count_work(&turn.key);
            }
            let (term, kind) =
                (Arc::clone(&terms[&turn.shard]), Arc::clone(&catalog.kinds[&turn.key.kind]));
            let bell = Arc::new(Notify::new());
            turns.insert(
                turn.key.clone(),
                OpenTurn { bell: Arc::clone(&bell), kind: Arc::clone(&kind.served), call: None },
            );
            let _drain_waits = term.work.token();
            let (key, went_remote) = (turn.key.clone(), Notify::new());
            let site =
                Arc::new(Site { runtime: Arc::clone(runtime), term, kind, key, went_remote });
            Ok(Self { site, bell, turn: Some(turn), taken: now, verdict: None, _drain_waits })
        })
    }

    pub(super) async fn run(mut self) {
        let Self { site, bell, turn: Some(turn), taken, verdict, .. } = &mut self else { return };
        let span = object_span(&site.kind.served.label, &site.key.name);
        let extras = turn.extras.get_or_insert_with(|| Extras::new(&site.runtime.redactor));
        let subject = Subject::new(site, &turn.life.object, &extras.redactor);
        let work = async {
            let machine = Machine::new(&site.kind.served, &mut turn.life, turn.class);
            let trace = Trace::new(turn.class, turn.since, *taken);
            Driver { site, bell, machine, extras, call: None, echo: Echo::default(), trace }
                .drive()
                .await
        };
        *verdict = site.term.lost.run_until_cancelled(subject.around(work).instrument(span)).await;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let Some(mut turn) = self.turn.take() else { return };
        turn.extras.take_if(|extras| extras.is_unused());
        let (runtime, now) = (&self.site.runtime, self.site.runtime.clock.now());
        let verdict = self.verdict.take().unwrap_or_else(|| {
            let trouble = Some(Reason::Failing.because("its last turn was cut short"));
            Verdict::Wait(Wait { next: Next::At(after(now, Duration::from_secs(1))), trouble })
        });
        runtime.work.change(|state| {
            state.turns.remove(&turn.key);
            state.scheduler.put(turn, verdict, now);
        });
    }
}

struct Driver<'a> {
    site: &'a Arc<Site>,
    bell: &'a Notify,
    machine: Machine<'a, Callback>,
    extras: &'a mut Extras,
    /// The call that is running, and since when.
    call: Option<(RunningCall, Instant)>,
    echo: Echo,
    trace: Trace,
}

impl Driver<'_> {
    async fn drive(mut self) -> Verdict {
        let mut answer = None;
        loop {
            answer = match self.step(answer) {
                Step::Request(request) => Some(Input::Replied(self.request(request).await)),
                Step::Call(invocation) => self.start_call(invocation),
                Step::Continue { until, stop } => {
                    self.call
                        .iter()
                        .zip(stop)
                        .for_each(|((call, _), reason)| call.cx.0.signal.raise(reason));
                    self.attend(until).await
                }
                Step::Flushed(result) => {
                    if let Some((call, _)) = &mut self.call {
                        call.answer(result);
                    }
                    None
                }
                Step::Cancel(reason) => {
                    self.call.iter().for_each(|(call, _)| call.cx.0.signal.raise(reason));
                    self.end_call(true);
                    None
                }
                Step::StartDaemon(invocation) => {
                    daemon::start(self.site, invocation, self.extras, &self.machine.life().object);
                    None
                }
                Step::StopDaemons(positions, reason) => {
                    let subject = self.machine.subject();
                    self.code_begins(None, false);
                    Box::pin(daemon::stop(self.site, &positions, reason, self.extras, &subject))
                        .await;
                    self.code_ends();
                    None
                }
                Step::Wait(wait) => return Verdict::Wait(wait),
                Step::Forget => return Verdict::Forget,
            };
            if matches!(answer, Some(Input::Returned { .. })) {
                self.end_call(false);
            }
        }
    }

    /// Gives the machine the answer to its last step and the news, and reports what it says to.
    fn step(&mut self, answer: Option<Input>) -> Step {
        let Site { runtime, term, kind, key, .. } = &**self.site;
        let is_open = term.closing.reason().is_none() && (term.holds)();
        let (news, conditions) = runtime.work.lock(|state| {
            let feed = state.topology.covering(key.kind, key.name.namespace());
            let paused = state.pause.is_some();
            let conditions = Conditions {
                out_of_scope: feed.is_none(),
                excused: feed.is_some_and(|(_, feed)| feed.is_excused()),
                held: paused || !is_open || state.topology.obstacle(key, term.epoch).is_some(),
                paused,
                unwatched: state.blind_spot(key),
                patience: runtime.setup.settings.queue_alarm,
            };
            (state.scheduler.news(key, self.machine.life()), conditions)
        });
        for input in &news {
            if let Input::Noticed(notice) = input {
                self.echo.hear(notice);
            }
        }
        let inline_status = kind.inline_status.load(Relaxed);
        self.machine.inline_status = inline_status;
        let step =
            self.machine.step(answer.into_iter().chain(news), conditions, runtime.clock.now());
        if self.machine.inline_status != inline_status {
            kind.inline_status.store(!inline_status, Relaxed);
        }
        self.extras.publish(&self.machine.life().object);
        self.machine.take_reports().into_iter().for_each(|report| self.report(report));
        step
    }

    fn report(&mut self, report: Report) {
        let (site, object) = (self.site, self.machine.subject());
        let (reporter, about) = (&site.runtime.reporter, site.about(&object));
        match report {
            Report::Concluded { call, outcome, verdict } => {
                reporter.concluded(site.about(&call.object), &call, &outcome, verdict);
            }
            Report::Trouble { reason, message } => {
                reporter.trouble(about, reason, &self.extras.redactor.redact(&message, &object));
            }
            Report::Wrote(version) => {
                self.echo.expect(site.landed(&version).then_some(version.raw))
            }
            Report::Pruned(path) => reporter.pruned(about, &path),
            Report::NotInStatus(eviction) => reporter.not_in_status(about, eviction),
            Report::FinalizerKept => reporter.finalizer_kept(about),
            Report::Paused => tracing::info!("paused by its annotation, so no call starts for it"),
            Report::Restored => {
                tracing::info!("restored from a backup, so it goes on from its stored state")
            }
        }
    }

    fn root_span(&mut self) -> Span {
        self.trace.root(self.site, &self.machine.life().object, &self.extras.redactor)
    }

    async fn request(&mut self, request: Request) -> Reply {
        if matches!(request, Request::Write { .. }) && self.echo.is_owed() {
            self.await_echo().await;
        }
        let root = self.root_span();
        self.site
            .perform(request, |text| self.extras.redactor.redact(text, &self.machine.subject()))
            .instrument(root)
            .await
    }

    /// The news stays where it is, for the next step.
    async fn await_echo(&mut self) {
        let Site { runtime, term, key, .. } = &**self.site;
        let shown = async {
            while self.echo.is_owed() {
                self.bell.notified().await;
                runtime.work.lock(|state| {
                    state.scheduler.notice(key).inspect(|notice| self.echo.hear(notice));
                });
            }
        };
        tokio::select! {
            biased;
            () = shown => {}
            _ = term.closing.wait() => {}
            () = sleep(echo::PATIENCE) => {}
        }
        self.echo.expect(None);
    }

    /// Gives the call's first input, if it has one at once.
    fn start_call(&mut self, invocation: Invocation) -> Option<Input> {
        let Site { runtime, kind, .. } = &**self.site;
        let handler = invocation.call.handler;
        // Raw events are handled ahead of the state's write.
        self.code_begins(Some(handler), !matches!(invocation.purpose, Purpose::Event(_)));
        let limit =
            kind.served.set[handler].retry.timeout.unwrap_or(runtime.setup.settings.call_timeout);
        let call = self
            .root_span()
            .in_scope(|| RunningCall::new(self.site, invocation, self.extras, Some(limit), |_| {}));
        self.call.insert((call, Instant::now())).0.next().now_or_never()
    }

    fn code_begins(&self, handler: Option<usize>, written: bool) {
        let (Site { runtime, key, .. }, now) = (&**self.site, self.site.runtime.clock.now());
        runtime.work.change(|state| {
            state.scheduler.code_begins(key, self.machine.life());
            if written {
                state.scheduler.written(key, self.machine.trouble.clone(), now);
            }
            state.note_call(key, handler.map(|handler| (handler, now)));
        });
    }

    fn code_ends(&self) {
        let Site { runtime, key, .. } = &**self.site;
        runtime.work.lock(|state| {
            state.scheduler.code_ends(key, runtime.clock.now());
            state.note_call(key, None);
        });
    }

    /// Lets the call run until it has an input, or the machine should look again.
    async fn attend(&mut self, until: Option<Timestamp>) -> Option<Input> {
        let (call, _) = self.call.as_mut()?;
        let signal = Arc::clone(&call.cx.0.signal);
        tokio::select! {
            biased;
            input = call.next() => return Some(input),
            reason = self.site.term.closing.wait(), if signal.reason().is_none() => signal.raise(reason),
            () = self.bell.notified() => {}
            () = self.site.runtime.clock.sleep_until(until) => {}
        }
        None
    }

    fn end_call(&mut self, cancelled: bool) {
        let Some((running, started)) = self.call.take() else { return };
        let Site { runtime, kind, .. } = &**self.site;
        self.code_ends();
        let (metrics, call) = (&runtime.reporter.metrics, &running.cx.0.call);
        metrics.time_call(&kind.served.label, call, started.elapsed());
        if cancelled {
            trace::call_ended(&running.span, None);
            metrics.count_call(&kind.served.label, call, "cancelled");
        }
    }
}
