//! `highwater reload` and `pid-file`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Signal, geteuid, kill_process};

use crate::deployed::*;
use crate::harness::*;

const KEYS: &str = "listen = ['127.0.0.1:0']\npid-file = '../log/pid'";

/// The exit status, and all that the command wrote.
fn outcome(command: &mut Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code(), text)
}

#[track_caller]
fn reloads(it: &Deployed, status: i32, words: &str) {
    let (code, text) = outcome(highwater().arg("reload").arg(it.path("etc/highwater.toml")));
    says(&text, words);
    assert_eq!(code, Some(status), "{text}");
}

#[test]
fn the_exit_status_says_whether_the_server_took_the_file() {
    let it = Deployed::start(KEYS);
    it.site.write("../other/hello.txt", "other");
    for (keys, cause) in [
        (format!("{KEYS}\nworkres = 1"), "highwater.toml:4: "),
        (format!("{KEYS}\n= 1"), "highwater.toml:4: "),
        // Only the running server knows that it cannot take these.
        (KEYS.replace(".1:", ".2:"), "the listeners have changed"),
        (
            format!("{KEYS}\naccess-log = '../no/log'"),
            "cannot open the access log",
        ),
    ] {
        configure(&it.site, &keys, "other");
        reloads(&it, 2, cause);
        it.server.get("/hello.txt").holds("hello");
    }
    configure(&it.site, KEYS, "other");
    fs::copy(it.path("etc/highwater.toml"), it.path("etc/copy.toml")).unwrap();
    let (code, text) = outcome(highwater().arg("reload").arg(it.path("etc/copy.toml")));
    says(text, "which is another file");
    assert_eq!(code, Some(2));
    reloads(&it, 0, "reloaded ");
    it.server.get("/hello.txt").holds("other");
    configure(&it.site, &format!("{KEYS}\nworkers = 7"), "other");
    reloads(&it, 0, "`workers` stays as it was");
    configure(&it.site, ANY_PORT, "root");
    reloads(&it, 2, "there is no `pid-file`");
}

#[test]
fn the_pid_file_follows_an_upgrade_and_goes_with_the_server() {
    let mut it = Deployed::start(KEYS);
    let names_the_server = |it: &Deployed| {
        let text = fs::read_to_string(it.path("log/pid")).unwrap();
        assert_eq!(text, format!("{}\n", it.pid()));
    };
    names_the_server(&it);
    says(it.upgrade(), "has taken over");
    assert!(it.server.wait().success());
    let (code, text) = outcome(highwater().arg("run").arg(it.path("etc/highwater.toml")));
    says(text, "another server is using it");
    assert_eq!(code, Some(1));
    names_the_server(&it);
    reloads(&it, 0, "reloaded ");
    kill_process(it.pid(), Signal::TERM).unwrap();
    eventually("the file is removed", || !it.path("log/pid").exists());
    reloads(&it, 1, "is the server running?");

    // A crash leaves an id that another process may get. That one must not be signalled.
    it.site
        .write("../log/pid", format!("{}\r\n", std::process::id()));
    reloads(&it, 1, "is not a running server");
}

#[test]
fn a_file_that_holds_no_process_id_is_not_overwritten() {
    let (site, command) = prepare(&format!("{ANY_PORT}\npid-file = '../root/hello.txt'"));
    let mut server = Server::spawn(command);
    assert_eq!(server.wait().code(), Some(1));
    says(server.stderr(), "something other than a process id");
    assert_eq!(fs::read(site.path("hello.txt")).unwrap(), b"hello");
}

#[test]
fn the_units_command_reloads_and_another_user_may_not() {
    let it = Deployed::start(ANY_PORT);
    let unit = include_str!("../../../../deploy/highwater.service");
    let line = unit.lines().find_map(|it| it.strip_prefix("ExecReload="));
    let line = line.unwrap().replace("$MAINPID", &it.pid().to_string());
    let words = Vec::from_iter(line.split(' ').skip(1));
    assert_eq!(outcome(highwater().args(&words)).0, Some(0));
    if geteuid().is_root() {
        fs::set_permissions(it.path(""), Permissions::from_mode(0o755)).unwrap();
        install_copy(&it.site);
        let mut stranger = Command::new(it.path("bin/highwater"));
        let (code, text) = outcome(stranger.args(&words).uid(65534));
        assert_eq!(code, Some(1));
        says(text, "only root and the server's user");
    }
}
