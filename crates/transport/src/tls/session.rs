//! The client's side of a connection.

use std::io::{self, BufRead, Write};

use rustls::HandshakeKind;

use super::{Protocol, invalid};

/// One connection, with its plaintext in each direction.
pub struct Session {
    connection: rustls::Connection,
    input: Vec<u8>,
    consumed: usize,
    output: Vec<u8>,
    peer_has_closed: bool,
}

impl Session {
    /// What ALPN agreed on. Without it, the protocol is HTTP/1.
    pub fn protocol(&self) -> Protocol {
        Protocol::agreed(self.connection.alpn_protocol())
    }

    pub fn was_resumed(&self) -> bool {
        self.connection.handshake_kind() == Some(HandshakeKind::Resumed)
    }

    pub(super) fn new(mut connection: rustls::Connection) -> Box<Self> {
        // The stream applies back-pressure, before anything gets here.
        connection.set_buffer_limit(None);
        let (input, output) = Default::default();
        Box::new(Self {
            connection,
            input,
            consumed: 0,
            output,
            peer_has_closed: false,
        })
    }

    pub(crate) fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    pub(crate) fn peer_has_closed(&self) -> bool {
        self.peer_has_closed
    }

    pub(crate) fn input(&self) -> &[u8] {
        &self.input[self.consumed..]
    }

    pub(crate) fn consume(&mut self, count: usize) {
        self.consumed += count;
    }

    pub(crate) fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    pub(crate) fn has_output(&self) -> bool {
        !self.output.is_empty() || self.connection.wants_write()
    }

    pub(crate) fn decrypt(&mut self, mut records: &[u8]) -> io::Result<()> {
        self.input.drain(..std::mem::take(&mut self.consumed));
        while !records.is_empty() && !self.peer_has_closed {
            self.connection.read_tls(&mut records)?;
            let state = self.connection.process_new_packets().map_err(invalid)?;
            self.peer_has_closed = state.peer_has_closed();
            let mut reader = self.connection.reader();
            while let Ok(plaintext @ [_, ..]) = reader.fill_buf() {
                self.input.extend_from_slice(plaintext);
                let count = plaintext.len();
                reader.consume(count);
            }
        }
        Ok(())
    }

    pub(crate) fn encrypt(&mut self, records: &mut Vec<u8>) -> io::Result<()> {
        self.seal_output()?;
        while self.connection.wants_write() {
            self.connection.write_tls(records)?;
        }
        Ok(())
    }

    /// Queues `close_notify` after the output, once.
    pub(crate) fn close(&mut self) -> io::Result<()> {
        self.seal_output()?;
        self.connection.send_close_notify();
        Ok(())
    }

    fn seal_output(&mut self) -> io::Result<()> {
        self.connection.writer().write_all(&self.output)?;
        self.output.clear();
        Ok(())
    }
}
