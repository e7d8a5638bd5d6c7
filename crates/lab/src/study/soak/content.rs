//! Every body of a soak, and the test of one.
//!
//! A body is a slice of one fixed stretch of random text, and its name and version say where it
//! starts. So any process can tell each byte that it should have, and a body that is shifted,
//! mixed from two versions or made of another's bytes matches nothing.

use std::ops::Range;
use std::sync::LazyLock;

use crate::random::hash;

/// The most that a body may have.
const MAX_BODY_BYTES: usize = 2 << 20;
const STARTS: usize = 1 << 20;

/// Sixteen letters, so that it is worth compressing.
static TEXT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let letters = |word| (hash([word]) & 0x0f0f_0f0f_0f0f_0f0f) + 0x6161_6161_6161_6161;
    let mut text = Vec::new();
    for word in 0..(STARTS + MAX_BODY_BYTES) as u64 / 8 {
        text.extend_from_slice(&letters(word).to_le_bytes());
    }
    text
});

pub fn text(seed: u64, length: usize) -> &'static [u8] {
    let start = hash([!seed]) as usize % STARTS;
    &TEXT[start..start + length.min(MAX_BODY_BYTES)]
}

/// Describes what is wrong with a body, unless it is one of `allowed`. A truncated body only has to
/// be a prefix of one.
pub fn fault(body: &[u8], is_whole: bool, allowed: &[&[u8]]) -> Option<String> {
    let fits = |right: &&[u8]| match is_whole {
        true => *right == body,
        false => right.starts_with(body),
    };
    if allowed.iter().any(fits) {
        return None;
    }
    let agreeing = |right: &[u8]| body.iter().zip(right).take_while(|(a, b)| a == b).count();
    let nearest = allowed.iter().map(|right| (agreeing(right), right.len()));
    let ((at, length), got) = (nearest.max().unwrap_or_default(), body.len());
    Some(match at < got.min(length) {
        true => format!("byte {at} of {got} is wrong"),
        false => format!("it has {got} bytes in place of {length}"),
    })
}

/// The middle third of a body.
pub fn middle(length: usize) -> Range<usize> {
    length / 3..length / 3 * 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_version_passes_and_nothing_else_does() {
        let (old, new) = (text(1, 300), text(2, 300));
        let judge = |body: &[u8], is_whole| fault(body, is_whole, &[old, new]);
        assert_eq!((judge(old, true), judge(new, true)), (None, None));
        assert_eq!(judge(&new[..7], false), None);
        for at in 0..old.len() {
            let mut flipped = old.to_vec();
            flipped[at] ^= 1;
            assert!(judge(&flipped, true).is_some(), "{at}");
        }
        for (body, is_whole, words) in [
            (&[&old[..200], b"?"].concat()[..], false, "byte 200 of 201"),
            (&[&old[..200], &new[200..]].concat(), true, "byte 20"),
            (&text(1, 301)[1..], true, "is wrong"),
            (text(3, 300), true, "is wrong"),
            (&old[..299], true, "299 bytes in place of 300"),
            (text(1, 301), false, "301 bytes in place of 300"),
        ] {
            let fault = judge(body, is_whole).unwrap();
            assert!(fault.contains(words), "{fault}");
        }
    }
}
