//! The stand-in application, seen from a socket.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::LAB;

const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";

struct Backend {
    child: Child,
    address: String,
}

impl Backend {
    fn start(flags: &str) -> Self {
        let mut command = Command::new(LAB);
        command
            .args(["backend", "--listen", "127.0.0.1:0"])
            .args(flags.split(' '));
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(child.stderr.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        let address = line.split('/').nth(2).expect(&line).to_owned();
        Self { child, address }
    }

    fn send(&self, bytes: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.write_all(bytes.as_bytes()).unwrap();
        stream
    }

    fn ask(&self, bytes: &str) -> String {
        read_all(self.send(bytes))
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn read_all(mut source: impl Read) -> String {
    let mut text = String::new();
    source.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn it_answers_pipelined_requests_with_bodies() {
    let backend = Backend::start("--service-time 1ms --body-size 3");
    let post =
        "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n";
    let replies = backend.ask(&format!("{post}HEAD / HTTP/1.1\r\nHost: a\r\n\r\n{GET}"));
    assert_eq!(replies.matches("200 OK").count(), 3, "{replies}");
    assert_eq!(replies.matches("\r\n\r\nxxx").count(), 2, "{replies}");
    assert!(backend.ask("\x01\r\n\r\n").starts_with("HTTP/1.1 400"));
}

#[test]
fn a_request_takes_its_service_time_at_the_speed_in_force() {
    let backend = Backend::start("--service-time 10ms --speed 0.25@0");
    let start = std::time::Instant::now();
    let reply = backend.ask(GET);
    assert!(
        reply.contains("queue;dur=0.000, service;dur=40.000"),
        "{reply}"
    );
    assert!(start.elapsed().as_millis() >= 40);
}

#[test]
fn clients_that_left_keep_their_places_and_a_full_queue_gets_503() {
    let mut backend = Backend::start("--workers 1 --queue 2 --service-time 1h");
    (0..3).for_each(|_| drop(backend.send(GET)));
    assert!(backend.ask(GET).starts_with("HTTP/1.1 503"));
    kill_process(Pid::from_child(&backend.child), Signal::TERM).unwrap();
    let counters = read_all(backend.child.stdout.take().unwrap());
    assert_eq!(
        counters,
        "{\"admitted\":3,\"refused\":1,\"peak_queue\":2}\n"
    );
}

#[test]
fn routes_have_their_own_service_times_and_may_skip_the_queue() {
    let routes = "--route /a/*/slow=1h --route /a/=7ms,size=2 --route /assets/=3ms,skip-queue";
    let backend = Backend::start(&format!(
        "--workers 1 --queue 0 --service-time 1ms {routes}"
    ));
    let get = |path: &str| GET.replacen('/', path, 1);
    let own = backend.ask(&get("/a/1/quick?slow"));
    assert!(own.ends_with("service;dur=7.000\r\n\r\nxx"), "{own}");
    assert!(backend.ask(GET).contains("service;dur=1.000"));
    let _holds_the_worker = backend.send(&get("/a/1/slow"));
    assert!(backend.ask(GET).starts_with("HTTP/1.1 503"));
    let asset = backend.ask(&get("/assets/a.css"));
    assert!(asset.contains("queue;dur=0.000, service;dur=3.000"));
}

#[test]
fn an_event_stream_begins_before_its_service_time_is_over() {
    let backend = Backend::start("--route /long=1h,stream --route /=0s,stream");
    let stream = BufReader::new(backend.send(&GET.replacen('/', "/long", 1)));
    let events = stream.lines().map(Result::unwrap);
    assert_eq!(events.filter(|line| line == "data: x").take(2).count(), 2);
    assert!(backend.ask(GET).ends_with("data: x\n\n\r\n0\r\n\r\n"));
    let old = backend.ask("GET / HTTP/1.0\r\n\r\n");
    assert!(old.ends_with("\r\n\r\ndata: x\n\n"), "{old}");
}

#[test]
fn cpu_bound_workers_spend_their_service_time() {
    let backend = Backend::start("--cpu --workers 2 --service-time 60ms");
    let replies = [(); 3].map(|()| backend.send(GET)).map(read_all);
    assert!(replies.iter().all(|reply| reply.contains("200 OK")));
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", backend.child.id())).unwrap();
    let user_and_system = stat.split(' ').skip(13).take(2);
    let hundredths: u64 = user_and_system.map(|n| n.parse::<u64>().unwrap()).sum();
    assert!(hundredths >= 16, "{stat}");
}
