//! Whose definition a configuration holds while two versions run. No I/O, and no clock.
//!
//! A process claims the configuration once, when it starts, so the newest wins and the others
//! yield. But the newest may be gone: a rollout is undone, or an old Pod restarted in the middle of
//! one. So a replica that has yielded posts a challenge now and then. A living owner clears it,
//! and a challenge that stays lets the challenger take over.

use std::time::Duration;

use tokio::time::Instant;

/// The annotations on a configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Marks {
    /// A digest of the definition that its owner wants.
    pub(super) revision: Option<String>,
    pub(super) challenge: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stance {
    Own,
    Yield,
    Challenge,
}

#[derive(Debug, Default)]
pub(super) struct Claim {
    made: bool,
    /// Another version's marks, and since when they have been the same.
    foreign: Option<(Marks, Instant)>,
}

impl Claim {
    pub(super) fn stance(
        &mut self,
        marks: &Marks,
        mine: &str,
        patience: Duration,
        now: Instant,
    ) -> Stance {
        if !self.made || marks.revision.as_ref().is_none_or(|revision| revision == mine) {
            self.foreign = None;
            return Stance::Own;
        }
        self.foreign.take_if(|(known, _)| known != marks);
        let (_, since) = self.foreign.get_or_insert_with(|| (marks.clone(), now));
        match marks.challenge {
            _ if now.duration_since(*since) < patience => Stance::Yield,
            None => Stance::Challenge,
            Some(_) => Stance::Own,
        }
    }

    /// The configuration has held this process's definition.
    pub(super) fn confirm(&mut self) {
        self.made = true;
    }

    /// Starts the wait afresh: after a challenge, or an outage in which no owner could answer.
    pub(super) fn wait_again(&mut self) {
        self.foreign = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lets the versions take turns for an hour, and returns the owners in order.
    fn owners(alive: impl Fn(u64) -> &'static [&'static str]) -> Vec<&'static str> {
        let (start, mut owners) = (Instant::now(), Vec::new());
        let mut claims = std::collections::HashMap::<_, Claim>::new();
        let mut marks = Marks { revision: None, challenge: None };
        for second in (0..3600).step_by(10) {
            for &version in alive(second) {
                let (claim, now) =
                    (claims.entry(version).or_default(), Duration::from_secs(second));
                match claim.stance(&marks, version, Duration::from_secs(60), start + now) {
                    Stance::Own => {
                        marks = Marks { revision: Some(version.into()), challenge: None };
                        claim.confirm();
                        owners.push(version);
                    }
                    Stance::Challenge => {
                        marks.challenge = Some(second.to_string());
                        claim.wait_again();
                    }
                    Stance::Yield => {}
                }
            }
        }
        owners.dedup();
        owners
    }

    #[test]
    fn the_newer_process_wins_once_however_long_both_run() {
        assert_eq!(owners(|at| if at < 100 { &["old"] } else { &["old", "new"] }), ["old", "new"]);
    }

    #[test]
    fn the_survivor_takes_over_when_a_rollout_is_undone() {
        let owners = owners(|at| if (100..900).contains(&at) { &["old", "new"] } else { &["old"] });
        assert_eq!(owners, ["old", "new", "old"]);
    }
}
