//! Whether each apply had a cause.

use super::{ECHO_MS, RECOVERY_MS, Rule, Violation};
use crate::{
    Fault,
    children::{labelled_owner, size_of},
    journal::{Apply, Author, Edit, Journal, Outcome},
    world::World,
};

/// More than a reply takes under [`Fault::Latency`].
const SLOWEST_MS: u64 = 1050;

/// The applies that repeat the last one that landed, on a child that nobody has changed since.
pub(super) fn needless(world: &World) -> impl Iterator<Item = Violation> {
    let journal = &world.journal;
    journal.applies.iter().enumerate().filter_map(move |(position, apply)| {
        let last =
            journal.applies[..position].iter().rfind(|it| it.landed && it.key == apply.key)?;
        let is_same = size_of(&last.body) == size_of(&apply.body)
            && labelled_owner(&last.body) == labelled_owner(&apply.body);
        let mut since = journal.edits.iter().filter(|edit| (last.at..apply.at).contains(&edit.at));
        let is_needless = is_same
            && !since.any(|edit| edit.change.key == apply.key && is_drift(edit))
            && !may_be_unknown(journal, last, apply)
            && !may_be_forgotten(journal, last, apply);
        let (key, ms) = (&apply.key, apply.at.ms);
        is_needless
            .then(|| Rule::Skip.broken(format!("at {ms} ms {key} was applied with no cause")))
    })
}

/// Whether it deletes a child, or is a user's change to what the operator applies.
fn is_drift(edit: &Edit) -> bool {
    let Some(after) = edit.after() else { return true };
    edit.by == Author::User
        && edit.before().is_some_and(|before| {
            size_of(before) != size_of(after) || labelled_owner(before) != labelled_owner(after)
        })
}

/// Whether the process got no reply to `last`, and its watch may have yet to show it.
fn may_be_unknown(journal: &Journal, last: &Apply, apply: &Apply) -> bool {
    let mut ends = journal.lives.iter().flat_map(|life| &life.calls).filter_map(|call| {
        call.ended.filter(|_| call.process == last.process && call.began < last.at)
    });
    let was_cut_short = ends.any(|(at, outcome)| {
        outcome == Outcome::Cancelled && last.at < at && at.ms < last.at.ms + SLOWEST_MS
    });
    let is_unanswered = last.process != apply.process || !last.was_answered || was_cut_short;
    let mut faults = journal.faults_between(last.at.ms.saturating_sub(RECOVERY_MS), apply.at.ms);
    is_unanswered && (apply.at.ms < last.at.ms + ECHO_MS || faults.next().is_some())
}

/// Whether a list from before `last` may have reached the process after it. A list is believed
/// even if it is behind, since after a restore of etcd it is behind for good.
fn may_be_forgotten(journal: &Journal, last: &Apply, apply: &Apply) -> bool {
    let pages = journal.pages.iter().filter(|page| page.at < apply.at);
    let mut pages = pages.filter(|it| (it.process, it.kind) == (apply.process, apply.key.kind));
    pages.any(|page| {
        let is_slow = journal.faults_between(page.at.ms, page.at.ms).any(|it| it == Fault::Latency);
        let arrival = page.at.ms + if is_slow { SLOWEST_MS } else { ECHO_MS };
        (page.at < last.at || !page.is_first) && last.at.ms <= arrival
    })
}
