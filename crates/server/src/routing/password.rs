//! Basic authentication (RFC 7617). A hash takes tens of milliseconds by design, so helpers compute
//! it, few may wait for one, and a password that was right is remembered.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use highwater_http::{Refusal, Request, Status};
use highwater_io::{Helpers, fork};

use crate::config::{Auth, Password};
use crate::message::Response;

const REMEMBERED: usize = 4096;
const WAYS: usize = 4;
const MOST_WAITING: usize = 256;
/// A check that has waited this long is not begun.
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_FIELD: usize = 2048;

const UNKNOWN: Refusal = Refusal::new(Status::UNAUTHORIZED, "this needs a user name and password");
const BUSY: Refusal = Refusal::new(
    Status::SERVICE_UNAVAILABLE,
    "too many passwords are waiting to be checked",
);

/// One for all workers, in any model, and for every `Config`.
static VERIFIED: LazyLock<Verified> = LazyLock::new(|| Verified {
    tags: fork::shared_atomics(REMEMBERED).as_chunks().0,
    hasher: RandomState::new(),
});

/// Tags of a stored hash together with the password that fits it, under a secret key. So it holds
/// no password, and a changed hash finds nothing.
struct Verified {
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

pub struct Checker {
    helpers: Helpers,
    /// Cloned by each check that waits or runs.
    waiting: Arc<()>,
}

pub fn share_table() {
    LazyLock::force(&VERIFIED);
}

/// Whether the request's password was found right before. The error is for one that has none.
pub fn is_known(auth: &Auth, request: &Request<'_>, space: &mut Vec<u8>) -> Result<bool, Response> {
    let claim = Claim::of(auth, request, space)?;
    Ok(claim.is_user && VERIFIED.has(claim.tag()))
}

impl Checker {
    pub fn new(threads: usize) -> Self {
        Self {
            helpers: Helpers::new("password", threads),
            waiting: Arc::default(),
        }
    }

    pub async fn check(&self, auth: &Auth, request: &Request<'_>) -> Result<(), Response> {
        let busy = || Response::refusal(BUSY).with_field("Retry-After", b"1");
        let space = &mut Vec::new();
        let claim = Claim::of(auth, request, space)?;
        if Arc::strong_count(&self.waiting) > MOST_WAITING {
            return Err(busy());
        }
        let (stored, given) = (claim.stored.clone(), claim.given.to_vec());
        let (is_user, tag) = (claim.is_user, claim.tag());
        let (place, give_up) = (Arc::clone(&self.waiting), Instant::now() + PATIENCE);
        let verify = move || {
            let _place = place;
            // A page's requests arrive together, and the first has done the work for all.
            if is_user && VERIFIED.has(tag) {
                return Some(true);
            }
            let is_right = (Instant::now() < give_up).then(|| stored.verify(&given))? && is_user;
            if is_right {
                VERIFIED.add(tag);
            }
            Some(is_right)
        };
        let is_right = self.helpers.run(verify).await.ok_or_else(busy)?;
        is_right.then_some(()).ok_or_else(|| challenge(auth))
    }
}

impl<'a> Claim<'a> {
    fn of(auth: &'a Auth, request: &Request<'_>, space: &'a mut Vec<u8>) -> Result<Self, Response> {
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

    /// Never 0, which is an empty slot.
    fn tag(&self) -> u64 {
        VERIFIED.hasher.hash_one((self.stored, self.given)).max(1)
    }
}

/// The name and the password, decoded into `space`. Two fields count as none, since a back end
/// might believe the other.
pub fn credentials<'a>(
    request: &Request<'_>,
    space: &'a mut Vec<u8>,
) -> Option<(&'a [u8], &'a [u8])> {
    let mut fields = request.fields.named("authorization");
    let (scheme, token) = fields.next()?.split_at_checked("basic ".len())?;
    if !scheme.eq_ignore_ascii_case(b"basic ")
        || token.len() > LONGEST_FIELD
        || fields.next().is_some()
    {
        return None;
    }
    space.clear();
    STANDARD.decode_vec(token.trim_ascii(), space).ok()?;
    let colon = memchr::memchr(b':', space)?;
    Some((&space[..colon], &space[colon + 1..]))
}

fn challenge(auth: &Auth) -> Response {
    Response::refusal(UNKNOWN).with_field("WWW-Authenticate", auth.challenge.as_bytes())
}

impl Verified {
    fn set(&self, tag: u64) -> &[AtomicU64; WAYS] {
        &self.tags[tag as usize % self.tags.len()]
    }

    fn has(&self, tag: u64) -> bool {
        self.set(tag).iter().any(|slot| slot.load(Relaxed) == tag)
    }

    /// The oldest of its set makes way.
    fn add(&self, tag: u64) {
        let mut newer = tag;
        for slot in self.set(tag) {
            newer = slot.swap(newer, Relaxed);
        }
    }
}
