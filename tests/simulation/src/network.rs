//! Who is connected to the server.

use crate::{Kind, journal::Moment};

pub(crate) struct Network {
    /// Apart from the engine's own source, so that one does not shift the other.
    pub(crate) random: fastrand::Rng,
    /// The replica that each process is, for as long as it lives.
    pub(crate) processes: Vec<Option<usize>>,
    /// The process, kind and start of each open watch.
    pub(crate) watches: Vec<(usize, Kind, Moment)>,
}

impl Network {
    pub(crate) fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(!seed), processes: Vec::new(), watches: Vec::new() }
    }

    pub(crate) fn disconnect(&mut self, process: usize) {
        self.processes[process] = None;
    }

    pub(crate) fn is_alive(&self, process: usize) -> bool {
        self.processes[process].is_some()
    }
}
