//! Only a debug build can be made to panic.
#![cfg(debug_assertions)]

use std::net::TcpStream;

use crate::deployed::says;
use crate::harness::*;

#[test]
fn a_panic_ends_its_connection_alone_and_is_logged_and_counted() {
    for driver in ["--driver uring", "--driver epoll"] {
        let site = Site::new();
        site.sparse("large", UNBUFFERABLE);
        let mut command = Mode(driver).command(&site.root(), "--admin 127.0.0.1:0");
        command.env("HIGHWATER_TEST_PANIC_PATH", "/fatal");
        let mut server = Server::spawn(command).ready();
        server.may_panic = true;
        let (mut idle, mut busy) = (server.connect(), server.begin_download("/large"));
        for fields in ["", "Content-Length: 1"] {
            let mut victim = server.connect();
            victim.send(request("GET", "/fatal", fields));
            assert_eq!(victim.rest_until_cut(), b"");
        }
        idle.is_usable();
        assert_eq!(busy.bytes(UNBUFFERABLE as usize).len() as u64, UNBUFFERABLE);

        eventually("it is logged", || {
            server.stderr().contains("as a test asked")
        });
        let admin = TcpStream::connect(server.addresses()[1]).unwrap();
        let metrics = Client::new(admin).get("/metrics");
        says(metrics.text(), "highwater_panics_total 2\n");
        says(metrics.text(), "highwater_connections_open 2\n");
        assert_eq!(server.stderr().matches("panicked at").count(), 1);
        assert!(!server.stderr().contains("died"));
    }
}
