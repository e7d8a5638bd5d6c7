//! No bytes, however they are cut, make a server's handshake panic or complete.
#![no_main]

use std::sync::LazyLock;

use highwater_io::Buffer;
use highwater_transport::tls::{CertificateResolver, Hello, Identity, Protocol, Server};

#[derive(Debug)]
struct Only(Identity);

impl CertificateResolver for Only {
    fn resolve(&self, _: Hello<'_>) -> Option<Identity> {
        Some(self.0.clone())
    }
}

static SERVER: LazyLock<Server> = LazyLock::new(|| {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let (chain, key) = (made.cert.pem(), made.signing_key.serialize_pem());
    let identity = Identity::from_pem(&chain, &key).unwrap();
    Server::new(Only(identity), &[Protocol::Http1], Default::default())
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&step, bytes)) = bytes.split_first() else {
        return;
    };
    let (mut handshake, mut input) = (SERVER.handshake().unwrap(), Buffer::default());
    for part in bytes.chunks(usize::from(step) + 1) {
        input.append(part.into());
        match handshake.advance(&mut input, &mut Vec::new()) {
            Ok(is_complete) => assert!(!is_complete),
            Err(_) => return,
        }
    }
});
