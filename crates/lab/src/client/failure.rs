//! Why a request got no reply, and whose fault that was.

use std::borrow::Cow;
use std::{fmt, io};

use rustix::io::Errno;

use crate::results::{Limit, Outcome};

/// Cheap to make and compare, since an overloaded server causes thousands a second.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub outcome: Outcome,
    /// The system's error, if there was one.
    pub errno: Option<Errno>,
    reason: Cow<'static, str>,
}

impl Failure {
    pub const CLOSED: Self = Self::new(
        Outcome::Reset,
        "the server closed the connection before it had replied in full",
    );

    const UNTRUSTED: Self = Self::new(
        Outcome::TlsFailed,
        "TLS: invalid peer certificate: no trusted authority signed it \
         (trust it with --ca FILE, or accept any with -k)",
    );

    pub const fn new(outcome: Outcome, reason: &'static str) -> Self {
        Self {
            outcome,
            errno: None,
            reason: Cow::Borrowed(reason),
        }
    }

    /// What the generator ran out of, if the fault was its own.
    pub fn limit(&self) -> Option<Limit> {
        match self.errno? {
            Errno::MFILE | Errno::NFILE => Some(Limit::Descriptors),
            Errno::ADDRNOTAVAIL | Errno::ADDRINUSE => Some(Limit::Ports),
            Errno::NOMEM | Errno::NOBUFS => Some(Limit::Memory),
            _ => None,
        }
    }

    pub fn described(outcome: Outcome, reason: impl fmt::Display) -> Self {
        Self {
            outcome,
            errno: None,
            reason: reason.to_string().into(),
        }
    }

    pub(super) fn connecting(error: io::Error) -> Self {
        let errno = Errno::from_io_error(&error);
        let mut failure = Self {
            errno,
            ..Self::new(Outcome::Refused, "cannot connect")
        };
        match errno {
            Some(Errno::CONNRESET | Errno::PIPE) => failure.outcome = Outcome::Reset,
            Some(Errno::TIMEDOUT) => failure.outcome = Outcome::TimedOut,
            _ if failure.limit().is_some() => failure.outcome = Outcome::NotSent,
            _ => {}
        }
        failure
    }

    pub(super) fn transferring(error: &io::Error) -> Self {
        match Errno::from_io_error(error) {
            None if error.kind() == io::ErrorKind::InvalidData => {
                // The TLS library gives these two only by their names in its code.
                let reason = error.to_string();
                let untrusted = ["UnknownIssuer", "CaUsedAsEndEntity"];
                if untrusted.iter().any(|name| reason.contains(name)) {
                    return Self::UNTRUSTED;
                }
                Self::described(Outcome::TlsFailed, format_args!("TLS: {reason}"))
            }
            None => Self::CLOSED,
            errno => Self {
                errno,
                ..Self::new(Outcome::Reset, "the connection broke")
            },
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.outcome == Outcome::Malformed {
            f.write_str("a malformed reply: ")?;
        }
        f.write_str(&self.reason)?;
        self.errno.map_or(Ok(()), |errno| write!(f, ": {errno}"))
    }
}
