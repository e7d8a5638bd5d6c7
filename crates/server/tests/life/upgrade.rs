//! SIGUSR2.

use std::fs;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::process::Command;

use rustix::process::{Signal, kill_process};

use crate::deployed::*;
use crate::harness::*;

#[test]
fn upgrades_under_load_fail_no_request_whatever_the_workers_become() {
    let keys = |workers, driver| format!("{ANY_PORT}\nworkers = {workers}\ndriver = \"{driver}\"");
    let steps = [(3, "uring"), (2, "epoll"), (1, "epoll"), (4, "uring")];
    let mut it = Deployed::start(&keys(1, "uring"));
    under_load(it.server.address(), steps.len(), |round| {
        let (workers, driver) = steps[round];
        configure(&it.site, &keys(workers, driver), "root");
        let news = it.upgrade();
        says(&news, &format!("driver {driver}, {workers} worker"));
        says(&news, "has taken over");
    });
    assert!(it.server.wait().success());
}

#[test]
fn the_old_process_finishes_what_it_has_however_long_that_takes() {
    let mut it = Deployed::start(&format!("{ANY_PORT}\nshutdown-timeout = \"1ms\""));
    it.site.write("../other/hello.txt", "new");
    it.site.sparse("large", UNBUFFERABLE);
    let (mut idle, mut busy) = (it.server.connect(), it.server.begin_download("/large"));
    idle.is_usable();

    configure(&it.site, ANY_PORT, "other");
    says(it.upgrade(), "has taken over");
    it.server.get("/hello.txt").holds("new");
    assert_eq!(busy.bytes(UNBUFFERABLE as usize).len() as u64, UNBUFFERABLE);
    let reply = idle.get("/hello.txt");
    reply.holds("hello").has("connection", "close");
    drop((idle, busy));
    assert!(it.server.wait().success());
}

#[test]
fn the_listen_queue_is_handed_on_and_sized_anew() {
    let keys = format!("{ANY_PORT}\nworkers = 1\nmax-conns = 1\nlistenq = 20");
    let mut it = Deployed::start(&keys);
    it.site.write("../other/hello.txt", "new");
    it.site.sparse("large", UNBUFFERABLE);
    let _fills_the_server = it.server.begin_download("/large");
    let mut queued = Vec::from_iter((0..10).map(|_| it.server.connect()));
    for client in &mut queued {
        client.send(request("GET", "/hello.txt", ""));
    }

    configure(
        &it.site,
        &format!("{ANY_PORT}\nworkers = 1\nlistenq = 77"),
        "other",
    );
    says(it.upgrade(), "has taken over");
    for client in &mut queued {
        client.reply().is(200);
    }
    eventually("the queue has its new size", || {
        let mut ss = Command::new("ss");
        ss.args(["-Hltn", "src", &it.server.address().to_string()]);
        let row = String::from_utf8(ss.output().unwrap().stdout).unwrap();
        row.split_whitespace().nth(2) == Some("77")
    });
}

#[test]
fn unix_sockets_and_the_admin_interface_are_handed_on() {
    let keys = "listen = [\"unix:../log/web\"]\nadmin = \"unix:../log/admin\"\nsandbox = true";
    let mut it = Deployed::start(keys);
    let (web, admin) = (it.path("log/web"), it.path("log/admin"));
    let get = |path, target| Client::new(UnixStream::connect(path).unwrap()).get(target);
    for _ in 0..2 {
        says(it.upgrade(), "has taken over");
        assert!(it.server.wait().success());
        get(&web, "/hello.txt").is(200);
        get(&admin, "/readyz").is(200);
    }
    kill_process(it.pid(), Signal::TERM).unwrap();
    eventually("the files are removed", || !web.exists() && !admin.exists());
}

#[test]
fn listeners_come_and_go() {
    let mut it = Deployed::start("listen = [\"127.0.0.4:0\", \"127.0.0.5:0\"]");
    let old = it.server.addresses();
    configure(
        &it.site,
        "listen = [\"127.0.0.6:0\", \"127.0.0.5:0\"]",
        "root",
    );
    says(it.upgrade(), "has taken over");
    assert!(it.server.wait().success());
    let new = it.server.addresses().split_off(2);
    assert_eq!(new[1], old[1]);
    assert!(TcpStream::connect(old[0]).is_err());
    for address in new {
        Client::new(TcpStream::connect(address).unwrap()).is_usable();
    }
}

#[test]
fn a_successor_that_fails_changes_nothing() {
    let keys = format!("{ANY_PORT}\nadmin = \"unix:../log/admin\"");
    let mut it = Deployed::start(&keys);
    let mut client = it.server.connect();
    for (program, cause) in [("/bin/false", "exit status: 1"), ("/none", "cannot run")] {
        install(&it.site, program.as_ref());
        says(it.upgrade(), cause);
    }
    install(&it.site, highwater().get_program().as_ref());
    for (key, cause) in [
        ("workres = 1", "workres"),
        ("access-log = \"none/log\"", "cannot open the access log"),
    ] {
        configure(&it.site, &format!("{keys}\n{key}"), "root");
        let news = it.upgrade();
        says(&news, cause);
        says(&news, "upgrade failed");
    }
    client.get("/hello.txt").is(200).lacks("connection");
    it.server.connect().is_usable();
    let admin = UnixStream::connect(it.path("log/admin")).unwrap();
    Client::new(admin).get("/readyz").is(200);
}

#[test]
fn a_stop_does_not_wait_for_a_successor_that_hangs_and_ends_it_too() {
    let mut it = Deployed::start(ANY_PORT);
    // The arguments are `run FILE`, so a shell takes this for its script.
    it.site.write("../run", "echo $$ hangs >&2; exec sleep 100");
    install(&it.site, "/bin/sh".as_ref());
    let news = it.ask(Signal::USR2, ["hangs", "upgrade failed"]);
    let pid: u32 = news.split(' ').next().unwrap().parse().expect(&news);
    it.server.connect().is_usable();
    it.server.stop();
    eventually("the successor has ended", || {
        fs::read(format!("/proc/{pid}/cmdline"))
            .unwrap_or_default()
            .is_empty()
    });
}

#[test]
fn a_forking_model_is_upgraded_too() {
    let mut it = Deployed::start(&format!("{ANY_PORT}\nmodel = \"prefork\"\nworkers = 2"));
    says(it.upgrade(), "has taken over");
    assert!(it.server.wait().success());
    it.server.connect().is_usable();
}
