//! One direction of one connection: when a packet comes out, or why it does not.

use std::time::Duration;

use rand::{Rng, SeedableRng};

use crate::link::spec::Profile;
use crate::random::SeededRng;

/// The least by which a reordered packet is held back. Otherwise it is a quarter of a round trip.
const MIN_REORDER_DELAY: Duration = Duration::from_millis(1);

/// A transmitter behind a drop-tail queue. Its backlog is implied by when it will be free.
#[derive(Default)]
pub struct Bottleneck {
    free_at: Duration,
}

impl Bottleneck {
    /// When the packet's last bit is sent, or `None` if the queue has no room for it.
    pub fn send(
        &mut self,
        now: Duration,
        bytes: usize,
        bits_per_s: Option<f64>,
        queue_bytes: u64,
    ) -> Option<Duration> {
        let Some(bytes_per_s) = bits_per_s.map(|bits| bits / 8.0) else {
            return Some(now);
        };
        let backlog_bytes = self.free_at.saturating_sub(now).as_secs_f64() * bytes_per_s;
        (backlog_bytes <= queue_bytes as f64).then(|| {
            let sending = Duration::from_secs_f64(bytes as f64 / bytes_per_s);
            self.free_at = self.free_at.max(now) + sending;
            self.free_at
        })
    }
}

pub struct Path {
    pub bottleneck: Bottleneck,
    random: SeededRng,
    /// Whether the packet before was lost.
    losing: bool,
    last_arrival: Duration,
}

impl Path {
    pub fn new(profile: &Profile, seeds: &mut SeededRng) -> Self {
        Self {
            bottleneck: Bottleneck::default(),
            losing: seeds.random_bool(profile.loss),
            random: SeededRng::from_rng(seeds),
            last_arrival: Duration::ZERO,
        }
    }

    /// Whether the next packet is lost. Bursts are Gilbert's model: a chain of two states, in one
    /// of which every packet is lost.
    pub fn loses(&mut self, profile: &Profile) -> bool {
        let Profile {
            loss, loss_burst, ..
        } = *profile;
        let chance = match self.losing {
            _ if loss_burst <= 1.0 => loss,
            true => 1.0 - 1.0 / loss_burst,
            false => loss / (1.0 - loss) / loss_burst,
        };
        self.losing = self.random.random::<f64>() < chance;
        self.losing
    }

    /// When a packet arrives that was sent at `sent`. Jitter alone never changes the order.
    pub fn arrival(&mut self, profile: &Profile, sent: Duration) -> Duration {
        let mut delay = (profile.rtt - profile.jitter) / 2;
        if !profile.jitter.is_zero() {
            delay += profile.jitter.mul_f64(self.random.random());
        }
        self.last_arrival = self.last_arrival.max(sent + delay);
        match self.random.random_bool(profile.reorder) {
            true => self.last_arrival + (profile.rtt / 4).max(MIN_REORDER_DELAY),
            false => self.last_arrival,
        }
    }
}
