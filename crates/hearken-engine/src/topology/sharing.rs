//! Many namespaces share one cluster-wide watch of each kind, because every watch lengthens the
//! time for which a stall of any one can go unnoticed.
//!
//! A shared feed speaks only for its *members*. It has passed over the objects of any other
//! namespace, so one that is served later starts with a feed of its own, and becomes a member once
//! the two [agree](super::Inventory::agrees). So do all of them while we may not watch the whole
//! cluster. The shared feed then has no members, and counts for nothing.

use std::collections::BTreeSet;

use super::{Feed, FeedKey, Role, Topology};
use crate::model::KindId;

/// Up to this many namespaces have a watch each. With those of the Leases and of the namespaces
/// themselves, that makes the five watches which a default budget renews at its shortest window.
pub(crate) const FEW_NAMESPACES: usize = 3;

impl Topology {
    /// Starts and ends the shared feeds, and takes out the members that are no longer served.
    pub(super) fn plan_sharing(&mut self) {
        let (Some(namespaces), Some(kinds)) = (&self.namespaces, &self.kinds) else { return };
        let served = BTreeSet::from_iter(namespaces.iter().flatten().map(String::as_str));
        let are_many = served.len() > FEW_NAMESPACES;
        for (id, _) in kinds.iter().filter(|(_, kind)| kind.is_divided()) {
            let key = FeedKey::new(Role::Main, *id, None);
            if let Some(members) = self.feeds.get_mut(&key).and_then(|it| it.members.as_mut()) {
                let gone = members.extract_if(.., |name| !served.contains(name.as_str()));
                self.departed.extend(gone.map(|name| (*id, name)));
                if members.is_empty() && !are_many {
                    self.feeds.remove(&key);
                }
            } else if are_many {
                // Feeds that are running go on until the shared one can take over without a gap.
                let is_first = self.main_feeds(Some(*id)).next().is_none();
                let members = served.iter().filter(|_| is_first).map(|name| (*name).to_owned());
                self.serials += 1;
                self.feeds.insert(key, Feed::shared(self.serials, members.collect()));
            }
        }
    }

    /// Ends the feeds that `keep` does not accept.
    pub(super) fn retain_feeds(&mut self, keep: impl Fn(&FeedKey) -> bool) {
        for (key, feed) in self.feeds.extract_if(.., |key, _| !keep(key)) {
            self.departed.extend(feed.members.into_iter().flatten().map(|name| (key.kind, name)));
        }
    }

    /// The kinds and namespaces that have left a shared feed since the last call.
    pub(crate) fn take_departed(&mut self) -> Vec<(KindId, String)> {
        std::mem::take(&mut self.departed)
    }

    /// Whether a feed watches the whole cluster on behalf of only some namespaces.
    pub(crate) fn is_shared(&self, key: &FeedKey) -> bool {
        key.namespace.is_none()
            && self.namespaces.as_ref().is_some_and(|all| !all.contains(&None))
            && self
                .kinds
                .as_ref()
                .and_then(|all| all.get(&key.kind))
                .is_some_and(|k| k.is_divided())
    }

    /// Whether the shared feed of a kind speaks for a namespace.
    pub(crate) fn is_member(&self, kind: KindId, namespace: Option<&str>) -> bool {
        let shared = self.feeds.get(&FeedKey::new(Role::Main, kind, None));
        shared.is_some_and(|feed| feed.members.is_some() && feed.covers(namespace))
    }

    /// The feeds that a shared one could take over now, if they agree.
    pub(crate) fn joiners(&self, shared: &FeedKey, serial: u64) -> Vec<FeedKey> {
        let own = self.main_feeds(Some(shared.kind)).map(|(key, _)| key);
        own.filter(|own| self.may_join(own, serial)).cloned().collect()
    }

    fn may_join(&self, own: &FeedKey, shared_serial: u64) -> bool {
        let is_sound =
            |feed: &Feed| feed.listed && feed.epoch == self.epoch && feed.trouble.is_none();
        let shared = self.feeds.get(&FeedKey::new(Role::Main, own.kind, None));
        own.namespace.is_some()
            && shared.is_some_and(|feed| feed.serial == shared_serial && is_sound(feed))
            && self.feeds.get(own).is_some_and(is_sound)
            && !self.owes_sweep(own)
    }

    /// Ends a namespace's own feed, and has the shared one speak for it. Says whether it could.
    pub(crate) fn join(&mut self, own: &FeedKey, serial: u64, shared_serial: u64) -> bool {
        if self.feed_mut(own, serial).is_none() || !self.may_join(own, shared_serial) {
            return false;
        }
        let shared = FeedKey::new(Role::Main, own.kind, None);
        if let Some(members) = self.feeds.get_mut(&shared).and_then(|it| it.members.as_mut()) {
            members.extend(own.namespace.clone());
        }
        // It has passed over what has left in that namespace, and so must list again.
        self.feeds.remove(&shared.as_role(Role::Leftovers));
        self.replan();
        true
    }

    /// Gives each member a feed of its own, because we may not watch the whole cluster.
    pub(crate) fn disband(&mut self, shared: &FeedKey, serial: u64) {
        let Some(feed) = self.feed_mut(shared, serial) else { return };
        let members = std::mem::replace(feed, Feed::shared(serial, BTreeSet::new())).members;
        self.departed.extend(members.into_iter().flatten().map(|name| (shared.kind, name)));
        self.extra.remove(&shared.as_role(Role::Leftovers));
        self.replan();
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Shape, *};

    const KIND: KindId = KindId(0);
    const SHARED: FeedKey = FeedKey { role: Role::Main, kind: KIND, namespace: None };

    fn serving(namespaces: &str) -> Topology {
        let (label, given, is_read) = ("widgets".to_owned(), false, false);
        let shape = Shape {
            label,
            namespaced: true,
            given,
            is_read,
            is_mirrored: false,
            may_have_leftovers: false,
        };
        let mut topology = Topology { kinds: Some([(KIND, shape)].into()), ..Topology::default() };
        serve(&mut topology, namespaces);
        topology
    }

    /// Each letter is a namespace.
    fn serve(topology: &mut Topology, namespaces: &str) {
        topology.set_namespaces(namespaces.chars().map(|name| Some(name.into())).collect());
    }

    /// The feeds that count: each as its namespace, or as its members in brackets.
    fn feeds(topology: &Topology) -> String {
        let show = |(key, feed): (&FeedKey, &Feed)| match &feed.members {
            Some(members) => format!("[{}]", String::from_iter(members.iter().cloned())),
            None => key.namespace.clone().unwrap_or_default(),
        };
        topology.main_feeds(None).map(show).collect()
    }

    fn list(topology: &mut Topology, key: &FeedKey) {
        topology.listed(key, topology.feeds[key].serial);
    }

    fn join_all(topology: &mut Topology) {
        let Some(serial) = topology.feeds.get(&SHARED).map(|feed| feed.serial) else { return };
        for own in topology.joiners(&SHARED, serial) {
            assert!(topology.join(&own, topology.feeds[&own].serial, serial));
        }
    }

    fn own(namespace: &str) -> FeedKey {
        FeedKey::new(Role::Main, KIND, Some(namespace))
    }

    #[test]
    fn only_more_than_a_few_namespaces_share() {
        assert_eq!(feeds(&serving("abc")), "abc");
        assert_eq!(feeds(&serving("abcd")), "[abcd]");
    }

    #[test]
    fn a_later_namespace_joins_once_both_feeds_are_whole() {
        let mut topology = serving("abcd");
        serve(&mut topology, "bcde");
        assert_eq!(topology.take_departed(), [(KIND, "a".to_owned())]);
        list(&mut topology, &own("e"));
        join_all(&mut topology);
        assert_eq!(feeds(&topology), "[bcd]e");
        list(&mut topology, &SHARED);
        join_all(&mut topology);
        assert_eq!(feeds(&topology), "[bcde]");
    }

    #[test]
    fn a_shared_feed_without_members_holds_nothing_up() {
        let mut topology = serving("abcd");
        topology.disband(&SHARED, topology.feeds[&SHARED].serial);
        assert_eq!(feeds(&topology), "abcd");
        ["a", "b", "c", "d"].iter().for_each(|name| list(&mut topology, &own(name)));
        assert!(topology.is_synced());
    }

    #[test]
    fn whatever_happens_one_feed_speaks_for_each_served_namespace_and_none_for_others() {
        for seed in 0..200 {
            let (mut random, mut served) = (fastrand::Rng::with_seed(seed), String::new());
            let mut topology = serving(&served);
            for _ in 0..40 {
                let is_member = |it: &Topology, name: &str| it.is_member(KIND, Some(name));
                let names = ["a", "b", "c", "d", "e", "f"];
                let before = names.map(|name| is_member(&topology, name));
                let some_feed =
                    random.choice(topology.feeds.iter().map(|(k, f)| (k.clone(), f.serial)));
                match (random.u8(..6), some_feed) {
                    (0, _) => {
                        served = names.into_iter().filter(|_| random.u8(..3) > 0).collect();
                        serve(&mut topology, &served);
                    }
                    (1, Some((key, serial))) if key == SHARED => topology.disband(&key, serial),
                    (2..5, Some((key, _))) => list(&mut topology, &key),
                    _ => join_all(&mut topology),
                }
                let mut covered = Vec::from_iter(feeds(&topology).replace(['[', ']'], "").chars());
                covered.sort_unstable();
                assert_eq!(String::from_iter(covered), served, "seed {seed}");
                let departed = topology.take_departed();
                for (name, was_member) in names.into_iter().zip(before) {
                    assert_eq!(
                        topology.covering(KIND, Some(name)).is_some(),
                        served.contains(name)
                    );
                    let has_left = was_member && !is_member(&topology, name);
                    assert_eq!(departed.contains(&(KIND, name.into())), has_left, "seed {seed}");
                }
            }
        }
    }
}
