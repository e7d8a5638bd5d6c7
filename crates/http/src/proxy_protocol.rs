//! The header with which a load balancer says whose connection it relays: HAProxy's PROXY
//! protocol, versions 1 (text) and 2 (binary).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::syntax::decimal;

const TEXT_SIGNATURE: &[u8] = b"PROXY ";
const BINARY_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// With its CRLF.
const MAX_LINE_BYTES: usize = 107;
const BINARY_START: usize = BINARY_SIGNATURE.len() + 4;
/// [`parse`] never asks for more once it has been given this much.
pub const MAX_HEADER_BYTES: usize = BINARY_START + u16::MAX as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// `None` for the balancer's own connection, such as a health check, or a client without an IP.
    pub client: Option<SocketAddr>,
    pub len: usize,
}

/// The header at the start of `input`, `None` if more is needed, or what is wrong with it.
pub fn parse(input: &[u8]) -> Result<Option<Header>, &'static str> {
    let may_be = |signature: &[u8]| input.iter().zip(signature).all(|(one, other)| one == other);
    if may_be(TEXT_SIGNATURE) {
        text(input)
    } else if may_be(BINARY_SIGNATURE) {
        binary(input)
    } else {
        Err("it does not begin with a PROXY header")
    }
}

fn text(input: &[u8]) -> Result<Option<Header>, &'static str> {
    let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(MAX_LINE_BYTES)]) else {
        return match input.len() {
            ..MAX_LINE_BYTES => Ok(None),
            _ => Err("its PROXY line is too long"),
        };
    };
    let line = input[..end].strip_suffix(b"\r");
    let line = line.and_then(|line| line.strip_prefix(TEXT_SIGNATURE));
    let client = line.and_then(client_of_line);
    Ok(Some(Header {
        client: client.ok_or("its PROXY line is malformed")?,
        len: end + 1,
    }))
}

fn client_of_line(line: &[u8]) -> Option<Option<SocketAddr>> {
    let mut words = line.split(|&byte| byte == b' ');
    let is_ipv4 = match words.next()? {
        b"TCP4" => true,
        b"TCP6" => false,
        b"UNKNOWN" => return Some(None),
        _ => return None,
    };
    let mut address = || {
        let address: IpAddr = str::from_utf8(words.next()?).ok()?.parse().ok()?;
        (address.is_ipv4() == is_ipv4).then_some(address)
    };
    let (client, _server) = (address()?, address()?);
    let mut port = || match words.next()? {
        // A leading zero is refused, since some parsers would read the port as octal.
        [b'0', _, ..] => None,
        digits => u16::try_from(decimal(digits)?).ok(),
    };
    let (client_port, _server_port) = (port()?, port()?);
    let client = SocketAddr::new(client, client_port);
    words.next().is_none().then_some(Some(client))
}

/// Whatever follows the addresses, such as a cloud's endpoint id, is skipped.
fn binary(input: &[u8]) -> Result<Option<Header>, &'static str> {
    let Some((&[.., command, family, high, low], rest)) = input.split_first_chunk::<BINARY_START>()
    else {
        return Ok(None);
    };
    let address_bytes = match (command, family) {
        // LOCAL, or a PROXY whose family is unspecified or Unix.
        (0x20, _) | (0x21, 0x00 | 0x31 | 0x32) => None,
        // The client may have reached the balancer by datagrams, as with QUIC.
        (0x21, 0x11 | 0x12) => Some(4),
        (0x21, 0x21 | 0x22) => Some(16),
        (0x21, _) => return Err("its PROXY header has an unknown family or transport"),
        _ => return Err("its PROXY header has an unknown version or command"),
    };
    let len = usize::from(u16::from_be_bytes([high, low]));
    if address_bytes.is_some_and(|size| len < 2 * size + 4) {
        return Err("its PROXY header is too short for its addresses");
    }
    let Some(body) = rest.get(..len) else {
        return Ok(None);
    };
    let client = address_bytes.and_then(|size| {
        let address = match size {
            4 => IpAddr::from(Ipv4Addr::from(*body.first_chunk::<4>()?)),
            _ => IpAddr::from(Ipv6Addr::from(*body.first_chunk::<16>()?)),
        };
        let port = u16::from_be_bytes(*body[2 * size..].first_chunk()?);
        Some(SocketAddr::new(address, port))
    });
    Ok(Some(Header {
        client,
        len: BINARY_START + len,
    }))
}
