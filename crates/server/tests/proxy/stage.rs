//! A proxy, and a back end whose every word the test writes.

use std::fs;
use std::net::TcpListener;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{Domain, Socket, Type};

use crate::harness::{
    Client, PATIENCE, Reply, Server, Site, cgi_user, eventually, highwater, request,
};

pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

#[derive(Clone, Copy)]
pub struct Driver(pub &'static str);

impl Driver {
    /// `highwater proxy` with these arguments.
    pub fn proxy(self, arguments: &str) -> Server {
        let mut command = highwater();
        command.args(["proxy", "--driver", self.0, "--listen", "127.0.0.1:0"]);
        if !arguments.contains("--workers") {
            command.args(["--workers", "1"]);
        }
        command.args(arguments.split_whitespace());
        Server::spawn(command).ready()
    }

    pub fn before_a_script(self, flags: &str) -> (Server, Script) {
        let script = Script::new();
        (self.proxy(&format!("{} {flags}", script.url())), script)
    }

    /// `highwater run` with one site, which has these routes.
    pub fn run(self, site: &Site, routes: &str) -> Server {
        self.run_with(site, "workers = 1", routes)
    }

    pub fn run_with(self, site: &Site, settings: &str, routes: &str) -> Server {
        let text = format!(
            "{}driver = '{}'\n{settings}\n[[listen]]\naddress = '127.0.0.1:0'\n[[site]]\nhosts = ['*']\n{routes}",
            if routes.contains("\ncgi =") {
                cgi_user()
            } else {
                ""
            },
            self.0
        );
        fs::write(site.outside("site.toml"), text).unwrap();
        let mut command = highwater();
        command.arg("run").arg(site.outside("site.toml"));
        Server::spawn(command).ready()
    }
}

/// It refuses connections until it listens.
pub struct Script(Socket);

impl Script {
    pub fn new() -> Self {
        let script = Self::down();
        script.listen();
        script
    }

    pub fn at(address: &str) -> Self {
        let script = Self::bound(address);
        script.listen();
        script
    }

    pub fn down() -> Self {
        Self::bound("127.0.0.1:0")
    }

    fn bound(address: &str) -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let address: std::net::SocketAddr = address.parse().unwrap();
        socket.bind(&address.into()).unwrap();
        Self(socket)
    }

    pub fn listen(&self) {
        self.0.listen(1024).unwrap();
    }

    /// A close would not do, since a child that another test is starting may hold a copy of the socket.
    pub fn stop_listening(&self) {
        self.0.shutdown(std::net::Shutdown::Read).unwrap();
    }

    pub fn address(&self) -> String {
        self.0
            .local_addr()
            .unwrap()
            .as_socket()
            .unwrap()
            .to_string()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    #[track_caller]
    pub fn accept(&self) -> Client {
        self.0.set_read_timeout(Some(PATIENCE)).unwrap();
        Client::new(self.0.accept().expect("the proxy connects").0)
    }

    /// Asserts that `proxy` has made no further connection for the requests that it has had.
    ///
    /// A connect on loopback is in the listen queue when its system call returns. The worker
    /// answers the second of these bad requests only after it has finished all earlier work.
    #[track_caller]
    pub fn has_no_caller(&self, proxy: &Server) {
        for _ in 0..2 {
            proxy.connect().send("?\r\n\r\n").reply().is(400);
        }
        let mut queue = [PollFd::new(&self.0, PollFlags::IN)];
        assert_eq!(poll(&mut queue, Some(&Timespec::default())), Ok(0));
    }

    /// From now on, each request gets what `answer` makes of its head.
    pub fn answer_all(&self, answer: impl Fn(&str) -> String + Clone + Send + 'static) {
        use std::io::{BufRead, BufReader, Write};
        let listener = TcpListener::from(self.0.try_clone().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let answer = answer.clone();
                std::thread::spawn(move || {
                    let mut lines = BufReader::new(stream.try_clone().unwrap()).lines();
                    loop {
                        let head = lines
                            .by_ref()
                            .map_while(Result::ok)
                            .take_while(|line| !line.is_empty());
                        let head = Vec::from_iter(head).join("\n");
                        if head.is_empty() || stream.write_all(answer(&head).as_bytes()).is_err() {
                            return;
                        }
                    }
                });
            }
        });
    }
}

/// A request's head, a line each.
#[track_caller]
pub fn hear(back_end: &mut Client) -> Vec<String> {
    std::iter::repeat_with(|| back_end.line())
        .take_while(|line| !line.is_empty())
        .collect()
}

/// Sends a request, and returns both ends once the back end has its head.
#[track_caller]
pub fn begin(proxy: &Server, script: &Script, method: &str, fields: &str) -> (Client, Client) {
    let mut client = proxy.connect();
    client.send(request(method, "/", fields));
    let mut back_end = script.accept();
    hear(&mut back_end);
    (client, back_end)
}

/// Sends a body in chunks, without a length.
#[track_caller]
pub fn post_in_chunks(server: &Server, target: &str, body: &[u8]) -> Reply {
    let mut client = server.connect();
    client.send(request("POST", target, "Transfer-Encoding: chunked"));
    for chunk in body.chunks(50_000) {
        client.send([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    client.send("0\r\n\r\n").reply()
}

pub fn vanish(client: Client) {
    client.socket().set_linger(Some(Duration::ZERO)).unwrap();
}

#[track_caller]
pub fn logs(server: &Server, words: &str) {
    eventually(words, || server.stderr().contains(words));
}

/// Waits until the admin interface gives this value for the first back end.
#[track_caller]
pub fn shows(server: &Server, metric: &str, value: u64) {
    let name = format!("highwater_backend_{metric}{{");
    eventually(&format!("{metric} is {value}"), || {
        let admin = std::net::TcpStream::connect(server.addresses().last().unwrap()).unwrap();
        let reply = Client::new(admin).get("/metrics");
        let text = reply.text();
        let line = text.lines().find(|line| line.starts_with(&name));
        line.is_some_and(|line| line.ends_with(&format!("}} {value}")))
    });
}

/// Checks that a back end's queue refused the request, and returns the seconds of `Retry-After`.
#[track_caller]
pub fn is_refused(reply: &Reply) -> u32 {
    let secs = reply.is(503).field("retry-after").unwrap().parse().unwrap();
    assert!((1..=3).contains(&secs), "{secs}");
    secs
}
