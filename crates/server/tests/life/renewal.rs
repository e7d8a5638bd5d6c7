//! Certificate files that are renewed as certbot does it, and that only root can read.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Signal, geteuid, kill_process};

use crate::deployed::*;
use crate::harness::*;

fn set_mode(path: PathBuf, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Puts a certificate for `host` in `le/archive`, and points the links in `le/live/NAME` at it.
fn issue(site: &Site, name: &str, version: u32, host: &str) {
    let made = rcgen::generate_simple_self_signed([host.into()]).unwrap();
    fs::create_dir_all(site.outside(&format!("le/live/{name}"))).unwrap();
    for (part, pem) in [
        ("cert", made.cert.pem()),
        ("key", made.signing_key.serialize_pem()),
    ] {
        let file = format!("archive/{name}/{part}{version}.pem");
        site.write(format!("../le/{file}"), pem);
        set_mode(site.outside(&format!("le/{file}")), 0o600);
        let link = format!("../le/live/{name}/{part}.pem");
        let _ = fs::remove_file(site.path(&link));
        site.link(&link, format!("../../{file}"));
    }
    for closed in ["le/live", "le/archive"] {
        set_mode(site.outside(closed), 0o700);
    }
}

fn configure_sites(site: &Site, keys: &str, names: &[&str]) {
    let table = |name| {
        let live = format!("../le/live/{name}");
        format!(
            "[[site]]\nhosts = ['{name}']\ncert = '{live}/cert.pem'\nkey = '{live}/key.pem'\nroute.files = '../root'\n"
        )
    };
    let sites = String::from_iter(names.iter().map(table));
    let listen = "listen = { address = '127.0.0.1:0', tls = true }";
    site.write(
        "../etc/highwater.toml",
        format!("{keys}\n{listen}\n{sites}"),
    );
}

fn start(keys: &str) -> Deployed {
    let (site, command) = prepare("");
    set_mode(site.outside(""), 0o755);
    if keys.contains("user") {
        install_copy(&site);
    }
    issue(&site, "a.test", 1, "a.test");
    configure_sites(&site, keys, &["a.test"]);
    Deployed::of(site, command)
}

/// Whether a client that trusts only this version of the certificate is served.
fn serves(it: &Deployed, name: &str, version: u32) -> bool {
    let mut curl = Command::new("curl");
    curl.args(["-s", "--noproxy", "*", "--connect-to"])
        .args([
            format!("::{}", it.server.address()),
            format!("https://{name}/hello.txt"),
        ])
        .arg("--cacert")
        .arg(it.path(&format!("le/archive/{name}/cert{version}.pem")));
    curl.output().unwrap().stdout == b"hello"
}

#[track_caller]
fn await_line(it: &Deployed, text: &str) {
    eventually(text, || it.server.stderr().contains(text));
}

#[test]
fn a_renewed_certificate_is_taken_by_itself_and_a_worse_one_is_not() {
    let it = start("sandbox = true");
    issue(&it.site, "a.test", 2, "other.test");
    await_line(&it, "does not have the name a.test; the old certificate");
    assert!(serves(&it, "a.test", 1));
    issue(&it.site, "a.test", 3, "a.test");
    await_line(&it, "took the new certificate");
    assert!(serves(&it, "a.test", 3));
    assert_eq!(it.server.stderr().matches("warning").count(), 1);
}

#[test]
fn half_of_a_renewal_leaves_the_old_certificate_serving() {
    let it = start("");
    let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    it.site.write("../le/archive/a.test/key1.pem", key);
    await_line(&it, "the old certificate goes on serving");
    assert!(serves(&it, "a.test", 1));
}

#[test]
fn keys_that_only_root_can_read_work_through_reloads_upgrades_and_renewals() {
    if !geteuid().is_root() {
        return eprintln!("not run: only root can become another user");
    }
    let keys = "user = 'nobody'\nsandbox = true\npid-file = '../log/pid'";
    let mut it = start(keys);
    let [server, broker] = it.server.processes()[..] else {
        panic!("there is a server and its broker");
    };
    for task in fs::read_dir(format!("/proc/{server}/task")).unwrap() {
        let status = fs::read_to_string(task.unwrap().path().join("status")).unwrap();
        says(&status, "Uid:\t65534\t65534\t65534\t65534\n");
        says(&status, "CapPrm:\t0000000000000000\n");
    }
    assert!(!it.server.stderr().contains("will fail"));

    issue(&it.site, "b.test", 1, "b.test");
    configure_sites(
        &it.site,
        &format!("{keys}\nworkres = 1"),
        &["a.test", "b.test"],
    );
    says(it.reload(), "workres");
    configure_sites(&it.site, keys, &["a.test", "b.test"]);
    set_mode(it.path("etc/highwater.toml"), 0o600);
    kill_process(broker, Signal::HUP).unwrap();
    says(it.reload(), "reloaded");
    assert!(serves(&it, "b.test", 1));
    let status = fs::read_to_string(format!("/proc/{broker}/status")).unwrap();
    says(&status, "CapPrm:\t000000000000000");
    says(&status, "NoNewPrivs:\t1");

    says(it.upgrade(), "has taken over");
    assert!(it.server.wait().success());
    it.logs("log/pid", &format!("{}\n", it.pid()));
    issue(&it.site, "b.test", 2, "b.test");
    await_line(&it, "took the new certificate");
    assert!(serves(&it, "a.test", 1) && serves(&it, "b.test", 2));

    kill_process(it.pid(), Signal::TERM).unwrap();
    eventually("the broker ends with the last server", || {
        fs::read(format!("/proc/{broker}/cmdline"))
            .unwrap_or_default()
            .is_empty()
    });
    assert_eq!(fs::read(it.path("log/pid")).unwrap(), b"");
}

#[test]
fn root_opens_nothing_that_the_servers_user_could_have_chosen() {
    if !geteuid().is_root() {
        return eprintln!("not run: only root can become another user");
    }
    let keys = "user = 'nobody'";
    let it = start(keys);
    issue(&it.site, "b.test", 1, "b.test");
    configure_sites(&it.site, keys, &["a.test", "b.test"]);
    for (theirs, cause) in [
        ("etc/highwater.toml", "only a restart can add it"),
        ("etc", "could replace"),
        ("le/archive/b.test", "could replace"),
    ] {
        chown(it.path(theirs), Some(65534), None).unwrap();
        says(it.reload(), cause);
        assert!(serves(&it, "a.test", 1) && !serves(&it, "b.test", 1));
        chown(it.path(theirs), Some(0), None).unwrap();
    }
    set_mode(it.path("le"), 0o777);
    says(it.reload(), "could replace");
    set_mode(it.path("le"), 0o755);
    says(it.reload(), "reloaded");
    assert!(serves(&it, "b.test", 1));
}

#[test]
fn a_forked_worker_has_neither_the_brokers_socket_nor_the_pid_file() {
    if !geteuid().is_root() {
        return eprintln!("not run: only root can become another user");
    }
    let keys = "model = 'prefork'\nworkers = 1";
    let plain = start(keys);
    let it = start(&format!("{keys}\nuser = 'nobody'\npid-file = '../log/pid'"));
    let of_worker = |it: &Deployed| {
        let worker = *it.server.processes().last().unwrap();
        fs::read_dir(format!("/proc/{worker}/fd")).unwrap().count()
    };
    eventually("the workers hold the same", || {
        of_worker(&it) == of_worker(&plain)
    });
    it.logs("log/pid", &format!("{}\n", it.pid()));
}
