//! Choosing a content coding by Accept-Encoding, RFC 9110 section 12.5.3.

use crate::syntax::{decimal, list, split_once, strip_prefix_ignoring_case};
use crate::{Fields, Known};

/// A q-value of 1. Weights are kept in thousandths, which is all the precision that they have.
const FULL_WEIGHT: u16 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Coding {
    Brotli,
    Zstd,
    Gzip,
}

impl Coding {
    /// Most preferred first. `coding as usize` is an index into this.
    pub const ALL: [Self; 3] = [Self::Brotli, Self::Zstd, Self::Gzip];

    /// The name in Content-Encoding.
    pub const fn token(self) -> &'static str {
        match self {
            Self::Brotli => "br",
            Self::Zstd => "zstd",
            Self::Gzip => "gzip",
        }
    }

    /// What a precompressed file adds to its original's name.
    pub const fn extension(self) -> &'static str {
        match self {
            Self::Brotli => ".br",
            Self::Zstd => ".zst",
            Self::Gzip => ".gz",
        }
    }
}

/// The codings whose q-value is at least that of `identity`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Accepted {
    weights: [u16; Coding::ALL.len()],
}

impl Accepted {
    /// Without the field any coding is allowed, but such clients seldom decode one: none is chosen.
    #[inline]
    pub fn of(fields: &Fields) -> Self {
        match fields.only(Known::AcceptEncoding) {
            // What current browsers send, with and without TLS.
            Some(b"gzip, deflate, br, zstd") => Self {
                weights: [FULL_WEIGHT; 3],
            },
            Some(b"gzip, deflate") => Self {
                weights: [0, 0, FULL_WEIGHT],
            },
            _ if fields.has(Known::AcceptEncoding) => Self::parse(fields),
            _ => Self::default(),
        }
    }

    /// Whether some coding is acceptable.
    #[inline]
    pub fn any(&self) -> bool {
        *self != Self::default()
    }

    /// The available coding that the client likes best. `None` means send the content as it is.
    #[inline]
    pub fn choose(&self, available: impl Fn(Coding) -> bool) -> Option<Coding> {
        let (mut best, mut best_weight) = (None, 0);
        for (coding, weight) in Coding::ALL.into_iter().zip(self.weights) {
            if weight > best_weight && available(coding) {
                (best, best_weight) = (Some(coding), weight);
            }
        }
        best
    }

    fn parse(fields: &Fields) -> Self {
        let mut listed = [None; Coding::ALL.len()];
        let (mut identity, mut others) = (None, None);
        for element in fields.all(Known::AcceptEncoding).flat_map(list) {
            let (name, weight) = match split_once(element, b';') {
                // A malformed q-value counts as 0, since it may have been meant as that.
                Some((name, parameter)) => (name.trim_ascii(), weight(parameter).unwrap_or(0)),
                None => (element, FULL_WEIGHT),
            };
            let is = |token: &str| name.eq_ignore_ascii_case(token.as_bytes());
            let slot = match Coding::ALL.into_iter().find(|coding| is(coding.token())) {
                Some(coding) => &mut listed[coding as usize],
                None if is("x-gzip") => &mut listed[Coding::Gzip as usize],
                None if is("identity") => &mut identity,
                None if is("*") => &mut others,
                None => continue,
            };
            slot.get_or_insert(weight);
        }
        let to_beat = identity.or(others).unwrap_or(0);
        let worthwhile = |weight: Option<u16>| weight.or(others).filter(|&w| w >= to_beat);
        Self {
            weights: listed.map(|weight| worthwhile(weight).unwrap_or(0)),
        }
    }
}

/// `q=0.5` as 500.
fn weight(parameter: &[u8]) -> Option<u16> {
    let number = strip_prefix_ignoring_case(parameter.trim_ascii(), b"q=")?;
    let (whole, fraction) = split_once(number, b'.').unwrap_or((number, b""));
    let mut digits = *b"0000";
    digits[0] = *whole.first().filter(|_| whole.len() == 1)?;
    digits
        .get_mut(1..1 + fraction.len())?
        .copy_from_slice(fraction);
    let weight = decimal(&digits)? as u16;
    (weight <= FULL_WEIGHT).then_some(weight)
}
