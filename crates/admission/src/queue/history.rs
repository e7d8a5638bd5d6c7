//! What each client has asked for lately, in a table of bounded size that forgets.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::client_of;

/// Counts halve this often.
const HALF_LIFE: Duration = Duration::from_secs(8);
/// The count of a heavy client: a burst of 64 pages, or more than 4 to 8 pages a second for good.
/// People do not click that fast.
const HEAVY: f32 = 64.0;
/// A client is forgotten below this count: about a minute after a single request.
const FORGOTTEN: f32 = 1.0 / 128.0;
/// About 1 MB when full.
const MAX_CLIENTS: usize = 28_000;

/// In the order of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClientKind {
    /// Served lately, so probably in the middle of a visit.
    Returning,
    New,
    Heavy,
}

impl ClientKind {
    pub const ALL: [Self; 3] = [Self::Returning, Self::New, Self::Heavy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Returning => "returning",
            Self::New => "new",
            Self::Heavy => "heavy",
        }
    }
}

/// A client is an IPv4 address or an IPv6 /64. Only being served puts a client in the table, so a
/// flood of refused addresses displaces nobody.
#[derive(Debug, Default)]
pub struct ClientHistory {
    counts: HashMap<IpAddr, f32>,
    halved: Option<Instant>,
}

impl ClientHistory {
    pub fn kind(&mut self, now: Instant, address: IpAddr) -> ClientKind {
        self.forget(now);
        match self.counts.get(&client_of(address)) {
            None => ClientKind::New,
            Some(&count) if count < HEAVY => ClientKind::Returning,
            Some(_) => ClientKind::Heavy,
        }
    }

    /// `weight` is 1 for a page, and less for a request that is cheaper than most.
    pub fn record_served(&mut self, now: Instant, address: IpAddr, weight: f32) {
        self.forget(now);
        if self.counts.len() >= MAX_CLIENTS {
            self.forget_lighter_half();
        }
        // The first request counts in full, so that even a cheap one is remembered for a minute.
        self.counts
            .entry(client_of(address))
            .and_modify(|count| *count = (*count + weight).max(1.0))
            .or_insert(1.0);
    }

    pub fn record_refused(&mut self, address: IpAddr, weight: f32) {
        if let Some(count) = self.counts.get_mut(&client_of(address)) {
            *count += weight;
        }
    }

    /// The heavy clients with their recent requests, heaviest first.
    pub fn heaviest(&mut self, now: Instant, limit: usize) -> Vec<(IpAddr, f32)> {
        self.forget(now);
        let all = self.counts.iter().map(|(&client, &count)| (client, count));
        let mut heavy: Vec<_> = all.filter(|(_, count)| *count >= HEAVY).collect();
        heavy.sort_by(|a, b| b.1.total_cmp(&a.1));
        heavy.truncate(limit);
        heavy
    }

    fn forget(&mut self, now: Instant) {
        let elapsed = now - *self.halved.get_or_insert(now);
        if elapsed >= HALF_LIFE {
            self.halved = Some(now);
            let kept = 0.5_f32.powf(elapsed.div_duration_f32(HALF_LIFE));
            self.counts.retain(|_, count| {
                *count *= kept;
                *count >= FORGOTTEN
            });
        }
    }

    fn forget_lighter_half(&mut self) {
        let mut all: Vec<_> = self.counts.drain().collect();
        let half = all.len() / 2;
        all.select_nth_unstable_by(half, |a, b| b.1.total_cmp(&a.1));
        self.counts.extend(all.drain(..half));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_new_then_returning_then_heavy_and_at_last_forgotten() {
        let (mut history, now) = (ClientHistory::default(), Instant::now());
        let (client, same_network) = (
            "2001:db8::1".parse().unwrap(),
            "2001:db8::2".parse().unwrap(),
        );
        history.record_refused(client, 1.0);
        assert_eq!(history.kind(now, client), ClientKind::New);
        history.record_served(now, client, 1.0);
        assert_eq!(history.kind(now, same_network), ClientKind::Returning);
        (0..100).for_each(|_| history.record_refused(client, 1.0));
        assert_eq!(history.kind(now, client), ClientKind::Heavy);
        assert_eq!(history.heaviest(now, 10), [(client_of(client), 101.0)]);
        assert_eq!(history.kind(now + HALF_LIFE, client), ClientKind::Returning);
        assert_eq!(history.kind(now + HALF_LIFE * 15, client), ClientKind::New);
    }

    #[test]
    fn ever_new_addresses_neither_grow_the_table_nor_displace_a_visitor() {
        let (mut history, now) = (ClientHistory::default(), Instant::now());
        let visitor = IpAddr::from([192, 0, 2, 1]);
        (0..2).for_each(|_| history.record_served(now, visitor, 1.0));
        for crawler in 0..200_000_u32 {
            history.record_served(now, crawler.to_be_bytes().into(), 1.0);
            assert!(history.counts.len() <= MAX_CLIENTS);
        }
        assert_eq!(history.kind(now, visitor), ClientKind::Returning);
    }
}
