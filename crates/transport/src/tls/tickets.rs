//! The keys that seal session tickets.
//!
//! Each period's secret is a hash of the one before. So forked workers agree on the keys without
//! talking, and a key that has been dropped cannot be worked out from those that remain.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::{hmac, rand};
use rustls::server::ProducesTickets;

/// A key seals for one period, and opens for one more.
const PERIOD: Duration = Duration::from_secs(6 * 3600);

/// Servers that share one, also across a fork, resume each other's sessions.
pub struct Tickets {
    began: Instant,
    keys: Mutex<Arc<Keys>>,
}

struct Keys {
    period: u64,
    secret: [u8; 32],
    current: LessSafeKey,
    previous: Option<LessSafeKey>,
}

impl Default for Tickets {
    fn default() -> Self {
        let mut secret = [0; 32];
        rand::fill(&mut secret).expect("the system has randomness");
        let keys = Keys {
            period: 0,
            current: key_of(&secret),
            previous: None,
            secret,
        };
        Self {
            began: Instant::now(),
            keys: Mutex::new(Arc::new(keys)),
        }
    }
}

impl Tickets {
    fn keys_at(&self, now: Instant) -> Arc<Keys> {
        let period = (now - self.began).as_secs() / PERIOD.as_secs();
        let mut keys = self.keys.lock().unwrap_or_else(PoisonError::into_inner);
        while keys.period < period {
            let secret = derive(&keys.secret, b"next");
            *keys = Arc::new(Keys {
                period: keys.period + 1,
                current: key_of(&secret),
                previous: Some(key_of(&keys.secret)),
                secret,
            });
        }
        Arc::clone(&keys)
    }
}

impl Keys {
    /// AES-GCM-SIV stays safe if a random nonce repeats.
    fn seal(&self, session: &[u8]) -> Option<Vec<u8>> {
        let mut nonce = [0; NONCE_LEN];
        rand::fill(&mut nonce).ok()?;
        let (mut ticket, once) = (session.to_vec(), Nonce::assume_unique_for_key(nonce));
        (self.current)
            .seal_in_place_append_tag(once, Aad::empty(), &mut ticket)
            .ok()?;
        ticket.extend_from_slice(&nonce);
        Some(ticket)
    }

    fn open(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (sealed, nonce) = ticket.split_last_chunk()?;
        let mut keys = std::iter::once(&self.current).chain(&self.previous);
        keys.find_map(|key| {
            let (mut session, nonce) = (sealed.to_vec(), Nonce::assume_unique_for_key(*nonce));
            let opened = key.open_in_place(nonce, Aad::empty(), &mut session).ok()?;
            Some(opened.to_vec())
        })
    }
}

impl ProducesTickets for Tickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        2 * PERIOD.as_secs() as u32
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        self.keys_at(Instant::now()).seal(session)
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.keys_at(Instant::now()).open(ticket)
    }
}

impl fmt::Debug for Tickets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Tickets")
    }
}

fn key_of(secret: &[u8; 32]) -> LessSafeKey {
    let key = UnboundKey::new(&AES_256_GCM_SIV, &derive(secret, b"seal"));
    LessSafeKey::new(key.expect("a key of 32 bytes"))
}

fn derive(secret: &[u8; 32], purpose: &[u8]) -> [u8; 32] {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), purpose);
    tag.as_ref().try_into().expect("a hash of 32 bytes")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_opens_in_its_period_and_the_next() {
        let tickets = Tickets::default();
        let keys_in = |period| tickets.keys_at(tickets.began + PERIOD * period);
        let ticket = keys_in(0).seal(b"session").unwrap();
        assert_eq!(keys_in(0).open(&ticket).unwrap(), b"session");
        assert_eq!(keys_in(1).open(&ticket).unwrap(), b"session");
        assert_eq!(keys_in(1).open(&ticket[1..]), None);
        assert_eq!(keys_in(1).open(b""), None);
        assert_eq!(keys_in(2).open(&ticket), None);
    }
}
