//! A flag that a model cannot honour is refused by name, and a bound that is lowered says so.

use std::process::Command;

use crate::harness::*;
use crate::staff::*;

#[test]
fn a_feature_that_a_model_lacks_is_named() {
    let site = Site::new();
    let crews = "thread-pool thread-per-conn prefork fork inetd";
    for (models, flags) in [
        (crews, "--driver uring"),
        (crews, "--sqpoll"),
        (crews, "--accept-on-close"),
        (crews, "--order lifo"),
        (crews, "--admission auto"),
        (crews, "--max-conns-per-client 2"),
        ("thread-per-conn prefork fork inetd", "--accept-count 5"),
        ("thread-per-conn fork inetd", "--workers 2"),
        ("inetd", "--listen 127.0.0.1:0"),
        ("inetd", "--listenq 5"),
        ("inetd", "--admin 127.0.0.1:0"),
        ("inetd", "--stats"),
    ] {
        for model in models.split(' ') {
            let mut process = Server::spawn(command(&site, model, flags));
            assert_eq!(process.wait().code(), Some(2), "{model} {flags}");
            let (message, flag) = (process.stderr(), flags.split(' ').next().unwrap());
            assert!(message.contains(flag) && message.contains(model));
        }
    }
}

#[test]
fn a_bound_that_the_descriptors_do_not_allow_is_lowered_aloud() {
    let site = Site::new();
    for (model, flags, what) in [
        ("event", "--workers 1 --max-conns 500", "connections"),
        ("thread-per-conn", "--max-conns 500", "connections"),
        ("thread-pool", "--workers 500", "workers"),
    ] {
        let server = command(&site, model, flags);
        let mut limited = Command::new("prlimit");
        limited.arg("--nofile=100:100").arg(server.get_program());
        limited.args(server.get_args());
        let server = Server::spawn(limited).ready();
        let first_line = server.stderr().lines().next().unwrap().to_owned();
        assert!(first_line.contains("100 open files") && first_line.contains(what));
        visit(&server);
    }
}

#[test]
fn a_supervisor_that_cannot_start_leaves_no_process_listening() {
    let site = Site::new();
    let socket = site.outside("socket");
    let (listen, log) = (socket.display(), site.outside("missing/log"));
    let flags = format!("--listen unix:{listen} --access-log {}", log.display());
    let mut server = Server::spawn(command(&site, "prefork", &flags));
    assert_eq!(server.wait().code(), Some(1));
    assert!(!socket.exists());
}
