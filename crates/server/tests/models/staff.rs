//! Starts a model with no flags but the test's, and looks at its threads and processes.

use std::fs;
use std::process::Command;

use rustix::process::Pid;
use serde_json::Value;

use crate::harness::*;

pub fn command(site: &Site, model: &str, flags: &str) -> Command {
    let mut command = highwater();
    command.arg("serve").arg(site.root());
    command.args(["--model", model]);
    if model != "inetd" {
        command.args(["--listen", "127.0.0.1:0"]);
    }
    command.args(flags.split_whitespace());
    command
}

pub fn serve(site: &Site, model: &str, flags: &str) -> Server {
    Server::spawn(command(site, model, flags)).ready()
}

/// The flag that allows `model` this many workers.
pub fn sized(model: &str, workers: usize) -> String {
    match model {
        "thread-per-conn" | "fork" => format!("--max-conns {workers}"),
        _ => format!("--workers {workers}"),
    }
}

/// The threads that run a loop, in whichever process, and those that have yet to be reaped.
pub fn workers(server: &Server) -> Vec<Pid> {
    let is_worker = |thread: &Pid| {
        fs::read_to_string(format!("/proc/{thread}/comm")).is_ok_and(|name| name == "worker\n")
    };
    let all = server.processes().into_iter().flat_map(threads_of);
    let mut workers: Vec<Pid> = all.filter(is_worker).collect();
    workers.sort_by_key(|thread| thread.as_raw_nonzero());
    workers
}

pub fn threads_of(process: Pid) -> Vec<Pid> {
    let entries = fs::read_dir(format!("/proc/{process}/task"));
    let id = |entry: fs::DirEntry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
    let entries = entries.into_iter().flatten().flatten();
    entries.filter_map(id).collect()
}

/// The letter that `ps` shows, unless the process has been reaped.
pub fn state_of(process: Pid) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

/// A connection that has been served once, and stays open.
pub fn idle_client(server: &Server) -> Client {
    let mut client = server.connect();
    client.is_usable();
    client
}

/// One request, on a connection that the server closes.
pub fn visit(server: &Server) {
    let mut client = server.connect();
    client.ask("GET", "/hello.txt", "Connection: close").is(200);
    client.is_closed();
}

/// Stops a server that has `--stats`, and gives the figures of all its workers together.
pub fn totals_at_exit(mut server: Server) -> Value {
    server.stop();
    serde_json::from_str::<Value>(&server.stdout()).unwrap()["total"].take()
}

/// Orphans are left to the machine's first process, which may be slow to reap them.
pub fn await_end_of(processes: &[Pid]) {
    eventually("every process has ended", || {
        let has_ended = |&process| matches!(state_of(process), None | Some('Z'));
        processes.iter().all(has_ended)
    });
}
