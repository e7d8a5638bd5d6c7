//! A mix of static files like SPECweb99's: directories of four classes of nine files.

use anyhow::{Result, ensure};

use crate::random::{Choice, SeededRng, zipf};
use crate::workload::Call;

const CLASS_SHARES: [f64; 4] = [0.35, 0.50, 0.14, 0.01];
/// The files of a class, the most popular first.
const BY_POPULARITY: [usize; 9] = [4, 3, 5, 2, 6, 1, 7, 8, 0];
const DIRECTORY_BYTES: u64 = 5_119_484;
const DEFAULT_DIRECTORIES: u64 = 10;
/// Their names have five digits.
const MAX_DIRECTORIES: u64 = 100_000;

pub struct Specweb {
    directories: usize,
    directory: Choice,
    class: Choice,
    rank: Choice,
    seed: u64,
}

impl Specweb {
    pub fn new(total_bytes: Option<u64>, seed: u64) -> Result<Self> {
        let nearest = |total: u64| total.saturating_add(DIRECTORY_BYTES / 2) / DIRECTORY_BYTES;
        let directories = total_bytes.map_or(DEFAULT_DIRECTORIES, nearest);
        ensure!(
            (1..=MAX_DIRECTORIES).contains(&directories),
            "specweb99 takes a --total-size from 5MB, which is one directory, to 500GB"
        );
        Ok(Self {
            directories: directories as usize,
            directory: Choice::new(zipf(directories as usize, 1.0)),
            class: Choice::new(CLASS_SHARES),
            rank: Choice::new(zipf(BY_POPULARITY.len(), 1.0)),
            seed,
        })
    }

    pub fn files(&self) -> impl Iterator<Item = (String, u64)> {
        (0..self.directories * 36).map(|index| {
            let (directory, class, file) = (index / 36, index / 9 % 4, index % 9);
            let size_bytes = 1024 * 10u64.pow(class as u32) * (file as u64 + 1) / 10;
            (path(directory, class, file), size_bytes)
        })
    }

    pub fn call(&self, number: u64) -> Call {
        let mut rng = SeededRng::new([self.seed, number]);
        let [directory, class, rank] =
            [&self.directory, &self.class, &self.rank].map(|choice| choice.draw(&mut rng));
        Call::get(path(directory, class, BY_POPULARITY[rank]))
    }
}

fn path(directory: usize, class: usize, file: usize) -> String {
    format!("/dir{directory:05}/class{class}_{file}")
}
