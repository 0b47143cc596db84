//! Every slot, with the idle ones packed small. Nearly all objects are idle nearly all the time,
//! so this is what decides an operator's memory.

use std::{collections::HashMap, sync::Arc};

use hearken_registry::{Presence, Tracker};

use super::{
    Notice,
    board::Key,
    handling::Handling,
    packer::{Packer, Sample},
    queue::shrink,
    shelf::{Place, Shelf},
    slot::{Inbox, Slot, State},
};
use crate::plan::Served;

/// This many slots may wait for a worker unpacked: a page of a list, and what is being handled.
const FEW_AWAKE: usize = 600;

/// A key is in one of the two maps at most.
#[derive(Default)]
pub(super) struct Slots {
    awake: HashMap<Key, Slot>,
    dormant: HashMap<Key, Dormant>,
    packer: Packer,
    shelf: Shelf,
}

/// A slot that holds one version of an object and little else.
struct Dormant {
    kind: Arc<Served>,
    object: Place,
    /// `None` if no worker has seen the object yet.
    tracker: Option<Tracker>,
    shard: u32,
    unfinished: bool,
    woken: bool,
    rolled_back: bool,
}

impl Slots {
    pub(super) fn len(&self) -> usize {
        self.awake.len() + self.dormant.len()
    }

    /// Each key, with its shard.
    pub(super) fn keys(&self) -> impl Iterator<Item = (&Key, u32)> {
        let awake = self.awake.iter().map(|(key, slot)| (key, slot.shard));
        awake.chain(self.dormant.iter().map(|(key, slot)| (key, slot.shard)))
    }

    /// The slots that may have work under way.
    pub(super) fn awake(&self) -> impl Iterator<Item = (&Key, &Slot)> {
        self.awake.iter()
    }

    /// A slot's kind and shard, without waking it.
    pub(super) fn place(&self, key: &Key) -> Option<(&Served, u32)> {
        let awake = self.awake.get(key).map(|slot| (&*slot.kind, slot.shard));
        awake.or_else(|| self.dormant.get(key).map(|slot| (&*slot.kind, slot.shard)))
    }

    /// Wakes a slot, which stays awake until [`doze`](Self::doze).
    pub(super) fn get_mut(&mut self, key: &Key) -> Option<&mut Slot> {
        if let Some((key, dormant)) = self.dormant.remove_entry(key) {
            self.awake.insert(key, dormant.wake(&mut self.packer, &mut self.shelf)?);
        }
        self.awake.get_mut(key)
    }

    pub(super) fn get_or_insert_with(
        &mut self,
        key: &Key,
        new: impl FnOnce() -> Slot,
    ) -> &mut Slot {
        self.get_mut(key);
        self.awake.entry(key.clone()).or_insert_with(new)
    }

    /// Whether so few are awake that one which is due need not be packed meanwhile.
    pub(super) fn has_room(&self) -> bool {
        self.awake.len() <= FEW_AWAKE
    }

    /// Packs a slot, if that loses nothing.
    pub(super) fn doze(&mut self, key: &Key) {
        let Some(slot) = self.awake.get_mut(key) else { return };
        let Some(dormant) = Dormant::take_from(slot, &mut self.packer, &mut self.shelf) else {
            return;
        };
        if let Some((key, _)) = self.awake.remove_entry(key) {
            self.dormant.insert(key, dormant);
            shrink(&mut self.awake);
        }
        self.tidy();
    }

    pub(super) fn remove(&mut self, key: &Key) {
        self.awake.remove(key);
        if let Some(dormant) = self.dormant.remove(key) {
            self.shelf.give_back(dormant.object);
        }
        shrink(&mut self.awake);
        shrink(&mut self.dormant);
        self.tidy();
    }

    fn tidy(&mut self) {
        if self.shelf.is_untidy() {
            self.shelf.tidy(self.dormant.values_mut().map(|dormant| &mut dormant.object));
        }
    }
}

impl Dormant {
    fn take_from(slot: &mut Slot, packer: &mut Packer, shelf: &mut Shelf) -> Option<Self> {
        let Inbox { notice, events, woken, rolled_back } = &slot.inbox;
        let (object, tracker, unfinished) = match (&mut slot.state, notice) {
            (State::Untouched, Some(Notice::Version { raw, .. })) => (raw, None, false),
            (State::Resting(handling), None) if handling.is_plain() => {
                (&handling.object, Some(&mut handling.tracker), handling.unfinished)
            }
            _ => return None,
        };
        if !events.is_empty() {
            return None;
        }
        let sample = slot.kind.samples.of(tracker.is_some()).get_or_init(|| Sample::of(object));
        Some(Self {
            kind: Arc::clone(&slot.kind),
            object: shelf.put(packer.pack(object, sample)?),
            tracker: tracker.map(std::mem::take),
            shard: slot.shard,
            unfinished,
            woken: *woken,
            rolled_back: *rolled_back,
        })
    }

    fn wake(self, packer: &mut Packer, shelf: &mut Shelf) -> Option<Slot> {
        let Self { kind, object, tracker, shard, unfinished, woken, rolled_back } = self;
        let raw = packer.unpack(shelf.get(&object), kind.samples.of(tracker.is_some()).get()?)?;
        shelf.give_back(object);
        let mut inbox = Inbox { woken, rolled_back, ..Inbox::default() };
        let state = match tracker {
            Some(tracker) => State::Resting(Box::new(Handling {
                tracker,
                rested_on: Some(raw.clone()),
                met: true,
                unfinished,
                ..Handling::new(raw, Some(Presence::Served), true)
            })),
            None => {
                inbox.notice = Some(Notice::Version { raw, listed: true });
                State::Untouched
            }
        };
        Some(Slot { kind, shard, inbox, state })
    }
}
