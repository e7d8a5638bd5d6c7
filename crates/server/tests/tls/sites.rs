//! Each site's certificate, and its way from HTTP to HTTPS.

use rustix::process::Signal;
use rustls::HandshakeKind;

use crate::client::{DRIVERS, Pem, configured, curl, free_address, get};
use crate::harness::{Client, Site, eventually};

const FILES: &str = "route = [{ path = '/', files = 'root' }]";

#[test]
fn the_name_that_a_client_asks_for_chooses_the_certificate() {
    let site = Site::new();
    let [exact, wild] = ["a.site.test", "*.site.test"].map(|name| Pem::new(&site, name).trust());
    let text = format!(
        "listen = [{{ address = '127.0.0.1:0', tls = true }}]
        [[site]]\nhosts = ['a.site.test']\ncert = 'a.site.test.pem'\n{FILES}
        [[site]]\nhosts = ['*.site.test']\ncert = 'any.site.test.pem'\n{FILES}
        [[site]]\nhosts = ['off.site.test']\ntls = 'off'\n{FILES}
        [[site]]\nhosts = ['own.test']\ntls = 'self-signed'\n{FILES}"
    );
    let server = configured(&site, "run", &text).ready();
    let address = server.address();
    assert!(exact.accepts(address, "A.Site.Test") && !wild.accepts(address, "a.site.test"));
    assert!(wild.accepts(address, "b.site.test") && !wild.accepts(address, "off.site.test"));
    assert!(exact.accepts(address, "127.0.0.1"));
    assert_eq!(
        curl(&site, address, "-k https://own.test/hello.txt"),
        "hello"
    );
    assert!(curl(&site, address, "-k https://other.test/").contains("alert"));
}

#[test]
fn a_reload_takes_a_new_certificate_and_sessions_still_resume() {
    let site = Site::new();
    let pem = Pem::new(&site, "localhost");
    let (server, old) = (pem.serve(DRIVERS[0], &site, ""), pem.trust());
    let mut open = old.connect(&server);
    get(&mut open, "/hello.txt");
    let reload = |line: &str| {
        server.signal(Signal::HUP);
        eventually(line, || server.stderr().contains(line));
    };
    std::fs::write(&pem.0, "half written").unwrap();
    reload("no certificate");
    get(&mut old.connect(&server), "/hello.txt");

    let new = Pem::new(&site, "localhost").trust();
    reload("reloaded");
    assert!(new.accepts(server.address(), "localhost"));
    assert_eq!(get(&mut open, "/hello.txt"), b"hello");
    let mut again = old.connect(&server);
    assert_eq!(get(&mut again, "/hello.txt"), b"hello");
    assert_eq!(again.conn.handshake_kind(), Some(HandshakeKind::Resumed));
}

#[test]
fn plain_requests_are_redirected_and_secure_ones_get_hsts() {
    let site = Site::new();
    let text = format!(
        "listen = [{{ address = '127.0.0.1:0', tls = true }}, '127.0.0.1:0']
        [[site]]\nhosts = ['localhost']\ntls = 'self-signed'\nredirect-to-https = 443
        hsts = '2d'\nhsts-subdomains = true\n{FILES}
        [[site]]\nhsts = '0s'\n{FILES}"
    );
    let server = configured(&site, "run", &text).ready();
    let [secure, plain] = server.addresses()[..] else {
        panic!("two listeners");
    };
    let connect = || Client::new(std::net::TcpStream::connect(plain).unwrap());
    (connect().get("/a%20b?c=d").is(301))
        .has("location", "https://localhost/a%20b?c=d")
        .lacks("strict-transport-security");
    connect().ask("DELETE", "/", "").is(308);
    let other = curl(&site, plain, "-i http://other.test/hello.txt");
    assert!(other.ends_with("hello") && !other.contains("max-age"));
    for path in ["hello.txt", "absent"] {
        let reply = curl(&site, secure, &format!("-ki https://localhost/{path}"));
        assert!(reply.contains("ecurity: max-age=172800; includeSubDomains\r\n"));
    }
}

#[test]
fn flags_redirect_to_the_port_that_has_tls() {
    let (site, secure) = (Site::new(), free_address());
    let flags =
        format!("--listen {secure} --tls self-signed --redirect-http 127.0.0.1:0 --hsts 5m");
    let server = DRIVERS[0].serve(&site, &flags);
    let reply = curl(&site, server.addresses()[1], "-i http://[::1]:81/x");
    assert!(
        reply.contains(&format!("https://[::1]:{}/x\r\n", secure.port())),
        "{reply}"
    );
    assert!(curl(&site, secure, "-ki https://localhost/").contains("max-age=300\r\n"));
}
