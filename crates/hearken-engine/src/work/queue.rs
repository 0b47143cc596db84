//! Who is next. It holds each key once, and is told the time.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
};

use tokio::time::Instant;

/// How urgent some work is, most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Class {
    /// A change that has just happened.
    Fresh,
    /// What a first list found, and retries and timers that are due.
    Backlog,
    /// Resumes.
    Idle,
}

impl Class {
    pub(crate) const ALL: [Self; 3] = [Self::Fresh, Self::Backlog, Self::Idle];

    pub(crate) fn as_str(self) -> &'static str {
        ["fresh", "backlog", "idle"][self as usize]
    }
}

pub(super) struct Queue<K> {
    /// For each class, the keys in the order that they came, and when they did.
    lines: [BTreeMap<u64, (K, Instant)>; 3],
    places: HashMap<K, (Class, u64)>,
    alarms: BTreeSet<(Instant, K)>,
    alarm_of: HashMap<K, Instant>,
    tickets: u64,
    turns: u64,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        Self {
            lines: Default::default(),
            places: HashMap::new(),
            alarms: BTreeSet::new(),
            alarm_of: HashMap::new(),
            tickets: 0,
            turns: 0,
        }
    }
}

impl<K: Clone + Ord + Hash> Queue<K> {
    /// A key that is waiting keeps its place, unless the new class is more urgent.
    pub(super) fn push(&mut self, key: K, class: Class, now: Instant) {
        if let Some(&(waiting, ticket)) = self.places.get(&key) {
            if waiting <= class {
                return;
            }
            self.lines[waiting as usize].remove(&ticket);
        }
        self.tickets += 1;
        self.places.insert(key.clone(), (class, self.tickets));
        self.lines[class as usize].insert(self.tickets, (key, now));
    }

    /// Has the key join the backlog at a given time, in place of any earlier request.
    pub(super) fn set_alarm(&mut self, key: &K, at: Option<Instant>) {
        if let Some(old) = self.alarm_of.remove(key) {
            self.alarms.remove(&(old, key.clone()));
        }
        if let Some(at) = at {
            self.alarm_of.insert(key.clone(), at);
            self.alarms.insert((at, key.clone()));
        }
    }

    /// The class that a key waits in, and since when.
    pub(super) fn place(&self, key: &K) -> Option<(Class, Instant)> {
        let (class, ticket) = self.places.get(key)?;
        Some((*class, self.lines[*class as usize].get(ticket)?.1))
    }

    pub(super) fn next_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|(at, _)| *at)
    }

    /// The most urgent key, except that the backlog gets one turn in four and idle work one in
    /// sixteen, so that nothing starves.
    pub(super) fn pop(&mut self, now: Instant) -> Option<(K, Class)> {
        while let Some((at, key)) = self.alarms.first().filter(|(at, _)| *at <= now).cloned() {
            self.set_alarm(&key, None);
            self.push(key, Class::Backlog, at);
        }
        let favoured = match self.turns % 16 {
            14 => Class::Idle,
            turn if turn % 4 == 3 => Class::Backlog,
            _ => Class::Fresh,
        };
        let mut order = [favoured].into_iter().chain(Class::ALL);
        let (class, (_, (key, _))) =
            order.find_map(|c| Some((c, self.lines[c as usize].pop_first()?)))?;
        self.turns += 1;
        self.places.remove(&key);
        shrink(&mut self.places);
        Some((key, class))
    }

    /// How many keys wait in a class, and since when the first has.
    pub(super) fn waiting(&self, class: Class) -> (usize, Option<Instant>) {
        let line = &self.lines[class as usize];
        (line.len(), line.first_key_value().map(|(_, (_, since))| *since))
    }
}

/// Gives back the memory that a burst took.
pub(super) fn shrink<K: Eq + Hash, V>(map: &mut HashMap<K, V>) {
    if map.capacity() > 256 && map.len() < map.capacity() / 8 {
        map.shrink_to(map.len() * 2);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn drain(queue: &mut Queue<char>, now: Instant) -> String {
        std::iter::from_fn(|| queue.pop(now)).map(|(key, _)| key).collect()
    }

    #[test]
    fn fresh_changes_go_first_and_coalesce() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        for (key, class) in [('i', Class::Idle), ('a', Class::Backlog), ('b', Class::Backlog)] {
            queue.push(key, class, now);
        }
        for (key, class) in [('f', Class::Fresh), ('b', Class::Fresh), ('f', Class::Idle)] {
            queue.push(key, class, now);
        }
        assert_eq!(drain(&mut queue, now), "fbai");
    }

    #[test]
    fn endless_fresh_changes_starve_nothing() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        let mut turns = [0; 3];
        for _ in 0..160 {
            Class::ALL.into_iter().for_each(|class| queue.push(class, class, now));
            turns[queue.pop(now).unwrap().1 as usize] += 1;
        }
        assert_eq!(turns, [110, 40, 10]);
    }

    #[test]
    fn only_the_last_alarm_rings() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        let after = |seconds| now + Duration::from_secs(seconds);
        queue.set_alarm(&'a', Some(after(1)));
        queue.set_alarm(&'a', Some(after(3)));
        queue.set_alarm(&'b', Some(after(2)));
        assert_eq!(drain(&mut queue, after(1)), "");
        assert_eq!(drain(&mut queue, after(3)), "ba");
        assert_eq!(queue.next_alarm(), None);
    }
}
