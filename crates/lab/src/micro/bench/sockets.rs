//! The Nth `socket`, `bind` to any port, and `connect`, all on loopback.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use socket2::{SockAddr, Socket, Type};

use super::Setting;
use crate::micro::room::Reach;
use crate::micro::tally::{Tally, timed, typical};

/// How long to wait where a firewall drops packets on loopback.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn all(setting: &Setting, reach: Reach, tally: &mut Tally) {
    let room = &setting.room;
    let families: [(_, IpAddr); 2] = [
        ("ipv4", Ipv4Addr::LOCALHOST.into()),
        ("ipv6", Ipv6Addr::LOCALHOST.into()),
    ];
    for (family, ip) in families {
        let any_port = SockAddr::from(SocketAddr::new(ip, 0));
        let open = || Socket::new(any_port.domain(), Type::STREAM, None).context("socket failed");
        let mut climb = |call: &str, reach, once: &dyn Fn(&mut Vec<Socket>) -> Result<f64>| {
            tally.climb(
                [&format!("{call}/{family}")],
                reach,
                || Ok(Vec::new()),
                |held, step| Ok([typical(step.count(), |_| once(held))?]),
            );
        };

        climb("socket", reach.sockets(room, 1), &|held| {
            let (seconds, socket) = timed(open)?;
            held.push(socket);
            Ok(seconds)
        });

        let reach = reach.within(room.ports, "ports");
        climb("bind", reach.sockets(room, 1), &|held| {
            let socket = open()?;
            let (seconds, ()) = timed(|| socket.bind(&any_port)).context("bind failed")?;
            held.push(socket);
            Ok(seconds)
        });

        climb("connect", reach.sockets(room, 2), &|held| {
            if held.is_empty() {
                held.push(open()?);
                held[0].bind(&any_port).context("bind failed")?;
                held[0].set_linger(Some(Duration::ZERO))?;
                held[0].listen(16)?;
            }
            let (client, address) = (open()?, held[0].local_addr()?);
            // However this process ends, it leaves no TIME_WAIT.
            client.set_linger(Some(Duration::ZERO))?;
            client.set_write_timeout(Some(PATIENCE))?;
            let (seconds, ()) = timed(|| client.connect(&address)).context("connect failed")?;
            let (server, _) = held[0].accept().context("accept failed")?;
            held.extend([client, server]);
            Ok(seconds)
        });
    }
}
