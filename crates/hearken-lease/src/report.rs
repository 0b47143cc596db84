//! Publishes a replica's status, and logs what changes in it.

use tokio::time::Instant;

use crate::{
    Ownership, Trouble, TroubleKind,
    format::{Layout, Stamp},
    replica::Replica,
};

pub(crate) fn publish(
    ownership: &Ownership,
    replica: &Replica,
    mut trouble: Option<Trouble>,
    now: Instant,
) {
    let (members, taken_over_by) = (replica.members(now), replica.taken_over_by(now));
    let (before, is_news) = ownership.update(|status| {
        // A relist does not make a replica unready.
        status.synced |= replica.is_synced();
        if status.members != members {
            status.members = members.into_iter().map(String::from).collect();
        }
        if !status.holders.iter().map(Option::as_deref).eq(replica.holders(now)) {
            status.holders = replica.holders(now).map(|name| name.map(String::from)).collect();
        }
        let is_news = status.taken_over_by.as_deref() != taken_over_by;
        if is_news {
            status.taken_over_by = taken_over_by.map(String::from);
        }
        if let (Some(old), Some(new)) = (&status.trouble, &mut trouble)
            && old.kind == new.kind
        {
            new.since = old.since;
        }
        (std::mem::replace(&mut status.trouble, trouble.clone()).map(|old| old.kind), is_news)
    });
    match taken_over_by {
        _ if !is_news => {}
        Some(by) => tracing::info!(by, "standing by until a process run with --take-over stops"),
        None => tracing::info!("the process that took over is gone"),
    }
    log_trouble(before, trouble);
}

/// Logs trouble once as it starts and once as it ends.
fn log_trouble(before: Option<TroubleKind>, trouble: Option<Trouble>) {
    use TroubleKind::{CannotWatch, TakingOver};
    match (before, trouble) {
        (_, Some(new)) if before == Some(new.kind) => {}
        // The watch logs its own trouble.
        (_, Some(new)) if new.kind == CannotWatch => {}
        (_, Some(new)) if new.kind == TakingOver => tracing::info!("{new}"),
        (_, Some(new)) => tracing::warn!(cause = new.kind.as_str(), "{new}"),
        (None | Some(CannotWatch | TakingOver), None) => {}
        (Some(_), None) => tracing::info!("taking part in the election again"),
    }
}

/// Warns if the replicas that this one takes over from serve other namespaces, and says whether it did.
pub(crate) fn warn_of_other_namespaces(replica: &Replica, ours: &Layout, now: Instant) -> bool {
    let awaited = replica.asking_since().and_then(|_| replica.awaited(now));
    let Some(Stamp::Known(theirs)) = awaited.map(|record| &record.stamp) else { return false };
    let (theirs, ours) = (&theirs.namespaces, &ours.namespaces);
    let differ = theirs != ours && ours != "*";
    if differ {
        tracing::warn!(
            theirs,
            ours,
            "the replicas stand by in all their namespaces, so any that this process does not serve \
             wait until it stops"
        );
    }
    differ
}
