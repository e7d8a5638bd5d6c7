//! A client that writes its own frames, and so can break any rule.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use crate::harness::{PATIENCE, Server};

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const PRIORITY: u8 = 2;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 1;
pub const ACK: u8 = 1;
pub const END_HEADERS: u8 = 4;

pub const CANCEL: [u8; 4] = [0, 0, 0, 8];
pub const WIDEST: u32 = (1 << 31) - 1;

#[derive(Debug)]
pub struct Frame {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: Vec<u8>,
}

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let len = (payload.len() as u32).to_be_bytes();
    [&len[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Fields as literals that are not indexed. Each name and value is under 127 bytes.
pub fn block(fields: &[(&str, &str)]) -> Vec<u8> {
    let mut block = Vec::new();
    for (name, value) in fields {
        block.push(0);
        for text in [name, value] {
            block.push(text.len() as u8);
            block.extend(text.as_bytes());
        }
    }
    block
}

pub fn head(stream: u32, flags: u8, method: &str, path: &str, more: &[(&str, &str)]) -> Vec<u8> {
    let pseudo = [
        (":method", method),
        (":scheme", "http"),
        (":authority", "localhost"),
        (":path", path),
    ];
    frame(HEADERS, flags, stream, &block(&[&pseudo, more].concat()))
}

pub fn get(stream: u32, path: &str) -> Vec<u8> {
    head(stream, END_HEADERS | END_STREAM, "GET", path, &[])
}

/// Each stream's window starts at `window`, and the connection's is wide open.
pub fn preface(window: u32) -> Vec<u8> {
    [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
        initial_window(window),
        frame(WINDOW_UPDATE, 0, 0, &(WIDEST - 65_535).to_be_bytes()),
    ]
    .concat()
}

pub fn initial_window(window: u32) -> Vec<u8> {
    frame(
        SETTINGS,
        0,
        0,
        &[&[0, 4][..], &window.to_be_bytes()].concat(),
    )
}

pub struct Peer(TcpStream);

impl Peer {
    pub fn connect(server: &Server, window: u32) -> Self {
        let stream = TcpStream::connect(server.address()).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        let mut peer = Self(stream);
        peer.send(&preface(window));
        peer
    }

    #[track_caller]
    pub fn send(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.write_all(bytes).unwrap();
        self
    }

    /// The server may close before it has taken all of them.
    pub fn offer(&mut self, bytes: &[u8]) -> &mut Self {
        let _ = self.0.write_all(bytes);
        self
    }

    /// `None` once the server has closed. Its settings and pings are acknowledged.
    #[track_caller]
    pub fn next(&mut self) -> Option<Frame> {
        let header = self.read(9)?;
        let len = u32::from_be_bytes([0, header[0], header[1], header[2]]);
        let next = Frame {
            kind: header[3],
            flags: header[4],
            stream: u32::from_be_bytes(header[5..].try_into().unwrap()),
            payload: self.read(len as usize)?,
        };
        match (next.kind, next.flags) {
            (SETTINGS, 0) => drop(self.offer(&frame(SETTINGS, ACK, 0, &[]))),
            (PING, 0) => drop(self.offer(&frame(PING, ACK, 0, &next.payload))),
            _ => {}
        }
        Some(next)
    }

    /// Skips to the next frame of this kind.
    #[track_caller]
    pub fn expect(&mut self, kind: u8) -> Frame {
        loop {
            let next = self.next().expect("the server has closed");
            if next.kind == kind {
                return next;
            }
        }
    }

    /// The rest of a stream's content, or `None` if the stream is reset.
    #[track_caller]
    pub fn content(&mut self, stream: u32) -> Option<Vec<u8>> {
        let mut content = Vec::new();
        loop {
            let next = self.next().expect("the server has closed");
            match next.kind {
                _ if next.stream != stream => continue,
                RST_STREAM => return None,
                DATA => content.extend(next.payload),
                HEADERS => {}
                _ => continue,
            }
            if next.flags & END_STREAM != 0 {
                return Some(content);
            }
        }
    }

    #[track_caller]
    pub fn text(&mut self, stream: u32) -> String {
        String::from_utf8(self.content(stream).expect("a reset")).unwrap()
    }

    /// Reads up to the close, and gives the error code of the last GOAWAY.
    #[track_caller]
    pub fn farewell(&mut self) -> Option<u8> {
        let mut code = None;
        while let Some(next) = self.next() {
            if next.kind == GOAWAY {
                code = Some(next.payload[7]);
            }
        }
        code
    }

    #[track_caller]
    fn read(&mut self, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        match self.0.read_exact(&mut bytes).map_err(|error| error.kind()) {
            Ok(()) => Some(bytes),
            Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => None,
            Err(kind) => panic!("the server neither sent nor closed: {kind}"),
        }
    }
}
