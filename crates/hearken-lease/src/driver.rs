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
    StreamExt,
    future::{AbortHandle, abortable},
    stream::FuturesUnordered,
};
use hearken_watch::{Event, Watch};
use tokio::time::{Instant, sleep_until};

use crate::{
    Ownership, Trouble, TroubleKind, Worker,
    format::Record,
    replica::{Action, Failure, Loss, News, Replica, Reply, Write},
    store::{self, Store},
    trouble::diagnose,
};

/// How often the watch's health is read, since it sends no event when that changes.
const GLANCE: Duration = Duration::from_millis(500);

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
    let mut work = Work { worker, ownership, shards: BTreeMap::new() };
    let mut stopping = false;
    loop {
        let watch_trouble = monitor.status().trouble;
        replica.set_following(watch_trouble.is_none());
        let now = Instant::now();
        let actions = replica.step(now);
        ownership.set_deadlines(replica.deadlines());
        for action in actions {
            match action {
                Action::Write(write) => writes.push(perform(inner, write)),
                Action::Acquired(shard) => work.begin(shard),
                Action::Lost(shard, loss) => work.end(shard, loss),
                Action::Drain(shard) => {
                    let (drain, abort) = abortable(async move {
                        worker.drain(shard).await;
                        shard
                    });
                    drains.push(drain);
                    work.shards.insert(shard, Some(abort));
                }
            }
        }
        let trouble = diagnose(&replica, watch_trouble.as_ref(), &me.layout, &inner.namespace, now);
        publish(ownership, &replica, trouble, now);
        if replica.has_left() {
            return;
        }
        let alarm = replica.next_alarm(now).map_or(now + GLANCE, |at| at.min(now + GLANCE));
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

/// Updates the status, and logs trouble once as it starts and once as it ends.
fn publish(ownership: &Ownership, replica: &Replica, mut trouble: Option<Trouble>, now: Instant) {
    let members = replica.members(now);
    let before = ownership.update(|status| {
        // A relist does not make a replica unready.
        status.synced |= replica.is_synced();
        if status.members != members {
            status.members = members.into_iter().map(String::from).collect();
        }
        if !status.holders.iter().map(Option::as_deref).eq(replica.holders(now)) {
            status.holders = replica.holders(now).map(|name| name.map(String::from)).collect();
        }
        if let (Some(old), Some(new)) = (&status.trouble, &mut trouble)
            && old.kind == new.kind
        {
            new.since = old.since;
        }
        std::mem::replace(&mut status.trouble, trouble.clone()).map(|old| old.kind)
    });
    // The watch logs its own trouble.
    let ours = |kind: &TroubleKind| *kind != TroubleKind::CannotWatch;
    match trouble {
        Some(new) if before != Some(new.kind) && ours(&new.kind) => {
            tracing::warn!(cause = new.kind.as_str(), "{new}");
        }
        None if before.as_ref().is_some_and(ours) => {
            tracing::info!("taking part in the election again")
        }
        _ => {}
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
            Loss::Drained => return tracing::info!(shard, "drained; releasing the Lease"),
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
        });
        for &shard in self.shards.keys() {
            // We may be unwinding from this worker's panic, and a second would abort the process.
            let _ = catch_unwind(AssertUnwindSafe(|| self.worker.lost(shard)));
        }
    }
}
