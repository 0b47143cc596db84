//! All objects, the queue and the shards that are owned, under one lock so that no news can slip
//! between them. Nothing that waits, and none of the user's code, runs under it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use hearken_registry::Cause;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{
    Class, Notice,
    glance::Glance,
    graveyard::Graveyard,
    handling::Handling,
    queue::Queue,
    slot::{Inbox, Slot, State},
    slots::Slots,
    tenure::Tenure,
};
use crate::{
    core::Core,
    name::Name,
    plan::{Plan, Served},
};

/// A kind's id and a name.
pub(super) type Key = (u32, Name);

#[derive(Default)]
pub(crate) struct Board {
    table: Mutex<Table>,
    /// Tells the dispatcher to look again.
    pub(super) changed: Notify,
}

#[derive(Default)]
struct Table {
    slots: Slots,
    queue: Queue<Key>,
    /// Due, but waiting for a cache.
    held: HashMap<Key, (Class, Instant)>,
    tenures: HashMap<u32, Arc<Tenure>>,
    /// The calls under way: what, and since when.
    calls: HashMap<Key, (String, Instant)>,
    /// Why the writes to an object keep failing.
    failing: BTreeMap<Key, String>,
    parked: HashSet<Key>,
    graveyard: Graveyard,
}

/// An object's turn with a worker.
pub(super) struct Job {
    pub(super) key: Key,
    pub(super) kind: Arc<Served>,
    pub(super) class: Class,
    pub(super) tenure: Arc<Tenure>,
    pub(super) bell: Arc<Notify>,
}

/// When an object wants its next turn, if no news comes first.
#[derive(Default)]
pub(super) struct Next {
    pub(super) now: Option<Class>,
    pub(super) at: Option<Instant>,
    pub(super) failing: Option<String>,
}

/// The state of the work at one moment.
pub(crate) struct Load {
    pub(crate) objects: usize,
    pub(crate) parked: usize,
    /// For each class, how many wait, and since when the first has.
    pub(crate) waiting: [(usize, Option<Instant>); 3],
    pub(crate) calls: Vec<(String, Instant)>,
    /// The distinct reasons that writes keep failing for, a few at most.
    pub(crate) failing: Vec<String>,
}

impl Board {
    fn change<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let result = change(&mut self.table.lock());
        self.changed.notify_one();
        result
    }

    pub(crate) fn deliver(
        &self,
        core: &Core,
        kind: &Arc<Served>,
        name: Name,
        notice: Notice,
        class: Class,
    ) {
        let key = (kind.id, name);
        self.change(|table| {
            if let Notice::Missing { last: Some(last), deleted: true } = &notice {
                table.graveyard.bury(last.uid());
            }
            let slot = table.slots.get_or_insert_with(&key, || Slot {
                kind: Arc::clone(kind),
                shard: core.shard_of(&key.1),
                inbox: Inbox::default(),
                state: State::Untouched,
            });
            let news = slot.receive(notice, kind.set.has(Cause::RawEvent));
            table.settle(&key, news.then_some(class));
        });
    }

    pub(crate) fn wake(&self, kind: &Served, name: Name, class: Class) {
        let key = (kind.id, name);
        self.change(|table| {
            if let Some(slot) = table.slots.get_mut(&key) {
                slot.inbox.woken = true;
                table.settle(&key, Some(class));
            }
        });
    }

    pub(crate) fn roll_back(&self, kind: &Served, namespace: Option<&str>) {
        for name in self.names(kind).into_iter().filter(|name| name.is_within(namespace)) {
            let (key, slots) = ((kind.id, name), &mut self.table.lock().slots);
            if let Some(slot) = slots.get_mut(&key) {
                slot.inbox.rolled_back = true;
                slot.inbox.notice.take_if(|notice| matches!(notice, Notice::Version { .. }));
            }
            slots.doze(&key);
        }
    }

    pub(crate) fn names(&self, kind: &Served) -> Vec<Name> {
        let table = self.table.lock();
        let keys = table.slots.keys().map(|(key, _)| key);
        keys.filter(|(id, _)| *id == kind.id).map(|(_, name)| name.clone()).collect()
    }

    pub(crate) fn forget(&self, kind: &Served) {
        let names = self.names(kind);
        self.change(|table| names.into_iter().for_each(|name| table.remove(&(kind.id, name))));
    }

    pub(crate) fn retry_held(&self, plan: &Plan) {
        let mut table = self.table.lock();
        let mut held = Vec::from_iter(std::mem::take(&mut table.held));
        held.sort_unstable_by_key(|(_, (_, since))| *since);
        for (key, (class, since)) in held {
            if table.is_held(&key, plan) {
                table.held.insert(key, (class, since));
            } else {
                table.queue.push(key, class, Instant::now());
                self.changed.notify_one();
            }
        }
    }

    pub(crate) fn tenure(&self, shard: u32) -> Option<Arc<Tenure>> {
        self.table.lock().tenures.get(&shard).cloned()
    }

    pub(super) fn tenures(&self) -> Vec<Arc<Tenure>> {
        self.table.lock().tenures.values().cloned().collect()
    }

    pub(super) fn acquire(&self, shard: u32, tenure: Tenure) {
        self.release(shard);
        self.change(|table| {
            table.tenures.insert(shard, Arc::new(tenure));
            table.settle_shard(shard);
        });
    }

    pub(crate) fn release(&self, shard: u32) {
        self.name_abandoned(|its| its == shard);
        self.change(|table| {
            if let Some(tenure) = table.tenures.remove(&shard) {
                tenure.lost.cancel();
                table.settle_shard(shard);
            }
        });
    }

    /// Logs the work on these shards that would be lost if it ended now, and so will be repeated.
    pub(super) fn name_abandoned(&self, is_ending: impl Fn(u32) -> bool) {
        let lost = {
            let table = self.table.lock();
            let slots = table.slots.awake().filter(|(_, slot)| is_ending(slot.shard));
            let unrecorded = slots.filter(|(_, slot)| slot.has_unrecorded_work());
            Vec::from_iter(unrecorded.map(|(key, slot)| match table.calls.get(key) {
                Some((call, _)) => call.clone(),
                None => format!("the writes to {} {}", slot.kind, key.1),
            }))
        };
        lost.iter().for_each(|work| tracing::warn!(work, "abandoned, to be done again later"));
    }

    /// The next object that may be worked on, or else when to look again.
    pub(super) fn next(
        &self,
        plan: &Plan,
    ) -> Result<(Job, Option<Box<Handling>>), Option<Instant>> {
        let table = &mut *self.table.lock();
        while let Some((key, class)) = table.queue.pop(Instant::now()) {
            if table.is_held(&key, plan) {
                let wait = (class, Instant::now());
                table.held.entry(key).and_modify(|held| *held = wait.min(*held)).or_insert(wait);
                continue;
            }
            let Some(slot) = table.slots.get_mut(&key) else { continue };
            let Some(tenure) = table.tenures.get(&slot.shard).cloned() else { continue };
            if matches!(slot.state, State::Running { .. }) {
                continue;
            }
            let bell = Arc::new(Notify::new());
            let running = State::Running { bell: Arc::clone(&bell), class: None };
            let handling = match std::mem::replace(&mut slot.state, running) {
                State::Resting(handling) => Some(handling),
                _ => Handling::from_inbox(&mut slot.inbox).map(Box::new),
            };
            table.queue.set_alarm(&key, None);
            return Ok((Job { kind: Arc::clone(&slot.kind), key, class, tenure, bell }, handling));
        }
        Err(table.queue.next_alarm())
    }

    pub(super) fn with_inbox<T>(&self, key: &Key, read: impl FnOnce(&mut Inbox) -> T) -> Option<T> {
        self.table.lock().slots.get_mut(key).map(|slot| read(&mut slot.inbox))
    }

    /// Ends a turn.
    pub(super) fn give_back(&self, job: &Job, handling: Option<Box<Handling>>, next: Next) {
        let key = &job.key;
        self.change(|table| {
            if let Some((call, _)) =
                table.calls.remove(key).filter(|_| job.tenure.lost.is_cancelled())
            {
                tracing::warn!(call, "abandoned: this replica no longer owns the object");
            }
            let Some(slot) = table.slots.get_mut(key) else { return };
            if let Some(gone) = handling.as_ref().filter(|handling| handling.is_gone()) {
                table.graveyard.bury(gone.object.uid());
            }
            let parked = handling.as_ref().is_some_and(|handling| handling.parked.is_some());
            // A successor's news stays in the inbox until this object is done with.
            let successor_waits = handling.as_ref().is_some_and(|h| h.is_gone() && h.unfinished);
            let backs_off = handling.as_ref().is_some_and(|handling| handling.setbacks > 0);
            if handling.is_none() {
                (slot.inbox.woken, slot.inbox.events) = (false, Default::default());
            }
            let handling = handling.filter(|h| h.watched || !h.is_spent(&slot.kind));
            let state = handling.map_or(State::Untouched, State::Resting);
            let news = match std::mem::replace(&mut slot.state, state) {
                State::Running { class, .. } => class,
                _ => None,
            };
            slot.drop_echo();
            // What a failed turn did not get to, such as raw events, waits for its retry.
            let waits = successor_waits || (backs_off && news.is_none());
            let due = slot.inbox.needs_worker() && !waits;
            let mut class =
                due.then(|| news.unwrap_or(job.class)).into_iter().chain(next.now).min();
            if job.tenure.lost.is_cancelled() {
                slot.stand_by();
                class = Some(Class::Backlog);
            } else {
                table.queue.set_alarm(key, next.at);
            }
            match next.failing {
                Some(reason) => table.failing.insert(key.clone(), reason),
                None => table.failing.remove(key),
            };
            if parked {
                table.parked.insert(key.clone())
            } else {
                table.parked.remove(key)
            };
            table.settle(key, class);
        });
    }

    /// Ends an object's part in the alarm about writes, without waiting for its turn to end.
    pub(super) fn note_writes_done(&self, key: &Key) {
        self.table.lock().failing.remove(key);
    }

    pub(super) fn note_call(&self, key: &Key, call: Option<String>) {
        let calls = &mut self.table.lock().calls;
        match call {
            Some(call) => calls.insert(key.clone(), (call, Instant::now())),
            None => calls.remove(key),
        };
    }

    pub(super) fn was_deleted(&self, uid: &str) -> bool {
        self.table.lock().graveyard.holds(uid)
    }

    pub(crate) fn glance(&self, plan: &Plan, kind: &Served, name: &Name) -> Glance {
        let (key, table) = ((kind.id, name.clone()), &mut *self.table.lock());
        let slot = table.slots.get_mut(&key);
        let running = slot.as_ref().is_some_and(|slot| matches!(slot.state, State::Running { .. }));
        let mut glance = slot.map(|slot| Glance::of(slot)).unwrap_or_default();
        table.slots.doze(&key);
        glance.failing = table.failing.get(&key).cloned();
        glance.activity = match (table.calls.get(&key), table.queue.place(&key)) {
            (Some((call, since)), _) => format!("running for {:.1?}: {call}", since.elapsed()),
            _ if running => "a worker has it".to_owned(),
            _ if table.held.contains_key(&key) && table.is_held(&key, plan) => {
                "held until the caches have caught up, or its shard is handed over".to_owned()
            }
            (_, Some((class, since))) => {
                format!("queued as {} for {:.1?}", class.as_str(), since.elapsed())
            }
            _ => "neither queued nor running".to_owned(),
        };
        glance
    }

    pub(crate) fn load(&self) -> Load {
        let table = self.table.lock();
        // Reasons name the kind and namespace, so a few cover many objects.
        let mut failing: Vec<String> = Vec::new();
        for reason in table.failing.values() {
            if failing.len() < 5 && !failing.contains(reason) {
                failing.push(reason.clone());
            }
        }
        let mut waiting = Class::ALL.map(|class| table.queue.waiting(class));
        for (class, since) in table.held.values() {
            let (count, first) = &mut waiting[*class as usize];
            (*count, *first) = (*count + 1, Some(first.map_or(*since, |first| first.min(*since))));
        }
        Load {
            objects: table.slots.len(),
            parked: table.parked.len(),
            waiting,
            calls: table.calls.values().cloned().collect(),
            failing,
        }
    }
}

impl Table {
    /// Puts a slot where it now belongs: in line, with its worker, on standby, or nowhere.
    fn settle(&mut self, key: &Key, due: Option<Class>) {
        let Some(slot) = self.slots.get_mut(key) else { return };
        let owned = self.tenures.contains_key(&slot.shard);
        if !owned {
            slot.stand_by();
            self.failing.remove(key);
            self.parked.remove(key);
            self.queue.set_alarm(key, None);
        }
        if slot.is_spent() {
            return self.remove(key);
        }
        match (&mut slot.state, due) {
            (State::Running { bell, class }, Some(due)) => {
                *class = Some(class.map_or(due, |class| class.min(due)));
                bell.notify_one();
            }
            (_, Some(due)) if owned => self.queue.push(key.clone(), due, Instant::now()),
            _ => {}
        }
        // A fresh change is about to be handled. Anything else may wait for long, if many do.
        let is_next = |due| owned && (due == Class::Fresh || self.slots.has_room());
        if !due.is_some_and(is_next) {
            self.slots.doze(key);
        }
    }

    fn settle_shard(&mut self, shard: u32) {
        let slots = self.slots.keys().filter(|(_, its)| *its == shard);
        let mut keys = Vec::from_iter(slots.map(|(key, _)| key.clone()));
        keys.sort_unstable();
        keys.iter().for_each(|key| self.settle(key, Some(Class::Backlog)));
    }

    fn is_held(&self, key: &Key, plan: &Plan) -> bool {
        let Some((kind, shard)) = self.slots.place(key) else { return false };
        let waits =
            |tenure: &Arc<Tenure>| !tenure.is_open() || !plan.admits(kind, &key.1, tenure.epoch);
        self.tenures.get(&shard).is_some_and(waits)
    }

    fn remove(&mut self, key: &Key) {
        self.slots.remove(key);
        self.failing.remove(key);
        self.parked.remove(key);
        self.queue.set_alarm(key, None);
    }
}
