//! SIGHUP and SIGUSR1.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use rustix::process::Signal;

use crate::deployed::*;
use crate::harness::*;

#[test]
fn reloads_under_load_fail_no_request() {
    for driver in ["uring", "epoll"] {
        let keys = format!("{ANY_PORT}\nworkers = 2\ndriver = \"{driver}\"");
        let it = Deployed::start(&keys);
        it.site.write("../other/hello.txt", "hello");
        under_load(it.server.address(), 8, |round| {
            let root = ["other", "root"][round % 2];
            says(it.reload_with(&keys, root), "reloaded");
        });
    }
}

#[test]
fn open_connections_are_retired_and_never_cut() {
    let it = Deployed::start(ANY_PORT);
    it.site.write("../other/hello.txt", "new");
    it.site.sparse("large", UNBUFFERABLE);
    let (mut idle, mut busy) = (it.server.connect(), it.server.begin_download("/large"));
    idle.is_usable();

    says(it.reload_with(ANY_PORT, "other"), "reloaded");
    it.server.get("/hello.txt").holds("new").lacks("connection");
    assert_eq!(busy.bytes(UNBUFFERABLE as usize).len() as u64, UNBUFFERABLE);
    for client in [&mut idle, &mut busy] {
        let reply = client.get("/hello.txt");
        reply.holds("new").has("connection", "close");
        client.is_closed();
    }
}

#[test]
fn event_streams_and_tunnels_outlive_their_route_and_an_upgrade() {
    let backend = TcpListener::bind("127.0.0.1:0").unwrap();
    let route = format!(
        "path = \"/\"\nproxy = [\"http://{}\"]",
        backend.local_addr().unwrap()
    );
    let keys = format!("{ANY_PORT}\n[[site]]\nhosts = [\"localhost\"]\n[[site.route]]\n{route}");
    let mut it = Deployed::start(ANY_PORT);
    says(it.reload_with(&keys, "root"), "descriptors for only");
    let open = |fields, head| {
        let mut client = it.server.connect();
        client.send(request("GET", "/", fields));
        let mut far_end = Client::new(backend.accept().unwrap().0);
        let mut asked = Vec::new();
        while !asked.ends_with(b"\r\n\r\n") {
            asked.extend(far_end.bytes(1));
        }
        far_end.send(format!("HTTP/1.1 {head}\r\n\r\n"));
        client.head();
        (client, far_end)
    };
    let mut events = open("", "200 OK\r\nContent-Type: text/event-stream");
    let mut tunnel = open(
        "Connection: upgrade\nUpgrade: websocket",
        "101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket",
    );
    let mut both_carry = || {
        events.1.send("data: x\n\n");
        assert_eq!(events.0.bytes(14), b"9\r\ndata: x\n\n\r\n");
        tunnel.0.send("ping");
        assert_eq!(tunnel.1.bytes(4), b"ping");
        tunnel.1.send("pong");
        assert_eq!(tunnel.0.bytes(4), b"pong");
    };
    says(it.reload_with(ANY_PORT, "root"), "reloaded");
    it.server.connect().is_usable();
    both_carry();
    says(it.upgrade(), "has taken over");
    both_carry();
}

#[test]
fn a_refused_reload_says_why_and_changes_nothing() {
    let keys = format!("{ANY_PORT}\nadmin = \"127.0.0.1:0\"");
    let it = Deployed::start(&keys);
    it.site.write("../other/hello.txt", "new");
    let mut client = it.server.connect();
    for (bad, cause) in [
        (format!("{keys}\nworkres = 2"), "highwater.toml:4"),
        (
            format!("{keys}\naccess-log = \"none/log\""),
            "cannot open the access log",
        ),
        (
            "listen = [\"127.0.0.3:0\"]".into(),
            "the listeners have changed",
        ),
    ] {
        let news = it.reload_with(&bad, "other");
        says(&news, "reload refused");
        says(&news, cause);
        client.get("/hello.txt").holds("hello").lacks("connection");
    }
    says(it.reload_with(&keys, "other"), "reloaded");
    let admin = TcpStream::connect(it.server.addresses()[1]).unwrap();
    let metrics = Client::new(admin).get("/metrics");
    says(metrics.text(), "highwater_reloads_total 1\n");
    says(metrics.text(), "highwater_reloads_refused_total 3\n");
}

#[test]
fn limits_and_timeouts_change_and_what_cannot_is_named() {
    let it = Deployed::start(&format!("{ANY_PORT}\nworkers = 1"));
    let keys = "workers = 2\nmax-target-size = \"20B\"\nidle-timeout = \"1ms\"";
    let news = it.reload_with(&format!("{ANY_PORT}\n{keys}"), "root");
    says(&news, "`workers` stays as it was until an upgrade");
    says(&news, "reloaded");
    it.server.get("/a-target-of-more-than-twenty-bytes").is(414);
    let mut client = it.server.connect();
    client.is_usable();
    client.is_closed();
}

#[test]
fn a_log_is_begun_rotated_and_moved() {
    let it = Deployed::start(ANY_PORT);
    let mut early = it.server.connect();
    early.is_usable();
    it.reload_with(&format!("{ANY_PORT}\naccess-log = \"../log/a\""), "root");
    early.get("/first");
    says(it.logs("log/a", "/first"), "127.0.0.1 - -");

    fs::rename(it.path("log/a"), it.path("log/a.1")).unwrap();
    it.server.signal(Signal::USR1);
    eventually("the log is reopened", || {
        it.server.get("/second");
        fs::read_to_string(it.path("log/a")).is_ok_and(|log| log.contains("/second"))
    });

    let keys = "access-log = \"../log/b\"\naccess-log-format = \"json\"";
    it.reload_with(&format!("{ANY_PORT}\n{keys}"), "root");
    it.server.get("/third");
    assert_eq!(it.logs("log/b", "\"/third\"").lines().count(), 1);

    fs::rename(it.path("log"), it.path("moved")).unwrap();
    it.ask(Signal::USR1, ["still writing to the old file"; 2]);
    it.server.get("/fourth");
    it.logs("moved/b", "/fourth");
}

#[test]
fn a_reload_takes_a_new_certificate_even_in_a_sandbox() {
    let site = Site::new();
    let issue = || {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let _ = fs::remove_dir_all(site.outside("tls/v"));
        site.write("../tls/v/cert", made.cert.pem());
        site.write("../tls/v/key", made.signing_key.serialize_pem());
    };
    issue();
    site.link("../tls/cert", "v/cert")
        .link("../tls/key", "v/key");
    let (cert, key) = (site.outside("tls/cert"), site.outside("tls/key"));
    let mut command = Mode("--sandbox --admission off").command(&site.root(), "");
    command
        .arg("--tls-cert")
        .arg(&cert)
        .arg("--tls-key")
        .arg(key);
    let server = Server::spawn(command).ready();
    let stderr = server.stderr();
    let url = stderr.split(' ').find(|word| word.starts_with("https:"));
    let is_trusted = || {
        let mut curl = Command::new("curl");
        curl.args([url.unwrap(), "--noproxy", "*", "--cacert"])
            .arg(&cert);
        curl.output().unwrap().status.success()
    };
    assert!(is_trusted());
    issue();
    assert!(!is_trusted());
    server.signal(Signal::HUP);
    eventually("it has reloaded", || server.stderr().contains("reloaded"));
    assert!(is_trusted());
}

#[test]
fn another_model_refuses_and_goes_on() {
    let it = Deployed::start(&format!("{ANY_PORT}\nmodel = \"prefork\"\nworkers = 2"));
    says(it.reload(), "only the event model can reload");
    it.server.connect().is_usable();
}
