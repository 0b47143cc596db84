//! Feeds the pure replica from the watch and the clock, and performs its actions.

use std::{
    collections::BTreeMap,
    iter,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, abortable},
    stream::FuturesUnordered,
};
use hearken_watch::{Event, Watch};
use tokio::time::{Instant, sleep_until};

use crate::{
    Ownership, Worker,
    deafness::Deafness,
    format::Record,
    names::Key,
    pause::Follower,
    replica::{Action, Failure, Loss, News, Op, Replica, Reply, Write},
    report::{publish, warn_of_other_namespaces},
    store::{self, Store},
    trouble::diagnose,
};

/// How often the health of the watches is read, since no event tells when it changes.
const GLANCE: Duration = Duration::from_millis(500);
/// The watch on the Leases, among those that a replica is deaf to.
const OWN_WATCH: &str = "lease";

/// What every run of one elector works with.
pub(crate) struct Inner {
    pub(crate) namespace: String,
    pub(crate) store: Store,
    pub(crate) watch: Watch,
    pub(crate) on_stall: Arc<dyn Fn() + Send + Sync>,
    pub(crate) ownership: Ownership,
    pub(crate) running: tokio::sync::Mutex<()>,
}

pub(crate) async fn run(inner: &Inner, worker: &impl Worker, mut stop: Pin<&mut impl Future>) {
    let (me, ownership) = (&inner.store.me, &inner.ownership);
    let mut replica = Replica::new(me.clone(), fastrand::u64(..), Instant::now());
    if ownership.status().transitions > 0 {
        replica.cool_down(Instant::now());
    }
    let (mut events, monitor) = inner.watch.clone().start();
    let (mut writes, mut drains) = (FuturesUnordered::new(), FuturesUnordered::new());
    let (mut reads, mut endings) = (FuturesUnordered::new(), FuturesUnordered::new());
    let mut follower = worker.pausable().map(|work| Follower::new(work, &me.identity));
    let mut confirmations = FuturesUnordered::new();
    let mut work = Work { worker, ownership, shards: BTreeMap::new() };
    let (mut stopping, mut warned) = (false, false);
    let (mut next_glance, mut next_read) = (Instant::now(), Instant::now());
    loop {
        let watch_trouble = monitor.status().trouble;
        replica.set_following(watch_trouble.is_none());
        let now = Instant::now();
        if ownership.has_slept() {
            tracing::info!("the machine has slept, or its clock was set forward");
            replica.on_woken(now);
        }
        if now >= next_glance {
            let own = watch_trouble.as_ref().map(|_| OWN_WATCH.to_owned());
            replica.set_deafness(Deafness::new(worker.deaf_to().into_iter().chain(own)));
            next_glance = now + GLANCE;
        }
        // While its watch fails, a holder lists the Leases once in each retry period.
        // Or a holder whose watches all fail would never learn that another wants the work.
        if watch_trouble.is_some() && !replica.is_idle() && reads.is_empty() && now >= next_read {
            reads.push(inner.store.read());
            next_read = now + me.timings.retry;
        }
        // Before the step, which may begin the work on a shard.
        if let Some((follower, stored)) = follower.as_mut().zip(replica.pause()) {
            let confirmed = follower.follow(stored.map(|record| &*record.lease), now);
            confirmations.extend(confirmed.map(|it| Follower::confirm(&inner.store.api, it)));
        }
        let actions = replica.step(now);
        ownership.set_deadlines(replica.deadlines());
        for action in actions {
            match action {
                Action::Write(write) => writes.push(perform(inner, *write)),
                Action::Acquired(shard) => work.begin(shard),
                Action::Lost(shard, loss) => {
                    work.end(shard, loss);
                    if loss != Loss::Drained {
                        endings.push(worker.ended(shard).map(move |()| shard));
                    }
                }
                Action::Drain(shard) => {
                    if let Some(deaf_to) = replica.yields_for() {
                        tracing::warn!(shard, %deaf_to, "handing over to a replica that hears more");
                    }
                    let (drain, abort) = abortable(async move {
                        worker.drain(shard).await;
                        shard
                    });
                    drains.push(drain);
                    work.shards.insert(shard, Some(abort));
                }
            }
        }
        let trouble = diagnose(&replica, watch_trouble.as_ref(), me, &inner.namespace, now);
        publish(ownership, &replica, trouble, now);
        warned = warned || warn_of_other_namespaces(&replica, &me.layout, now);
        if replica.has_left() {
            return;
        }
        let alarm = replica.next_alarm(now).map_or(next_glance, |at| at.min(next_glance));
        // The alarm can come last, since the replica looks at the time after whatever comes first.
        // The watch has no end of events, so it comes after what this replica started itself.
        tokio::select! {
            biased;
            _ = &mut stop, if !stopping => {
                stopping = true;
                replica.stop();
            }
            Some((write, reply)) = writes.next() => replica.on_reply(write, reply, Instant::now()),
            Some(drained) = drains.next() => drained.into_iter().for_each(|s| replica.on_drained(s)),
            Some(shard) = endings.next() => replica.on_ended(shard),
            Some(leases) = reads.next() => replica.on_read(leases, Instant::now()),
            Some(failure) = confirmations.next() => {
                if let Some(follower) = &mut follower {
                    follower.on_confirmed(failure);
                }
            }
            Some(event) = events.next() => {
                if let Some(news) = translate(&inner.store, event) {
                    replica.on_news(news, Instant::now());
                }
            }
            () = sleep_until(alarm) => {}
        }
    }
}

async fn perform(inner: &Inner, write: Write) -> (Write, Reply) {
    let reply = inner.store.write(&write).await.unwrap_or_else(|| {
        (inner.on_stall)();
        let cause = format!("no answer in {:.1?}", inner.store.me.timings.request());
        Reply::Failed(Failure { verb: store::verb(&write), code: None, cause })
    });
    if let (Key::Shard(shard), Op::Release, Reply::Done(_)) = (&write.key, write.op, &reply) {
        tracing::info!(shard, "released the Lease");
    }
    (write, reply)
}

fn translate(store: &Store, event: Event) -> Option<News> {
    match event {
        Event::Applied { object, listed, .. } => {
            let key = store.names.key(object.name())?;
            let lease = object.decode().inspect_err(|error| tracing::warn!("{error}")).ok()?;
            Some(News::Applied {
                key,
                record: Record::read(lease, store.me.timings.duration),
                listed,
            })
        }
        Event::Deleted { object, .. } => store.names.key(object.name()).map(News::Deleted),
        Event::Vanished { name, .. } => store.names.key(&name).map(News::Deleted),
        Event::Synced => Some(News::Synced),
        Event::RolledBack => Some(News::RolledBack),
        _ => None,
    }
}

/// The shards that the worker has been given. However the run ends, it is told to let go of them.
struct Work<'a, W: Worker> {
    worker: &'a W,
    ownership: &'a Ownership,
    /// With the means to cancel a drain that is under way.
    shards: BTreeMap<u32, Option<AbortHandle>>,
}

impl<W: Worker> Work<'_, W> {
    fn begin(&mut self, shard: u32) {
        tracing::info!(shard, "acquired the Lease");
        self.shards.insert(shard, None);
        self.ownership.update(|status| status.transitions += 1);
        self.worker.acquired(shard);
    }

    fn end(&mut self, shard: u32, loss: Loss) {
        if let Some(drain) = self.shards.remove(&shard).flatten() {
            drain.abort();
        }
        self.ownership.update(|status| status.transitions += 1);
        self.worker.lost(shard);
        let why = match loss {
            Loss::Drained => return tracing::info!(shard, "drained"),
            Loss::DrainTimedOut => "the drain timed out",
            Loss::NotRenewed => "the Lease could not be renewed in time",
            Loss::Taken => "the Lease no longer names this replica",
        };
        tracing::warn!(shard, "cancelled work: {why}");
    }
}

impl<W: Worker> Drop for Work<'_, W> {
    fn drop(&mut self) {
        self.ownership.set_deadlines(iter::repeat(None));
        self.ownership.update(|status| {
            status.transitions += self.shards.len() as u64;
            status.synced = false;
            status.members.clear();
            status.holders.clear();
            status.taken_over_by = None;
        });
        for &shard in self.shards.keys() {
            // We may be unwinding from this worker's panic, and a second would abort the process.
            let _ = catch_unwind(AssertUnwindSafe(|| self.worker.lost(shard)));
        }
    }
}
