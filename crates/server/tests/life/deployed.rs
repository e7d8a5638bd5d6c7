//! A server that runs from a configuration file, under a name that another program can take.

use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::*;

/// A machine that is busy with other tests must not look overloaded.
const CALM: &str = "admission = \"off\"";
pub const ANY_PORT: &str = "listen = [\"127.0.0.1:0\"]";

pub struct Deployed {
    pub server: Server,
    pub site: Site,
    /// The processes that have taken over and not been stopped, the latest last.
    successors: Vec<Pid>,
}

/// A site with this configuration, and the command that runs it.
pub fn prepare(keys: &str) -> (Site, Command) {
    let site = Site::new();
    for directory in ["bin", "etc", "log"] {
        fs::create_dir(site.outside(directory)).unwrap();
    }
    configure(&site, keys, "root");
    install(&site, highwater().get_program().as_ref());
    let mut command = Command::new(site.outside("bin/highwater"));
    command.arg("run").arg(site.outside("etc/highwater.toml"));
    command.current_dir(site.outside(""));
    (site, command)
}

/// Replaces the file as an editor does. `root` is relative to the site's directory.
pub fn configure(site: &Site, keys: &str, root: &str) {
    let route = format!("[[site.route]]\npath = \"/\"\nfiles = \"../{root}\"");
    let text = format!("{CALM}\n{keys}\n[[site]]\nhosts = [\"*\"]\n{route}\n");
    fs::write(site.outside("etc/new"), text).unwrap();
    fs::rename(site.outside("etc/new"), site.outside("etc/highwater.toml")).unwrap();
}

pub fn install(site: &Site, program: &Path) {
    site.link("../bin/new", program);
    fs::rename(site.outside("bin/new"), site.outside("bin/highwater")).unwrap();
}

/// For a user who may not be able to reach the build directory.
pub fn install_copy(site: &Site) {
    // A file that this process had open for writing could be busy in another test's child.
    let mut copy = Command::new("install");
    copy.arg(highwater().get_program())
        .arg(site.outside("bin/copy"));
    assert!(copy.status().unwrap().success());
    install(site, &site.outside("bin/copy"));
}

impl Deployed {
    pub fn start(keys: &str) -> Self {
        let (site, command) = prepare(keys);
        Self::of(site, command)
    }

    pub fn of(site: Site, command: Command) -> Self {
        Self {
            server: Server::spawn(command).ready(),
            site,
            successors: Vec::new(),
        }
    }

    pub fn pid(&self) -> Pid {
        self.successors.last().copied().unwrap_or(self.server.pid())
    }

    /// Sends a signal to the process that serves, and returns what it writes up to one of `endings`.
    #[track_caller]
    pub fn ask(&self, signal: Signal, endings: [&str; 2]) -> String {
        let before = self.server.stderr().len();
        kill_process(self.pid(), signal).unwrap();
        let news = || self.server.stderr().split_off(before);
        eventually("the server answers the signal", || {
            let news = news();
            news.ends_with('\n') && endings.iter().any(|ending| news.contains(ending))
        });
        news()
    }

    #[track_caller]
    pub fn reload(&self) -> String {
        self.ask(Signal::HUP, ["highwater: reloaded", "reload refused"])
    }

    #[track_caller]
    pub fn reload_with(&self, keys: &str, root: &str) -> String {
        configure(&self.site, keys, root);
        self.reload()
    }

    #[track_caller]
    pub fn upgrade(&mut self) -> String {
        let news = self.ask(Signal::USR2, ["has taken over", "upgrade failed"]);
        if let Some((before, _)) = news.split_once(" has taken over") {
            let pid = before.rsplit(' ').next().unwrap().parse().unwrap();
            self.successors.push(Pid::from_raw(pid).unwrap());
        }
        news
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.site.outside(name)
    }

    /// Waits until a log holds `text`, and returns all of it.
    #[track_caller]
    pub fn logs(&self, name: &str, text: &str) -> String {
        let read = || fs::read_to_string(self.path(name)).unwrap_or_default();
        eventually(&format!("{name} holds {text}"), || read().contains(text));
        read()
    }
}

impl Drop for Deployed {
    fn drop(&mut self) {
        // The id of one that has ended may be a stranger's by now.
        let is_ours = |pid: &&Pid| {
            let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            command.contains(self.site.outside("bin").to_str().unwrap())
        };
        for &pid in self.successors.iter().filter(is_ours) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

#[track_caller]
pub fn says(text: impl AsRef<str>, part: &str) {
    let text = text.as_ref();
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// Runs `change` a few times, with requests before, during and after each. Half of the clients
/// keep their connections until they are told otherwise. Any failure is the test's.
pub fn under_load(address: SocketAddr, times: usize, mut change: impl FnMut(usize)) {
    struct Ending<'a>(&'a AtomicBool);
    impl Drop for Ending<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (is_over, served) = (AtomicBool::new(false), AtomicUsize::new(0));
    let load = |fields| {
        let (_ending, mut kept) = (Ending(&is_over), None);
        while !is_over.load(Relaxed) {
            let connect = || Client::new(TcpStream::connect(address).unwrap());
            let mut client = kept.take().unwrap_or_else(connect);
            let reply = client.ask("GET", "/hello.txt", fields);
            reply.is(200).holds("hello");
            kept = (reply.field("connection") != Some("close")).then_some(client);
            served.fetch_add(1, Relaxed);
        }
    };
    thread::scope(|scope| {
        let _ending = Ending(&is_over);
        for fields in ["", "", "Connection: close", "Connection: close"] {
            scope.spawn(move || load(fields));
        }
        for round in 0..=times {
            let enough = served.load(Relaxed) + 50;
            eventually("more requests are served", || {
                served.load(Relaxed) >= enough || is_over.load(Relaxed)
            });
            if round < times {
                change(round);
            }
        }
    });
}
