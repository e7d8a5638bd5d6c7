//! Basic authentication (RFC 7617). A password hash takes tens of milliseconds by design. So it is
//! computed off the loop, the queue for that is bounded, and a correct password is remembered.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use highwater_http::{Refusal, RequestHead, Status};
use highwater_io::{BlockingPool, fork};

use crate::config::credentials;
use crate::config::{Auth, Password};
use crate::message::Response;

const REMEMBERED_PASSWORDS: usize = 4096;
/// The table of remembered passwords is set-associative, with sets of this size.
const WAYS: usize = 4;
const MAX_QUEUED: usize = 256;
/// A check that has been queued for this long is not begun.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);

const UNKNOWN: Refusal = Refusal::new(Status::UNAUTHORIZED, "this needs a user name and password");
const BUSY: Refusal = Refusal::new(
    Status::SERVICE_UNAVAILABLE,
    "too many passwords are waiting to be checked",
);

/// The passwords that were found correct. Each is a keyed hash of the stored hash and the password,
/// so the table holds no password, and changing a user's hash makes the entry useless.
#[derive(Clone)]
pub struct Verified {
    tags: &'static [[AtomicU64; WAYS]],
    hasher: RandomState,
}

/// What a request claims.
struct Claim<'a> {
    /// An unknown name is checked against another user's hash, so that it takes as long.
    stored: &'a Password,
    is_user: bool,
    given: &'a [u8],
}

/// Verifies passwords on threads of its own.
pub struct Hasher {
    blocking_pool: BlockingPool,
    verified: Verified,
    /// Cloned by each check that is queued or running.
    queued: Arc<()>,
}

impl Hasher {
    pub fn new(threads: usize, verified: Verified) -> Self {
        Self {
            blocking_pool: BlockingPool::new("password", threads),
            verified,
            queued: Arc::default(),
        }
    }

    pub async fn verify(
        &self,
        auths: &[Arc<Auth>],
        request: &RequestHead<'_>,
    ) -> Result<(), Response> {
        for auth in auths {
            self.verify_one(auth, request).await?;
        }
        Ok(())
    }

    async fn verify_one(&self, auth: &Auth, request: &RequestHead<'_>) -> Result<(), Response> {
        let busy = || Response::refusal(BUSY).with_field("Retry-After", b"1");
        let space = &mut Vec::new();
        let claim = Claim::of(auth, request, space)?;
        if Arc::strong_count(&self.queued) > MAX_QUEUED {
            return Err(busy());
        }
        let (stored, given) = (claim.stored.clone(), claim.given.to_vec());
        let verified = self.verified.clone();
        let (is_user, tag) = (claim.is_user, verified.tag(&claim));
        let (queued, deadline) = (Arc::clone(&self.queued), Instant::now() + QUEUE_TIMEOUT);
        let verify = move || {
            let _queued = queued;
            // A page's requests arrive together, and the first has done the work for all.
            if is_user && verified.has(tag) {
                return Some(true);
            }
            let is_right = (Instant::now() < deadline).then(|| stored.verify(&given))? && is_user;
            if is_right {
                verified.add(tag);
            }
            Some(is_right)
        };
        let is_right = self.blocking_pool.run(verify).await.ok_or_else(busy)?;
        is_right.then_some(()).ok_or_else(|| challenge(auth))
    }
}

impl<'a> Claim<'a> {
    fn of(
        auth: &'a Auth,
        request: &RequestHead<'_>,
        space: &'a mut Vec<u8>,
    ) -> Result<Self, Response> {
        let (name, given) = credentials(request, space).ok_or_else(|| challenge(auth))?;
        let own = auth.users.get(name);
        Ok(Self {
            stored: own
                .or_else(|| auth.users.values().next())
                .expect("there is a user"),
            is_user: own.is_some(),
            given,
        })
    }
}

fn challenge(auth: &Auth) -> Response {
    Response::refusal(UNKNOWN).with_field("WWW-Authenticate", auth.challenge.as_bytes())
}

impl Default for Verified {
    fn default() -> Self {
        Self {
            tags: fork::shared_atomics(REMEMBERED_PASSWORDS).as_chunks().0,
            hasher: RandomState::new(),
        }
    }
}

impl Verified {
    /// Whether the request's password was found correct before. The error is a 401, for a request
    /// that has no password.
    pub fn knows(
        &self,
        auth: &Auth,
        request: &RequestHead<'_>,
        space: &mut Vec<u8>,
    ) -> Result<bool, Response> {
        let claim = Claim::of(auth, request, space)?;
        Ok(claim.is_user && self.has(self.tag(&claim)))
    }

    /// Never 0, which marks an empty slot.
    fn tag(&self, claim: &Claim<'_>) -> u64 {
        self.hasher.hash_one((claim.stored, claim.given)).max(1)
    }

    fn set(&self, tag: u64) -> &[AtomicU64; WAYS] {
        &self.tags[tag as usize % self.tags.len()]
    }

    fn has(&self, tag: u64) -> bool {
        self.set(tag).iter().any(|slot| slot.load(Relaxed) == tag)
    }

    /// Evicts the oldest tag of the set.
    fn add(&self, tag: u64) {
        let mut newer = tag;
        for slot in self.set(tag) {
            newer = slot.swap(newer, Relaxed);
        }
    }
}
