//! WebSockets over HTTP/2 (RFC 8441), to a back end that speaks HTTP/1.1.

use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::process::Command;

use crate::DEFAULT;
use crate::clients::url;
use crate::frames::*;
use crate::harness::*;

#[test]
fn chromium_opens_one_on_the_page_s_connection() {
    let (site, silent) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    site.write("index.html", include_str!("websocket.html"));
    let mut echo = Command::new("/usr/bin/python3");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/proxy/websocket.py");
    echo.args([script, "serve"]).arg(site.outside("echo"));
    let _echo = Server::spawn(echo);
    eventually("it listens", || {
        UnixStream::connect(site.outside("echo")).is_ok()
    });
    let config = format!(
        "admission = 'off'\naccess-log = '-'\n[[listen]]\naddress = '127.0.0.1:0'\ntls = true\n\
         [[site]]\ntls = 'self-signed'\n[[site.route]]\nfiles = '{}'\n\
         [[site.route]]\npath = '/echo'\nproxy = 'unix:echo'\n\
         [[site.route]]\npath = '/wait'\nproxy = 'http://{}'",
        site.root().display(),
        silent.local_addr().unwrap(),
    );
    site.write("../site.toml", config);
    let mut command = highwater();
    command.arg("run").arg(site.outside("site.toml"));
    let server = Server::spawn(command).ready();
    let page = chromium(&site, &url(&server));
    assert!(page.contains("<p>echoed</p>"), "{page}");
    eventually("it is logged as HTTP/2", || {
        server.stdout().contains("\"GET /echo HTTP/2.0\" 101 ")
    });
}

#[test]
fn a_path_that_is_no_websocket_opens_no_tunnel() {
    let site = Site::new();
    let server = DEFAULT.serve(&site, "");
    let mut peer = Peer::connect(&server, WIDEST);
    for (stream, protocol, status) in [(1, "websocket", "400"), (3, "connect-udp", "501")] {
        peer.send(&head(
            stream,
            END_HEADERS,
            "CONNECT",
            "/hello.txt",
            &[(":protocol", protocol)],
        ));
        assert!(peer.text(stream).starts_with(status));
    }
    let fields = [(":protocol", "websocket"), ("content-length", "5")];
    peer.send(&head(5, END_HEADERS, "CONNECT", "/hello.txt", &fields));
    assert!(peer.text(5).contains("has no content"));
}
