//! Holds a request to its guards: addresses first, then rates, then the password, which costs most.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use highwater_admission::{Allowances, Rate, client_of};
use highwater_http::{Refusal, Request, Status};
use highwater_io::fork;

use super::password::{self, Checker};
use super::{Matched, spelling};
use crate::config::{Auth, Guards};
use crate::message::{Origin, Response};

/// 4 MiB, of which only the pages that clients touch take memory.
const ALLOWANCES: usize = 1 << 19;

const DENIED: Refusal = Refusal::new(Status::FORBIDDEN, "this address may not use this path");
const TOO_OFTEN: Refusal = Refusal::new(
    Status::TOO_MANY_REQUESTS,
    "this address is over the rate limit",
);

/// One for all workers, in any model, and for every `Config`.
static LEDGER: LazyLock<Ledger> = LazyLock::new(|| Ledger {
    allowances: Allowances::new(fork::shared_atomics(ALLOWANCES)),
    hasher: RandomState::new(),
    began: Instant::now(),
});

struct Ledger {
    allowances: Allowances<'static>,
    hasher: RandomState,
    began: Instant,
}

type Entry = fn(Allowances<'static>, u64, Rate, Duration) -> Result<(), Duration>;

/// Makes the tables that workers share. It must be called before they are forked.
pub fn share_tables() {
    LazyLock::force(&LEDGER);
    password::share_table();
}

/// A request that no guard refuses on sight. Nothing is charged yet.
pub struct Applicant<'a> {
    own: Option<&'a Guards>,
    others: Vec<&'a Guards>,
    origin: Origin,
    pub needs_password_check: bool,
}

impl<'a> Applicant<'a> {
    pub fn screen(
        request: &Request<'_>,
        origin: Origin,
        matched: &Matched<'a>,
        space: &mut Vec<u8>,
    ) -> Result<Self, Response> {
        let mut applicant = Self {
            own: matched.route.guards.as_deref(),
            others: spelling::other_guards(request, matched, space).map_err(Response::refusal)?,
            origin,
            needs_password_check: false,
        };
        if !applicant
            .guards()
            .all(|guards| guards.admits(origin.client))
        {
            return Err(Response::refusal(DENIED));
        }
        applicant.enter(Allowances::look)?;
        let mut is_known = true;
        for auth in applicant.auths() {
            is_known &= password::is_known(auth, request, space)?;
        }
        applicant.needs_password_check = !is_known;
        Ok(applicant)
    }

    pub fn is_rate_limited(&self) -> bool {
        self.guards().any(|guards| guards.rate_limit.is_some())
    }

    pub fn charge(&self) -> Result<(), Response> {
        self.enter(Allowances::charge)
    }

    pub async fn check_password(
        &self,
        request: &Request<'_>,
        checker: &Checker,
    ) -> Result<(), Response> {
        for auth in self.auths() {
            checker.check(auth, request).await?;
        }
        Ok(())
    }

    fn guards(&self) -> impl Iterator<Item = &'a Guards> + Clone {
        self.own.into_iter().chain(self.others.iter().copied())
    }

    fn auths(&self) -> impl Iterator<Item = &'a Auth> {
        self.guards().filter_map(|guards| guards.auth.as_deref())
    }

    fn enter(&self, entry: Entry) -> Result<(), Response> {
        let limits = self.guards().filter_map(|guards| guards.rate_limit);
        for (index, limit) in limits.clone().enumerate() {
            if limits
                .clone()
                .take(index)
                .any(|earlier| earlier.id == limit.id)
            {
                continue;
            }
            let key = LEDGER
                .hasher
                .hash_one((limit.id, self.origin.client.map(client_of)));
            // Each worker's turn has its own idea of the time, and they share the table.
            entry(LEDGER.allowances, key, limit.rate, LEDGER.began.elapsed()).map_err(|wait| {
                let seconds = wait.as_micros().div_ceil(1_000_000).to_string();
                Response::refusal(TOO_OFTEN).with_field("Retry-After", seconds.as_bytes())
            })?;
        }
        Ok(())
    }
}
