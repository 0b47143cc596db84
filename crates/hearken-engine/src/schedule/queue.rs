//! Who is next. It holds each entry once, and is told the time.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use crate::model::{Class, elapsed};

/// An entry's number.
pub(super) type Id = usize;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Line {
    Fresh,
    /// Changes that a first list showed. There may be thousands, so later ones pass them.
    Missed,
    Due,
    /// The rest of a first list.
    Listed,
    Idle,
}

impl Line {
    fn class(self) -> Class {
        [Class::Fresh, Class::Fresh, Class::Backlog, Class::Backlog, Class::Idle][self as usize]
    }

    /// Lower is more urgent.
    fn urgency(self) -> (Class, bool) {
        (self.class(), self == Self::Missed)
    }
}

#[derive(Default)]
pub(super) struct Queue {
    /// For each line, the entries by their rank.
    lines: [BTreeSet<(u64, Id)>; 5],
    /// Each entry's line and rank, and since when it has waited.
    places: BTreeMap<Id, (Line, u64, Timestamp)>,
    /// Since when the listed line has not been empty. Its first is not its oldest.
    listed_since: Timestamp,
    alarms: BTreeSet<(Timestamp, Id)>,
    alarm_of: BTreeMap<Id, Timestamp>,
    tickets: u64,
    turns: u64,
}

impl Queue {
    /// An entry that is waiting keeps its place, unless the new class is more urgent.
    pub(super) fn push(&mut self, id: Id, class: Class, since: Timestamp) {
        self.tickets += 1;
        self.join(id, [Line::Fresh, Line::Due, Line::Idle][class as usize], self.tickets, since);
    }

    /// Has an entry count as a change that was made before this term.
    pub(super) fn push_missed(&mut self, id: Id, since: Timestamp) {
        self.tickets += 1;
        self.join(id, Line::Missed, self.tickets, since);
    }

    /// Has an entry join the backlog, ahead of all listed ones that have a lower version.
    pub(super) fn push_listed(&mut self, id: Id, version: u64, since: Timestamp) {
        if self.lines[Line::Listed as usize].is_empty() {
            self.listed_since = since;
        }
        self.join(id, Line::Listed, u64::MAX - version, since);
    }

    fn join(&mut self, id: Id, line: Line, rank: u64, since: Timestamp) {
        if self.places.get(&id).is_some_and(|(waiting, ..)| waiting.urgency() <= line.urgency()) {
            return;
        }
        self.leave(id);
        self.places.insert(id, (line, rank, since));
        self.lines[line as usize].insert((rank, id));
    }

    fn leave(&mut self, id: Id) {
        if let Some((line, rank, _)) = self.places.remove(&id) {
            self.lines[line as usize].remove(&(rank, id));
        }
    }

    /// Takes an entry out of its line, and clears its alarm.
    pub(super) fn remove(&mut self, id: Id) {
        self.leave(id);
        if let Some(at) = self.alarm_of.remove(&id) {
            self.alarms.remove(&(at, id));
        }
    }

    /// Has an entry that is not in the queue join the backlog at a given time.
    pub(super) fn set_alarm(&mut self, id: Id, at: Timestamp) {
        self.remove(id);
        self.alarm_of.insert(id, at);
        self.alarms.insert((at, id));
    }

    /// The class that an entry waits in, and since when.
    pub(super) fn place(&self, id: Id) -> Option<(Class, Timestamp)> {
        self.places.get(&id).map(|(line, _, since)| (line.class(), *since))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub(super) fn next_alarm(&self) -> Option<Timestamp> {
        self.alarms.first().map(|(at, _)| *at)
    }

    /// The most urgent entry, except that the backlog gets one turn in four and idle work one in
    /// sixteen, so that nothing starves.
    pub(super) fn pop(&mut self, now: Timestamp) -> Option<(Id, Class, Timestamp)> {
        while let Some(&(at, id)) = self.alarms.first().filter(|(at, _)| *at <= now) {
            self.alarms.pop_first();
            self.alarm_of.remove(&id);
            self.push(id, Class::Backlog, at);
        }
        let favoured = match self.turns % 16 {
            14 => Line::Idle,
            1 | 9 => Line::Missed,
            3 | 11 => Line::Listed,
            7 | 15 => Line::Due,
            _ => Line::Fresh,
        };
        let backlog =
            if self.turns % 8 < 4 { [Line::Listed, Line::Due] } else { [Line::Due, Line::Listed] };
        let share = backlog.into_iter().filter(|_| favoured.class() == Class::Backlog);
        let mut order = [favoured]
            .into_iter()
            .chain(share)
            .chain([Line::Fresh, Line::Missed])
            .chain(backlog)
            .chain([Line::Idle]);
        let (_, id) = order.find_map(|line| self.lines[line as usize].first().copied())?;
        let (class, since) = self.place(id)?;
        self.turns += 1;
        self.remove(id);
        Some((id, class, since))
    }

    /// How many wait in a class, and for how long the first has.
    pub(super) fn waiting(&self, class: Class, now: Timestamp) -> (usize, Duration) {
        let lines = [Line::Fresh, Line::Missed, Line::Due, Line::Listed, Line::Idle];
        lines.into_iter().filter(|line| line.class() == class).fold(
            (0, Duration::ZERO),
            |(count, longest), line| {
                let entries = &self.lines[line as usize];
                let since = entries.first().and_then(|(_, id)| match line {
                    Line::Listed => Some(self.listed_since),
                    _ => Some(self.place(*id)?.1),
                });
                (
                    count + entries.len(),
                    since.map_or(longest, |since| elapsed(since, now).max(longest)),
                )
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn drain(queue: &mut Queue, now: Timestamp) -> Vec<Id> {
        std::iter::from_fn(|| queue.pop(now)).map(|(id, ..)| id).collect()
    }

    #[test]
    fn fresh_changes_go_first_and_coalesce() {
        let mut queue = Queue::default();
        for (id, class) in [(4, Class::Idle), (3, Class::Backlog), (2, Class::Backlog)] {
            queue.push(id, class, NOW);
        }
        for (id, class) in [(1, Class::Fresh), (2, Class::Fresh), (1, Class::Idle)] {
            queue.push(id, class, NOW);
        }
        assert_eq!(drain(&mut queue, NOW), [1, 2, 3, 4]);
    }

    #[test]
    fn a_list_is_worked_from_its_newest_version() {
        let mut queue = Queue::default();
        [(1, 70), (2, 900), (3, 8)]
            .into_iter()
            .for_each(|(id, version)| queue.push_listed(id, version, NOW));
        assert_eq!(drain(&mut queue, NOW), [2, 1, 3]);
    }

    #[test]
    fn missed_changes_count_as_fresh_but_let_later_ones_pass() {
        let (mut queue, later) = (Queue::default(), NOW + Duration::from_secs(5));
        queue.push_listed(9, 1, NOW);
        [1, 2].into_iter().for_each(|id| queue.push_missed(id, NOW));
        queue.push(2, Class::Fresh, later);
        assert_eq!(queue.waiting(Class::Fresh, later), (2, Duration::from_secs(5)));
        assert_eq!(drain(&mut queue, later), [2, 1, 9]);
    }

    #[test]
    fn endless_fresh_changes_starve_nothing() {
        let (mut queue, mut turns) = (Queue::default(), [0; 4]);
        for _ in 0..160 {
            Class::ALL.into_iter().for_each(|class| queue.push(class as usize, class, NOW));
            queue.push_listed(3, 1, NOW);
            turns[queue.pop(NOW).unwrap().0] += 1;
        }
        assert_eq!(turns, [110, 20, 10, 20]);
    }

    #[test]
    fn only_the_last_alarm_rings() {
        let mut queue = Queue::default();
        let after = |seconds| NOW + Duration::from_secs(seconds);
        queue.set_alarm(1, after(1));
        queue.set_alarm(1, after(3));
        queue.set_alarm(2, after(2));
        assert!(drain(&mut queue, after(1)).is_empty());
        assert_eq!(drain(&mut queue, after(3)), [2, 1]);
        assert_eq!(queue.next_alarm(), None);
    }
}
