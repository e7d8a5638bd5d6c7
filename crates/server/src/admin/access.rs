//! Who may read, and who may tune.
//!
//! A web page in a local browser can reach loopback, so a local peer is not enough. A cross-origin
//! request is recognised by `Origin`, which a script cannot remove, and DNS rebinding by the name
//! in `Host`.

use std::net::{IpAddr, Ipv6Addr};

use highwater_http::{Refusal, RequestHead, Status};

const FOREIGN_NAME: Refusal = Refusal::new(
    Status::FORBIDDEN,
    "name the admin interface by its IP address or as localhost",
);
const FROM_BROWSER: Refusal = Refusal::new(
    Status::FORBIDDEN,
    "a web page cannot change settings or purge",
);
const FROM_REMOTE: Refusal = Refusal::new(
    Status::FORBIDDEN,
    "settings can be changed, and the cache purged, only from the server's own machine",
);

/// How a request reached us.
#[derive(Clone, Copy, Debug)]
pub enum Caller {
    /// The socket file's permissions have already decided.
    Unix,
    Tcp {
        is_local: bool,
        /// With `--admin-open`, where monitoring comes under any name.
        any_name_reads: bool,
    },
}

impl Caller {
    pub fn tcp(peer: IpAddr, ours: Option<IpAddr>, is_open: bool) -> Self {
        Self::Tcp {
            is_local: peer.to_canonical().is_loopback() || Some(peer) == ours,
            any_name_reads: is_open,
        }
    }

    pub fn may_read(self, request: &RequestHead<'_>) -> Result<(), Refusal> {
        match self {
            Self::Tcp {
                any_name_reads: false,
                ..
            } if !is_literal_host(request.host) => Err(FOREIGN_NAME),
            _ => Ok(()),
        }
    }

    pub fn may_tune(self, request: &RequestHead<'_>) -> Result<(), Refusal> {
        let has = |name| request.fields.named(name).next().is_some();
        match self {
            _ if has("origin") || has("sec-fetch-site") => Err(FROM_BROWSER),
            Self::Tcp {
                is_local: false, ..
            } => Err(FROM_REMOTE),
            Self::Tcp { .. } if !is_literal_host(request.host) => Err(FOREIGN_NAME),
            _ => Ok(()),
        }
    }
}

/// Whether the host is an IP address, `localhost` or empty, and so cannot be used for DNS
/// rebinding.
fn is_literal_host(host: &[u8]) -> bool {
    let host = String::from_utf8_lossy(host);
    if let Some((address, _)) = host.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        return address.parse::<Ipv6Addr>().is_ok();
    }
    let name = host.split_once(':').map_or(&*host, |(name, _)| name);
    name.is_empty() || name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
}

#[cfg(test)]
mod tests {
    use highwater_http::{HeadScanner, Limits};

    use super::*;

    #[test]
    fn an_open_interface_is_read_from_anywhere_and_tuned_from_its_own_machine() {
        let head = b"POST /settings HTTP/1.1\r\nHost: 192.0.2.1:9000\r\n\r\n";
        let index = &mut Default::default();
        let (request, _) = HeadScanner::default()
            .request(head, &Limits::default(), index)
            .unwrap()
            .unwrap();
        for (peer, ours, verdict) in [
            ("127.0.0.1", "127.0.0.1", Ok(())),
            ("::ffff:127.0.0.2", "::ffff:127.0.0.1", Ok(())),
            ("192.0.2.1", "192.0.2.1", Ok(())),
            ("192.0.2.2", "192.0.2.1", Err(FROM_REMOTE)),
            ("2001:db8::2", "2001:db8::1", Err(FROM_REMOTE)),
        ] {
            let caller = Caller::tcp(peer.parse().unwrap(), ours.parse().ok(), true);
            assert_eq!(caller.may_read(&request), Ok(()), "{peer}");
            assert_eq!(caller.may_tune(&request), verdict, "{peer}");
        }
    }
}
