//! What the ACME thread leaves for the workers. It belongs to the process, so it outlasts a reload.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use highwater_transport::tls::Identity;

static SHELF: RwLock<Shelf> = RwLock::new(Shelf {
    hosts: Vec::new(),
    certificates: BTreeMap::new(),
    answer: None,
});

struct Shelf {
    /// Those that are to have a certificate.
    hosts: Vec<String>,
    certificates: BTreeMap<String, Identity>,
    /// Orders are made one at a time.
    answer: Option<Answer>,
}

/// The proof that we control a host.
pub(super) enum Answer {
    Tls { host: String, identity: Identity },
    Http { token: String, text: String },
}

/// An answer is given for as long as this lives.
pub(super) struct Offer;

pub fn hosts() -> Vec<String> {
    read().hosts.clone()
}

pub fn certificate(host: &str) -> Option<Identity> {
    read().certificates.get(host).cloned()
}

pub fn tls_answer(name: &str) -> Option<Identity> {
    match &read().answer {
        Some(Answer::Tls { host, identity }) if host == name => Some(identity.clone()),
        _ => None,
    }
}

pub fn http_answer(asked: &[u8]) -> Option<String> {
    match &read().answer {
        Some(Answer::Http { token, text }) if token.as_bytes() == asked => Some(text.clone()),
        _ => None,
    }
}

pub(super) fn set_hosts(hosts: Vec<String>) {
    write().hosts = hosts;
}

pub(super) fn put(host: &str, identity: Identity) {
    write().certificates.insert(host.into(), identity);
}

pub(super) fn offer(answer: Answer) -> Offer {
    write().answer = Some(answer);
    Offer
}

impl Drop for Offer {
    fn drop(&mut self) {
        write().answer = None;
    }
}

fn read() -> RwLockReadGuard<'static, Shelf> {
    SHELF.read().unwrap_or_else(PoisonError::into_inner)
}

fn write() -> RwLockWriteGuard<'static, Shelf> {
    SHELF.write().unwrap_or_else(PoisonError::into_inner)
}
