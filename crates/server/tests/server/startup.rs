//! Listeners, the start-up line, the choice of driver, and mistakes on the command line.

use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::{env, fs, thread};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::harness::*;

on_every_mode![
    @listening
    one_line_names_the_directory_url_driver_and_workers,
    ipv4_ipv6_and_unix_listeners_serve_together,
    a_second_server_cannot_share_an_address,
];

/// For tests that are about the choice of driver, or that end before it is made.
const DEFAULT: Mode = Mode("");

/// Expects the process to fail with one line that mentions each of `words`.
#[track_caller]
fn fails(mut process: Server, code: i32, words: &[&str]) {
    assert_eq!(process.wait().code(), Some(code));
    let message = process.stderr();
    assert_eq!(message.lines().count(), 1);
    assert!(
        words.iter().all(|word| message.contains(word)),
        "expected {words:?}"
    );
    assert_eq!(process.stdout(), "");
}

fn one_line_names_the_directory_url_driver_and_workers(mode: Mode) {
    let site = Site::new();
    let server = mode.serve(&site, "--workers 2");
    server.connect().is_usable();
    let driver = |default| mode.value_of("--driver").unwrap_or(default);
    let how = match mode.model() {
        "event" => format!("driver {}, 2 workers", driver("select")),
        model if mode.has_pool() => {
            format!("model {model}, driver {}, 100 workers", driver("poll"))
        }
        model => format!(
            "model {model}, driver {}, up to 1024 workers",
            driver("poll")
        ),
    };
    let (root, address) = (site.root(), server.address());
    let start = format!("highwater: serving {} on http://{address}/", root.display());
    assert_eq!(server.stderr(), format!("{start} ({how})\n"));
}

fn ipv4_ipv6_and_unix_listeners_serve_together(mode: Mode) {
    let site = Site::new();
    let content = noise(1 << 20);
    let socket = site.write("large", &content).outside("socket");
    let unix = format!("unix:{}", socket.display());
    let flags = format!("--workers 2 --listen 127.0.0.1:0 --listen [::1]:0 --listen {unix}");
    let server = mode.serve(&site, &flags);
    assert!(server.stderr().contains(&unix));
    let [v4, v6] = server.addresses()[..] else {
        panic!("expected two URLs");
    };
    assert!(v4.is_ipv4() && v6.is_ipv6());
    for _ in 0..4 {
        for mut client in [
            Client::new(TcpStream::connect(v4).unwrap()),
            Client::new(TcpStream::connect(v6).unwrap()),
            Client::new(UnixStream::connect(&socket).unwrap()),
        ] {
            client.get("/large").holds(&content);
            client
                .ask("GET", "/hello.txt", "Connection: close")
                .holds("hello");
            client.is_closed();
        }
    }
}

fn a_second_server_cannot_share_an_address(mode: Mode) {
    let site = Site::new();
    let socket = site.outside("socket");
    let unix = format!("unix:{}", socket.display());
    let first = mode.serve(
        &site,
        &format!("--workers 2 --listen 127.0.0.1:0 --listen {unix}"),
    );
    for address in [first.address().to_string(), unix] {
        let second = mode.command(&site.root(), &format!("--workers 2 --listen {address}"));
        fails(Server::spawn(second), 1, &[&address, "in use"]);
    }
    first.connect().is_usable();
    Client::new(UnixStream::connect(&socket).unwrap()).is_usable();
}

#[test]
fn a_unix_listener_never_replaces_a_file() {
    let site = Site::new();
    let path = site.path("hello.txt");
    let command = DEFAULT.command(&site.root(), &format!("--listen unix:{}", path.display()));
    fails(Server::spawn(command), 1, &["hello.txt"]);
    assert_eq!(fs::read(path).unwrap(), b"hello");
}

#[test]
fn the_defaults_are_this_directory_io_uring_and_a_worker_for_each_usable_cpu() {
    let site = Site::new();
    let mut command = highwater();
    command
        .args(["serve", "--listen", "127.0.0.1:0"])
        .current_dir(site.root());
    let server = spawn_after(command, || {
        let mut one = rustix::thread::CpuSet::new();
        one.set(rustix::thread::sched_getcpu());
        rustix::thread::sched_setaffinity(None, &one).unwrap();
    });
    let server = server.ready();
    assert!(server.stderr().contains("(driver uring, 1 worker)"));
    server.connect().is_usable();
}

/// Spawns from a scratch thread, so that the process alone inherits what `restrict` does.
fn spawn_after(command: Command, restrict: fn()) -> Server {
    let spawner = thread::spawn(move || {
        restrict();
        Server::spawn(command)
    });
    spawner.join().unwrap()
}

/// Refuses io_uring as the default profiles of container runtimes do.
fn forbid_io_uring() {
    let calls = [
        libc::SYS_io_uring_setup,
        libc::SYS_io_uring_enter,
        libc::SYS_io_uring_register,
    ];
    let filter = SeccompFilter::new(
        calls.map(|call| (call, Vec::new())).into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        env::consts::ARCH.try_into().unwrap(),
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

#[test]
fn auto_falls_back_to_epoll_where_io_uring_is_forbidden() {
    let site = Site::new();
    let command = DEFAULT.command(&site.root(), "--driver auto --workers 2");
    let server = spawn_after(command, forbid_io_uring).ready();
    server.connect().is_usable();
    let stderr = server.stderr();
    let [notice, start] = stderr.lines().collect::<Vec<_>>()[..] else {
        panic!("expected two lines");
    };
    assert!(notice.contains("using epoll") && start.contains("driver epoll"));
}

#[test]
fn insisting_on_a_forbidden_driver_is_an_error() {
    let site = Site::new();
    let command = DEFAULT.command(&site.root(), "--driver uring");
    fails(spawn_after(command, forbid_io_uring), 1, &["uring"]);
}

#[test]
fn a_root_that_is_not_a_directory_is_named() {
    let site = Site::new();
    site.write("site.toml", "");
    for (name, advice) in [
        ("missing", ""),
        ("hello.txt", ""),
        ("site.toml", "`highwater run`"),
    ] {
        fails(
            Server::spawn(DEFAULT.command(&site.path(name), "")),
            2,
            &[name, advice],
        );
    }
}

#[test]
fn a_bad_flag_is_named() {
    let site = Site::new();
    for flags in [
        "--no-such-flag",
        "--driver kqueue",
        "--workers 0",
        "--workers many",
        "--listen nowhere:port",
        "--listen 127.0.0.1:65536",
        "--cache maybe",
        "--cache-size lots",
        "--idle-timeout 5",
        "--access-log-format xml",
    ] {
        let flag = flags.split(' ').next().unwrap();
        fails(
            Server::spawn(DEFAULT.command(&site.root(), flags)),
            2,
            &[flag],
        );
    }
}

#[test]
fn a_log_that_cannot_be_opened_is_named() {
    let site = Site::new();
    let flags = format!("--access-log {}", site.outside("missing/log").display());
    let mut server = Server::spawn(DEFAULT.command(&site.root(), &flags));
    assert!(!server.wait().success());
    assert!(server.stderr().contains("missing/log"));
}
