//! The Nth `socket`, `bind` to any port, and `connect`, all on loopback.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use socket2::{SockAddr, Socket, Type};

use super::Setting;
use crate::micro::budget::LargestN;
use crate::micro::recorder::{Recorder, median_time, timed};

/// How long to wait where a firewall drops packets on loopback.
const TIMEOUT: Duration = Duration::from_secs(5);

pub fn all(setting: &Setting, largest_n: LargestN, recorder: &mut Recorder) {
    let budget = &setting.budget;
    let families: [(_, IpAddr); 2] = [
        ("ipv4", Ipv4Addr::LOCALHOST.into()),
        ("ipv6", Ipv6Addr::LOCALHOST.into()),
    ];
    for (family, ip) in families {
        let any_port = SockAddr::from(SocketAddr::new(ip, 0));
        let open = || Socket::new(any_port.domain(), Type::STREAM, None).context("socket failed");
        let mut measure =
            |call: &str, largest_n, once: &dyn Fn(&mut Vec<Socket>) -> Result<f64>| {
                recorder.measure(
                    [&format!("{call}/{family}")],
                    largest_n,
                    || Ok(Vec::new()),
                    |held, step| Ok([median_time(step.count(), |_| once(held))?]),
                );
            };

        measure("socket", largest_n.sockets(budget, 1), &|held| {
            let (seconds, socket) = timed(open)?;
            held.push(socket);
            Ok(seconds)
        });

        let largest_n = largest_n.within(budget.ports, "ports");
        measure("bind", largest_n.sockets(budget, 1), &|held| {
            let socket = open()?;
            let (seconds, ()) = timed(|| socket.bind(&any_port)).context("bind failed")?;
            held.push(socket);
            Ok(seconds)
        });

        measure("connect", largest_n.sockets(budget, 2), &|held| {
            if held.is_empty() {
                held.push(open()?);
                held[0].bind(&any_port).context("bind failed")?;
                held[0].set_linger(Some(Duration::ZERO))?;
                held[0].listen(16)?;
            }
            let (client, address) = (open()?, held[0].local_addr()?);
            // However this process ends, it leaves no TIME_WAIT.
            client.set_linger(Some(Duration::ZERO))?;
            client.set_write_timeout(Some(TIMEOUT))?;
            let (seconds, ()) = timed(|| client.connect(&address)).context("connect failed")?;
            let (server, _) = held[0].accept().context("accept failed")?;
            held.extend([client, server]);
            Ok(seconds)
        });
    }
}
