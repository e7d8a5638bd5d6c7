//! Which file each request asks for.
//!
//! Popularity decides how often a file is asked for in a round, and temporal locality the order
//! within it. Rounds are short, so that a short run sees the same mix as a long one.

use std::collections::HashMap;

use super::{ORDER, Surge};
use crate::random::SeededRng;

const ROUND: usize = 1000;

/// The ranks of one round's requests.
pub fn round(surge: &Surge, index: u64) -> Vec<usize> {
    let mut rng = SeededRng::new([surge.seed, ORDER, index]);
    // The ranks that still have requests to come, with how many. The most recent is last.
    let mut stack: Vec<(usize, u32)> = Vec::new();
    let mut places = HashMap::new();
    for _ in 0..ROUND {
        let rank = surge.popularity.draw(&mut rng);
        let place = *places.entry(rank).or_insert_with(|| {
            stack.push((rank, 0));
            stack.len() - 1
        });
        stack[place].1 += 1;
    }
    stack.reverse();

    let next = |_| {
        let distance = rng.lognormal(
            surge.distributions.locality_mu,
            surge.distributions.locality_sigma,
        );
        let distance = (distance.round() as usize).clamp(1, stack.len());
        let (rank, left) = stack.remove(stack.len() - distance);
        if left > 1 {
            stack.push((rank, left - 1));
        }
        rank
    };
    (0..ROUND).map(next).collect()
}
