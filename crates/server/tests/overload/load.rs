//! Ways to load a server. Each costs it far more than it costs the test.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;
use std::{fs, panic, thread};

use rustix::net::{RecvFlags, recv};
use rustix::process::{Resource, Signal, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};

use crate::harness::*;
use crate::observed::Observed;

/// The clients that a flood keeps waiting, and the requests that each sends.
const FLOOD_CLIENTS: usize = 600;
const FLOOD_REQUESTS: usize = 60;

/// A server with the admin interface on, in a test that may open many connections to it.
pub fn start(mode: &str, flags: &str) -> Observed {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
    Observed::start(&format!("{mode} {flags}"))
}

/// Takes one `step` of a load after another, for as long as `script` runs.
pub fn under<T: Send>(mut step: impl FnMut(), script: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let script = scope.spawn(script);
        while !script.is_finished() {
            step();
        }
        script
            .join()
            .unwrap_or_else(|failure| panic::resume_unwind(failure))
    })
}

/// Replaces each client as soon as it has an answer or a refusal, so the listen queue never shrinks.
pub fn flood(server: &Server, after_sending: fn(&TcpStream)) -> impl FnMut() + use<> {
    let address = server.address();
    let requests = request("GET", "/small", "").repeat(FLOOD_REQUESTS);
    let moment = Duration::from_millis(5);
    let mut clients = VecDeque::new();
    move || {
        if clients.len() < FLOOD_CLIENTS {
            // Any step may be refused.
            if let Ok(mut client) = TcpStream::connect_timeout(&address, moment) {
                client.set_read_timeout(Some(moment)).unwrap();
                let _ = client.write_all(requests.as_bytes());
                after_sending(&client);
                clients.push_back(client);
            }
        } else {
            drop_oldest_if_answered(&mut clients);
        }
    }
}

/// A flood whose clients do not wait for their handshakes, so that dropping SYNs never slows it.
pub fn stampede(server: &Server) -> impl FnMut() + use<> {
    let address = server.address().into();
    let requests = request("GET", "/small", "").repeat(FLOOD_REQUESTS);
    let mut clients = VecDeque::<Socket>::new();
    move || {
        if clients.len() < FLOOD_CLIENTS {
            let mut client = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None).unwrap();
            // On loopback the handshake is over when this returns, unless the SYN was dropped.
            let _ = client.connect(&address);
            if client.write_all(requests.as_bytes()).is_ok() {
                clients.push_back(client);
            }
        } else {
            thread::sleep(Duration::from_millis(1));
        }
        drop_oldest_if_answered(&mut clients);
    }
}

fn drop_oldest_if_answered(clients: &mut VecDeque<impl Read>) {
    if let Some(mut oldest) = clients.pop_front()
        && oldest
            .read(&mut [0])
            .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    {
        clients.push_back(oldest);
    }
}

pub struct KernelSocket {
    pub is_listening: bool,
    /// Unsent or unacknowledged.
    pub queued_bytes: u64,
}

/// The IPv4 sockets on the server's port.
pub fn kernel_sockets(server: &Server) -> Vec<KernelSocket> {
    let port = format!(":{:04X}", server.address().port());
    let socket = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        fields[1].ends_with(&port).then(|| KernelSocket {
            is_listening: fields[3] == "0A",
            queued_bytes: u64::from_str_radix(&fields[4][..8], 16).unwrap(),
        })
    };
    let table = fs::read_to_string("/proc/net/tcp").unwrap();
    table.lines().filter_map(socket).collect()
}

/// Clients that ask for `target` again and again without waiting, and discard what comes.
pub fn pipelines(server: &Server, count: usize, target: &str) -> impl FnMut() + use<> {
    let requests = request("GET", target, "").repeat(500).into_bytes();
    let connect = |_| {
        let mut client = server.connect();
        client.is_usable();
        client.socket().set_nonblocking(true).unwrap();
        (client, 0)
    };
    let mut clients: Vec<(Client, usize)> = (0..count).map(connect).collect();
    let mut room = vec![0u8; 1 << 20];
    move || {
        for (client, sent) in &mut clients {
            *sent += client.socket().write(&requests[*sent..]).unwrap_or(0);
            *sent %= requests.len();
            // On TCP this flag drops the bytes without copying them.
            let _ = recv(client.socket(), &mut room[..], RecvFlags::TRUNC);
        }
    }
}

/// The server runs again only after `action`.
pub fn frozen<T>(server: &Server, action: impl FnOnce() -> T) -> T {
    server.signal(Signal::STOP);
    eventually("the server has stopped", || {
        thread_statuses(server).all(|status| status.contains("State:\tT"))
    });
    let outcome = action();
    server.signal(Signal::CONT);
    outcome
}

/// Each thread's `status` in `/proc`.
pub fn thread_statuses(server: &Server) -> impl Iterator<Item = String> {
    let threads = fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
    threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("status")).ok())
}
