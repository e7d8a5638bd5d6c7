//! HPACK's Huffman code (RFC 7541 section 5.2). It is canonical, so the lengths determine the codes.

use super::Corrupt;

/// The length in bits of each byte's code, and then of the end-of-string code (appendix B).
const LENGTHS: [u8; 257] = [
    13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 30, 28,
    28, 28, 28, 28, 28, 28, 28, 28, 6, 10, 10, 12, 13, 6, 8, 11, 10, 10, 8, 11, 8, 6, 6, 6, 5, 5,
    5, 6, 6, 6, 6, 6, 6, 6, 7, 8, 15, 6, 12, 10, 13, 6, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7,
    7, 7, 7, 7, 7, 7, 7, 7, 8, 7, 8, 13, 19, 13, 14, 6, 15, 5, 6, 5, 6, 5, 6, 6, 6, 5, 7, 7, 6, 6,
    6, 5, 6, 7, 6, 5, 5, 6, 7, 7, 7, 7, 7, 15, 11, 14, 13, 28, 20, 22, 20, 20, 22, 22, 22, 23, 22,
    23, 23, 23, 23, 23, 24, 23, 24, 24, 22, 23, 24, 23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24, 22,
    21, 20, 22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23, 23, 21, 21, 22, 21, 23, 22, 23, 23, 20,
    22, 22, 22, 23, 22, 22, 23, 26, 26, 20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25, 19,
    21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28, 27, 27, 27, 20, 24, 20, 21, 22, 21, 21, 23, 22,
    22, 25, 25, 24, 24, 26, 23, 26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27, 27, 27, 27, 26, 30,
];
const MAX_LENGTH: usize = 30;
/// Codes up to this long, which cover all common text, are decoded by one look-up.
const SHORT_BITS: usize = 10;

static CODE: Code = Code::new();

struct Code {
    codes: [u32; 257],
    /// The symbol and the length of the code that starts with these bits. 0 bits if it is longer.
    short: [(u8, u8); 1 << SHORT_BITS],
    /// The symbols in the order of their codes.
    sorted: [u16; 257],
    /// For each length: the code after its last, and the position in `sorted` after its last.
    ends: [(u32, u16); MAX_LENGTH + 1],
}

pub fn encoded_len(text: &[u8]) -> usize {
    let bits = text
        .iter()
        .map(|&byte| usize::from(LENGTHS[usize::from(byte)]));
    bits.sum::<usize>().div_ceil(8)
}

pub fn encode(text: &[u8], out: &mut Vec<u8>) {
    let (mut bits, mut count) = (0u64, 0);
    for symbol in text.iter().copied().map(usize::from) {
        bits = bits << LENGTHS[symbol] | u64::from(CODE.codes[symbol]);
        count += LENGTHS[symbol];
        if count >= 32 {
            count -= 32;
            out.extend_from_slice(&((bits >> count) as u32).to_be_bytes());
        }
    }
    if count > 0 {
        let padded = bits << (64 - count) | u64::MAX >> count;
        out.extend_from_slice(&padded.to_be_bytes()[..usize::from(count.div_ceil(8))]);
    }
}

pub fn decode(input: &[u8], out: &mut Vec<u8>) -> Result<(), Corrupt> {
    out.reserve(input.len() * 8 / 5);
    // The next `count` bits are at the top of `bits`.
    let (mut bits, mut count, mut input) = (0u64, 0, input.iter());
    loop {
        while count <= 56 {
            let Some(&byte) = input.next() else { break };
            bits |= u64::from(byte) << (56 - count);
            count += 8;
        }
        let (symbol, len) = match CODE.short[(bits >> (64 - SHORT_BITS)) as usize] {
            (_, 0) => CODE.long(bits),
            (symbol, len) => (symbol.into(), len),
        };
        if len > count {
            // What is left must be padding: under a byte, and all ones.
            let is_padding = count < 8 && bits.leading_ones() == count.into();
            return is_padding.then_some(()).ok_or(Corrupt);
        }
        out.push(symbol.try_into().or(Err(Corrupt))?);
        bits <<= len;
        count -= len;
    }
}

impl Code {
    const fn new() -> Self {
        let mut table = Self {
            codes: [0; 257],
            short: [(0, 0); 1 << SHORT_BITS],
            sorted: [0; 257],
            ends: [(0, 0); MAX_LENGTH + 1],
        };
        let (mut code, mut rank, mut len) = (0, 0, 1);
        while len <= MAX_LENGTH {
            code <<= 1;
            let mut symbol = 0;
            while symbol < LENGTHS.len() {
                if LENGTHS[symbol] as usize == len {
                    table.codes[symbol] = code;
                    table.sorted[rank] = symbol as u16;
                    let mut tail = 0;
                    while len <= SHORT_BITS && tail < 1 << (SHORT_BITS - len) {
                        let start = (code as usize) << (SHORT_BITS - len);
                        table.short[start + tail] = (symbol as u8, len as u8);
                        tail += 1;
                    }
                    (code, rank) = (code + 1, rank + 1);
                }
                symbol += 1;
            }
            table.ends[len] = (code, rank as u16);
            len += 1;
        }
        table
    }

    /// The symbol and the length of the long code at the top of `bits`.
    fn long(&self, bits: u64) -> (u16, u8) {
        let code = |len: usize| (bits >> (64 - len)) as u32;
        let len = (SHORT_BITS + 1..MAX_LENGTH).find(|&len| code(len) < self.ends[len].0);
        let len = len.unwrap_or(MAX_LENGTH);
        let (end, rank) = self.ends[len];
        (
            self.sorted[usize::from(rank) - (end - code(len)) as usize],
            len as u8,
        )
    }
}
