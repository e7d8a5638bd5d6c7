//! Runs the binary, and serves it from a script.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use highwater_lab::results::RunResult;

pub const LAB: &str = env!("CARGO_BIN_EXE_highwater-lab");
pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
pub const DRIVERS: [&str; 2] = ["auto", "epoll"];

/// `highwater-lab load`, with flags as a shell would split them.
pub fn command(flags: &str) -> Command {
    lab(&format!("load {flags}"))
}

pub fn lab(words: &str) -> Command {
    let mut command = Command::new(LAB);
    command.args(shlex::split(words).unwrap());
    command
}

/// All that a command printed.
pub fn text_of(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into()
}

/// Runs a load and checks its books. Unless the flags set one, the timeout is one that a busy
/// machine does not reach.
pub fn load(flags: &str) -> RunResult {
    let timeout = if flags.contains("--timeout") {
        ""
    } else {
        "--timeout 30s"
    };
    result_of(
        &command(&format!("{flags} {timeout} --json -"))
            .output()
            .unwrap(),
    )
}

pub fn result_of(output: &Output) -> RunResult {
    let result = RunResult::from_json(&String::from_utf8_lossy(&output.stdout));
    let result = result.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    let by_url = result.urls.iter().map(|url| url.outcomes.total());
    let by_interval = result
        .intervals
        .rows
        .iter()
        .map(|row| row.good + row.failed);
    assert_eq!(result.outcomes.total(), result.scheduled);
    assert_eq!(by_url.sum::<u64>(), result.scheduled);
    assert_eq!(by_interval.sum::<u64>(), result.scheduled);
    assert_eq!(result.latency.whole.count(), result.outcomes.good);
    result
}

#[track_caller]
pub fn assert_all_good(result: &RunResult, count: u64) {
    let why = (&result.outcomes, &result.failure_samples);
    assert_eq!(
        (result.scheduled, result.outcomes.good),
        (count, count),
        "{why:?}"
    );
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never came true");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A server that runs a script for each connection, on a thread of its own.
pub struct Scripted {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<String>>>,
}

pub struct Client {
    /// Counted from 0, in the order of accepting.
    pub number: usize,
    pub stream: BufReader<TcpStream>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Scripted {
    pub fn start(script: impl Fn(&mut Client) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        socket2::SockRef::from(&listener).listen(1024).unwrap();
        let server = Self {
            address: listener.local_addr().unwrap(),
            requests: Arc::default(),
        };
        let (script, requests) = (Arc::new(script), Arc::clone(&server.requests));
        thread::spawn(move || {
            for (number, stream) in listener.incoming().flatten().enumerate() {
                stream.set_nodelay(true).unwrap();
                let (script, requests) = (Arc::clone(&script), Arc::clone(&requests));
                let stream = BufReader::new(stream);
                thread::spawn(move || {
                    script(&mut Client {
                        number,
                        stream,
                        requests,
                    })
                });
            }
        });
        server
    }

    /// Answers every request with these bytes.
    pub fn answering(reply: &'static str) -> Self {
        Self::start(move |client| client.answer_all(reply))
    }

    pub fn url(&self) -> String {
        format!("http://{}/", self.address)
    }

    /// Each whole request so far, with its body.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

impl Client {
    /// `None` once the connection has ended.
    pub fn request(&mut self) -> Option<String> {
        let mut request = String::new();
        while !request.ends_with("\r\n\r\n") {
            self.stream
                .read_line(&mut request)
                .ok()
                .filter(|read| *read > 0)?;
        }
        let length = request
            .lines()
            .find_map(|line| line.strip_prefix("Content-Length: "));
        let length = length.map_or(0, |length| length.parse().unwrap());
        (&mut self.stream)
            .take(length)
            .read_to_string(&mut request)
            .ok()?;
        self.requests.lock().unwrap().push(request.clone());
        Some(request)
    }

    /// Says whether the connection took it.
    pub fn send(&mut self, text: &str) -> bool {
        self.stream.get_mut().write_all(text.as_bytes()).is_ok()
    }

    pub fn answer_all(&mut self, reply: &str) {
        while self.request().is_some() && self.send(reply) {}
    }

    pub fn reset_on_close(&self) {
        socket2::SockRef::from(self.stream.get_ref())
            .set_linger(Some(Duration::ZERO))
            .unwrap();
    }
}
