//! What a balancer knows: its rules, its connections, and the requests it has seen.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Request, Rule};

pub(super) type Shared = Arc<Mutex<State>>;

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) rules: Vec<Rule>,
    /// Rules that hit only what was open when they were made, kept so that they can be lifted.
    pub(super) spent: Vec<Rule>,
    pub(super) accepted: usize,
    pub(super) connections: HashMap<usize, Switches>,
    received: u64,
    pub(super) log: BTreeMap<u64, Request>,
    pub(super) open: BTreeMap<u64, Open>,
}

/// The faults that strike one client connection as a whole.
#[derive(Clone, Debug)]
pub(super) struct Switches {
    pub(super) frozen: CancellationToken,
    pub(super) closed: CancellationToken,
}

#[derive(Debug)]
pub(super) struct Open {
    pub(super) request: Request,
    /// Holds at most one message for each rule that the test has made.
    pub(super) body_rules: mpsc::UnboundedSender<Rule>,
}

/// A request in progress. Dropping it marks the request as closed.
pub(super) struct Ticket {
    id: u64,
    state: Shared,
    pub(super) is_watch: bool,
    pub(super) head_rule: Option<Rule>,
    pub(super) body_rules: mpsc::UnboundedReceiver<Rule>,
}

impl Ticket {
    /// Records `request`, and picks the rules that hit it.
    pub(super) fn issue(shared: &Shared, request: Request, frozen: bool) -> Self {
        let (sender, body_rules) = mpsc::unbounded_channel();
        let mut state = shared.lock();
        state.rules.retain(|rule| !rule.is_lifted());
        let rules = || state.rules.iter().filter(|_| !frozen);
        let head_rule = rules().find(|rule| !rule.acts_on_body() && rule.claim(&request)).cloned();
        for rule in rules().filter(|rule| rule.acts_on_body() && rule.claim(&request)) {
            let _ = sender.send(rule.clone());
        }
        state.received += 1;
        let (id, is_watch) = (state.received, request.is_watch());
        state.log.insert(id, request.clone());
        state.open.insert(id, Open { request, body_rules: sender });
        Self { id, state: Arc::clone(shared), is_watch, head_rule, body_rules }
    }

    pub(super) fn answered(&self, status: u16) {
        let State { log, open, .. } = &mut *self.state.lock();
        let open = open.get_mut(&self.id).map(|open| &mut open.request);
        for request in log.get_mut(&self.id).into_iter().chain(open) {
            request.status = Some(status);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        state.open.remove(&self.id);
        if let Some(request) = state.log.get_mut(&self.id) {
            request.open = false;
        }
    }
}
