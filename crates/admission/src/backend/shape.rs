//! Learns the shapes of paths: which segments are words of the application, and which are values.
//!
//! `/ann/tools/blame/main.c` has the shape `/*/*/blame/*` once many owners, repositories and files
//! have been seen. A segment is a word if it recurs, and either few segments recur in its position or
//! it is a large share of them. So a path that is invented once never makes a shape of its own.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use foldhash::fast::FixedState;

/// A position where more segments than this recur holds values.
const MAX_WORDS: u32 = 16;
/// By the time that a value has come this often by chance, many others have recurred.
const MIN_REPEATS: u32 = 4;
/// A longer segment with a digit may be a secret, and is never a word, however common.
const MAX_VERSION_BYTES: usize = 8;
/// Enough for `/api/v1/repos/*/*/blame`.
const MAX_DEPTH: usize = 6;
/// About 200 KB when full.
const MAX_PREFIXES: usize = 7000;
/// Counts halve this often. A health check every minute still recurs.
const HALF_LIFE: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub struct Shapes {
    hasher: FixedState,
    /// By the hash of the parent's key and the last segment.
    prefixes: HashMap<u64, Prefix>,
    halved: Instant,
}

#[derive(Clone, Copy, Debug, Default)]
struct Prefix {
    /// `None` for a root or a `*`.
    parent: Option<u64>,
    count: u32,
    /// How many of the segments that follow it recur.
    recurring: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Equal for equal shapes under the same root.
    pub key: u64,
    /// A bit for each segment that is a word.
    words: u8,
}

impl Shapes {
    pub fn new(now: Instant, seed: u64) -> Self {
        Self {
            hasher: FixedState::with_seed(seed),
            prefixes: HashMap::default(),
            halved: now,
        }
    }

    /// Counts the path, and returns its shape. Each `root` has shapes of its own.
    pub fn learn(&mut self, now: Instant, root: impl std::hash::Hash, path: &[u8]) -> Shape {
        if now - self.halved >= HALF_LIFE {
            self.halve(now);
        }
        if self.prefixes.len() >= MAX_PREFIXES {
            // Paths that never recur must not wear down those that do.
            self.prefixes.retain(|_, prefix| prefix.recurs());
            while self.prefixes.len() >= MAX_PREFIXES / 2 {
                self.halve(now);
            }
        }
        let mut shape = Shape {
            key: self.hasher.hash_one(root),
            words: 0,
        };
        let mut parent = self.count(shape.key, None);
        for (depth, segment) in segments(path).enumerate() {
            let key = self.hasher.hash_one((shape.key, segment));
            let prefix = self.count(key, Some(shape.key));
            let is_common = prefix.count >= (parent.count / MAX_WORDS * 2).max(MAX_WORDS);
            let is_one_of_few =
                prefix.count >= parent.count.min(MIN_REPEATS) && parent.recurring <= MAX_WORDS;
            let is_word = match segment.iter().any(u8::is_ascii_digit) {
                true => is_common && segment.len() <= MAX_VERSION_BYTES,
                false => is_common || is_one_of_few,
            };
            if is_word {
                (shape.key, parent) = (key, prefix);
                shape.words |= 1 << depth;
            } else {
                shape.key = self.hasher.hash_one(shape.key);
                parent = self.count(shape.key, None);
            }
        }
        shape
    }

    fn count(&mut self, key: u64, parent: Option<u64>) -> Prefix {
        let prefix = self.prefixes.entry(key).or_default();
        let recurred = prefix.recurs();
        (prefix.parent, prefix.count) = (parent, prefix.count.saturating_add(1));
        let prefix = *prefix;
        if prefix.recurs() && !recurred {
            self.note_recurring(parent);
        }
        prefix
    }

    fn note_recurring(&mut self, parent: Option<u64>) {
        if let Some(parent) = parent.and_then(|key| self.prefixes.get_mut(&key)) {
            parent.recurring += 1;
        }
    }

    fn halve(&mut self, now: Instant) {
        self.halved = now;
        self.prefixes.retain(|_, prefix| {
            (prefix.count, prefix.recurring) = (prefix.count / 2, 0);
            prefix.count > 0
        });
        let recurring = self.prefixes.values().filter(|prefix| prefix.recurs());
        for parent in Vec::from_iter(recurring.map(|prefix| prefix.parent)) {
            self.note_recurring(parent);
        }
    }
}

impl Prefix {
    fn recurs(&self) -> bool {
        self.count >= 2
    }
}

impl Shape {
    /// As printable ASCII of bounded length, given the path that it was learnt from.
    pub fn describe(&self, path: &[u8]) -> String {
        const MAX_SEGMENT_BYTES: usize = 32;
        let mut text = String::new();
        for (depth, segment) in segments(path).enumerate() {
            text.push('/');
            if self.words & 1 << depth == 0 {
                text.push('*');
                continue;
            }
            for &byte in segment.iter().take(MAX_SEGMENT_BYTES) {
                match byte.is_ascii_graphic() && byte != b'*' {
                    true => text.push(char::from(byte)),
                    false => text.push_str(&format!("%{byte:02X}")),
                }
            }
        }
        if text.is_empty() { "/".into() } else { text }
    }
}

fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let all = path.split(|&byte| byte == b'/');
    all.filter(|segment| !segment.is_empty()).take(MAX_DEPTH)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape_of(shapes: &mut Shapes, path: &str) -> String {
        let shape = shapes.learn(shapes.halved, "", path.as_bytes());
        shape.describe(path.as_bytes())
    }

    #[test]
    fn values_become_stars_and_words_stay() {
        let mut shapes = Shapes::new(Instant::now(), 1);
        for n in 0..2000 {
            let page = ["blame", "issues"][n % 2];
            let shape = shape_of(&mut shapes, &format!("/u{}/r{}/{page}/{n}", n % 99, n % 41));
            assert!(n < 500 || shape == format!("/*/*/{page}/*"), "{n}: {shape}");
        }
    }

    #[test]
    fn invented_paths_neither_grow_the_table_nor_hide_a_rare_word() {
        let mut shapes = Shapes::new(Instant::now(), 1);
        (0..4).for_each(|_| drop(shape_of(&mut shapes, "/health")));
        for n in 0..50_000 {
            assert_eq!(shape_of(&mut shapes, &format!("/{n}//x{n}/")), "/*/*");
            assert!(shapes.prefixes.len() <= MAX_PREFIXES + 2 * MAX_DEPTH);
            if n % 12_000 == 0 {
                assert_eq!(shape_of(&mut shapes, "/health"), "/health");
            }
        }
    }

    #[test]
    fn a_version_is_a_word_and_a_token_never_is() {
        let mut shapes = Shapes::new(Instant::now(), 1);
        let last = (0..99)
            .map(|_| shape_of(&mut shapes, "/v2/hooks/k3x9q7w1z5"))
            .last();
        assert_eq!(last.unwrap(), "/v2/hooks/*");
    }

    #[test]
    fn a_description_is_short_printable_text() {
        let mut shapes = Shapes::new(Instant::now(), 1);
        let path = format!("/a\n*é/{}", "b".repeat(999));
        (0..3).for_each(|_| drop(shape_of(&mut shapes, &path)));
        let expected = format!("/a%0A%2A%C3%A9/{}", "b".repeat(32));
        assert_eq!(shape_of(&mut shapes, &path), expected);
    }
}
