//! Why an attempt on a back end gave no response, whose fault that is, and whether to try again.

use std::fmt;
use std::io;

use highwater_http::{Refusal, Status};
use rustix::io::Errno;

pub struct Failure {
    /// What the client is told. It names no address.
    pub refusal: Refusal,
    pub kind: FailureKind,
    pub cause: Option<io::Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The request was never sent, so another back end may have it.
    Unreachable,
    /// A pooled connection had just been closed. The request may be repeated only if that is safe.
    Stale { may_retry: bool },
    /// This server lacked descriptors, memory or ports, so the request was never sent.
    Local,
    /// The back end may have acted on the request.
    Backend,
    /// The client's request was faulty or truncated.
    Client,
}

impl Failure {
    pub const SILENT: Refusal = Refusal::new(
        Status::GATEWAY_TIMEOUT,
        "the back end was silent for longer than the response timeout",
    );
    pub const NO_ANSWER: Refusal = Refusal::new(
        Status::BAD_GATEWAY,
        "the back end closed the connection without a response",
    );
    pub const CUT_SHORT: Refusal = Refusal::new(
        Status::BAD_GATEWAY,
        "the back end's response ended before it was complete",
    );

    pub fn new(refusal: Refusal, kind: FailureKind) -> Self {
        Self {
            refusal,
            kind,
            cause: None,
        }
    }

    /// The back end broke its protocol, as `refusal` says.
    pub fn bad_response(refusal: Refusal) -> Self {
        Self::new(
            Refusal::new(Status::BAD_GATEWAY, refusal.reason),
            FailureKind::Backend,
        )
    }

    /// A request that could not be sent. A shortage on this machine is no fault of the back end.
    pub fn unsent(refusal: Refusal, kind: FailureKind, error: io::Error) -> Self {
        const SHORTAGE: Refusal = Refusal::new(
            Status::SERVICE_UNAVAILABLE,
            "the server lacks the resources to reach the back end",
        );
        match is_shortage(&error) {
            true => Self::new(SHORTAGE, FailureKind::Local),
            false => Self::new(refusal, kind),
        }
        .because(Some(error))
    }

    pub fn because(self, cause: Option<io::Error>) -> Self {
        Self { cause, ..self }
    }
}

/// Whether this machine has run out of descriptors, memory, processes or local ports.
pub fn is_shortage(error: &io::Error) -> bool {
    use Errno as E;
    let shortages = [
        E::MFILE,
        E::NFILE,
        E::NOMEM,
        E::NOBUFS,
        E::ADDRNOTAVAIL,
        E::AGAIN,
    ];
    E::from_io_error(error).is_some_and(|errno| shortages.contains(&errno))
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.refusal.reason)?;
        self.cause
            .iter()
            .try_for_each(|cause| write!(f, ": {cause}"))
    }
}
