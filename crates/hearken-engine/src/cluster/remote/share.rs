//! Divides something scarce among clusters, without knowing how many will want it.
//!
//! A cluster may hold as much as it leaves free. So one alone gets half, several that are greedy
//! each get less, and there is always some left for the next.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use parking_lot::Mutex;

pub(crate) struct Pool {
    size: usize,
    /// A cluster may always hold this much, whatever the others do.
    floor: usize,
    held: Mutex<usize>,
}

/// What one cluster holds of a pool.
pub(crate) struct Share {
    pool: Arc<Pool>,
    /// Changed only under the pool's lock.
    held: AtomicUsize,
}

/// A part of a share, which is given back when this is dropped.
pub(crate) struct Claim {
    share: Arc<Share>,
    amount: usize,
}

impl Pool {
    pub(crate) fn new(size: usize, floor: usize) -> Arc<Self> {
        Arc::new(Self { size, floor, held: Mutex::new(0) })
    }

    pub(crate) fn share(self: &Arc<Self>) -> Arc<Share> {
        Arc::new(Share { pool: Arc::clone(self), held: AtomicUsize::new(0) })
    }
}

impl Share {
    /// How much more it could claim now.
    pub(crate) fn room(&self) -> usize {
        self.room_beside(*self.pool.held.lock())
    }

    fn room_beside(&self, all: usize) -> usize {
        let (Pool { size, floor, .. }, own) = (&*self.pool, self.held.load(Relaxed));
        floor.saturating_sub(own).max(size.saturating_sub(all + own) / 2)
    }

    /// A claim of nothing yet.
    pub(crate) fn claim(self: &Arc<Self>) -> Claim {
        Claim { share: Arc::clone(self), amount: 0 }
    }
}

impl Claim {
    /// Says whether there was room.
    #[must_use]
    pub(crate) fn grow(&mut self, by: usize) -> bool {
        let mut all = self.share.pool.held.lock();
        let fits = by <= self.share.room_beside(*all);
        if fits {
            self.share.held.fetch_add(by, Relaxed);
            *all += by;
            self.amount += by;
        }
        fits
    }

    pub(crate) fn release(&mut self) {
        let mut all = self.share.pool.held.lock();
        self.share.held.fetch_sub(self.amount, Relaxed);
        *all -= std::mem::take(&mut self.amount);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_clusters_leave_room_for_the_next_and_give_all_back() {
        let pool = Pool::new(64, 3);
        let greedy = |_| {
            let mut claim = pool.share().claim();
            while claim.grow(1) {}
            claim
        };
        let claims = Vec::from_iter((0..7).map(greedy));
        assert_eq!(Vec::from_iter(claims.iter().map(|it| it.amount)), [32, 16, 8, 4, 3, 3, 3]);
        drop(claims);
        assert_eq!(pool.share().room(), 32);
        assert!(!pool.share().claim().grow(33));
    }
}
