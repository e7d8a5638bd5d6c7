use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Client, Reply, Site, eventually, request};

const LISTEN: [&str; 2] = ["--listen", "127.0.0.1:0"];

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
    ///
    /// A mode that names a model other than event has workers for as many clients as any test
    /// holds, and leaves out the flags that it would refuse.
    pub fn command(self, root: &Path, flags: &str) -> Command {
        let mut flags: Vec<&str> = flags.split_whitespace().collect();
        let mut leave_out = |flag| {
            if let Some(at) = flags.iter().position(|&word| word == flag) {
                flags.drain(at..at + 2);
            }
        };
        if self.model() != "event" {
            leave_out("--workers");
        }
        if !matches!(self.model(), "event" | "thread-pool") {
            leave_out("--accept-count");
        }
        flags.splice(..0, self.0.split_whitespace());
        let (mut command, defaults) = match self.model() {
            "event" => (highwater(), &[LISTEN, ["--workers", "1"]][..]),
            "inetd" => (under_inetd(), &[][..]),
            _ if self.has_pool() => (highwater(), &[LISTEN, ["--workers", "100"]][..]),
            _ if flags.join(" ").contains("--cache off") => (highwater(), &[LISTEN][..]),
            // It is divided by the bound on connections, and compression needs room in it.
            _ => (highwater(), &[LISTEN, ["--cache-size", "4GiB"]][..]),
        };
        command.arg("serve").arg(root).args(&flags);
        command.args(
            defaults
                .iter()
                .filter(|[flag, _]| !flags.contains(flag))
                .flatten(),
        );
        command
    }

    pub fn value_of(self, flag: &str) -> Option<&'static str> {
        self.0.split(' ').skip_while(|&word| word != flag).nth(1)
    }

    pub fn model(self) -> &'static str {
        let of_preset = match self.value_of("--preset") {
            Some("knot-a") => "thread-per-conn",
            Some("knot-c") => "thread-pool",
            _ => "event",
        };
        self.value_of("--model").unwrap_or(of_preset)
    }

    pub fn has_pool(self) -> bool {
        matches!(self.model(), "thread-pool" | "prefork")
    }
}

fn under_inetd() -> Command {
    let mut command = Command::new("python3");
    command
        .args(["-I", "-S", "-c", include_str!("inetd.py")])
        .arg(highwater().get_program());
    command
}

pub fn highwater() -> Command {
    Command::new(env!("CARGO_BIN_EXE_highwater"))
}

/// A process that ends with the test.
pub struct Server {
    child: Child,
    output: TempDir,
    pub may_panic: bool,
}

impl Server {
    pub fn spawn(command: Command) -> Self {
        Self::spawn_with_input(command, Stdio::null())
    }

    pub fn spawn_with_input(mut command: Command, input: Stdio) -> Self {
        let output = TempDir::new().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        command
            .stdin(input)
            .stdout(file("stdout"))
            .stderr(file("stderr"));
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self {
            child,
            output,
            may_panic: false,
        }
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

    /// From now on it has 512 MiB of memory and a minute of CPU time.
    pub fn capped(self) -> Self {
        use rustix::process::{Resource, Rlimit, prlimit};
        for (resource, most) in [(Resource::Data, 512 << 20), (Resource::Cpu, 60)] {
            let (current, maximum) = (Some(most), Some(most));
            prlimit(Some(self.pid()), resource, Rlimit { current, maximum }).unwrap();
        }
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
        let address = |url: &str| {
            let rest = url.strip_prefix("http://").or(url.strip_prefix("https://"));
            rest?.strip_suffix('/')?.parse().ok()
        };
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

    /// The process and its descendants, parents first.
    pub fn processes(&self) -> Vec<Pid> {
        let mut tree = vec![self.pid()];
        let mut next = 0;
        while let Some(pid) = tree.get(next) {
            let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
            let pid = |text: &str| Pid::from_raw(text.parse().ok()?);
            tree.extend(
                children
                    .unwrap_or_default()
                    .split_whitespace()
                    .filter_map(pid),
            );
            next += 1;
        }
        tree
    }

    pub fn open_descriptors(&self) -> usize {
        self.descriptors().count()
    }

    /// Their links in `/proc`.
    pub fn descriptors(&self) -> impl Iterator<Item = PathBuf> {
        let list = |pid| fs::read_dir(format!("/proc/{pid}/fd")).ok();
        let entries = self.processes().into_iter().filter_map(list).flatten();
        entries.flatten().map(|entry| entry.path())
    }

    /// Of the process that has fewest.
    pub fn fewest_descriptors(&self) -> usize {
        let count = |pid| Some(fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count());
        self.processes()
            .into_iter()
            .filter_map(count)
            .min()
            .unwrap()
    }

    /// Resident memory that no file backs.
    pub fn heap_bytes(&self) -> u64 {
        self.sum_over_processes("smaps_rollup", |sums| {
            let kib = sums.split_once("Anonymous:")?.1.split_whitespace().next()?;
            Some(kib.parse::<u64>().unwrap() << 10)
        })
    }

    /// User and kernel time so far, in hundredths of a second, with that of children that are gone.
    pub fn cpu_ticks(&self) -> u64 {
        self.sum_over_processes("stat", |stat| {
            let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(4);
            Some(times.map(|ticks| ticks.parse::<u64>().unwrap()).sum())
        })
    }

    fn sum_over_processes(&self, file: &str, parse: fn(&str) -> Option<u64>) -> u64 {
        let read = |pid| parse(&fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?);
        self.processes().into_iter().filter_map(read).sum()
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
            assert!(self.may_panic || !stderr.contains("panicked"), "{stderr}");
        }
    }
}
