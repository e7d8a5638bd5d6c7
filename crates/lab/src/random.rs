//! The lab's seeded random generator, and distributions that are the same on every machine.
//!
//! The system's `log` and `pow` differ in their last bit between C libraries, and one bit can move
//! a size or reorder two requests. So every such function here is the `libm` crate's.

use std::f64::consts::{SQRT_2, TAU};

use rand::{RngCore, SeedableRng};

const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;

/// SplitMix64: small enough for every simulated user to have one.
#[derive(Clone)]
pub struct SeededRng(u64);

impl SeededRng {
    /// Different keys give independent streams.
    pub fn new(keys: impl IntoIterator<Item = u64>) -> Self {
        Self(hash(keys))
    }

    pub fn bits(&mut self) -> u64 {
        let bits = scramble(self.0);
        self.0 = self.0.wrapping_add(INCREMENT);
        bits
    }

    /// Above 0 and below 1.
    pub fn uniform(&mut self) -> f64 {
        ((self.bits() >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }

    pub fn pareto(&mut self, least: f64, alpha: f64) -> f64 {
        least * libm::pow(self.uniform(), -1.0 / alpha)
    }

    pub fn weibull(&mut self, shape: f64, scale: f64) -> f64 {
        scale * libm::pow(-libm::log(self.uniform()), 1.0 / shape)
    }

    pub fn lognormal(&mut self, mu: f64, sigma: f64) -> f64 {
        let radius = (-2.0 * libm::log(self.uniform())).sqrt();
        libm::exp(mu + sigma * radius * libm::cos(TAU * self.uniform()))
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, (self.uniform() * (last + 1) as f64) as usize);
        }
    }
}

impl RngCore for SeededRng {
    fn next_u32(&mut self) -> u32 {
        (self.bits() >> 32) as u32
    }

    fn next_u64(&mut self) -> u64 {
        self.bits()
    }

    fn fill_bytes(&mut self, bytes: &mut [u8]) {
        for chunk in bytes.chunks_mut(8) {
            chunk.copy_from_slice(&self.bits().to_le_bytes()[..chunk.len()]);
        }
    }
}

impl SeedableRng for SeededRng {
    type Seed = [u8; 8];

    fn from_seed(seed: Self::Seed) -> Self {
        Self::new([u64::from_le_bytes(seed)])
    }
}

/// A choice among weighted alternatives, by their index.
pub struct Choice {
    cumulative: Vec<f64>,
}

impl Choice {
    pub fn new(weights: impl IntoIterator<Item = f64>) -> Self {
        let sums = weights.into_iter().scan(0.0, |sum, weight| {
            *sum += weight;
            Some(*sum)
        });
        Self {
            cumulative: sums.collect(),
        }
    }

    pub fn draw(&self, rng: &mut SeededRng) -> usize {
        let last = self.cumulative.len() - 1;
        let point = rng.uniform() * self.cumulative[last];
        self.cumulative[..last].partition_point(|sum| *sum <= point)
    }
}

/// The share of each rank under Zipf's law, the most popular first.
pub fn zipf(count: usize, exponent: f64) -> Vec<f64> {
    let weights = (1..=count).map(|rank| libm::pow(rank as f64, -exponent));
    let weights: Vec<_> = weights.collect();
    let sum: f64 = weights.iter().sum();
    weights.iter().map(|weight| weight / sum).collect()
}

/// The share of a standard normal distribution that lies below `z`.
pub fn normal_share(z: f64) -> f64 {
    libm::erfc(-z / SQRT_2) / 2.0
}

/// The inverse of [`normal_share`]. From the middle, Newton's method never overshoots.
pub fn normal_quantile(share: f64) -> f64 {
    let mut z = 0.0;
    for _ in 0..100 {
        let step = (share - normal_share(z)) * TAU.sqrt() * libm::exp(z * z / 2.0);
        if !step.is_finite() || step.abs() < 1e-9 {
            break;
        }
        z += step;
    }
    z
}

/// Mixes the keys into 64 bits that look random.
pub fn hash(keys: impl IntoIterator<Item = u64>) -> u64 {
    keys.into_iter().fold(0, |state, key| scramble(state ^ key))
}

fn scramble(state: u64) -> u64 {
    let bits = state.wrapping_add(INCREMENT);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
