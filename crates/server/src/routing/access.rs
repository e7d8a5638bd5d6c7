//! Checks a request against its guards: addresses first, then rate limits, then the password
//! and the authentication service, which cost most.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_admission::{Rate, RateLimiter, client_of};
use highwater_http::{Refusal, RequestHead, Status};
use highwater_io::fork;

use super::condition::{Readings, Subject};
use super::password::Verified;
use super::{Matched, NO_ROUTE, path_confusion};
use crate::config::{Auth, ForwardAuth, Guards, RateLimit, Route};
use crate::message::{ClientInfo, Response};

/// 4 MiB, of which only the pages that clients touch take memory.
const RATE_TABLE_WORDS: usize = 1 << 19;

const DENIED: Refusal = Refusal::new(Status::FORBIDDEN, "this address may not use this path");
const TOO_OFTEN: Refusal = Refusal::new(
    Status::TOO_MANY_REQUESTS,
    "this address is over the rate limit",
);

/// The tables behind the guards. They are in shared memory, so forked workers use the same ones.
pub struct AccessControl {
    pub verified: Verified,
    rates: RateLimiter<'static>,
    hasher: RandomState,
    began: Instant,
}

/// How a request that no guard has refused may go on.
pub enum Access {
    /// It needs no password.
    Open,
    /// Its password has been verified before.
    Authenticated,
    Pending(Box<Checks>),
}

/// What has to be waited for before a request may go on.
pub struct Checks {
    pub has_password: bool,
    /// Those for which its password has yet to be verified.
    pub passwords: Vec<Arc<Auth>>,
    pub services: Vec<Arc<ForwardAuth>>,
}

/// [`RateLimiter::look`] or [`RateLimiter::charge`].
type RateCheck = fn(RateLimiter<'static>, u64, Rate, Duration) -> Result<(), Duration>;

impl Default for AccessControl {
    fn default() -> Self {
        Self {
            verified: Verified::default(),
            rates: RateLimiter::new(fork::shared_atomics(RATE_TABLE_WORDS)),
            hasher: RandomState::new(),
            began: Instant::now(),
        }
    }
}

impl AccessControl {
    /// Charges the request to its rate limits, unless it is refused. `redirected_by` is the route
    /// whose application has sent the request here, and `space` is scratch.
    pub fn check(
        &self,
        request: &RequestHead<'_>,
        client_info: ClientInfo,
        matched: &Matched<'_>,
        redirected_by: Option<&Route>,
        space: &mut Vec<u8>,
    ) -> Result<Access, Response> {
        let subject = Subject {
            request,
            client: client_info.client,
            matched,
        };
        let own = matched.route.guards.as_deref();
        let mut others = path_confusion::other_guards(subject, space).map_err(Response::refusal)?;
        if matched.site.routes.has_conditions() {
            let added = conditional_guards(
                subject,
                own.into_iter().chain(others.iter().copied()),
                space,
            );
            others.extend(added);
        }
        let all = own.into_iter().chain(others.iter().copied());
        if redirected_by.is_none() && all.clone().any(|guards| guards.is_internal) {
            return Err(Response::refusal(NO_ROUTE));
        }
        if !all.clone().all(|guards| guards.admits(client_info.client)) {
            return Err(Response::refusal(DENIED));
        }
        let passed = redirected_by.and_then(|route| route.guards.as_deref());
        let limits = all.clone().filter_map(|guards| guards.rate_limit);
        let limits = limits.filter(|&limit| passed.is_none_or(|it| it.rate_limit != Some(limit)));
        self.check_rates(limits.clone(), client_info.client, RateLimiter::look)?;
        let (mut has_auth, mut unverified) = (false, Vec::new());
        for auth in all.clone().filter_map(|guards| guards.auth.as_ref()) {
            has_auth = true;
            if !self.verified.knows(auth, request, space)? && !unverified.contains(auth) {
                unverified.push(Arc::clone(auth));
            }
        }
        self.check_rates(limits, client_info.client, RateLimiter::charge)?;
        let mut services = Vec::new();
        for auth in all.filter_map(|guards| guards.forward_auth.as_ref()) {
            let is_passed = passed.is_some_and(|it| it.forward_auth.as_ref() == Some(auth));
            if !is_passed && !services.contains(auth) {
                services.push(Arc::clone(auth));
            }
        }
        Ok(
            match (has_auth, unverified.is_empty() && services.is_empty()) {
                (false, true) => Access::Open,
                (true, true) => Access::Authenticated,
                (_, false) => Access::Pending(Box::new(Checks {
                    has_password: has_auth,
                    passwords: unverified,
                    services,
                })),
            },
        )
    }

    fn check_rates(
        &self,
        limits: impl Iterator<Item = RateLimit> + Clone,
        client: Option<IpAddr>,
        check: RateCheck,
    ) -> Result<(), Response> {
        for (index, limit) in limits.clone().enumerate() {
            // Several routes can share one limit, which counts the request once.
            if limits.clone().take(index).any(|it| it.id == limit.id) {
                continue;
            }
            let key = self.hasher.hash_one((limit.id, client.map(client_of)));
            // The loop's cached clock differs between workers, and they share the table.
            check(self.rates, key, limit.rate, self.began.elapsed()).map_err(|wait| {
                let seconds = wait.as_micros().div_ceil(1_000_000).to_string();
                Response::refusal(TOO_OFTEN).with_field("Retry-After", seconds.as_bytes())
            })?;
        }
        Ok(())
    }
}

/// What conditions add to these guards for this request, as it was written or as it was rewritten.
fn conditional_guards<'a>(
    subject: Subject<'_>,
    guards: impl Iterator<Item = &'a Guards>,
    space: &mut Vec<u8>,
) -> Vec<&'a Guards> {
    let Subject {
        request, matched, ..
    } = subject;
    let is_rewritten = (matched.raw_path, matched.query) != (request.path, request.query);
    let asked = Matched {
        path: matched.asked_path,
        raw_path: request.path,
        query: request.query,
        ..*matched
    };
    let asked = is_rewritten.then_some(Subject {
        matched: &asked,
        ..subject
    });
    let applying = guards
        .flat_map(|guards| &guards.conditional)
        .filter(|added| {
            let mut subjects = std::iter::once(subject).chain(asked);
            subjects.any(|subject| subject.meets(&added.condition, Readings::Any, space))
        });
    applying.map(|added| &added.guards).collect()
}
