//! Ways to see inside a server, and to make many things reach it in one turn.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::*;

/// A frozen server's clients have waited long, and must not be refused for it. A disk helper would
/// add turns of its own.
const WATCHED: Mode = Mode("--stats --admission off --disk-helpers 0");

/// A server and its site.
pub struct Watched {
    server: Server,
    pub site: Site,
}

impl Watched {
    pub fn start(flags: &str) -> Self {
        Self::under(Site::new(), &[], flags)
    }

    /// Also records the system calls, for [`Self::calls`].
    pub fn traced(flags: &str) -> Self {
        let site = Site::new();
        let trace = trace_of(&site);
        let strace = ["strace", "-Dfq", "-s300", "-o", trace.to_str().unwrap()];
        Self::under(site, &strace, flags)
    }

    /// `wrapper` is a command that turns into the server.
    pub fn under(site: Site, wrapper: &[&str], flags: &str) -> Self {
        println!("with {flags}");
        let mut command = WATCHED.command(&site.root(), flags);
        if let [program, arguments @ ..] = wrapper {
            let server = std::mem::replace(&mut command, Command::new(program));
            command
                .args(arguments)
                .arg(server.get_program())
                .args(server.get_args());
        }
        let server = Server::spawn(command).ready();
        Self { server, site }
    }

    /// The server runs again only after `action`.
    pub fn frozen<T>(&self, action: impl FnOnce() -> T) -> T {
        // So that it stops in a wait, and begins a new turn.
        eventually("the server sleeps", || self.threads_are("S"));
        self.signal(Signal::STOP);
        eventually("the server has stopped", || self.threads_are("Tt"));
        let outcome = action();
        self.signal(Signal::CONT);
        outcome
    }

    /// New connections that are all in the listen queue, each with a request, before any is served.
    pub fn crowd(&self, count: usize, fields: &str) -> Vec<Client> {
        let arrive = |_| {
            let mut client = self.connect();
            client.send(request("GET", "/hello.txt", fields));
            client
        };
        let mut clients: Vec<Client> = self.frozen(|| (0..count).map(arrive).collect());
        for client in &mut clients {
            client.reply().is(200).holds("hello");
        }
        clients
    }

    /// Connections that the server has served once, oldest first.
    pub fn regulars(&self, count: usize) -> Vec<Client> {
        let arrive = |_| {
            let mut client = self.connect();
            client.is_usable();
            client
        };
        (0..count).map(arrive).collect()
    }

    /// Stops the server.
    pub fn stats(mut self) -> Stats {
        self.server.stop();
        let stdout = self.stdout();
        Stats(serde_json::from_str(stdout.lines().last().expect("a line of counters")).unwrap())
    }

    /// Stops the server.
    pub fn calls(mut self) -> Calls {
        self.server.stop();
        let pid = self.pid().as_raw_nonzero().to_string();
        let mut trace = String::new();
        eventually("the trace is complete", || {
            trace = fs::read_to_string(trace_of(&self.site)).unwrap();
            let mut lines = trace.lines().filter_map(|line| line.split_once(' '));
            lines.any(|(thread, call)| thread == pid && call.contains("+++ exited"))
        });
        let lines = trace.lines().filter_map(|line| line.split_once(' '));
        Calls(lines.map(|(_, call)| call.trim().to_owned()).collect())
    }

    fn threads_are(&self, states: &str) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid().as_raw_nonzero()));
        threads.unwrap().all(|thread| {
            let stat = fs::read_to_string(thread.unwrap().path().join("stat")).unwrap_or_default();
            let state = stat.rsplit_once(") ").map(|(_, rest)| &rest[..1]);
            state.is_none_or(|state| states.contains(state))
        })
    }
}

impl Deref for Watched {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

fn trace_of(site: &Site) -> PathBuf {
    site.outside("trace")
}

pub struct Stats(pub Value);

impl Stats {
    /// A counter of all workers together, such as `accept/phases`.
    #[track_caller]
    pub fn total(&self, path: &str) -> u64 {
        let found = self.0["total"].pointer(&format!("/{path}"));
        found
            .and_then(Value::as_u64)
            .unwrap_or_else(|| panic!("no {path} in {}", self.0))
    }
}

/// System calls as strace prints them.
pub struct Calls(pub Vec<String>);

impl Calls {
    /// The calls of this name whose text has `detail`.
    pub fn count(&self, name: &str, detail: &str) -> usize {
        let matches = |call: &&String| name_of(call) == name && call.contains(detail);
        self.0.iter().filter(matches).count()
    }

    /// A letter for each call on the network from the first accept on: `a`ccept, `r`ead and
    /// `w`rite, with a `.` for each run of waits for events.
    pub fn outline(&self) -> String {
        let letter = |call: &String| match name_of(call) {
            // The socket for `highwater reload` accepts too, with blocking calls.
            "accept4" if call.contains("SOCK_NONBLOCK") => Some('a'),
            // The thread that catches signals reads a socket too, but not this much.
            "recvfrom" if call.contains("4096") => Some('r'),
            "sendto" | "sendmsg" if call.contains("HTTP/1.1") => Some('w'),
            "pselect6" | "ppoll" | "epoll_wait" | "epoll_pwait" | "epoll_pwait2"
            | "rt_sigtimedwait" | "io_uring_enter" => Some('.'),
            _ => None,
        };
        let letters = self.0.iter().filter_map(letter);
        let mut letters: Vec<char> = letters.skip_while(|&letter| letter != 'a').collect();
        letters.dedup_by(|a, b| (*a, *b) == ('.', '.'));
        letters.into_iter().collect()
    }
}

/// Also of the second half of a call that another thread's has interrupted.
fn name_of(call: &str) -> &str {
    match call
        .strip_prefix("<... ")
        .and_then(|it| it.split(' ').next())
    {
        Some(name @ ("recvfrom" | "accept4")) => name,
        _ => call.split('(').next().unwrap_or_default(),
    }
}
