//! The small productions that the parsers share: character classes, numbers, dates and lists.

use std::time::SystemTime;

/// A set of bytes.
pub(crate) struct Class([bool; 256]);

/// `tchar`, RFC 9110 section 5.6.2.
pub(crate) static TOKEN: Class = Class::alphanumeric_and(b"!#$%&'*+-.^_`|~");

impl Class {
    pub(crate) const fn alphanumeric_and(others: &[u8]) -> Self {
        let mut members = [false; 256];
        let mut i = 0;
        while i < members.len() {
            members[i] = (i as u8).is_ascii_alphanumeric();
            i += 1;
        }
        i = 0;
        while i < others.len() {
            members[others[i] as usize] = true;
            i += 1;
        }
        Self(members)
    }

    #[inline]
    pub(crate) fn contains(&self, byte: u8) -> bool {
        self.0[usize::from(byte)]
    }

    /// How many bytes at the start of `input` are in the set.
    #[inline]
    pub(crate) fn span(&self, input: &[u8]) -> usize {
        let outsider = input.iter().position(|&byte| !self.contains(byte));
        outsider.unwrap_or(input.len())
    }
}

#[inline]
pub(crate) fn is_token(text: &[u8]) -> bool {
    !text.is_empty() && TOKEN.span(text) == text.len()
}

/// Whether a field value may hold `byte`.
pub(crate) fn is_text(byte: u8) -> bool {
    byte == b'\t' || !byte.is_ascii_control()
}

/// How many bytes at the start of `input` a field value may hold.
#[inline]
pub(crate) fn text_span(input: &[u8]) -> usize {
    let mut len = span_from(b' ', input);
    while input.get(len) == Some(&b'\t') {
        len += 1 + span_from(b' ', &input[len + 1..]);
    }
    len
}

/// How many bytes at the start of `input` are neither spaces nor control characters.
#[inline]
pub(crate) fn visible_span(input: &[u8]) -> usize {
    span_from(b'!', input)
}

/// The length of the leading run that has no DEL and nothing below `lowest`, a word at a time.
#[inline]
fn span_from(lowest: u8, input: &[u8]) -> usize {
    const DEL: u8 = 0x7f;
    let each = |byte: u8| u64::from_ne_bytes([byte; 8]);
    // The subtraction's borrow can flag later bytes wrongly, but the first flag is always right.
    let below = |word: u64, bound: u8| word.wrapping_sub(each(bound)) & !word & each(0x80);

    let (words, tail) = input.as_chunks::<8>();
    for (i, &word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(word);
        let stops = below(word, lowest) | below(word ^ each(DEL), 1);
        if stops != 0 {
            return i * 8 + stops.trailing_zeros() as usize / 8;
        }
    }
    let stop = tail.iter().position(|&byte| byte < lowest || byte == DEL);
    words.len() * 8 + stop.unwrap_or(tail.len())
}

/// One or more digits and nothing else. Numbers too large to hold become `u64::MAX`.
pub fn decimal(digits: &[u8]) -> Option<u64> {
    if digits.is_empty() {
        return None;
    }
    digits.iter().try_fold(0u64, |number, &byte| {
        let digit = char::from(byte).to_digit(10)?;
        Some(number.saturating_mul(10).saturating_add(digit.into()))
    })
}

pub(crate) fn hex_digit(byte: u8) -> Option<u8> {
    char::from(byte).to_digit(16).map(|digit| digit as u8)
}

/// A date in any of its three forms (RFC 9110 section 5.6.7).
pub fn date(text: &[u8]) -> Option<SystemTime> {
    httpdate::parse_http_date(str::from_utf8(text).ok()?).ok()
}

/// The non-empty elements of a comma-separated list that has no quoted strings.
#[inline]
pub fn list(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value
        .split(|&byte| byte == b',')
        .map(<[u8]>::trim_ascii)
        .filter(|element| !element.is_empty())
}

/// What comes before and after the first `separator`.
#[inline]
pub(crate) fn split_once(input: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = input.iter().position(|&byte| byte == separator)?;
    Some((&input[..at], &input[at + 1..]))
}

/// `input` without `prefix`, in whatever case it is written.
pub(crate) fn strip_prefix_ignoring_case<'a>(input: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = input.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// Compares a validated field name with one made of lower-case letters and hyphens.
#[inline(always)]
pub(crate) fn is_name(name: &[u8], lower_case: &[u8]) -> bool {
    // Among token characters, setting this bit turns only a capital into a letter or a hyphen.
    let differences = |bits, (a, b): (&u8, &u8)| bits | ((a | 0x20) ^ b);
    name.len() == lower_case.len() && name.iter().zip(lower_case).fold(0, differences) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_stop_at_the_right_byte_in_every_position() {
        for byte in 0..=u8::MAX {
            for filler in [b'!', b'~', 0x80, 0xff] {
                for at in 0..20 {
                    let mut input = [filler; 20];
                    input[at] = byte;
                    let expect = |allowed| if allowed { input.len() } else { at };
                    assert_eq!(text_span(&input), expect(is_text(byte)));
                    assert_eq!(visible_span(&input), expect(byte > b' ' && byte != 0x7f));
                }
            }
        }
    }
}
