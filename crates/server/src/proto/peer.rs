//! Who is at the other end, and the count of its connections for `--max-conns-per-client`.

use std::net::IpAddr;
use std::sync::{MutexGuard, PoisonError};

use highwater_admission::Clients;
use highwater_http::{RequestHead, forwarded};

use super::Context;
use crate::config::Trust;
use crate::message::ClientInfo;

pub struct Peer {
    /// `None` on a Unix socket.
    pub address: Option<IpAddr>,
    pub is_secure: bool,
    is_counted: bool,
}

impl Peer {
    /// Where a request on this connection comes from.
    #[inline]
    pub fn client_info(&self, request: &RequestHead<'_>, context: &Context) -> ClientInfo {
        #[cfg(debug_assertions)]
        crate::telemetry::panics::inject(request.path);
        let client_info = ClientInfo {
            client: self.address,
            is_secure: self.is_secure,
            is_forwarded: false,
        };
        let trust = context.trust.borrow();
        match trust.proxies.has(self.address) {
            true => as_forwarded(client_info, request, &trust),
            false => client_info,
        }
    }

    /// `None` if the client is at its limit already. A trusted proxy has no limit.
    #[inline]
    pub fn admit(address: Option<IpAddr>, context: &Context) -> Option<Self> {
        let limit = context.per_client.get();
        let limit = limit.filter(|_| !context.trust.borrow().proxies.has(address));
        let counted = address.zip(limit);
        let has_room = counted.is_none_or(|(client, limit)| clients(context).admit(client, limit));
        has_room.then(|| Self {
            address,
            is_secure: false,
            is_counted: counted.is_some(),
        })
    }

    /// Takes this connection off its client's count.
    pub fn release(&self, context: &Context) {
        if let Some(client) = self.address.filter(|_| self.is_counted) {
            clients(context).release(client);
        }
    }
}

#[inline(never)]
fn as_forwarded(client_info: ClientInfo, request: &RequestHead<'_>, trust: &Trust) -> ClientInfo {
    let word = forwarded::read(&request.fields, trust.field, |hop| {
        trust.proxies.has(Some(hop))
    });
    ClientInfo {
        client: word.client.or(client_info.client),
        is_secure: word.is_secure.unwrap_or(client_info.is_secure),
        is_forwarded: true,
    }
}

fn clients(context: &Context) -> MutexGuard<'_, Clients> {
    (context.state.clients.lock()).unwrap_or_else(PoisonError::into_inner)
}
