//! Retries that are shared by all who fail for one cause.
//!
//! They wait in one line, which bounds their retries, so a dead webhook costs the same whether it
//! covers ten objects or ten thousand. Each that gets through lets two more go at once, so the line
//! empties in a few round trips when the cause has gone, and a lone success sets off no storm when
//! it has not.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use crate::model::after;

const SHORTEST_GAP: Duration = Duration::from_millis(100);
const LONGEST_GAP: Duration = Duration::from_secs(2);
const RELEASED_BY_A_SUCCESS: usize = 2;

/// A line of `T` for each cause `C`. Whoever is being tried is in no line.
pub(crate) struct Lines<C, T> {
    /// A line has one retry at most this often, and at least that often.
    gaps: [Duration; 2],
    lines: BTreeMap<C, Line<T>>,
    /// Where each waits, and when it would like its retry.
    places: BTreeMap<T, (C, Timestamp)>,
}

struct Line<T> {
    waiting: BTreeSet<(Timestamp, T)>,
    last_try: Timestamp,
}

impl<T: Ord> Line<T> {
    fn next_try(&self, gaps: [Duration; 2]) -> Option<Timestamp> {
        let [earliest, latest] = gaps.map(|gap| after(self.last_try, gap));
        self.waiting.first().map(|(due, _)| (*due).clamp(earliest, latest))
    }
}

impl<C, T> Default for Lines<C, T> {
    fn default() -> Self {
        Self { gaps: [SHORTEST_GAP, LONGEST_GAP], lines: BTreeMap::new(), places: BTreeMap::new() }
    }
}

impl<C: Clone + Ord, T: Clone + Ord> Lines<C, T> {
    /// Lines that each have one retry in this long, whenever their members would like theirs.
    pub(crate) fn every(gap: Duration) -> Self {
        Self { gaps: [gap; 2], ..Self::default() }
    }

    /// `member` has failed, and would like its retry at `due`.
    pub(crate) fn join(&mut self, member: T, cause: C, due: Timestamp, now: Timestamp) {
        self.leave(&member);
        let new_line = || Line { waiting: BTreeSet::new(), last_try: now };
        let line = self.lines.entry(cause.clone()).or_insert_with(new_line);
        line.waiting.insert((due, member.clone()));
        self.places.insert(member, (cause, due));
    }

    pub(crate) fn leave(&mut self, member: &T) {
        if let Some((member, (cause, due))) = self.places.remove_entry(member)
            && let Some(line) = self.lines.get_mut(&cause)
        {
            line.waiting.remove(&(due, member));
            if line.waiting.is_empty() {
                self.lines.remove(&cause);
            }
        }
    }

    /// One that had failed for this cause has got through. Gives those to try at once.
    pub(crate) fn release(&mut self, cause: &C) -> Vec<T> {
        (0..RELEASED_BY_A_SUCCESS).filter_map(|_| self.take_first(cause)).collect()
    }

    /// One whose retry has come.
    pub(crate) fn pop(&mut self, now: Timestamp) -> Option<T> {
        let gaps = self.gaps;
        let is_due = |line: &Line<T>| line.next_try(gaps).is_some_and(|at| at <= now);
        let (cause, line) = self.lines.iter_mut().find(|(_, line)| is_due(line))?;
        line.last_try = now;
        let cause = cause.clone();
        self.take_first(&cause)
    }

    pub(crate) fn next_try(&self) -> Option<Timestamp> {
        self.lines.values().filter_map(|line| line.next_try(self.gaps)).min()
    }

    fn take_first(&mut self, cause: &C) -> Option<T> {
        let (_, member) = self.lines.get(cause)?.waiting.first()?.clone();
        self.leave(&member);
        Some(member)
    }
}
