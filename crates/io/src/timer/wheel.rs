//! A hierarchical timing wheel over small integer keys. Every operation on a key is O(1).
//!
//! An entry sits at the level of the highest digit, in base 64, in which its tick differs from the
//! present one. So a lower level is always due sooner, and no bucket of a level lies in the past.

const LEVELS: usize = 7;
const DIGIT_BITS: usize = 6;
/// 139 years of milliseconds.
const LAST_TICK: u64 = (1 << (LEVELS * DIGIT_BITS)) - 1;
const NONE: u32 = u32::MAX;
const UNSET: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Entry {
    tick: u64,
    previous: u32,
    next: u32,
}

pub struct Wheel {
    present: u64,
    entries: Vec<Entry>,
    heads: [[u32; 64]; LEVELS],
    occupied: [u64; LEVELS],
}

impl Wheel {
    pub fn new() -> Self {
        Self {
            present: 0,
            entries: Vec::new(),
            heads: [[NONE; 64]; LEVELS],
            occupied: [0; LEVELS],
        }
    }

    pub fn present(&self) -> u64 {
        self.present
    }

    /// Makes `key` fire at `tick`, unless it is set to fire sooner.
    #[inline]
    pub fn fire_by(&mut self, key: u32, tick: u64) {
        if self
            .entries
            .get(key as usize)
            .is_none_or(|entry| entry.tick > tick)
        {
            self.remove(key);
            self.link(key, tick.clamp(self.present + 1, LAST_TICK));
        }
    }

    pub fn remove(&mut self, key: u32) {
        let Some(entry) = self
            .entries
            .get_mut(key as usize)
            .filter(|entry| entry.tick != UNSET)
        else {
            return;
        };
        let Entry {
            tick,
            previous,
            next,
        } = *entry;
        entry.tick = UNSET;
        if next != NONE {
            self.entries[next as usize].previous = previous;
        }
        if previous != NONE {
            self.entries[previous as usize].next = next;
            return;
        }
        let (level, bucket) = self.place_of(tick);
        self.heads[level][bucket] = next;
        if next == NONE {
            self.occupied[level] &= !(1 << bucket);
        }
    }

    /// When [`Self::advance`] next has something to do. Never later than the first entry.
    pub fn next_tick(&self) -> Option<u64> {
        self.first_bucket().map(|(_, _, start)| start)
    }

    pub fn advance(&mut self, to: u64, mut fire: impl FnMut(u32)) {
        while let Some((level, bucket, start)) = self.first_bucket()
            && start <= to
        {
            self.present = start;
            self.occupied[level] &= !(1 << bucket);
            let mut key = std::mem::replace(&mut self.heads[level][bucket], NONE);
            while key != NONE {
                let Entry { tick, next, .. } = self.entries[key as usize];
                if tick <= to {
                    self.entries[key as usize].tick = UNSET;
                    fire(key);
                } else {
                    self.link(key, tick);
                }
                key = next;
            }
        }
        self.present = self.present.max(to);
    }

    fn link(&mut self, key: u32, tick: u64) {
        if self.entries.len() <= key as usize {
            self.entries.resize(
                key as usize + 1,
                Entry {
                    tick: UNSET,
                    previous: NONE,
                    next: NONE,
                },
            );
        }
        let (level, bucket) = self.place_of(tick);
        let next = std::mem::replace(&mut self.heads[level][bucket], key);
        self.entries[key as usize] = Entry {
            tick,
            previous: NONE,
            next,
        };
        if next != NONE {
            self.entries[next as usize].previous = key;
        }
        self.occupied[level] |= 1 << bucket;
    }

    fn place_of(&self, tick: u64) -> (usize, usize) {
        let level = ((tick ^ self.present) | 1).ilog2() as usize / DIGIT_BITS;
        (level, (tick >> (level * DIGIT_BITS)) as usize % 64)
    }

    fn first_bucket(&self) -> Option<(usize, usize, u64)> {
        let level = self.occupied.iter().position(|&buckets| buckets != 0)?;
        let bucket = self.occupied[level].trailing_zeros();
        let shift = level * DIGIT_BITS;
        let above = self.present >> (shift + DIGIT_BITS) << DIGIT_BITS;
        Some((level, bucket as usize, (above | u64::from(bucket)) << shift))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn fires_what_a_sorted_map_would(
            steps in prop::collection::vec((0..3, 0..20u32, 0..28u32, any::<u32>()), 1..200)
        ) {
            let (mut wheel, mut model, mut now) = (Wheel::new(), BTreeMap::new(), 0);
            for (action, key, scale, random) in steps {
                let span = 1 + u64::from(random % (1 << scale));
                match action {
                    0 => {
                        wheel.fire_by(key, now + span);
                        let tick = model.entry(key).or_insert(u64::MAX);
                        *tick = (now + span).min(*tick);
                    }
                    1 => {
                        wheel.remove(key);
                        model.remove(&key);
                    }
                    _ => {
                        now += span;
                        let mut fired = Vec::new();
                        wheel.advance(now, |key| fired.push(key));
                        fired.sort();
                        let due: Vec<_> = model.keys().copied().filter(|k| model[k] <= now).collect();
                        model.retain(|_, tick| *tick > now);
                        prop_assert_eq!(fired, due);
                    }
                }
                prop_assert_eq!(wheel.next_tick().is_some(), !model.is_empty());
                prop_assert!(wheel.next_tick() <= model.values().copied().min());
            }
        }
    }
}
