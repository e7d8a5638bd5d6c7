use std::process::Command;

use super::{Server, Site};

/// A server that writes one byte to its standard output for each allocation. SIGWINCH stops its clock.
pub fn counting_allocations(site: &Site, mut command: Command) -> Server {
    let (source, counter) = (site.outside("counter.c"), site.outside("counter.so"));
    std::fs::write(&source, include_str!("count_allocations.c")).unwrap();
    let mut compiler = Command::new("cc");
    compiler
        .args(["-shared", "-fPIC", "-o"])
        .args([&counter, &source]);
    assert!(compiler.status().unwrap().success());
    command.env("LD_PRELOAD", counter);
    let server = Server::spawn(command).ready();
    assert!(!server.stdout().is_empty(), "the counter is not at work");
    server
}
