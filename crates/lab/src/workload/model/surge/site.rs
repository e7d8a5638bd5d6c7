//! SURGE's files: their sizes, and which of them are popular.
//!
//! The sizes are evenly spaced quantiles and not draws. With so heavy a tail, draws would give
//! every seed a different total and a different mean.

use anyhow::{Result, ensure};

use super::{Distributions, NAMES, Settings};
use crate::random::{SeededRng, normal_quantile, normal_share, zipf};
use crate::units::format_size;

const DEFAULT_FILES: usize = 2000;
/// With fewer files, the laws mean little.
const MIN_FILES: usize = 20;
const MAX_FILES: usize = 200_000;

pub struct File {
    name: usize,
    pub size_bytes: u64,
}

impl File {
    pub fn path(&self) -> String {
        format!("/surge/{:05}.bin", self.name)
    }
}

/// The files, the most popular first.
pub fn build(distributions: &Distributions, settings: &Settings, seed: u64) -> Result<Vec<File>> {
    ensure!(settings.mean_size != Some(0), "--mean-size must be above 0");
    let mut sizes = scaled_sizes(distributions, DEFAULT_FILES, settings.mean_size);
    if let Some(wanted) = settings.total_size {
        let total = |sizes: &[u64]| sizes.iter().map(|size| *size as f64).sum::<f64>();
        // The total is nearly proportional to the count, so this settles in a few steps.
        for _ in 0..8 {
            let count = (sizes.len() as f64 * wanted as f64 / total(&sizes)).round() as usize;
            let count = count.clamp(MIN_FILES, MAX_FILES);
            if count == sizes.len() {
                break;
            }
            sizes = scaled_sizes(distributions, count, settings.mean_size);
        }
        ensure!(
            (total(&sizes) / wanted as f64 - 1.0).abs() < 0.1,
            "surge has from {MIN_FILES} to {MAX_FILES} files, and the nearest that they come to \
             this --total-size is {}",
            format_size(total(&sizes) as u64)
        );
    }
    let mut names: Vec<_> = (0..sizes.len()).collect();
    SeededRng::new([seed, NAMES]).shuffle(&mut names);
    let files = names.into_iter().zip(sizes);
    Ok(files
        .map(|(name, size_bytes)| File { name, size_bytes })
        .collect())
}

/// The size of each rank.
fn scaled_sizes(distributions: &Distributions, count: usize, mean_bytes: Option<u64>) -> Vec<u64> {
    let ascending =
        (0..count).map(|index| size_at(distributions, (index as f64 + 0.5) / count as f64));
    let shares = zipf(count, distributions.zipf);
    let sizes = match_ranks(distributions, &ascending.collect::<Vec<_>>(), &shares);
    let mean: f64 = sizes.iter().zip(&shares).map(|(a, b)| a * b).sum();
    let factor = mean_bytes.map_or(1.0, |wanted| wanted as f64 / mean);
    let scaled = |size: &f64| ((size * factor).round() as u64).max(1);
    sizes.iter().map(scaled).collect()
}

/// The size that this share of the files stays below.
fn size_at(distributions: &Distributions, share: f64) -> f64 {
    let body_share = 1.0 - distributions.tail_share;
    let size = if share < body_share {
        let below_tail = normal_share(
            (libm::log(distributions.tail_min) - distributions.size_mu) / distributions.size_sigma,
        );
        let z = normal_quantile(share / body_share * below_tail);
        libm::exp(distributions.size_mu + distributions.size_sigma * z)
    } else {
        distributions.tail_min
            * libm::pow(
                (1.0 - share) / distributions.tail_share,
                -1.0 / distributions.tail_alpha,
            )
    };
    size.clamp(1.0, distributions.size_max)
}

/// Gives each rank a size, so that the bytes per request follow their law as nearly as they can.
///
/// From the largest file down, each takes the most popular free rank that keeps the share of
/// requests for files of its size or more within the law's.
fn match_ranks(distributions: &Distributions, ascending: &[f64], shares: &[f64]) -> Vec<f64> {
    let mut free: std::collections::BTreeSet<_> = (0..shares.len()).collect();
    let mut sizes = vec![0.0; shares.len()];
    // The law has no requests at all for the smallest files.
    let (small, rest) =
        ascending.split_at(ascending.partition_point(|s| *s < distributions.request_min));
    let unwanted = small.iter().map(|size| (size, 0.0));
    let at_least = |size: f64| {
        libm::pow(
            distributions.request_min / size,
            distributions.request_alpha,
        )
    };
    let wanted = rest.iter().rev().map(|size| (size, at_least(*size)));
    let mut given = 0.0;
    for (size, allowed) in unwanted.chain(wanted) {
        let first_to_fit = shares.partition_point(|share| given + share > allowed);
        let rank = free.range(first_to_fit..).next().or(free.last());
        let rank = *rank.expect("there are as many ranks as files");
        free.remove(&rank);
        sizes[rank] = *size;
        given += if allowed > 0.0 { shares[rank] } else { 0.0 };
    }
    sizes
}
