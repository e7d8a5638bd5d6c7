//! As the first process of a container.

use std::fs;
use std::process::Command;

use crate::deployed::*;
use crate::harness::*;

#[test]
fn orphans_are_reaped_and_scripts_keep_their_exit_statuses() {
    let (site, command) = prepare("");
    let route = "[[site]]\nroute.cgi = '../bin/script'";
    site.write(
        "../etc/highwater.toml",
        format!("user = 'root'\n{ANY_PORT}\n{route}"),
    );
    site.write("../draft", "#!/bin/sh\n(true & true &)\necho\nexit 3\n");
    let mut install = Command::new("install");
    install.args([site.outside("draft"), site.outside("bin/script")]);
    assert!(install.status().unwrap().success());
    let mut container = Command::new("unshare");
    container.args(["--map-root-user", "--pid", "--kill-child"]);
    container
        .arg(command.get_program())
        .args(command.get_args());
    let server = Server::spawn(container).ready();
    for _ in 0..10 {
        server.get("/");
    }
    eventually("every script's status is logged", || {
        server.stderr().matches("ended with status 3").count() == 10
    });
    let init = server.processes()[1];
    let status = fs::read_to_string(format!("/proc/{init}/status")).unwrap();
    says(status, &format!("NSpid:\t{init}\t1\n"));
    eventually("no zombie is left", || server.processes().len() == 2);
}
