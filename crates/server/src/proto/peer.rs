//! Who is at the other end, and its place under `--max-conns-per-client`.

use std::net::IpAddr;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use highwater_admission::Clients;
use highwater_http::{Request, forwarded};

use super::Context;
use crate::config::Trust;
use crate::message::Origin;

/// One table for all workers, since a client's connections are spread over them.
static CLIENTS: LazyLock<Mutex<Clients>> = LazyLock::new(Mutex::default);

pub struct Peer {
    /// `None` on a Unix socket.
    pub address: Option<IpAddr>,
    pub is_secure: bool,
    holds_place: bool,
}

impl Peer {
    /// Where a request on this connection comes from.
    #[inline]
    pub fn origin(&self, request: &Request<'_>, context: &Context) -> Origin {
        #[cfg(debug_assertions)]
        crate::telemetry::panics::inject(request.path);
        let origin = Origin {
            client: self.address,
            is_secure: self.is_secure,
            ..Origin::default()
        };
        let trust = context.trust.borrow();
        match trust.proxies.has(self.address) {
            true => as_forwarded(origin, request, &trust),
            false => origin,
        }
    }

    /// `None` if the client is at its limit already. A trusted proxy has none.
    #[inline]
    pub fn admit(address: Option<IpAddr>, context: &Context) -> Option<Self> {
        let limit = context.per_client.get();
        let limit = limit.filter(|_| !context.trust.borrow().proxies.has(address));
        let counted = address.zip(limit);
        let has_room = counted.is_none_or(|(client, limit)| clients().admit(client, limit));
        has_room.then(|| Self {
            address,
            is_secure: false,
            holds_place: counted.is_some(),
        })
    }
}

#[inline(never)]
fn as_forwarded(origin: Origin, request: &Request<'_>, trust: &Trust) -> Origin {
    let word = forwarded::read(&request.fields, trust.field, |hop| {
        trust.proxies.has(Some(hop))
    });
    Origin {
        client: word.client.or(origin.client),
        is_secure: word.is_secure.unwrap_or(origin.is_secure),
        is_forwarded: true,
        ..origin
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        if let Some(client) = self.address.filter(|_| self.holds_place) {
            clients().release(client);
        }
    }
}

fn clients() -> MutexGuard<'static, Clients> {
    CLIENTS.lock().unwrap_or_else(PoisonError::into_inner)
}
