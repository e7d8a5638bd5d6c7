//! What passes once the handshake is done.

use std::io::{ErrorKind, Read, Write};

use rustls::crypto::aws_lc_rs::cipher_suite::*;
use rustls::crypto::cipher::{InboundOpaqueMessage, OutboundPlainMessage};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{
    AlertDescription, ClientConfig, ClientConnection, ConnectionTrafficSecrets, ContentType,
    ProtocolVersion, RootCertStore, SupportedCipherSuite,
};

use crate::client::{DRIVERS, Pem, Secure, body, dial, flight, get, head};
use crate::harness::{Server, Site, UNBUFFERABLE, eventually, noise, request};

fn suites() -> [SupportedCipherSuite; 6] {
    [
        TLS13_AES_128_GCM_SHA256,
        TLS13_AES_256_GCM_SHA384,
        TLS13_CHACHA20_POLY1305_SHA256,
        TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
        TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
        TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
    ]
}

/// The alert with which the server ends the connection.
fn alert(stream: &mut Secure) -> AlertDescription {
    let error = stream.read_to_end(&mut Vec::new()).unwrap_err();
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::AlertReceived(alert)) => *alert,
        _ => panic!("{error}"),
    }
}

#[test]
fn every_cipher_carries_files_of_every_size_and_closes_cleanly() {
    let site = Site::new();
    let sizes = [0, 1, 15_000, 16_200, 16_384, 70_000, 131_072, 1_300_001];
    let files = sizes.map(|size| (format!("/{size}"), noise(size)));
    for (name, content) in &files {
        site.write(&name[1..], content);
    }
    let pem = Pem::new(&site, "localhost");
    for mode in DRIVERS {
        let server = pem.serve(mode, &site, "");
        for suite in suites() {
            let mut stream = pem.trust_with(&[suite]).connect(&server);
            for (name, content) in &files {
                assert!(get(&mut stream, name) == *content, "{suite:?} {name}");
            }
            // Pipelined, so that memory and file ranges share records.
            let requests = files.iter().map(|(name, _)| request("GET", name, ""));
            let last = request("GET", "/1300001", "Connection: close\nRange: bytes=7-");
            let requests = requests.collect::<String>() + &last;
            stream.write_all(requests.as_bytes()).unwrap();
            for (name, content) in &files {
                assert!(body(&mut stream) == *content, "{suite:?} {name}");
            }
            assert!(body(&mut stream) == files[7].1[7..]);
            assert_eq!(stream.read(&mut [0]).unwrap(), 0);
        }
    }
}

#[test]
fn records_may_be_cut_anywhere_and_may_be_as_long_as_is_allowed() {
    let site = Site::new();
    let pem = Pem::new(&site, "localhost");
    for mode in DRIVERS {
        let server = pem.serve(mode, &site, "");
        for (suite, step) in suites().into_iter().zip([3, 61, 997, 7, 4099, 20_011]) {
            let mut stream = pem.trust_with(&[suite]).connect(&server);
            for byte in flight(&mut stream.conn) {
                stream.sock.write_all(&[byte]).unwrap();
            }
            assert_eq!(get(&mut stream, "/hello.txt"), b"hello");
            let long = request("GET", "/hello.txt", &format!("X: {}", "x".repeat(40_000)));
            stream.conn.writer().write_all(long.as_bytes()).unwrap();
            for part in flight(&mut stream.conn).chunks(step) {
                stream.sock.write_all(part).unwrap();
            }
            assert_eq!(body(&mut stream), b"hello");
        }
    }
}

#[test]
fn keys_are_updated_on_request() {
    let site = Site::new();
    let pem = Pem::new(&site, "localhost");
    let server = pem.serve(DRIVERS[0], &site, "");
    let mut stream = pem.trust().connect(&server);
    for _ in 0..40 {
        assert_eq!(get(&mut stream, "/hello.txt"), b"hello");
        stream.conn.refresh_traffic_keys().unwrap();
    }
}

#[test]
fn a_record_with_any_bit_changed_is_never_answered() {
    let site = Site::new();
    let pem = Pem::new(&site, "localhost");
    let server = pem.serve(DRIVERS[0], &site, "");
    for suite in suites() {
        // The kind, the version, any explicit nonce, the text, and the tag.
        for place in [0, 2, 5, 12, 30, usize::MAX] {
            let mut stream = pem.trust_with(&[suite]).connect(&server);
            get(&mut stream, "/hello.txt");
            let request = request("GET", "/hello.txt", "");
            stream.conn.writer().write_all(request.as_bytes()).unwrap();
            let mut record = flight(&mut stream.conn);
            let place = place.min(record.len() - 1);
            record[place] ^= 1;
            stream.sock.write_all(&record).unwrap();
            let expected = match (place, suite.tls13()) {
                (0, Some(_)) => AlertDescription::UnexpectedMessage,
                _ => AlertDescription::BadRecordMac,
            };
            assert_eq!(alert(&mut stream), expected, "{suite:?} at {place}");
        }
    }
}

#[test]
fn a_header_that_no_record_has_gets_its_alert() {
    let site = Site::new();
    let pem = Pem::new(&site, "localhost");
    let server = pem.serve(DRIVERS[0], &site, "");
    for suite in suites() {
        for (header, expected) in [
            ([24, 3, 3, 0, 20], AlertDescription::UnexpectedMessage),
            ([23, 3, 3, 0x48, 1], AlertDescription::RecordOverflow),
        ] {
            let mut stream = pem.trust_with(&[suite]).connect(&server);
            get(&mut stream, "/hello.txt");
            stream.sock.write_all(&header).unwrap();
            assert_eq!(alert(&mut stream), expected, "{suite:?}");
        }
    }
}

/// The alert that a well sealed record of TLS 1.3 gets for its content.
fn alert_for(server: &Server, pem: &Pem, typ: ContentType, content: &[u8]) -> AlertDescription {
    let (suite, version) = (TLS13_AES_128_GCM_SHA256, ProtocolVersion::TLSv1_2);
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    provider.cipher_suites = vec![suite];
    let mut roots = RootCertStore::empty();
    let root = CertificateDer::from_pem_file(&pem.0).unwrap();
    roots.add(root).unwrap();
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.enable_secret_extraction = true;
    let session = ClientConnection::new(config.into(), "localhost".try_into().unwrap());
    let mut stream = Secure::new(session.unwrap(), dial(server.address()));
    get(&mut stream, "/hello.txt");

    let secrets = stream.conn.dangerous_extract_secrets().unwrap();
    let [(sent, key, iv), (received, their_key, their_iv)] =
        [secrets.tx, secrets.rx].map(|(sequence, secrets)| match secrets {
            ConnectionTrafficSecrets::Aes128Gcm { key, iv } => (sequence, key, iv),
            _ => panic!("another cipher was agreed"),
        });
    let cipher = suite.tls13().unwrap().aead_alg;
    let message = OutboundPlainMessage {
        typ,
        version,
        payload: content.into(),
    };
    let record = cipher.encrypter(key, iv).encrypt(message, sent).unwrap();
    stream.sock.write_all(&record.encode()).unwrap();

    let mut answer = Vec::new();
    stream.sock.read_to_end(&mut answer).unwrap();
    let sealed = InboundOpaqueMessage::new(ContentType::ApplicationData, version, &mut answer[5..]);
    let mut opener = cipher.decrypter(their_key, their_iv);
    let answer = opener.decrypt(sealed, received).unwrap();
    assert_eq!(answer.typ, ContentType::Alert);
    answer.payload[1].into()
}

#[test]
fn a_malformed_alert_or_key_update_gets_its_alert() {
    use AlertDescription::{DecodeError, IllegalParameter, UnexpectedMessage};
    use ContentType::{Alert, Handshake};
    let site = Site::new();
    let pem = Pem::new(&site, "localhost");
    let server = pem.serve(DRIVERS[0], &site, "");
    for (kind, content, expected) in [
        (Alert, &[][..], UnexpectedMessage),
        (Alert, &[1], DecodeError),
        (Alert, &[1, 0, 1, 0], DecodeError),
        (Handshake, &[], UnexpectedMessage),
        (Handshake, &[24, 0, 0, 2, 0, 0], DecodeError),
        (Handshake, &[24, 0, 0, 1, 2], IllegalParameter),
        (Handshake, &[24, 0, 0, 1, 0, 24], UnexpectedMessage),
        (Handshake, &[4, 0, 0, 1, 0], UnexpectedMessage),
    ] {
        let alert = alert_for(&server, &pem, kind, content);
        assert_eq!(alert, expected, "{kind:?} {content:?}");
    }
}

#[test]
fn nothing_is_sent_after_a_clients_fatal_alert() {
    let site = Site::new();
    let pem = Pem::new(&site, "localhost");
    let server = pem.serve(DRIVERS[0], &site, "");
    for suite in suites() {
        let mut stream = pem.trust_with(&[suite]).connect(&server);
        get(&mut stream, "/hello.txt");
        // The client's alert is its answer to a record that does not open.
        let damaged = [&[23, 3, 3, 0, 32][..], &[0; 32]].concat();
        stream.conn.read_tls(&mut &damaged[..]).unwrap();
        stream.conn.process_new_packets().unwrap_err();
        stream.conn.write_tls(&mut stream.sock).unwrap();
        assert_eq!(stream.sock.read(&mut [0; 64]).unwrap(), 0, "{suite:?}");
    }
}

#[test]
fn a_replayed_record_ends_the_connection() {
    let site = Site::new();
    let pem = Pem::new(&site, "localhost");
    let server = pem.serve(DRIVERS[0], &site, "");
    for suite in suites() {
        let mut stream = pem.trust_with(&[suite]).connect(&server);
        get(&mut stream, "/hello.txt");
        let request = request("GET", "/hello.txt", "");
        stream.conn.writer().write_all(request.as_bytes()).unwrap();
        let record = flight(&mut stream.conn);
        stream.sock.write_all(&record).unwrap();
        assert_eq!(body(&mut stream), b"hello");
        stream.sock.write_all(&record).unwrap();
        assert_eq!(alert(&mut stream), AlertDescription::BadRecordMac);
    }
}

#[test]
fn an_idle_connection_is_closed_cleanly_and_a_file_that_shrinks_is_not() {
    let site = Site::new();
    let (pem, file) = (
        Pem::new(&site, "localhost"),
        site.sparse("large", UNBUFFERABLE),
    );
    let server = pem.serve(DRIVERS[0], &site, "--idle-timeout 50ms");
    let mut stream = pem.trust().connect(&server);
    get(&mut stream, "/hello.txt");
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);

    let mut stream = pem.trust().connect(&server);
    let request = request("GET", "/large", "");
    stream.write_all(request.as_bytes()).unwrap();
    head(&mut stream);
    file.set_len(0).unwrap();
    let cut = stream.read_to_end(&mut Vec::new()).unwrap_err().kind();
    assert!([ErrorKind::UnexpectedEof, ErrorKind::ConnectionReset].contains(&cut));
}

#[test]
fn a_download_whose_file_is_rewritten_is_cut() {
    let site = Site::new();
    let (pem, file) = (Pem::new(&site, "localhost"), site.sparse("large", 12 << 20));
    let server = pem.serve(DRIVERS[0], &site, "");
    let mut stream = pem.trust().connect(&server);
    let request = request("GET", "/large", "Connection: close");
    stream.write_all(request.as_bytes()).unwrap();
    head(&mut stream);
    (&file).write_all(b"new").unwrap();
    stream.read_to_end(&mut Vec::new()).unwrap_err();
}

#[test]
fn a_reader_that_stalls_holds_one_piece_and_is_cut_in_time() {
    let site = Site::new();
    site.sparse("large", UNBUFFERABLE);
    let pem = Pem::new(&site, "localhost");
    for mode in DRIVERS {
        let flags = "--stall-timeout 1s --send-buffer 64KiB --disk-helpers 1";
        let server = pem.serve(mode, &site, flags);
        let stall = || {
            let mut stream = pem.trust().connect(&server);
            let request = request("GET", "/large", "");
            stream.write_all(request.as_bytes()).unwrap();
            head(&mut stream);
            stream
        };
        let _first = stall();
        let (descriptors, before) = (server.open_descriptors(), server.heap_bytes());
        let readers: Vec<_> = (0..20).map(|_| stall()).collect();
        let each = server.heap_bytes().saturating_sub(before) / readers.len() as u64;
        assert!(each < 256 << 10, "{each} bytes");
        eventually("all are cut", || server.open_descriptors() < descriptors);
    }
}

#[test]
fn an_idle_connection_holds_at_most_8_kib() {
    let site = Site::new();
    let pem = Pem::new(&site, "localhost");
    let (server, trust) = (pem.serve(DRIVERS[0], &site, ""), pem.trust());
    let open = |_| {
        let mut stream = trust.connect(&server);
        get(&mut stream, "/hello.txt");
        stream
    };
    // The first ones touch the loop's receive buffers.
    let _first: Vec<_> = (0..300).map(open).collect();
    let before = server.heap_bytes();
    let idle: Vec<_> = (0..300).map(open).collect();
    let each = server.heap_bytes().saturating_sub(before) / idle.len() as u64;
    assert!(each <= 8 << 10, "{each} bytes");
}
