//! SURGE: files of heavy-tailed sizes, asked for by users who load pages and think between them.
//!
//! `site` decides which files there are, `order` which of them each request asks for, and `users`
//! when requests are due.

mod distributions;
mod order;
mod site;
mod users;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::Settings;
use crate::random::{Choice, zipf};
use crate::schedule::{Arrival, Shape};
use crate::workload::Call;
use distributions::Distributions;
use site::File;
pub use users::SessionPosition;
use users::Users;

// Keys that keep the three kinds of draws independent.
const NAMES: u64 = 1;
const ORDER: u64 = 2;
const USERS: u64 = 3;

pub struct Surge {
    distributions: Distributions,
    /// The most popular first.
    files: Vec<File>,
    popularity: Choice,
    seed: u64,
}

impl Surge {
    /// Each user is kept in memory, and about as many are active as there are requests a second.
    pub const MAX_RATE: f64 = 1e6;

    pub fn new(settings: &Settings, seed: u64) -> Result<Self> {
        let distributions = Distributions::with(&settings.surge)?;
        let files = site::build(&distributions, settings, seed)?;
        Ok(Self {
            popularity: Choice::new(zipf(files.len(), distributions.zipf)),
            distributions,
            files,
            seed,
        })
    }

    pub fn files(&self) -> impl Iterator<Item = (String, u64)> {
        self.files.iter().map(|file| (file.path(), file.size_bytes))
    }

    /// The requests in their order, without end.
    pub fn calls(self: &Arc<Self>) -> impl Iterator<Item = Call> + use<> {
        let (ordering, naming) = (Arc::clone(self), Arc::clone(self));
        (0..)
            .flat_map(move |round| order::round(&ordering, round))
            .map(move |rank| Call::get(naming.files[rank].path()))
    }

    /// When each of those is due, if the requests are to have this rate on average.
    pub fn arrivals(
        &self,
        shape: &Shape,
        warmup: Duration,
        duration: Duration,
    ) -> impl Iterator<Item = (Arrival, SessionPosition)> + use<> {
        Users::new(self.distributions, shape, warmup, duration, self.seed)
    }
}
