//! The lab's binary, and servers on loopback for it to reach.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::thread;

use rustix::process::geteuid;

pub const LAB: &str = env!("CARGO_BIN_EXE_highwater-lab");

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a line of shell, in which `$LAB` is the lab.
pub fn shell(line: &str) -> Ended {
    let mut command = Command::new("sh");
    command
        .args(["-c", line])
        .env("LAB", LAB)
        .env("no_proxy", "*");
    let output = command.stdin(Stdio::null()).output().unwrap();
    Ended {
        status: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}

/// As root, runs it as nobody, in a mount namespace with a TUN node of the usual mode.
pub fn as_ordinary_user(line: &str) -> String {
    if !geteuid().is_root() {
        return line.into();
    }
    format!(
        "unshare --mount sh -ec 'mount -t tmpfs none /dev/net; mknod -m 666 /dev/net/tun c 10 200
         cp $LAB /dev/net/highwater-lab; LAB=/dev/net/highwater-lab
         setpriv --reuid 65534 --regid 65534 --clear-groups {line}'"
    )
}

impl Ended {
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.status, Some(0), "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn expect(&self, status: i32, words: &str) {
        assert_eq!(self.status, Some(status), "{self:?}");
        assert!(self.stderr.contains(words), "{self:?}");
    }
}

pub fn serve(host: &str, each: impl Fn(TcpStream) + Copy + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind((host, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || each(stream));
        }
    });
    address
}

/// Answers `/N` with `body(N)`.
pub fn web_server(host: &str) -> SocketAddr {
    serve(host, |mut stream| {
        let mut length = 0;
        for line in BufReader::new(stream.try_clone().unwrap())
            .lines()
            .map_while(Result::ok)
        {
            if let Some(rest) = line.strip_prefix("GET /") {
                length = rest.split(' ').next().unwrap().parse().unwrap();
            } else if line.is_empty() {
                let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n");
                let _ = stream.write_all((head + &body(length)).as_bytes());
            }
        }
    })
}

/// Text in which no part repeats.
pub fn body(length: usize) -> String {
    let numbers = (0..).flat_map(|number| format!("{number} ").into_bytes());
    numbers.take(length).map(char::from).collect()
}
