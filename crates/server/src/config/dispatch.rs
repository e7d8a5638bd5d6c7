//! How events are learnt of, and how work is ordered.

use std::num::NonZeroUsize;

use highwater_io::DriverKind;

#[derive(Clone, Copy, Debug)]
pub struct Dispatch {
    /// `None` takes io_uring where it is allowed, and epoll elsewhere.
    pub driver: Option<DriverKind>,
    pub workers: NonZeroUsize,
    pub accept_limit: AcceptLimit,
}

/// How many connections a listener may give in one turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AcceptLimit {
    AtMost(NonZeroUsize),
    /// Accept until the queue is found empty.
    Unlimited,
}
