//! Whole `Name: value\r\n` lines, as responses and trailers hold them.

use std::iter;

use crate::syntax::split_once;

/// Lines that are known to be well formed. Names match in any case, and values come without the
/// white space around them. In a back end's head a line may end with a bare LF.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldLines<'a>(pub &'a [u8]);

impl<'a> FieldLines<'a> {
    /// Every name and value, in order.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        self.whole().filter_map(name_and_value)
    }

    /// The value of each line with this name.
    #[inline]
    pub fn named<'n>(self, name: &'n str) -> impl Iterator<Item = &'a [u8]> + use<'a, 'n> {
        self.whole().filter_map(move |line| {
            let (start, rest) = line.split_at_checked(name.len())?;
            let value = rest.strip_prefix(b":")?;
            start
                .eq_ignore_ascii_case(name.as_bytes())
                .then(|| value.trim_ascii())
        })
    }

    #[inline]
    pub fn has(self, name: &str) -> bool {
        let initial = name.bytes().next();
        initial.is_some_and(|initial| self.has_initial(initial))
            && self.named(name).next().is_some()
    }

    /// Appends the lines whose name and value `keep` accepts, each ended by CRLF.
    pub fn copy_if(self, out: &mut Vec<u8>, mut keep: impl FnMut(&'a [u8], &'a [u8]) -> bool) {
        for line in self.whole() {
            if name_and_value(line).is_some_and(|(name, value)| keep(name, value)) {
                out.extend_from_slice(line);
                if !line.ends_with(b"\r\n") {
                    out.insert(out.len() - 1, b'\r');
                }
            }
        }
    }

    /// Whether a line may start with this letter. It has no branch, so it compiles to vector
    /// instructions. Walking the lines to find no `Date` was 6% of a pipelined request.
    #[inline]
    fn has_initial(self, initial: u8) -> bool {
        let Some((&first, rest)) = self.0.split_first() else {
            return false;
        };
        let is_initial = |byte: u8| byte | 0x20 == initial | 0x20;
        let pairs = self.0.iter().zip(rest);
        pairs.fold(is_initial(first), |found, (&before, &byte)| {
            found | ((before == b'\n') & is_initial(byte))
        })
    }

    #[inline]
    fn whole(self) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.0;
        iter::from_fn(move || {
            let line;
            (line, rest) = rest.split_at(memchr::memchr(b'\n', rest)? + 1);
            Some(line)
        })
    }
}

#[inline]
fn name_and_value(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (name, value) = split_once(line, b':')?;
    Some((name, value.trim_ascii()))
}
