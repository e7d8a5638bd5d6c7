//! `user` and `sandbox`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Signal, geteuid};

use crate::deployed::*;
use crate::harness::*;

#[test]
fn every_thread_and_process_becomes_the_user() {
    for model in ["event", "prefork"] {
        let site = Site::new();
        site.write("secret", "");
        let set_mode = |path, mode| fs::set_permissions(path, Permissions::from_mode(mode));
        set_mode(site.outside(""), 0o755).unwrap();
        set_mode(site.path("secret"), 0o640).unwrap();
        let mode = Mode("--user nobody --workers 2 --listen 127.0.0.1:0");
        let mut command = highwater();
        command
            .arg("serve")
            .arg(site.root())
            .args(mode.0.split(' '));
        command.args(["--model", model]);
        let mut server = Server::spawn(command);
        if !geteuid().is_root() {
            assert_eq!(server.wait().code(), Some(1));
            return says(server.stderr(), "must be started as root");
        }
        let server = server.ready();
        server.connect().is_usable();
        server.get("/secret").is(403);
        let tasks = |pid| fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        for task in server.processes().into_iter().flat_map(tasks) {
            let status = fs::read_to_string(task.unwrap().path().join("status")).unwrap();
            says(&status, "Uid:\t65534\t65534\t65534\t65534\n");
            says(&status, "Gid:\t65534\t65534\t65534\t65534\nFDSize");
            says(&status, "Groups:\t65534 \n");
            says(&status, "CapPrm:\t0000000000000000\n");
        }
    }
}

#[test]
fn an_unknown_user_is_bad_usage() {
    let mut server = Server::spawn(Mode("--user no-such-user").command(".".as_ref(), ""));
    assert_eq!(server.wait().code(), Some(2));
    says(server.stderr(), "no such user");
}

#[test]
fn the_sandbox_stops_a_link_that_leads_out_unless_it_is_allowed() {
    let site = Site::new();
    site.write("../a/file", "a").link("a", "../a/file");
    site.write("../b/file", "b").link("b", "../b/file");
    let flags = format!("--sandbox-allow {}", site.outside("a").display());
    for mode in ["--driver uring", "--model fork"] {
        let server = Mode(mode).serve(&site, &format!("--follow-symlinks --sandbox {flags}"));
        server.connect().is_usable();
        server.get("/a").is(200);
        server.get("/b").is(403);
    }
}

#[test]
fn neither_a_reload_nor_an_upgrade_widens_the_sandbox() {
    let keys = format!("{ANY_PORT}\nsandbox = true\naccess-log = \"../log/a\"");
    let mut it = Deployed::start(&keys);
    it.site.write("../other/hello.txt", "other");
    it.site.write("inner/hello.txt", "inner");
    for _ in 0..2 {
        says(
            it.reload_with(&keys, "other"),
            "other is outside the sandbox",
        );
        says(it.upgrade(), "other is outside the sandbox");
        it.server.connect().is_usable();
        says(it.reload_with(&keys, "root/inner"), "reloaded");
        it.server.get("/hello.txt").holds("inner");
        configure(&it.site, &keys, "root");
        says(it.upgrade(), "has taken over");
    }
    fs::remove_file(it.path("log/a")).unwrap();
    rustix::process::kill_process(it.pid(), Signal::USR1).unwrap();
    eventually("the log is made anew", || it.path("log/a").exists());
}
