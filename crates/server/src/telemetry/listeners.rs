//! What the kernel says about the listen queues. It is asked only when someone wants to know.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};

use highwater_io::tcp;

/// All the TCP listeners together.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct ListenQueue {
    pub length: u64,
    pub size: u64,
    pub drops: u64,
}

pub struct Listeners {
    /// Weak, so that a listener which the workers close is really closed. Each with the kernel's
    /// last count of its drops.
    sockets: Vec<(Weak<OwnedFd>, u32)>,
    namespace_drops: Option<u64>,
    drops: u64,
}

impl Listeners {
    /// A socket that several workers share may be given once for each.
    pub fn new<'a>(sockets: impl IntoIterator<Item = &'a Arc<OwnedFd>>) -> Self {
        let mut sockets: Vec<_> = sockets.into_iter().collect();
        sockets.sort_by_key(|socket| Arc::as_ptr(socket));
        sockets.dedup_by_key(|socket| Arc::as_ptr(socket));
        let watch = |socket: &Arc<OwnedFd>| {
            (
                Arc::downgrade(socket),
                tcp::drops(socket.as_fd()).unwrap_or(0),
            )
        };
        Self {
            sockets: sockets.into_iter().map(watch).collect(),
            namespace_drops: namespace_drops(),
            drops: 0,
        }
    }

    pub fn read(&mut self) -> ListenQueue {
        // First, so that no drop is in this count and not yet in its socket's.
        let in_namespace = namespace_drops();
        let (mut queue, mut by_sockets) = (ListenQueue::default(), 0);
        for (socket, last_drops) in &mut self.sockets {
            let Some(socket) = socket.upgrade() else {
                continue;
            };
            let Ok(info) = tcp::Info::of(socket.as_fd()) else {
                continue;
            };
            queue.length += u64::from(info.listen_queue());
            queue.size += u64::from(info.listen_queue_size());
            let drops = tcp::drops(socket.as_fd()).unwrap_or(*last_drops);
            by_sockets += u64::from(drops.wrapping_sub(std::mem::replace(last_drops, drops)));
        }
        // Both counts overstate, so take the smaller. A socket's includes the ACK of every
        // handshake that `TCP_DEFER_ACCEPT` holds back, and the namespace's includes other
        // programs.
        if let Some(now) = in_namespace {
            let before = self.namespace_drops.replace(now).unwrap_or(now);
            self.drops += by_sockets.min(now.saturating_sub(before));
        }
        ListenQueue {
            drops: self.drops,
            ..queue
        }
    }
}

fn namespace_drops() -> Option<u64> {
    let netstat = std::fs::read_to_string("/proc/self/net/netstat").ok()?;
    let mut tables = netstat
        .lines()
        .filter_map(|line| line.strip_prefix("TcpExt:"));
    let mut columns = tables.next()?.split(' ').zip(tables.next()?.split(' '));
    columns
        .find(|&(name, _)| name == "ListenDrops")?
        .1
        .parse()
        .ok()
}
