//! HPACK, the compression of HTTP/2's fields (RFC 7541).
//!
//! The encoder never adds to the peer's dynamic table. So encoded fields are valid on any
//! connection and can be cached, and no secret can be guessed from how well a head compresses.

mod huffman;
mod table;

pub(super) use table::{ENTRY_OVERHEAD, MAX_SIZE as MAX_TABLE_SIZE};
use table::{STATIC, Table};

/// A field block cannot be decoded. The connection's table is then unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

/// Tells the peer that our fields use a dynamic table of size 0.
pub(super) const NO_DYNAMIC_TABLE: u8 = 0x20;

/// The names that nearly every response has, as indices into the static table.
#[derive(Clone, Copy)]
pub enum Name {
    Status = 8,
    ContentLength = 28,
    Date = 33,
}

#[derive(Default)]
pub struct Decoder {
    table: Table,
}

impl Decoder {
    /// Gives `on_field` each name and value of a whole field block. `space` is scratch.
    #[inline]
    pub fn decode(
        &mut self,
        mut block: &[u8],
        space: &mut Vec<u8>,
        mut on_field: impl FnMut(&[u8], &[u8]),
    ) -> Result<(), Corrupt> {
        while let [0x20..0x40, ..] = block {
            self.table.set_size_limit(integer(&mut block, 5)?)?;
        }
        while let &[first, ..] = block {
            let (index_bits, is_remembered) = match first {
                0x80.. => {
                    let (name, value) = self.table.get(integer(&mut block, 7)?)?;
                    on_field(name, value);
                    continue;
                }
                0x40.. => (6, true),
                // A change of the table's size may only begin a block.
                0x20.. => return Err(Corrupt),
                _ => (4, false),
            };
            space.clear();
            match integer(&mut block, index_bits)? {
                0 => string(&mut block, space)?,
                index => space.extend_from_slice(self.table.get(index)?.0),
            }
            let name_len = space.len();
            string(&mut block, space)?;
            on_field(&space[..name_len], &space[name_len..]);
            if is_remembered {
                self.table.insert(space, name_len);
            }
        }
        Ok(())
    }
}

/// Appends a field. The name may be in any case.
pub fn encode(name: &[u8], value: &[u8], out: &mut Vec<u8>) {
    let is_it = |(known, _): &(&str, &str)| name.eq_ignore_ascii_case(known.as_bytes());
    match STATIC.iter().position(is_it) {
        Some(at) => write_integer(at + 1, 4, 0, out),
        None => {
            out.push(0);
            write_string(&name.to_ascii_lowercase(), out);
        }
    }
    write_string(value, out);
}

/// Appends a field without compressing it, which costs both ends least. The name may be in any case.
#[inline]
pub fn encode_literal(name: &[u8], value: &[u8], out: &mut Vec<u8>) {
    out.push(0);
    write_integer(name.len(), 7, 0, out);
    out.extend(name.iter().map(u8::to_ascii_lowercase));
    write_integer(value.len(), 7, 0, out);
    out.extend_from_slice(value);
}

/// Appends a field whose value changes too often to be worth compressing.
#[inline]
pub fn encode_plain(name: Name, value: &[u8], out: &mut Vec<u8>) {
    write_integer(name as usize, 4, 0, out);
    write_integer(value.len(), 7, 0, out);
    out.extend_from_slice(value);
}

#[inline]
pub fn encode_status(status: u16, out: &mut Vec<u8>) {
    let indexed = [200, 204, 206, 304, 400, 404, 500];
    match indexed.iter().position(|&known| known == status) {
        Some(at) => write_integer(Name::Status as usize + at, 7, 0x80, out),
        None => {
            let digits = [100, 10, 1].map(|unit| b'0' + (status / unit % 10) as u8);
            encode_plain(Name::Status, &digits, out);
        }
    }
}

/// Takes an integer that starts in the low `bits` of the first byte (section 5.1).
#[inline]
fn integer(input: &mut &[u8], bits: u8) -> Result<usize, Corrupt> {
    let mut next = || {
        input
            .split_off_first()
            .copied()
            .map(usize::from)
            .ok_or(Corrupt)
    };
    let mask = (1 << bits) - 1;
    let mut value = next()? & mask;
    if value < mask {
        return Ok(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = next()?;
        value += (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Corrupt)
}

fn string(input: &mut &[u8], out: &mut Vec<u8>) -> Result<(), Corrupt> {
    let is_huffman = matches!(input, [0x80..=0xff, ..]);
    let len = integer(input, 7)?;
    let text = input.split_off(..len).ok_or(Corrupt)?;
    if is_huffman {
        return huffman::decode(text, out);
    }
    out.extend_from_slice(text);
    Ok(())
}

#[inline]
fn write_integer(value: usize, bits: u8, flags: u8, out: &mut Vec<u8>) {
    let mask = (1 << bits) - 1;
    out.push(flags | value.min(mask) as u8);
    if let Some(mut rest) = value.checked_sub(mask) {
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }
}

fn write_string(text: &[u8], out: &mut Vec<u8>) {
    let len = huffman::encoded_len(text);
    if len < text.len() {
        write_integer(len, 7, 0x80, out);
        huffman::encode(text, out);
    } else {
        write_integer(text.len(), 7, 0, out);
        out.extend_from_slice(text);
    }
}
