//! Replicas, a store and an unreliable network on virtual time. Every tick checks safety.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{Action, Failure, Loss, News, Op, Replica, Reply, Write};
use crate::{
    deafness::Deafness,
    format::{Holder, Layout, Notes, Record, Stamp},
    names::Key,
    timings::Timings,
};

const TICK: Duration = Duration::from_millis(50);

pub(super) struct Node {
    pub(super) replica: Replica,
    pub(super) working: BTreeSet<u32>,
    pub(super) cut_until: Instant,
    pub(super) deaf_until: Instant,
    pub(super) paused_until: Instant,
    pub(super) drain_takes: Duration,
    /// How long cancelled work goes on.
    pub(super) ending_takes: Duration,
    /// It is of a release that knows neither the notes nor the Leases that carry requests.
    pub(super) is_old: bool,
    pub(super) writes: usize,
    pub(super) acquisitions: usize,
    /// The next entry of the log to deliver, or `None` if it must list.
    pub(super) cursor: Option<usize>,
    inbox: Vec<(Instant, Input)>,
    alarm: Option<Instant>,
}

enum Input {
    Reply(Box<(Write, Reply)>),
    Drained(u32),
    Ended(u32),
}

impl Node {
    pub(super) fn stop(&mut self, now: Instant) {
        self.replica.stop();
        self.alarm = Some(now);
    }

    /// Makes it deaf to one watch for each letter.
    pub(super) fn deafen(&mut self, watches: &str, now: Instant) {
        if !self.is_old {
            self.replica.set_deafness(Deafness::new(watches.chars()));
            self.alarm = Some(now);
        }
    }

    /// Strips what its release would not understand, and says whether anything is left.
    fn understands(&self, key: &Key, record: Option<&mut Record>) -> bool {
        record.filter(|_| self.is_old).into_iter().for_each(|it| it.notes = Notes::default());
        !(self.is_old && matches!(key, Key::TakeOver | Key::Standby))
    }
}

pub(super) struct Sim {
    pub(super) now: Instant,
    pub(super) nodes: Vec<Node>,
    pub(super) store: BTreeMap<Key, Record>,
    pub(super) rng: fastrand::Rng,
    /// The longest delay each way, in milliseconds.
    pub(super) latency: u64,
    log: Vec<(Instant, News)>,
    /// Requests on their way. They land even if their sender has died or given up.
    requests: Vec<(Instant, Holder, Write)>,
    seed: u64,
}

impl Sim {
    pub(super) fn new(seed: u64) -> Self {
        let (nodes, store, log, requests) = Default::default();
        let (now, rng) = (Instant::now(), fastrand::Rng::with_seed(seed));
        Self { now, nodes, store, rng, latency: 50, log, requests, seed }
    }

    pub(super) fn join(&mut self, shards: u32, namespace: &str) {
        self.add(shards, namespace, false);
    }

    pub(super) fn join_old(&mut self, shards: u32, namespace: &str) {
        let node = self.add(shards, namespace, false);
        (node.is_old, node.replica.standing.yields) = (true, false);
    }

    pub(super) fn take_over(&mut self, namespace: &str) {
        self.add(1, namespace, true);
    }

    fn add(&mut self, shards: u32, namespace: &str, takes_over: bool) -> &mut Node {
        let identity = format!("pod_{:x}", self.rng.u64(..));
        let layout = Layout::new(shards, &[namespace.to_owned()].into());
        let me = Holder { identity, layout, timings: Timings::default(), takes_over };
        self.nodes.push(Node {
            replica: Replica::new(me, self.rng.u64(..), self.now),
            working: BTreeSet::new(),
            cut_until: self.now,
            deaf_until: self.now,
            paused_until: self.now,
            drain_takes: Duration::ZERO,
            ending_takes: Duration::ZERO,
            is_old: false,
            writes: 0,
            acquisitions: 0,
            cursor: None,
            inbox: Vec::new(),
            alarm: None,
        });
        self.nodes.last_mut().unwrap()
    }

    pub(super) fn shares(&self) -> Vec<usize> {
        self.nodes.iter().map(|node| node.working.len()).collect()
    }

    pub(super) fn run(&mut self, seconds: f32) {
        let end = self.now + Duration::from_secs_f32(seconds);
        while self.now < end {
            self.now += TICK;
            self.serve();
            for index in 0..self.nodes.len() {
                self.poll(index);
            }
            self.nodes.retain(|node| !node.replica.has_left());
            self.check();
        }
    }

    fn check(&self) {
        let works = |node: &&Node| node.replica.deadlines().flatten().any(|at| self.now < at);
        let workers = Vec::from_iter(self.nodes.iter().filter(works));
        let is_shared = workers.len() > 1 && workers.iter().any(|node| node.replica.me.takes_over);
        assert!(!is_shared, "seed {}: a replica works beside one that took over", self.seed);
        let (mut owned, mut layout) = (BTreeSet::new(), None);
        for node in &self.nodes {
            for (shard, deadline) in (0..).zip(node.replica.deadlines()) {
                let (holds, seed) = (deadline.is_some_and(|at| self.now < at), self.seed);
                if self.now >= node.paused_until {
                    assert_eq!(holds, node.working.contains(&shard), "seed {seed}: not told");
                }
                if holds {
                    assert!(owned.insert(shard), "seed {seed}: shard {shard} has two workers");
                    let own = &node.replica.me.layout;
                    assert_eq!(*layout.get_or_insert(own), own, "seed {seed}: two layouts work");
                }
            }
        }
    }

    fn delay(&mut self) -> Instant {
        self.now + Duration::from_millis(self.rng.u64(..=self.latency))
    }

    fn serve(&mut self) {
        let now = self.now;
        let mut due: Vec<_> = self.requests.extract_if(.., |(at, ..)| *at <= now).collect();
        self.rng.shuffle(&mut due);
        for (_, sender, write) in due {
            let (reply, at) = (self.apply(&sender, &write), self.delay());
            let node = self.nodes.iter_mut().find(|n| n.replica.me.identity == sender.identity);
            // In time, the reply takes the place of the timeout.
            for (due, input) in
                node.filter(|n| now >= n.cut_until).into_iter().flat_map(|n| &mut n.inbox)
            {
                if let Input::Reply(awaited) = input
                    && (&awaited.0.key, awaited.0.sent) == (&write.key, write.sent)
                    && at < *due
                {
                    (*due, awaited.1) = (at, reply);
                    break;
                }
            }
        }
    }

    fn apply(&mut self, sender: &Holder, write: &Write) -> Reply {
        let (key, stored) = (write.key.clone(), self.store.get(&write.key).cloned());
        if stored.as_ref().map(|r| &r.version) != write.base.as_ref().map(|r| &r.version) {
            return Reply::Conflict(stored);
        }
        let at = self.delay();
        if write.op == Op::Delete {
            self.store.remove(&key);
            self.log.push((at, News::Deleted(key)));
            return Reply::Done(None);
        }
        let record = Record {
            version: (self.log.len() + 1).to_string(),
            holder: (write.op == Op::Hold).then(|| sender.identity.clone()),
            duration: sender.timings.duration,
            stamp: Stamp::Known(sender.layout.clone()),
            notes: match (write.op, stored) {
                (Op::Release, Some(stored)) => stored.notes,
                _ => write.notes.clone(),
            },
            lease: Arc::default(),
        };
        self.store.insert(key.clone(), record.clone());
        self.log.push((at, News::Applied { key, record: record.clone(), listed: false }));
        Reply::Done(Some(record))
    }

    fn poll(&mut self, index: usize) {
        let (now, node) = (self.now, &mut self.nodes[index]);
        if now < node.paused_until {
            return;
        }
        let mut news = Vec::new();
        if now >= node.cut_until.max(node.deaf_until) {
            if let Some(cursor) = node.cursor {
                let arrived = self.log[cursor..].iter().take_while(|(at, _)| *at <= now);
                news.extend(arrived.map(|(_, news)| news.clone()));
                node.cursor = Some(cursor + news.len());
            } else {
                let listed = |(key, record)| News::Applied { key, record, listed: true };
                news.extend(self.store.clone().into_iter().map(listed));
                self.rng.shuffle(&mut news);
                let gone = node.replica.view.leases.keys().filter(|k| !self.store.contains_key(k));
                news.extend(gone.cloned().map(News::Deleted).chain([News::Synced]));
                node.cursor = Some(self.log.len());
            }
        }
        let mut inputs: Vec<_> = node.inbox.extract_if(.., |(at, _)| *at <= now).collect();
        news.retain_mut(|news| match news {
            News::Applied { key, record, .. } => node.understands(key, Some(record)),
            _ => true,
        });
        for (_, input) in &mut inputs {
            if let Input::Reply(reply) = input
                && let (write, Reply::Conflict(record)) = &mut **reply
            {
                node.understands(&write.key, record.as_mut());
            }
        }
        for (_, input) in inputs {
            let replica = &mut self.nodes[index].replica;
            match input {
                Input::Reply(reply) => replica.on_reply(reply.0, reply.1, now),
                Input::Drained(shard) => replica.on_drained(shard),
                Input::Ended(shard) => replica.on_ended(shard),
            }
            self.step(index);
        }
        for news in news {
            self.nodes[index].replica.on_news(news, now);
            self.step(index);
        }
        if self.nodes[index].alarm.is_some_and(|at| at <= now) {
            self.step(index);
        }
    }

    fn step(&mut self, index: usize) {
        let now = self.now;
        for action in self.nodes[index].replica.step(now) {
            let lands = self.delay();
            let node = &mut self.nodes[index];
            match action {
                Action::Acquired(shard) => {
                    assert!(node.working.insert(shard));
                    node.acquisitions += 1;
                }
                Action::Drain(shard) => {
                    node.inbox.push((now + node.drain_takes, Input::Drained(shard)))
                }
                Action::Lost(shard, loss) => {
                    if loss != Loss::Drained {
                        node.inbox.push((now + node.ending_takes, Input::Ended(shard)));
                    }
                    assert!(node.working.remove(&shard));
                    node.inbox.retain(|(_, i)| !matches!(i, Input::Drained(s) if *s == shard));
                }
                Action::Write(write) => {
                    let write = *write;
                    let still_runs = |(at, input): &(Instant, Input)| {
                        now < *at && matches!(input, Input::Ended(s) if write.key == Key::Shard(*s))
                    };
                    let is_early = write.op == Op::Release && node.inbox.iter().any(still_runs);
                    assert!(!is_early, "seed {}: released while its work ran", self.seed);
                    node.writes += 1;
                    let me = node.replica.me.clone();
                    let failure = Failure { verb: "update", code: None, cause: "timeout".into() };
                    let timeout = Input::Reply(Box::new((write.clone(), Reply::Failed(failure))));
                    node.inbox.push((now + me.timings.request(), timeout));
                    self.requests.push((lands.max(node.cut_until), me, write));
                }
            }
        }
        let node = &mut self.nodes[index];
        node.alarm = node.replica.next_alarm(now);
    }
}
