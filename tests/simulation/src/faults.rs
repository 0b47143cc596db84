//! What the faults that are in force do to a process.

use std::time::Duration;

use crate::{
    Fault, Kind,
    journal::{Moment, Strike},
    server::{Refusal, Request, Verb},
    world::World,
};

/// What becomes of one request.
pub(crate) enum Fate {
    Served,
    ReplyLost,
    Refused(Refusal),
    Unreachable,
}

impl World {
    /// Whether a process is watching Widgets, and none of its watches has fallen silent.
    pub(crate) fn is_listening(&self, process: usize) -> bool {
        let watches = || self.network.watches.iter().filter(|(owner, ..)| *owner == process);
        watches().any(|(_, kind, _)| *kind == Kind::Widget)
            && !watches().any(|(.., opened)| self.is_silenced(process, *opened))
    }

    fn strikes_on(&self, process: usize) -> impl Iterator<Item = &Strike> {
        let replica = self.network.processes[process];
        self.journal.faults.iter().filter(move |s| s.replica.is_none() || s.replica == replica)
    }

    pub(crate) fn is_silenced(&self, process: usize, opened: Moment) -> bool {
        self.strikes_on(process)
            .any(|strike| strike.fault == Fault::Silence && strike.began > opened)
    }

    /// When a fault that is in force for this process will end.
    pub(crate) fn suffers_until(&self, process: usize, fault: Fault) -> Option<u64> {
        let ends = self.strikes_on(process).filter(|s| s.fault == fault).map(|s| s.until_ms);
        ends.max().filter(|until| *until > self.ms())
    }

    pub(crate) fn latency(&mut self, process: usize) -> Duration {
        let longest = self.suffers_until(process, Fault::Latency).map_or(4, |_| 1000);
        Duration::from_millis(self.network.random.u64(1..=longest))
    }

    pub(crate) fn fate(&mut self, process: usize, request: &Request) -> Fate {
        let (is_hit, choice) = (self.network.random.bool(), self.network.random.usize(..4));
        let suffers = |fault| self.suffers_until(process, fault).is_some();
        let writes = request.verb.writes();
        let watches_widgets =
            request.key.kind == Kind::Widget && matches!(request.verb, Verb::Watch { .. });
        if suffers(Fault::Cut) {
            Fate::Unreachable
        } else if suffers(Fault::Errors) && is_hit {
            Fate::Refused(Refusal::new(
                [429, 500, 503, 504][choice],
                "",
                "the server is in trouble",
            ))
        } else if (suffers(Fault::WritesFail) && writes)
            || (suffers(Fault::Deaf) && watches_widgets)
        {
            Fate::Refused(Refusal::new(503, "ServiceUnavailable", "the server is in trouble"))
        } else if suffers(Fault::Refusals) && writes && request.key.kind == Kind::Widget {
            let message = r#"admission webhook "policy.example.com" denied the request: not now"#;
            Fate::Refused(Refusal::new([400, 403, 422, 500][choice], "", message))
        } else if suffers(Fault::LostReplies) && writes && is_hit {
            Fate::ReplyLost
        } else {
            Fate::Served
        }
    }
}
