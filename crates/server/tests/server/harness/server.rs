use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Client, Reply, Site, eventually, request};

/// The flags that choose a driver or a concurrency model.
#[derive(Clone, Copy)]
pub struct Mode(pub &'static str);

impl Mode {
    /// Starts a server and waits until it is ready. `flags` are separated by spaces.
    pub fn serve(self, site: &Site, flags: &str) -> Server {
        Server::spawn(self.command(&site.root(), flags)).ready()
    }

    /// Starts a server whose descriptor limits are `soft:hard`.
    pub fn serve_with_descriptors(self, site: &Site, limits: &str) -> Server {
        let server = self.command(&site.root(), "");
        let mut command = Command::new("prlimit");
        command
            .arg(format!("--nofile={limits}"))
            .arg(server.get_program())
            .args(server.get_args());
        Server::spawn(command).ready()
    }

    /// Unless told otherwise: port 0, and one worker, so that all requests meet the same cache.
    pub fn command(self, root: &Path, flags: &str) -> Command {
        let flags = format!("{} {flags}", self.0);
        let mut command = highwater();
        command
            .arg("serve")
            .arg(root)
            .args(flags.split_whitespace());
        for (flag, value) in [("--listen", "127.0.0.1:0"), ("--workers", "1")] {
            if !flags.contains(flag) {
                command.args([flag, value]);
            }
        }
        command
    }
}

pub fn highwater() -> Command {
    Command::new(env!("CARGO_BIN_EXE_highwater"))
}

/// A process that ends with the test.
pub struct Server {
    child: Child,
    output: TempDir,
}

impl Server {
    pub fn spawn(mut command: Command) -> Self {
        let output = TempDir::new().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        command
            .stdin(Stdio::null())
            .stdout(file("stdout"))
            .stderr(file("stderr"));
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self { child, output }
    }

    pub fn ready(mut self) -> Self {
        eventually("the server announces itself", || {
            assert_eq!(
                self.child.try_wait().unwrap(),
                None,
                "the server has exited"
            );
            let stderr = self.stderr();
            stderr.contains("highwater: serving ") && stderr.ends_with('\n')
        });
        self
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    /// The TCP addresses in the start-up line.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        let address = |url: &str| url.strip_prefix("http://")?.split('/').next()?.parse().ok();
        self.stderr()
            .split_whitespace()
            .filter_map(address)
            .collect()
    }

    pub fn address(&self) -> SocketAddr {
        self.addresses()[0]
    }

    pub fn connect(&self) -> Client {
        let stream = TcpStream::connect(self.address()).unwrap();
        stream.set_nodelay(true).unwrap();
        Client::new(stream)
    }

    /// One GET on a new connection.
    #[track_caller]
    pub fn get(&self, target: &str) -> Reply {
        self.connect().get(target)
    }

    /// One request on a new connection. See [`request`].
    #[track_caller]
    pub fn ask(&self, method: &str, target: &str, fields: &str) -> Reply {
        self.connect().ask(method, target, fields)
    }

    /// A client that has read a response's head and none of its body.
    #[track_caller]
    pub fn begin_download(&self, target: &str) -> Client {
        let mut client = self.connect();
        client.send(request("GET", target, "")).head().is(200);
        client
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn open_descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.child.id()))
            .unwrap()
            .count()
    }

    /// Resident memory that no file backs.
    pub fn heap_bytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let kib = status
            .split_once("RssAnon:")
            .unwrap()
            .1
            .split_whitespace()
            .next();
        kib.unwrap().parse::<u64>().unwrap() << 10
    }

    /// User and kernel time so far, in hundredths of a second.
    pub fn cpu_ticks(&self) -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        let times = stat
            .rsplit_once(") ")
            .unwrap()
            .1
            .split(' ')
            .skip(11)
            .take(2);
        times.map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process exits", || {
            self.child.try_wait().unwrap().is_some()
        });
        self.child.wait().unwrap()
    }

    /// Asks the server to stop, and expects it to do so cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.wait().code(), Some(0));
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(name)).unwrap()).into_owned()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let stderr = self.stderr();
        if std::thread::panicking() {
            eprintln!("the process wrote:\n{stderr}");
        } else {
            assert!(!stderr.contains("panicked"), "{stderr}");
        }
    }
}
