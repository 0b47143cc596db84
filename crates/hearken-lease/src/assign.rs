//! Fair shares: which member should have each shard.

/// The member that each shard should go to, given who has it now. Members are indices below
/// `members`, in an order that all replicas agree on.
///
/// Shares differ by at most one, and as few shards move as that allows. Carrying out part of the
/// plan does not change the rest, so replicas that see each other's moves late do not undo them.
pub(crate) fn assign(holders: &[Option<usize>], members: usize) -> Vec<usize> {
    let (base, extra) = (holders.len() / members, holders.len() % members);
    let mut held = vec![0; members];
    for &holder in holders.iter().flatten() {
        held[holder] += 1;
    }
    // The larger shares go first to those who have one already.
    let mut order: Vec<usize> = (0..members).collect();
    order.sort_by_key(|&member| held[member] <= base);
    let mut room = vec![base; members];
    for &member in &order[..extra] {
        room[member] += 1;
    }
    let mut keep = |holder: usize| {
        room[holder] = room[holder].checked_sub(1)?;
        Some(holder)
    };
    let kept: Vec<_> = holders.iter().map(|holder| holder.and_then(&mut keep)).collect();
    // There is exactly as much room left as there are shards to place.
    let mut takers = (0..members).flat_map(|member| std::iter::repeat_n(member, room[member]));
    kept.into_iter().filter_map(|holder| holder.or_else(|| takers.next())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plans_are_fair_minimal_and_stable() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (shards, members) = (rng.usize(1..30), rng.usize(1..8));
            let old = rng.usize(1..=members);
            let mut holders: Vec<_> =
                (0..shards).map(|_| (rng.u8(..) > 40).then(|| rng.usize(..old))).collect();
            let plan = assign(&holders, members);
            assert_eq!(plan.len(), shards);

            let (base, extra) = (shards / members, shards % members);
            let share = |m| plan.iter().filter(|&&to| to == m).count();
            assert!((0..members).all(|m| share(m) == base || share(m) == base + 1), "seed {seed}");

            let held = |m| holders.iter().filter(|&&by| by == Some(m)).count();
            let can_stay = (0..members).map(|m| held(m).min(base)).sum::<usize>()
                + (0..members).filter(|&m| held(m) > base).count().min(extra);
            let stay = (0..shards).filter(|&s| holders[s] == Some(plan[s])).count();
            assert_eq!(stay, can_stay, "seed {seed}");

            for _ in 0..2 * shards {
                let shard = rng.usize(..shards);
                if holders[shard] != Some(plan[shard]) {
                    holders[shard] = holders[shard].is_none().then_some(plan[shard]);
                }
                assert_eq!(assign(&holders, members), plan, "seed {seed}");
            }
        }
    }
}
