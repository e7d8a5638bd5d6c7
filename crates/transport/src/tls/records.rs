//! The records of an established connection (RFC 8446, section 5; RFC 5246, section 6.2).
//!
//! Each is encrypted or decrypted in place. A sequence number is used once for a key: only
//! [`Direction::next`] gives one out.

use std::io;
use std::ops::Range;

use rustls::kernel::KernelConnection;
use rustls::server::ServerConnectionData;
use rustls::{ConnectionTrafficSecrets as Secrets, ExtractedSecrets, SupportedCipherSuite};

use super::invalid;
use super::record_key::{Cipher, NONCE_BYTES, RecordKey};

pub const MAX_PLAINTEXT: usize = 1 << 14;
const MAX_CIPHERTEXT: usize = MAX_PLAINTEXT + 2048;
const HEADER: usize = 5;
const TAG: usize = 16;
/// With AES-GCM, TLS 1.2 sends this much of the nonce in each record (RFC 5288, section 3).
const EXPLICIT_NONCE: usize = 8;

const CHANGE_CIPHER_SPEC: u8 = 20;
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const DATA: u8 = 23;

/// A level and a description.
type Alert = [u8; 2];

const WARNING: u8 = 1;
const FATAL: u8 = 2;
const USER_CANCELED: u8 = 90;
const CLOSE_NOTIFY: Alert = [WARNING, 0];
const UNEXPECTED_MESSAGE: Alert = [FATAL, 10];
const BAD_RECORD_MAC: Alert = [FATAL, 20];
const RECORD_OVERFLOW: Alert = [FATAL, 22];
const ILLEGAL_PARAMETER: Alert = [FATAL, 47];
const DECODE_ERROR: Alert = [FATAL, 50];
/// A `KeyUpdate` but for its last byte, which says whether one is wanted in return.
const KEY_UPDATE: [u8; 4] = [24, 0, 0, 1];

/// More records than this in a row without data are a denial-of-service attempt.
const MAX_EMPTY_RECORDS: u8 = 32;
/// A key is replaced this many records before its limit. No single send seals that many.
const KEY_RESERVE: u64 = 1024;

pub struct Records {
    key_schedule: KernelConnection<ServerConnectionData>,
    sending: Direction,
    receiving: Direction,
    is_tls13: bool,
    explicit_nonce: usize,
    /// The sequence number from which the sending key is to be replaced.
    update_at: u64,
    owes_key_update: bool,
    /// The fragments of a `KeyUpdate`.
    message: Vec<u8>,
    empty_records: u8,
    /// The alert with which the connection will end, until it has been written.
    closing_alert: Option<Alert>,
}

pub enum Opened {
    /// Where in the record its data lies. It may have none.
    Data(Range<usize>),
    Closed,
}

struct Direction {
    key: RecordKey,
    iv: [u8; NONCE_BYTES],
    sequence: u64,
}

impl Records {
    pub(super) fn new(
        secrets: ExtractedSecrets,
        key_schedule: KernelConnection<ServerConnectionData>,
    ) -> io::Result<Self> {
        let (is_tls13, suite) = match key_schedule.negotiated_cipher_suite() {
            SupportedCipherSuite::Tls13(suite) => (true, &suite.common),
            SupportedCipherSuite::Tls12(suite) => (false, &suite.common),
        };
        let is_implicit = is_tls13 || matches!(secrets.tx.1, Secrets::Chacha20Poly1305 { .. });
        Ok(Self {
            sending: Direction::new(secrets.tx)?,
            receiving: Direction::new(secrets.rx)?,
            is_tls13,
            explicit_nonce: if is_implicit { 0 } else { EXPLICIT_NONCE },
            update_at: suite.confidentiality_limit - KEY_RESERVE,
            owes_key_update: false,
            message: Vec::new(),
            empty_records: 0,
            closing_alert: Some(CLOSE_NOTIFY),
            key_schedule,
        })
    }

    /// The length of the record with which `bytes` begin, if all of it is there.
    pub(super) fn first_len(bytes: &[u8]) -> io::Result<Option<usize>> {
        whole_len(bytes).map_err(|_| invalid("not a TLS record"))
    }

    /// As [`Self::first_len`], after the handshake. A bad header sets the closing alert.
    #[inline]
    pub fn next_len(&mut self, bytes: &[u8]) -> io::Result<Option<usize>> {
        whole_len(bytes).map_err(|alert| self.refuse(alert))
    }

    pub fn is_tls13(&self) -> bool {
        self.is_tls13
    }

    /// How much longer a record is than its data.
    #[inline]
    pub fn overhead(&self) -> usize {
        HEADER + self.explicit_nonce + usize::from(self.is_tls13) + TAG
    }

    /// The part of a record that is to hold its data.
    #[inline]
    pub fn data_of<'a>(&self, record: &'a mut [u8]) -> &'a mut [u8] {
        let len = record.len() - self.overhead();
        &mut record[HEADER + self.explicit_nonce..][..len]
    }

    /// Seals a record whose data is in place.
    #[inline]
    pub fn seal(&mut self, record: &mut [u8]) -> io::Result<()> {
        self.seal_as(DATA, record)
    }

    /// Comes before each batch of data: replaces the sending key, if that is due.
    #[inline]
    pub fn prepare(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        if self.closing_alert.is_none() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        if self.owes_key_update || self.sending.sequence >= self.update_at {
            if !self.is_tls13 {
                return Err(invalid("the key is used up, and TLS 1.2 cannot replace it"));
            }
            self.write(HANDSHAKE, &[&KEY_UPDATE[..], &[0]].concat(), out)?;
            self.sending = Direction::new(self.key_schedule.update_tx_secret().map_err(invalid)?)?;
            self.owes_key_update = false;
        }
        Ok(())
    }

    /// Adds the last record, once: `close_notify`, or the alert for a record that was refused.
    pub fn close(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        match self.closing_alert.take() {
            Some(alert) => self.write(ALERT, &alert, out),
            None => Ok(()),
        }
    }

    /// `record` is as long as [`Self::next_len`] said.
    #[inline]
    pub fn open(&mut self, record: &mut [u8]) -> io::Result<Opened> {
        let opened = self.decrypt(record).and_then(|(kind, data)| match kind {
            DATA if !data.is_empty() && self.message.is_empty() => {
                self.empty_records = 0;
                Ok(Opened::Data(data))
            }
            _ => self.on_control(kind, &record[data]),
        });
        opened.map_err(|alert| self.refuse(alert))
    }

    #[cold]
    fn refuse(&mut self, alert: Alert) -> io::Error {
        self.closing_alert = self.closing_alert.map(|_| alert);
        invalid("the client sent a bad TLS record, or an alert")
    }

    fn write(&mut self, kind: u8, data: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let start = out.len();
        out.resize(start + data.len() + self.overhead(), 0);
        self.data_of(&mut out[start..]).copy_from_slice(data);
        self.seal_as(kind, &mut out[start..])
    }

    fn seal_as(&mut self, kind: u8, record: &mut [u8]) -> io::Result<()> {
        let (sequence, nonce) = self.sending.next();
        let outer = header(
            if self.is_tls13 { DATA } else { kind },
            record.len() - HEADER,
        );
        let (front, rest) = record.split_at_mut(HEADER + self.explicit_nonce);
        let (text, tag) = rest.split_at_mut(rest.len() - TAG);
        front[..HEADER].copy_from_slice(&outer);
        front[HEADER..].copy_from_slice(&nonce[NONCE_BYTES - self.explicit_nonce..]);
        let tls12_aad = tls12_associated(sequence, &outer, text.len());
        let associated: &[u8] = if self.is_tls13 {
            text[text.len() - 1] = kind;
            &outer
        } else {
            &tls12_aad
        };
        (self.sending.key.seal(nonce, associated, text, tag))
            .ok_or_else(|| invalid("cannot seal a record"))
    }

    /// The record's kind and where its content lies, or the alert to send.
    fn decrypt(&mut self, record: &mut [u8]) -> Result<(u8, Range<usize>), Alert> {
        let start = HEADER + self.explicit_nonce;
        let len = (record.len().checked_sub(start + TAG)).ok_or(BAD_RECORD_MAC)?;
        let (front, sealed) = record.split_at_mut(start);
        if len > MAX_PLAINTEXT + usize::from(self.is_tls13) {
            return Err(RECORD_OVERFLOW);
        } else if self.is_tls13 && front[0] != DATA {
            return Err(UNEXPECTED_MESSAGE);
        }
        let (sequence, mut nonce) = self.receiving.next();
        nonce[NONCE_BYTES - self.explicit_nonce..].copy_from_slice(&front[HEADER..]);
        let tls12_aad = tls12_associated(sequence, front, len);
        let associated: &[u8] = if self.is_tls13 { front } else { &tls12_aad };
        let text = (self.receiving.key.open(nonce, associated, sealed)).ok_or(BAD_RECORD_MAC)?;
        if !self.is_tls13 {
            return Ok((front[0], start..start + len));
        }
        // The true kind is the last byte that is not padding.
        let end = (text.iter().rposition(|&byte| byte != 0)).ok_or(UNEXPECTED_MESSAGE)?;
        Ok((text[end], start..start + end))
    }

    #[cold]
    fn on_control(&mut self, kind: u8, content: &[u8]) -> Result<Opened, Alert> {
        self.empty_records = self.empty_records.saturating_add(1);
        match (kind, content) {
            _ if self.empty_records > MAX_EMPTY_RECORDS => return Err(UNEXPECTED_MESSAGE),
            (HANDSHAKE, [_, ..]) if self.is_tls13 => self.on_key_update(content)?,
            _ if !self.message.is_empty() => return Err(UNEXPECTED_MESSAGE),
            (ALERT, [_, 0]) => return Ok(Opened::Closed),
            (DATA, []) | (ALERT, [WARNING, USER_CANCELED]) => {}
            (ALERT, &[level, _]) if self.is_tls13 || level == FATAL => {
                // Nothing may be sent after it, not even an alert (RFC 8446, section 6).
                self.closing_alert = None;
                return Err(UNEXPECTED_MESSAGE);
            }
            (ALERT, [_] | [_, _, _, ..]) => return Err(DECODE_ERROR),
            // A warning of TLS 1.2 ends the connection too, and so does an attempt to renegotiate.
            _ => return Err(UNEXPECTED_MESSAGE),
        }
        Ok(Opened::Data(0..0))
    }

    /// No other message may follow a handshake, and this one must end its record (section 5.1).
    fn on_key_update(&mut self, fragment: &[u8]) -> Result<(), Alert> {
        self.message.extend_from_slice(fragment);
        match self.message.strip_prefix(&KEY_UPDATE) {
            Some(&[wants_one @ (0 | 1)]) => self.owes_key_update |= wants_one == 1,
            Some([_]) => return Err(ILLEGAL_PARAMETER),
            _ if KEY_UPDATE.starts_with(&self.message) => return Ok(()),
            None if self.message[0] == KEY_UPDATE[0] => return Err(DECODE_ERROR),
            _ => return Err(UNEXPECTED_MESSAGE),
        }
        self.message.clear();
        let next = self.key_schedule.update_rx_secret().map_err(invalid);
        self.receiving = (next.and_then(Direction::new)).map_err(|_| UNEXPECTED_MESSAGE)?;
        Ok(())
    }
}

impl Direction {
    fn new((sequence, secrets): (u64, Secrets)) -> io::Result<Self> {
        let (cipher, key, iv) = match secrets {
            Secrets::Aes128Gcm { key, iv } => (Cipher::Aes128Gcm, key, iv),
            Secrets::Aes256Gcm { key, iv } => (Cipher::Aes256Gcm, key, iv),
            Secrets::Chacha20Poly1305 { key, iv } => (Cipher::ChaCha20Poly1305, key, iv),
            _ => return Err(invalid("an unknown cipher was agreed")),
        };
        Ok(Self {
            key: RecordKey::new(cipher, key.as_ref())?,
            iv: iv.as_ref().try_into().map_err(invalid)?,
            sequence,
        })
    }

    /// The next record's sequence number and nonce.
    #[inline]
    fn next(&mut self) -> (u64, [u8; NONCE_BYTES]) {
        let (sequence, mut nonce) = (self.sequence, self.iv);
        self.sequence += 1;
        for (byte, count) in nonce[4..].iter_mut().zip(sequence.to_be_bytes()) {
            *byte ^= count;
        }
        (sequence, nonce)
    }
}

#[inline]
fn whole_len(bytes: &[u8]) -> Result<Option<usize>, Alert> {
    let Some(&[kind, _, _, high, low]) = bytes.first_chunk() else {
        return Ok(None);
    };
    let len = usize::from(u16::from_be_bytes([high, low]));
    if !(CHANGE_CIPHER_SPEC..=DATA).contains(&kind) {
        Err(UNEXPECTED_MESSAGE)
    } else if len > MAX_CIPHERTEXT {
        Err(RECORD_OVERFLOW)
    } else {
        Ok((bytes.len() >= HEADER + len).then_some(HEADER + len))
    }
}

#[inline]
fn header(kind: u8, len: usize) -> [u8; HEADER] {
    let [high, low] = (len as u16).to_be_bytes();
    [kind, 3, 3, high, low]
}

/// The additional data of a TLS 1.2 record: its sequence number, type, version and plaintext
/// length.
#[inline]
fn tls12_associated(sequence: u64, header: &[u8], len: usize) -> [u8; 8 + HEADER] {
    let mut associated = [0; 8 + HEADER];
    associated[..8].copy_from_slice(&sequence.to_be_bytes());
    associated[8..11].copy_from_slice(&header[..3]);
    associated[11..].copy_from_slice(&(len as u16).to_be_bytes());
    associated
}
