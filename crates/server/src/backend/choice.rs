//! Which of a route's back ends gets a request.
//!
//! The candidates are the first of these tiers that has any: ordinary back ends that are up, backups
//! that are up, ordinary ones that are down, and backups that are down. Among them it is the client's
//! own; or else, if weights differ, one with room, by weight; or else the least loaded.

use std::cell::Cell;
use std::rc::Rc;

use highwater_io::now;

use super::pool::Pool;

/// 2^64 divided by the golden ratio. Steps of this size cover a range evenly from any start, so
/// even a few requests are shared by weight.
const GOLDEN_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// One worker's. Sets of back ends are bits by index.
pub struct Chooser {
    /// Where the next search for the least loaded begins, so that equals take turns.
    next: Cell<usize>,
    /// The last point in the range of weights, as a fraction of 2^64.
    point: Cell<u64>,
    backups: u64,
    has_weights: bool,
}

impl Chooser {
    pub fn new(pools: &[Rc<Pool>]) -> Self {
        let weight = |index: usize| pools[index].config.weight;
        Self {
            next: Cell::new(0),
            point: Cell::new(super::random()),
            backups: those(all(pools), |index| pools[index].config.is_backup),
            has_weights: (1..pools.len()).any(|index| weight(index) != weight(0)),
        }
    }

    /// `None` if all are `excluded`. `pinned` is the back end that the client's cookie names.
    pub fn choose(
        &self,
        pools: &[Rc<Pool>],
        excluded: u64,
        pinned: Option<usize>,
    ) -> Option<usize> {
        if pools.len() == 1 {
            return (excluded == 0).then_some(0);
        }
        let allowed = all(pools) & !excluded;
        let (ordinary, backups) = (allowed & !self.backups, allowed & self.backups);
        let up = those(allowed, |index| pools[index].backend.health.is_up());
        let tiers = [ordinary & up, backups & up, ordinary, backups];
        let tier = tiers.into_iter().find(|&tier| tier != 0)?;
        if let Some(index) = pinned.filter(|index| tier & 1 << index != 0) {
            return Some(index);
        }
        let wanted = if tier == ordinary & up {
            ordinary
        } else {
            allowed
        };
        let trial = indices(wanted & !up).find(|&it| pools[it].backend.health.claim_trial(now()));
        trial
            .or_else(|| self.by_weight(pools, tier))
            .or_else(|| self.least_loaded(pools, tier))
    }

    fn by_weight(&self, pools: &[Rc<Pool>], tier: u64) -> Option<usize> {
        if !self.has_weights {
            return None;
        }
        let with_room = those(tier, |index| pools[index].backend.fullness() < 1.0);
        let weight = |index: usize| u128::from(pools[index].config.weight);
        self.point.update(|point| point.wrapping_add(GOLDEN_STEP));
        let total: u128 = indices(with_room).map(weight).sum();
        let (point, mut so_far) = ((u128::from(self.point.get()) * total) >> u64::BITS, 0);
        indices(with_room).find(|&index| {
            so_far += weight(index);
            point < so_far
        })
    }

    fn least_loaded(&self, pools: &[Rc<Pool>], tier: u64) -> Option<usize> {
        let first = self.next.get() % tier.count_ones() as usize;
        self.next.update(|next| next.wrapping_add(1));
        let in_turn = indices(tier).skip(first).chain(indices(tier).take(first));
        let loads = in_turn.map(|index| (index, pools[index].backend.fullness()));
        Some(loads.min_by(|one, other| one.1.total_cmp(&other.1))?.0)
    }
}

fn all(pools: &[Rc<Pool>]) -> u64 {
    u64::MAX >> (u64::BITS as usize - pools.len())
}

fn those(set: u64, is_wanted: impl Fn(usize) -> bool) -> u64 {
    indices(set)
        .filter(|&index| is_wanted(index))
        .map(|index| 1 << index)
        .sum()
}

fn indices(set: u64) -> impl Iterator<Item = usize> {
    (0..(u64::BITS - set.leading_zeros()) as usize).filter(move |index| set & 1 << index != 0)
}
