//! Parsers for the values of flags and keys. Each error says what form is wanted.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use bytesize::ByteSize;

use crate::config::{Address, Listen, ListenerOptions};

/// Longer than any useful timeout, and far from overflowing a clock.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

const MIN_TARGET_DELAY: Duration = Duration::from_millis(1);
pub const MAX_TARGET_DELAY: Duration = Duration::from_secs(60);

/// The addresses that one `--listen` stands for.
#[derive(Clone, Debug)]
pub struct ListenOn(pub Vec<Listen>);

pub fn listen(text: &str) -> Result<ListenOn, String> {
    let required = |address| Listen {
        address,
        optional: false,
        options: ListenerOptions::default(),
    };
    if let Some(path) = text.strip_prefix("unix:").filter(|path| !path.is_empty()) {
        return Ok(ListenOn(vec![required(Address::Unix(path.into()))]));
    }
    if let Ok(address) = text.parse() {
        return Ok(ListenOn(vec![required(Address::Tcp(address))]));
    }
    let (host, port) = text.rsplit_once(':').unwrap_or(("localhost", text));
    let (v4, v6, port) = match (host, port.parse()) {
        ("localhost", Ok(port)) => (Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST, port),
        ("", Ok(port)) => (Ipv4Addr::UNSPECIFIED, Ipv6Addr::UNSPECIFIED, port),
        _ => {
            return Err(
                "give IP:PORT, [IPv6]:PORT, PORT for loopback, :PORT for every interface, \
                        or unix:PATH; a port is at most 65535"
                    .into(),
            );
        }
    };
    Ok(ListenOn(vec![
        required(Address::Tcp(SocketAddr::from((v4, port)))),
        Listen {
            address: Address::Tcp(SocketAddr::from((v6, port))),
            optional: true,
            options: ListenerOptions::default(),
        },
    ]))
}

/// As [`listen`], except that a bare port is IPv4 alone. It also takes the URL that the server
/// prints at start.
pub fn admin_address(text: &str) -> Result<Address, String> {
    let url = text.strip_prefix("http://");
    let text = url.map_or(text, |rest| rest.trim_end_matches('/'));
    Ok(listen(text)?.0.swap_remove(0).address)
}

/// A time such as `250ms` or `1H 30Min`. Letter case makes no difference, so `2M` is two minutes.
pub fn time(text: &str) -> Option<Duration> {
    humantime::parse_duration(&text.to_lowercase()).ok()
}

/// Refuses a bare `M` in a time that could well be months, which is what nginx reads it as.
pub fn unambiguous(text: &str) -> Result<&str, &'static str> {
    match text.split(|c: char| !c.is_alphabetic()).any(|it| it == "M") {
        true => Err("`M` could mean minutes or months: write `m` or `months`"),
        false => Ok(text),
    }
}

pub fn target_delay(text: &str) -> Result<Duration, &'static str> {
    time(text)
        .filter(|delay| (MIN_TARGET_DELAY..=MAX_TARGET_DELAY).contains(delay))
        .ok_or("give a time from 1ms to 60s, with its unit")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    time(text)
        .filter(|duration| !duration.is_zero() && *duration <= MAX_TIMEOUT)
        .ok_or("give a time above zero and up to a year, with its unit: 250ms, 10s, 2m")
}

/// A size for which 0 means no limit, as in nginx.
pub fn size_limit(text: &str) -> Result<u64, String> {
    size(text).map(|bytes| if bytes == 0 { u64::MAX } else { bytes })
}

/// A bare `k`, `m` or `g` is a power of 1024, as in nginx and PHP.
pub fn size(text: &str) -> Result<u64, String> {
    let is_bare = text.ends_with(['k', 'K', 'm', 'M', 'g', 'G']);
    let size: ByteSize = format!("{text}{}", if is_bare { "iB" } else { "" })
        .parse()
        .map_err(|_| "give a size such as 512B, 64KiB or 1GiB")?;
    Ok(size.as_u64())
}

/// A size for something that is held whole in memory.
pub fn buffer_size(text: &str) -> Result<usize, String> {
    match size(text)? {
        bytes @ 1..=0x400_0000 => Ok(bytes as usize),
        _ => Err("give a size from 1B to 64MiB".into()),
    }
}
