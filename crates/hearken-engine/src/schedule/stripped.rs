//! What a standby keeps of an object that loses our marks, as it does by `kubectl replace`.
//!
//! A running owner has the state in memory, and writes it back. If there is none just then, the
//! next owner would take the object for new, or never hear that it was deleted.

use std::collections::BTreeMap;

use hearken_watch::RawObject;
use jiff::Timestamp;

use super::{Scheduler, entry::State, terms::RECENT};
use crate::{
    model::{Class, Key, Notice, Traits, elapsed},
    object::{Input, Memory},
};

pub(super) type Stripped = BTreeMap<Key, Loss>;

pub(super) struct Loss {
    shard: u32,
    hears_events: bool,
    /// The last version that had the marks, and the one after it.
    marked: RawObject,
    bare: RawObject,
    /// When the watch lost the object.
    gone: Option<Timestamp>,
}

impl<X> Scheduler<X> {
    /// Looks at a step from one version to the next, in a shard that is not ours.
    pub(super) fn note_marks(
        &mut self,
        (key, shard): (Key, u32),
        traits: Traits<'_>,
        (from, to): (RawObject, &RawObject),
    ) {
        if from.uid() == to.uid() && traits.marks(to).lacks_any_of(traits.marks(&from)) {
            let Traits { hears_events, .. } = traits;
            let loss = Loss { shard, hears_events, marked: from, bare: to.clone(), gone: None };
            self.stripped.entry(key).or_insert(loss);
        }
    }

    /// Ends the memory of a loss that an owner has made good, or starts its expiry.
    pub(super) fn follow_loss(
        &mut self,
        key: &Key,
        traits: Traits<'_>,
        notice: &Notice,
        now: Timestamp,
    ) {
        let Some(loss) = self.stripped.get_mut(key) else { return };
        match notice {
            Notice::Version { raw, .. } if raw.uid() == loss.bare.uid() => {
                // It has been out of sight, or somebody has written marks since.
                if loss.gone.is_some() || traits.marks(&loss.bare).lacks_any_of(traits.marks(raw)) {
                    self.stripped.remove(key);
                }
            }
            _ => _ = loss.gone.get_or_insert(now),
        }
    }

    /// Forgets the objects that went so long ago that their owner must have dealt with them.
    pub(crate) fn expire_losses(&mut self, now: Timestamp) {
        self.stripped.retain(|_, loss| loss.gone.is_none_or(|at| elapsed(at, now) <= RECENT));
    }

    /// Begins the work on each stripped object of a shard from where it still had its marks.
    pub(super) fn inherit_losses(&mut self, shard: u32, now: Timestamp) {
        self.expire_losses(now);
        let losses = Vec::from_iter(self.stripped.extract_if(.., |_, loss| loss.shard == shard));
        for (key, Loss { hears_events, marked, bare, .. }) in losses {
            let id = self.ids.get(&key).copied().unwrap_or_else(|| self.insert(key.clone(), shard));
            let entry = &mut self.entries[id];
            let newest = match entry.state.take() {
                State::Unhandled(object, _) => self.table.take(key.kind, object),
                State::Vacant => None,
                // The last term's turn has yet to end.
                running => {
                    entry.state = running;
                    continue;
                }
            };
            let object = self.table.put(key.kind, bare.clone(), false, false);
            entry.state = State::Handled(object, Memory::default(), None);
            let inbox = entry.inbox();
            newest.iter().filter(|_| hears_events).for_each(|raw| inbox.announce(raw));
            inbox.file(match newest {
                Some(raw) => Notice::Version { raw, listed: true },
                None => Notice::Missing { last: None, deleted: false },
            });
            inbox.reports.push(Input::Stripped { marked, bare });
            self.request_turn(id, Class::Fresh, now);
        }
    }
}
