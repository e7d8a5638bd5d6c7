//! What a proxy says of its client: the PROXY header, and forwarded fields.

use std::net::{IpAddr, SocketAddr};

use highwater_http::forwarded::{self, Field, ForwardedClient};
use highwater_http::proxy_protocol::{Header, parse};
use proptest::prelude::*;

use crate::{damaged, seeded, with_request};

fn binary(command: u8, family: u8, body: &[u8]) -> Vec<u8> {
    let len = (body.len() as u16).to_be_bytes();
    [&b"\r\n\r\n\0\r\nQUIT\n"[..], &[command, family], &len, body].concat()
}

/// A valid header of either version, and the client that it names.
fn header() -> impl Strategy<Value = (Vec<u8>, SocketAddr)> {
    let extra = prop::option::of(prop::collection::vec(any::<u8>(), 0..20));
    (any::<IpAddr>(), any::<u16>(), extra).prop_map(|(address, port, extra)| {
        let (name, family, octets) = match address {
            IpAddr::V4(address) => ("TCP4", 0x11, address.octets().to_vec()),
            IpAddr::V6(address) => ("TCP6", 0x21, address.octets().to_vec()),
        };
        let server = if address.is_ipv4() { "1.1.1.1" } else { "::1" };
        let bytes = match extra {
            None => format!("PROXY {name} {address} {server} {port} 443\r\n").into_bytes(),
            Some(extra) => {
                let (server, port) = (vec![1; octets.len()], port.to_be_bytes().to_vec());
                let body = [octets, server, port, vec![1, 187], extra].concat();
                binary(0x21, family, &body)
            }
        };
        (bytes, SocketAddr::new(address, port))
    })
}

#[test]
fn a_header_may_name_no_client() {
    for input in [
        b"PROXY UNKNOWN\r\n".to_vec(),
        b"PROXY UNKNOWN ::1 ::2 1 2\r\n".to_vec(),
        binary(0x20, 0x00, b""),
        binary(0x20, 0x11, &[7; 12]),
        binary(0x21, 0x00, b"abc"),
        binary(0x21, 0x31, &[0; 216]),
        binary(0x21, 0x32, &[0; 216]),
    ] {
        let (client, len) = (None, input.len());
        assert_eq!(parse(&input), Ok(Some(Header { client, len })));
    }
}

#[test]
fn a_client_that_came_by_datagrams_is_named_like_any_other() {
    for (family, len, client) in [(0x12, 12, "0.0.0.0:0"), (0x22, 36, "[::]:0")] {
        let header = parse(&binary(0x21, family, &vec![0; len]));
        assert_eq!(header.unwrap().unwrap().client, client.parse().ok());
    }
}

#[test]
fn a_bad_header_is_refused() {
    for input in [
        b"G".to_vec(),
        b"\x16\x03\x01".to_vec(),
        b"PROXY\r\n".to_vec(),
        b"PROXY TCP4 1.1.1.1 2.2.2.2 1 2\n".to_vec(),
        b"PROXY TCP4 1.1.1.1 2.2.2.2 1\r\n".to_vec(),
        b"PROXY TCP4 1.1.1.1 2.2.2.2 1 2 3\r\n".to_vec(),
        b"PROXY TCP4 1.1.1.1 2.2.2.2 65536 2\r\n".to_vec(),
        b"PROXY TCP4 1.1.1.1 2.2.2.2 +1 2\r\n".to_vec(),
        b"PROXY TCP4 1.1.1.1 2.2.2.2 010 2\r\n".to_vec(),
        b"PROXY TCP4 ::1 ::2 1 2\r\n".to_vec(),
        b"PROXY TCP6 ::1 2.2.2.2 1 2\r\n".to_vec(),
        b"PROXY UDP4 1.1.1.1 2.2.2.2 1 2\r\n".to_vec(),
        format!("PROXY UNKNOWN {:93}", "").into_bytes(),
        binary(0x11, 0x11, &[0; 12]),
        binary(0x22, 0x11, &[0; 12]),
        binary(0x21, 0x13, &[0; 12]),
        binary(0x21, 0x41, &[0; 12]),
        binary(0x21, 0x11, &[0; 11]),
        binary(0x21, 0x21, &[0; 35]),
    ] {
        assert!(parse(&input).is_err(), "{}", input.escape_ascii());
    }
}

fn word(field: Field, fields: &str) -> ForwardedClient {
    let is_trusted = |address: IpAddr| address.to_string().starts_with("10.");
    with_request("GET", fields, |request| {
        forwarded::read(&request.fields, field, is_trusted)
    })
}

#[test]
fn the_client_is_the_last_address_that_is_not_trusted() {
    use Field::{Forwarded, XForwardedFor};
    #[rustfmt::skip]
    let cases = [
        (XForwardedFor, "", "", None),
        (XForwardedFor, "Forwarded: for=1.1.1.1;proto=https", "", None),
        (XForwardedFor, "X-Forwarded-For: 1.1.1.1, 2.2.2.2,10.0.0.1", "2.2.2.2", None),
        (XForwardedFor, "X-Forwarded-For: 1.1.1.1\nx-forwarded-for: 10.0.0.1,", "1.1.1.1", None),
        (XForwardedFor, "X-Forwarded-For: 10.0.0.2, 10.0.0.1", "10.0.0.2", None),
        (XForwardedFor, "X-Forwarded-For: 1.1.1.1, unknown, 10.0.0.1", "10.0.0.1", None),
        (XForwardedFor, "X-Forwarded-For: 1.1.1.1:80, ::ffff:10.0.0.1", "1.1.1.1", None),
        (XForwardedFor, "X-Forwarded-For: 2001:db8::1\nX-Forwarded-Proto: HTTPS", "2001:db8::1", Some(true)),
        (XForwardedFor, "X-Forwarded-Proto: https, http", "", Some(false)),
        (Forwarded, "X-Forwarded-For: 1.1.1.1\nX-Forwarded-Proto: https", "", None),
        (Forwarded, "Forwarded: For=\"[2001:db8::1]:4711\";proto=https", "2001:db8::1", Some(true)),
        (Forwarded, "Forwarded: for=\"[::1]\";proto=https, for=10.0.0.1;proto=http", "::1", Some(true)),
        (Forwarded, "Forwarded: for=1.1.1.1;proto=https, for=2.2.2.2", "2.2.2.2", None),
        (Forwarded, "Forwarded: for=2.2.2.2;host=\"a\\\",for=1.1.1.1;b=\"", "2.2.2.2", None),
        (Forwarded, "Forwarded: for=1.1.1.1, for=_hidden", "", None),
        (Forwarded, "Forwarded: for=\"1.1.1.1:_a\", for=\"10.0.0.1:_b\"", "1.1.1.1", None),
        (Forwarded, "Forwarded: for=\"[::2]:_a\"", "::2", None),
    ];
    for (field, fields, client, is_secure) in cases {
        let client = client.parse().ok();
        assert_eq!(
            word(field, fields),
            ForwardedClient { client, is_secure },
            "{fields}"
        );
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_header_is_read_whole_and_no_further((bytes, client) in header(), rest: Vec<u8>) {
        let (client, len) = (Some(client), bytes.len());
        prop_assert!((0..len).all(|cut| parse(&bytes[..cut]) == Ok(None)));
        prop_assert_eq!(parse(&[bytes, rest].concat()), Ok(Some(Header { client, len })));
    }

    #[test]
    fn the_first_verdict_on_a_damaged_header_stands(
        bytes in damaged(header().prop_map(|(bytes, _)| bytes)),
    ) {
        let verdicts = (0..=bytes.len()).map(|cut| parse(&bytes[..cut]));
        let whole = parse(&bytes);
        prop_assert!(verdicts.skip_while(|verdict| *verdict == Ok(None)).all(|one| one == whole));
    }

    #[test]
    fn nothing_that_the_client_wrote_changes_who_it_is(forged in "[for=;,\"\\\\ 1.]{0,24}") {
        for (field, fields) in [
            (Field::XForwardedFor, format!("X-Forwarded-For: {forged}, 2.2.2.2, 10.0.0.1")),
            (Field::Forwarded, format!("Forwarded: {forged}, for=\"2.2.2.2\", for=10.0.0.1")),
        ] {
            prop_assert_eq!(word(field, &fields).client, "2.2.2.2".parse().ok());
        }
    }
}
