//! One connection on the standard streams, as inetd passes it.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;

use crate::harness::*;
use crate::staff::command;

/// Gives the connection as all three streams.
fn run_on(connection: impl Into<OwnedFd>, site: &Site, flags: &str) -> Child {
    let connection = connection.into();
    command(site, "inetd", flags)
        .stdin(connection.try_clone().unwrap())
        .stdout(connection.try_clone().unwrap())
        .stderr(connection)
        .spawn()
        .unwrap()
}

fn over_tcp(site: &Site, flags: &str) -> (Child, Client) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = Client::new(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    (run_on(listener.accept().unwrap().0, site, flags), client)
}

fn exit_code(mut process: Child) -> Option<i32> {
    eventually("it exits", || process.try_wait().unwrap().is_some());
    process.wait().unwrap().code()
}

#[test]
fn it_serves_one_connection_logs_the_peer_and_exits() {
    let site = Site::new();
    let log = site.outside("log");
    let (process, mut client) = over_tcp(&site, &format!("--access-log {}", log.display()));
    client.is_usable();
    client.ask("GET", "/missing", "Connection: close").is(404);
    client.is_closed();
    drop(client);
    assert_eq!(exit_code(process), Some(0));
    let log = fs::read_to_string(log).unwrap();
    assert_eq!(log.matches("127.0.0.1 - - ").count(), 2, "{log}");
}

#[test]
fn the_connection_may_be_a_unix_socket() {
    let site = Site::new();
    let (ours, theirs) = UnixStream::pair().unwrap();
    let process = run_on(theirs, &site, "");
    Client::new(ours).is_usable();
    assert_eq!(exit_code(process), Some(0));
}

#[test]
fn no_warning_lands_in_a_response() {
    let site = Site::new();
    fs::remove_dir_all(site.root()).unwrap();
    let (process, mut client) = over_tcp(&site, "--access-log /dev/full");
    client.ask("GET", "/", "Connection: close").is(404);
    client.is_closed();
    drop(client);
    assert_eq!(exit_code(process), Some(0));
}

#[test]
fn the_log_may_not_go_to_the_client() {
    let site = Site::new();
    let (process, mut client) = over_tcp(&site, "--access-log -");
    assert!(client.rest().starts_with(b"highwater: --access-log -"));
    assert_eq!(exit_code(process), Some(1));
}

#[test]
fn standard_input_must_be_a_connection() {
    let site = Site::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let file = fs::File::open(site.path("hello.txt")).unwrap();
    for input in [OwnedFd::from(listener), file.into()] {
        let output = command(&site, "inetd", "").stdin(input).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("connected stream socket"));
    }
}
