//! Whether a back end is worth choosing, from how requests and checks have fared.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::lock;

/// This many failures in a row eject a back end,
pub const FAILURES: u32 = 3;
/// for a time that doubles with each failed trial, between these.
const FIRST_EJECTION: Duration = Duration::from_secs(1);
const LONGEST_EJECTION: Duration = Duration::from_secs(16);

#[derive(Default)]
pub struct Health {
    /// Clear while all is well, which then costs no lock.
    is_doubted: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    failures: u32,
    /// When it gets its next trial, and how long it has to wait for that.
    ejected: Option<(Instant, Duration)>,
    /// Routes may check one back end in different ways, and it is down while any check fails. Only
    /// that check's passing undoes this, and it lapses if the check is no longer made.
    failed_until: HashMap<CheckId, Instant>,
    next_checks: HashMap<CheckId, Instant>,
}

/// Equal for checks that ask the same.
pub type CheckId = u64;

impl Health {
    pub fn is_up(&self) -> bool {
        !self.is_doubted.load(Relaxed) || lock(&self.state).is_up(highwater_io::now())
    }

    /// Whether an ejected back end is due for one request, which the caller then sends.
    pub fn claim_trial(&self, now: Instant) -> bool {
        let mut state = lock(&self.state);
        let Some((_, wait)) = state.ejected.filter(|(due, _)| now >= *due) else {
            return false;
        };
        let wait = LONGEST_EJECTION.min(wait * 2);
        state.ejected = Some((now + wait, wait));
        !state.has_failed_check(now)
    }

    /// Whether a check is due, which the caller then makes for all workers.
    pub fn claim_check(&self, now: Instant, check: CheckId, interval: Duration) -> bool {
        let mut state = lock(&self.state);
        let due = state.next_checks.entry(check).or_insert(now);
        let is_due = now >= *due;
        if is_due {
            *due = now + interval;
        }
        is_due
    }

    /// Each of these returns whether it is now up, if that has changed.
    #[inline]
    pub fn on_answer(&self, now: Instant) -> Option<bool> {
        self.is_doubted
            .load(Relaxed)
            .then(|| self.change(now, |state| (state.failures, state.ejected) = (0, None)))?
    }

    pub fn on_failure(&self, now: Instant) -> Option<bool> {
        self.change(now, |state| {
            state.failures = state.failures.saturating_add(1);
            if state.failures >= FAILURES {
                state
                    .ejected
                    .get_or_insert((now + FIRST_EJECTION, FIRST_EJECTION));
            }
        })
    }

    pub fn on_check(
        &self,
        now: Instant,
        check: CheckId,
        has_passed: bool,
        holds_for: Duration,
    ) -> Option<bool> {
        self.change(now, |state| {
            state
                .failed_until
                .retain(|&other, until| other != check && now < *until);
            if has_passed {
                (state.failures, state.ejected) = (0, None);
            } else {
                state.failed_until.insert(check, now + holds_for);
            }
        })
    }

    fn change(&self, now: Instant, change: impl FnOnce(&mut State)) -> Option<bool> {
        let mut state = lock(&self.state);
        let was_up = state.is_up(now);
        change(&mut state);
        let is_up = state.is_up(now);
        self.is_doubted.store(state.failures > 0 || !is_up, Relaxed);
        (is_up != was_up).then_some(is_up)
    }
}

impl State {
    fn is_up(&self, now: Instant) -> bool {
        self.ejected.is_none() && !self.has_failed_check(now)
    }

    fn has_failed_check(&self, now: Instant) -> bool {
        self.failed_until.values().any(|&until| now < until)
    }
}
