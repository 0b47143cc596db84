//! All that exists outside the operator's processes: the server, the network and the journal.

use std::{fmt, sync::Arc, time::Duration};

use futures::channel::mpsc;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::{
    Fault, Kind, Rule, Violation,
    children::outline,
    journal::{Author, Edit, Journal, Life, Moment, Origin, Outcome, Strike, Term, Version},
    network::Network,
    server::{Change, Refusal, Request, Server},
    widget::{PASSWORD, RESTORED, View},
};

/// Takes each line of a run's trace.
pub type Trace = Arc<dyn Fn(fmt::Arguments<'_>) + Send + Sync>;

/// There is one thread, so the lock only makes the futures `Send`.
pub(crate) type Shared = Arc<Mutex<World>>;

/// The wall clock at the start of every run, in seconds: 2026-01-01.
const EPOCH: i64 = 1_767_225_600;

pub(crate) struct World {
    pub(crate) server: Server,
    pub(crate) network: Network,
    pub(crate) journal: Journal,
    pub(crate) violations: Vec<Violation>,
    /// Wakes the watches of each kind, in order. tokio's `watch` channel wakes in a random one.
    news: [Arc<Notify>; Kind::ALL.len()],
    channels: Vec<mpsc::UnboundedSender<&'static str>>,
    started: Instant,
    ticks: u64,
    trace: Option<Trace>,
}

impl World {
    pub(crate) fn new(seed: u64, trace: Option<Trace>) -> Shared {
        Arc::new(Mutex::new(Self {
            server: Server::default(),
            network: Network::new(seed),
            journal: Journal::default(),
            violations: Vec::new(),
            news: Default::default(),
            channels: Vec::new(),
            started: Instant::now(),
            ticks: 0,
            trace,
        }))
    }

    pub(crate) fn ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    pub(crate) fn instant(&self, ms: u64) -> Instant {
        self.started + Duration::from_millis(ms)
    }

    pub(crate) fn moment(&mut self) -> Moment {
        self.ticks += 1;
        Moment { ms: self.ms(), tick: self.ticks }
    }

    pub(crate) fn wall_clock(&self) -> Timestamp {
        Timestamp::from_millisecond(EPOCH * 1000 + self.ms() as i64).unwrap_or_default()
    }

    /// The server's timestamps have whole seconds.
    fn server_clock(&self) -> Timestamp {
        Timestamp::from_second(self.wall_clock().as_second()).unwrap_or_default()
    }

    pub(crate) fn trace(&self, line: fmt::Arguments<'_>) {
        if let Some(trace) = &self.trace {
            let ms = self.ms();
            trace(format_args!("{:>3}.{:03} {line}", ms / 1000, ms % 1000));
        }
    }

    pub(crate) fn end_trace(&mut self) {
        self.trace = None;
    }

    pub(crate) fn violate(&mut self, violation: Violation) {
        self.trace(format_args!("VIOLATION {violation}"));
        self.violations.push(violation);
    }

    pub(crate) fn stir(&mut self) {
        self.journal.last_stir = self.moment();
    }

    pub(crate) fn news_of(&self, kind: Kind) -> Arc<Notify> {
        Arc::clone(&self.news[kind as usize])
    }

    /// The names that users send to reconcilers from outside the cluster.
    pub(crate) fn channel(&mut self) -> mpsc::UnboundedReceiver<&'static str> {
        let (sender, receiver) = mpsc::unbounded();
        self.channels.push(sender);
        receiver
    }

    pub(crate) fn wake(&mut self, name: &'static str) {
        let now = self.moment();
        self.journal.wake_ups.push(now);
        self.channels.retain(|channel| channel.unbounded_send(name).is_ok());
        let life = self.journal.lives.iter_mut().rfind(|life| life.name == name);
        life.into_iter().for_each(|life| life.nudges.push(now));
    }

    pub(crate) fn strike(&mut self, fault: Fault, replica: Option<usize>, ms: u64) {
        let began = self.moment();
        self.journal.faults.push(Strike { fault, replica, began, until_ms: began.ms + ms });
        self.news.iter().for_each(|news| news.notify_waiters());
    }

    pub(crate) fn handle(
        &mut self,
        request: &Request,
        by: Author,
    ) -> Result<(u16, String), Refusal> {
        let (version, now) = (self.server.version(), self.server_clock());
        let answer = self.server.handle(request, now);
        self.note_changes(version, by);
        answer
    }

    pub(crate) fn collect_garbage(&mut self) {
        let (version, now) = (self.server.version(), self.server_clock());
        self.server.collect_garbage(now);
        self.note_changes(version, Author::Collector);
    }

    pub(crate) fn begin_term(&mut self, process: usize, shard: u32, names: Vec<&'static str>) {
        self.trace(format_args!("p{process} owns shard {shard}: {names:?}"));
        self.stir();
        let began = self.moment();
        self.journal.terms.push(Term { process, shard, names, began, ended: None, crashed: false });
    }

    /// Ends a process's term on one shard, or on all.
    pub(crate) fn end_terms(&mut self, process: usize, shard: Option<u32>, crashed: bool) {
        self.stir();
        let now = self.moment();
        for term in self.journal.terms.iter_mut().filter(|term| term.ended.is_none()) {
            if term.process == process && shard.is_none_or(|shard| shard == term.shard) {
                (term.ended, term.crashed) = (Some(now), crashed);
            }
        }
    }

    /// From now on, nothing that the process does has any effect.
    pub(crate) fn end_process(&mut self, process: usize, crashed: bool) {
        self.network.disconnect(process);
        self.end_terms(process, None, crashed);
        let now = self.moment();
        let calls = self.journal.lives.iter_mut().flat_map(|life| &mut life.calls);
        for call in calls.filter(|call| call.process == process) {
            call.ended.get_or_insert((now, Outcome::Cancelled));
        }
    }

    fn note_changes(&mut self, after: u64, by: Author) {
        for change in self.server.changes_after(after).to_vec() {
            self.news[change.key.kind as usize].notify_waiters();
            let (at, key) = (self.moment(), &change.key);
            let json = change.after.as_ref().map(|after| &after.json);
            match (key.kind, json) {
                (Kind::Widget, _) => self.note_widget(&change, at, by),
                (Kind::ConfigMap | Kind::Secret, _) => {
                    match json {
                        Some(json) => {
                            self.trace(format_args!("{by} writes {key}: {}", outline(json)))
                        }
                        None => self.trace(format_args!("{by} deletes {key}")),
                    }
                    self.journal.edits.push(Edit { at, by, change: change.clone() });
                    self.journal.wake_ups.push(at);
                    self.stir();
                }
                (Kind::Event, Some(event)) => {
                    let (name, note) = (&event["regarding"]["name"], &event["note"]);
                    self.trace(format_args!("{by} posts {} on {name}: {note}", event["reason"]));
                    self.check_for_secrets("an Event", note.as_str());
                }
                (Kind::Event | Kind::Lease, _) => {}
            }
        }
    }

    fn note_widget(&mut self, change: &Change, at: Moment, by: Author) {
        let name = &change.key.name;
        let Some(json) = change.after.as_ref().map(|after| &after.json) else {
            self.trace(format_args!("{by} removes {name}"));
            let life = self.journal.lives.iter_mut().rfind(|life| life.name == *name);
            return life.into_iter().for_each(|life| life.gone = Some((at, by)));
        };
        let view = View::of(json);
        self.trace(format_args!("{by} writes {name}: {view}"));
        if change.before.is_none() {
            let origin = match (&view.record, json["metadata"]["annotations"].get(RESTORED)) {
                (None, _) => Origin::New,
                (Some(_), None) => Origin::Copy,
                (Some(_), Some(_)) => Origin::Restored,
            };
            let uid = json["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
            let (versions, calls, nudges, rests) = Default::default();
            self.journal.lives.push(Life {
                name: name.clone(),
                uid,
                origin,
                versions,
                gone: None,
                calls,
                nudges,
                rests,
            });
        }
        let Some(life) = self.journal.lives.iter().rposition(|life| life.name == *name) else {
            return;
        };
        let before = self.journal.lives[life].versions.last();
        let changes_record = before.and_then(|v| v.view.record.as_ref()) != view.record.as_ref();
        if changes_record {
            self.trace(format_args!("     state: {}", view.record.as_deref().unwrap_or("none")));
            self.check_for_secrets("the state", view.record.as_deref());
        }
        self.journal.lives[life].versions.push(Version { at, by, view, changes_record });
    }

    pub(crate) fn check_for_secrets(&mut self, place: &str, text: Option<&str>) {
        if text.is_some_and(|text| PASSWORD.iter().any(|password| text.contains(password))) {
            self.violate(Rule::Secret.broken(format!("{place} holds a Secret's value")));
        }
    }
}

impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User => f.write_str("the user"),
            Self::Collector => f.write_str("the garbage collector"),
            Self::Process(process) => write!(f, "p{process}"),
        }
    }
}
