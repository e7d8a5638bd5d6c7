use std::borrow::Cow;
use std::fmt;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;

use socket2::Socket;

use super::PATIENCE;

/// An HTTP/1.1 head with a Host and `fields`, whose lines are separated by `\n`.
pub fn request(method: &str, target: &str, fields: &str) -> String {
    let fields: String = fields.lines().map(|line| format!("{line}\r\n")).collect();
    format!("{method} {target} HTTP/1.1\r\nHost: localhost\r\n{fields}\r\n")
}

/// One connection.
pub struct Client {
    reader: BufReader<Socket>,
    /// The start of the last thing sent, for the message of a failure.
    sent: String,
}

impl Client {
    pub fn new(socket: impl Into<Socket>) -> Self {
        let socket = socket.into();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self {
            reader: BufReader::new(socket),
            sent: String::new(),
        }
    }

    pub fn socket(&self) -> &Socket {
        self.reader.get_ref()
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let bytes = bytes.as_ref();
        self.sent = bytes[..bytes.len().min(300)].escape_ascii().to_string();
        let result = self.socket().write_all(bytes);
        self.check(result);
        self
    }

    pub fn half_close(&mut self) -> &mut Self {
        self.socket().shutdown(Shutdown::Write).unwrap();
        self
    }

    #[track_caller]
    pub fn get(&mut self, target: &str) -> Reply {
        self.ask("GET", target, "")
    }

    #[track_caller]
    pub fn ask(&mut self, method: &str, target: &str, fields: &str) -> Reply {
        self.send(request(method, target, fields));
        if method == "HEAD" {
            self.head()
        } else {
            self.reply()
        }
    }

    /// The next response, with its body.
    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        let mut reply = self.head();
        if matches!(reply.status, 100..200 | 204 | 304) {
            return reply;
        }
        if let Some(len) = reply.field("content-length") {
            reply.body = self.bytes(len.parse().unwrap());
        } else if reply.field("transfer-encoding") == Some("chunked") {
            while let len @ 1.. = usize::from_str_radix(&self.line(), 16).unwrap() {
                reply.body.extend(self.bytes(len));
                assert_eq!(self.line(), "");
            }
            assert_eq!(self.line(), "");
        } else {
            reply.body = self.rest();
        }
        reply
    }

    /// The head of the next response.
    #[track_caller]
    pub fn head(&mut self) -> Reply {
        let line = self.line();
        let words: Vec<_> = line.splitn(3, ' ').collect();
        let ["HTTP/1.1" | "HTTP/1.0", status, _] = words[..] else {
            panic!("{} got the status line {line:?}", self.sent);
        };
        let mut fields = Vec::new();
        loop {
            let line = self.line();
            if line.is_empty() {
                break;
            }
            let (name, value) = line.split_once(':').expect("a field line");
            fields.push((name.to_ascii_lowercase(), value.trim().to_owned()));
        }
        Reply {
            status: status.parse().unwrap(),
            fields,
            body: Vec::new(),
            sent: self.sent.clone(),
        }
    }

    #[track_caller]
    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        let result = self.reader.read_exact(&mut bytes);
        self.check(result);
        bytes
    }

    /// Everything up to an orderly close.
    #[track_caller]
    pub fn rest(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let result = self.reader.read_to_end(&mut bytes);
        self.check(result);
        bytes
    }

    /// Everything up to a close or a reset.
    #[track_caller]
    pub fn rest_until_cut(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        match self.reader.read_to_end(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::ConnectionReset => {}
            result => self.check(result.map(drop)),
        }
        bytes
    }

    /// Expects an orderly close, and nothing before it.
    #[track_caller]
    pub fn is_closed(&mut self) {
        let rest = self.rest();
        assert!(
            rest.is_empty(),
            "{} also got {}",
            self.sent,
            rest.escape_ascii()
        );
    }

    /// Expects the connection to be open, and in step.
    #[track_caller]
    pub fn is_usable(&mut self) {
        self.get("/hello.txt").is(200).holds("hello");
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        let result = self.reader.read_line(&mut line);
        self.check(result);
        match line.strip_suffix("\r\n") {
            Some(line) => line.to_owned(),
            None => panic!("{} got {line:?} in place of a line", self.sent),
        }
    }

    #[track_caller]
    fn check<T>(&self, result: io::Result<T>) {
        if let Err(error) = result {
            panic!("{} got {error}", self.sent);
        }
    }
}

/// A response. Field names are in lower case.
pub struct Reply {
    pub status: u16,
    pub fields: Vec<(String, String)>,
    pub body: Vec<u8>,
    sent: String,
}

impl Reply {
    #[track_caller]
    pub fn field(&self, name: &str) -> Option<&str> {
        let mut lines = self.fields.iter().filter(|(other, _)| other == name);
        let first = lines.next();
        assert!(lines.next().is_none(), "{name} is repeated: {self}");
        first.map(|(_, value)| value.as_str())
    }

    #[track_caller]
    pub fn cookies(&self) -> String {
        let set = self.fields.iter().filter(|(name, _)| name == "set-cookie");
        let pairs = set.filter_map(|(_, value)| value.split(';').next());
        Vec::from_iter(pairs.filter(|pair| !matches!(pair.split_once('='), Some((_, "")))))
            .join("; ")
    }

    #[track_caller]
    pub fn etag(&self) -> String {
        assert!(self.field("etag").is_some(), "expected an ETag: {self}");
        self.field("etag").unwrap().to_owned()
    }

    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    #[track_caller]
    pub fn is(&self, status: u16) -> &Self {
        assert!(self.status == status, "expected {status}: {self}");
        self
    }

    #[track_caller]
    pub fn has(&self, name: &str, value: &str) -> &Self {
        assert!(
            self.field(name) == Some(value),
            "expected {name}: {value}: {self}"
        );
        self
    }

    #[track_caller]
    pub fn lacks(&self, name: &str) -> &Self {
        assert!(self.field(name).is_none(), "expected no {name}: {self}");
        self
    }

    #[track_caller]
    pub fn holds(&self, body: impl AsRef<[u8]>) -> &Self {
        assert!(
            self.body == body.as_ref(),
            "expected {}: {self}",
            excerpt(body.as_ref())
        );
        self
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            status,
            fields,
            body,
            sent,
        } = self;
        write!(f, "{sent} got {status} {fields:?} {}", excerpt(body))
    }
}

fn excerpt(bytes: &[u8]) -> String {
    format!(
        "{} bytes \"{}\"",
        bytes.len(),
        bytes[..bytes.len().min(80)].escape_ascii()
    )
}
