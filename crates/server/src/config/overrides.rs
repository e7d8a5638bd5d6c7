//! A route with `when` and no answer of its own. It takes no request away from another route, and
//! only changes settings for the requests that meet its condition.

use std::sync::Arc;
use std::time::Duration;

use highwater_admission::queue::Priority;

use super::{Condition, Header};

/// A request notes those that it meets in a `u64`.
pub const MAX_OVERRIDES: usize = 64;

#[derive(Clone, Debug)]
pub struct Override {
    pub condition: Arc<Condition>,
    /// A hash of the condition, which stays the same across a reload.
    pub id: u64,
    pub priority: Option<Priority>,
    pub max_body_bytes: Option<u64>,
    pub cache: Option<bool>,
    pub cache_lifetime: Option<Duration>,
    pub headers: Vec<Header>,
}

impl Override {
    pub fn is_empty(&self) -> bool {
        self.priority.is_none()
            && self.max_body_bytes.is_none()
            && !self.concerns_cache()
            && self.headers.is_empty()
    }

    pub fn concerns_cache(&self) -> bool {
        self.cache.is_some() || self.cache_lifetime.is_some()
    }
}
