//! Who should have the work, and what a process leaves in the Leases.

use crate::{
    Kind, Operator, Rule, Violation,
    server::Key,
    widget::{NAMESPACE, OPERATOR},
    world::World,
};

/// Longer than a stop, together with the recovery from a fault before it.
const STOP_MS: u64 = 45_000;

/// At rest a process that takes over has all the work, and otherwise the shares are fair.
/// `processes` are the living ones, each with whether it takes over.
pub(crate) fn misplaced(
    operator: &Operator,
    world: &World,
    processes: &[(usize, bool)],
) -> Option<Violation> {
    let is_taken_over = processes.iter().any(|(_, takes_over)| *takes_over);
    let shards = if is_taken_over { 1 } else { operator.shards.unwrap_or(1) as usize };
    let open = Vec::from_iter(world.journal.terms.iter().filter(|term| term.ended.is_none()));
    let entitled = processes.iter().filter(|(_, takes_over)| *takes_over == is_taken_over);
    let shares =
        Vec::from_iter(entitled.map(|(id, _)| open.iter().filter(|it| it.process == *id).count()));
    let is_fair = shares.iter().all(|share| *share <= shards.div_ceil(shares.len()));
    let is_right = is_fair && open.len() == shards && shares.iter().sum::<usize>() == shards;
    let held = || Vec::from_iter(open.iter().map(|it| format!("{} by p{}", it.shard, it.process)));
    (!is_right).then(|| Rule::Ready.broken(format!("these shards are held: {:?}", held())))
}

/// A process that could reach the server has released its Leases by the time that it exits.
pub(crate) fn unreleased(world: &World, process: usize) -> Option<Violation> {
    let now = world.ms();
    if world.journal.faults_between(now.saturating_sub(STOP_MS), now).next().is_some() {
        return None;
    }
    let names = ["", "-shard-1", "-shard-takeover", "-shard-standby"];
    let kept = names.into_iter().map(|suffix| format!("{OPERATOR}{suffix}")).find(|name| {
        let key = Key { kind: Kind::Lease, namespace: NAMESPACE.into(), name: name.clone() };
        let holder = world.server.get(&key).and_then(|it| it["spec"]["holderIdentity"].as_str());
        holder.is_some_and(|holder| holder.starts_with(&format!("p{process}_")))
    })?;
    Some(Rule::Ready.broken(format!("p{process} has exited, and still holds the Lease {kept}")))
}
