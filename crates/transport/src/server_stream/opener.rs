//! Decrypts received TLS records in place.

use std::io;

use highwater_io::Buffer;

use crate::tls::{Opened, Records};

pub struct Opener {
    /// Encrypted input. After [`Self::open`] it holds at most an incomplete record.
    sealed: Buffer,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    Closed,
    Failed,
}

impl Opener {
    pub fn new(sealed: Buffer) -> Self {
        Self {
            sealed,
            state: State::Open,
        }
    }

    #[inline]
    pub fn has_input(&self) -> bool {
        !self.sealed.is_empty()
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    #[inline]
    pub fn push(&mut self, bytes: Buffer) {
        self.sealed.append(bytes);
    }

    /// The data of all the whole records, if they have any.
    #[inline]
    pub fn open(&mut self, records: &mut Records) -> io::Result<Option<Buffer>> {
        match self.state {
            State::Failed => Err(io::ErrorKind::InvalidData.into()),
            State::Open if self.has_input() => self.open_all(records).inspect_err(|_| {
                (self.state, self.sealed) = (State::Failed, Buffer::default());
            }),
            _ => Ok(None),
        }
    }

    fn open_all(&mut self, records: &mut Records) -> io::Result<Option<Buffer>> {
        let (mut read, mut written) = (0, 0);
        while let Some(len) = records.next_len(&self.sealed[read..])? {
            let Opened::Data(data) = records.open(&mut self.sealed[read..read + len])? else {
                // What follows `close_notify` is ignored (RFC 8446, section 6.1).
                (self.state, read) = (State::Closed, self.sealed.len());
                break;
            };
            (self.sealed).copy_within(read + data.start..read + data.end, written);
            written += data.len();
            read += len;
        }
        if written == 0 {
            self.sealed.consume(read);
            self.sealed.shrink();
            return Ok(None);
        }
        let rest = Buffer::from(&self.sealed[read..]);
        let mut data = std::mem::replace(&mut self.sealed, rest);
        data.truncate(written);
        Ok(Some(data))
    }
}
