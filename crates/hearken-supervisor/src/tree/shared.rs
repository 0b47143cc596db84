//! The list of children that handles and the driver share. It outlives a nested tree's restarts.
//!
//! A child's closure may hold a handle and use it when dropped, so no entry is dropped under the lock.

use std::{collections::BTreeMap, mem, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::{Child, ChildId};
use crate::{ChildHealth, Closed, Ended, State};

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) name: String,
    pub(crate) wake: Notify,
    roster: Mutex<Roster>,
}

#[derive(Debug, Default)]
struct Roster {
    /// Ids only grow, so this is the start order.
    entries: BTreeMap<ChildId, Entry>,
    /// `None` while no driver runs.
    inbox: Option<Vec<Command>>,
    closed: bool,
}

#[derive(Debug)]
struct Entry {
    child: Arc<Child>,
    dynamic: bool,
    state: State,
    starts: u64,
    last_error: Option<String>,
    removals: Vec<oneshot::Sender<Ended>>,
}

impl Entry {
    fn resolve(self, ended: &Ended) {
        // What the child captured is released before anyone hears that it has ended.
        drop(self.child);
        for removal in self.removals {
            let _ = removal.send(ended.clone());
        }
    }
}

#[derive(Debug)]
pub(crate) enum Command {
    Start(ChildId, Arc<Child>),
    Remove { id: ChildId, at_once: bool },
}

impl Shared {
    pub(crate) fn new(name: String) -> Self {
        Self { name, wake: Notify::new(), roster: Mutex::default() }
    }

    pub(crate) fn add(&self, child: Child, dynamic: bool) -> Result<ChildId, Closed> {
        let child = Arc::new(child);
        let mut roster = self.roster.lock();
        if roster.closed {
            return Err(Closed);
        }
        let id = ChildId::next();
        if let Some(inbox) = &mut roster.inbox {
            inbox.push(Command::Start(id, child.clone()));
        }
        let (state, removals) = (State::Pending, Vec::new());
        let entry = Entry { child, dynamic, state, starts: 0, last_error: None, removals };
        roster.entries.insert(id, entry);
        drop(roster);
        self.wake.notify_one();
        Ok(id)
    }

    pub(crate) fn remove(&self, id: ChildId, at_once: bool) -> oneshot::Receiver<Ended> {
        let (tell, told) = oneshot::channel();
        let mut guard = self.roster.lock();
        let roster = &mut *guard;
        let mut idle = None;
        if let (Some(inbox), Some(entry)) = (&mut roster.inbox, roster.entries.get_mut(&id)) {
            entry.removals.push(tell);
            inbox.push(Command::Remove { id, at_once });
        } else {
            idle = roster.entries.remove(&id);
        }
        drop(guard);
        drop(idle);
        self.wake.notify_one();
        told
    }

    pub(crate) fn child_count(&self) -> usize {
        self.roster.lock().entries.len()
    }

    pub(crate) fn health(&self, path: &str, into: &mut Vec<ChildHealth>) {
        // Locks are only ever taken from parent to child.
        for entry in self.roster.lock().entries.values() {
            let path = format!("{path}/{}", entry.child.name);
            into.push(ChildHealth {
                path: path.clone(),
                state: entry.state,
                restarts: entry.starts.saturating_sub(1),
                last_error: entry.last_error.clone(),
            });
            if let Some(tree) = entry.child.tree() {
                tree.shared.health(&path, into);
            }
        }
    }

    /// Whether a restart of this tree would need a child that can run only once and has.
    pub(crate) fn is_spent(&self) -> bool {
        self.roster.lock().entries.values().any(|entry| match entry.child.tree() {
            Some(tree) => tree.shared.is_spent(),
            None => !entry.child.repeatable && entry.starts > 0 && !entry.is_over(),
        })
    }

    /// Begins a run, with a command to start each child. False if the last run is not over.
    pub(crate) fn attach(&self) -> bool {
        let mut roster = self.roster.lock();
        if roster.inbox.is_some() {
            return false;
        }
        let due = roster.entries.iter().filter(|(_, entry)| !entry.is_over());
        roster.inbox = Some(due.map(|(&id, e)| Command::Start(id, e.child.clone())).collect());
        true
    }

    /// Ends a run. Whatever is still running is being aborted.
    pub(crate) fn detach(&self) {
        let mut roster = self.roster.lock();
        let inbox = roster.inbox.take();
        let removed: Vec<_> =
            roster.entries.extract_if(.., |_, e| !e.removals.is_empty()).collect();
        for entry in roster.entries.values_mut() {
            if matches!(entry.state, State::Running | State::Stopping | State::Restarting) {
                entry.state = State::Stopped;
            }
        }
        drop(roster);
        drop(inbox);
        for (_, entry) in removed {
            let running = matches!(entry.state, State::Running | State::Stopping);
            entry.resolve(if running { &Ended::Aborted } else { &Ended::NotRunning });
        }
    }

    pub(crate) fn take_commands(&self) -> Vec<Command> {
        self.roster.lock().inbox.as_mut().map(mem::take).unwrap_or_default()
    }

    /// Records a change of state, and returns how often the child has restarted.
    pub(crate) fn record(&self, id: ChildId, state: State, error: Option<String>) -> u64 {
        let mut roster = self.roster.lock();
        let Some(entry) = roster.entries.get_mut(&id) else { return 0 };
        entry.state = state;
        entry.starts += u64::from(state == State::Running);
        entry.last_error = error.or(entry.last_error.take());
        entry.starts.saturating_sub(1)
    }

    pub(crate) fn is_being_removed(&self, id: ChildId) -> bool {
        self.roster.lock().entries.get(&id).is_some_and(|entry| !entry.removals.is_empty())
    }

    /// Forgets a child that has ended for good, if a handle added it.
    pub(crate) fn retire(&self, id: ChildId, ended: &Ended) {
        let retired = self.roster.lock().entries.extract_if(id..=id, |_, e| e.dynamic).next();
        if let Some((_, entry)) = retired {
            entry.resolve(ended);
        }
    }

    /// Drops every child, which also breaks the cycle through those that hold a handle.
    pub(crate) fn close(&self) {
        let mut roster = self.roster.lock();
        roster.closed = true;
        let entries = mem::take(&mut roster.entries);
        drop(roster);
        drop(entries);
    }
}

impl Entry {
    /// Whether it ran to its own end, and a restart of its tree passes it over.
    fn is_over(&self) -> bool {
        let contained = self.state == State::Failed && !self.child.escalates;
        !self.child.repeatable && (self.state == State::Finished || contained)
    }
}
