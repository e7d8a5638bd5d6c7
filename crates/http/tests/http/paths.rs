use highwater_http::path;
use proptest::prelude::*;

use crate::seeded;

fn decode(raw: impl AsRef<[u8]>) -> Option<Vec<u8>> {
    let mut out = b"left over".to_vec();
    path::decode(raw.as_ref(), &mut out).ok().map(|()| out)
}

#[test]
fn paths_are_decoded_once_and_normalised() {
    for (raw, decoded) in [
        ("/", "/"),
        ("/a+b%20c%3f%23", "/a+b c?#"),
        ("/%252e%252e/%252F", "/%2e%2e/%2F"),
        ("//a///b//", "/a/b/"),
        ("/a/./b/.", "/a/b/"),
        ("/a/b/..", "/a/"),
        ("/a/%2e%2E/b", "/b"),
        ("/.../..a/a..", "/.../..a/a.."),
        ("/..\\a", "/..\\a"),
    ] {
        assert_eq!(decode(raw), Some(decoded.into()), "{raw}");
    }
    for raw in [
        "",
        "*",
        "a",
        "/%",
        "/%4",
        "/%zz",
        "/%+1",
        "/%00",
        "/\0",
        "/a%2fb",
        "/..",
        "/a/../.%2e/a",
    ] {
        assert_eq!(decode(raw), None, "{raw}");
    }
}

#[test]
fn dotfiles_are_hidden_except_the_top_level_well_known() {
    for shown in ["/", "/a.b/c.", "/.well-known", "/.well-known/a"] {
        assert!(!path::is_hidden(shown.as_bytes()), "{shown}");
    }
    for hidden in [
        "/.a",
        "/a/.git/b",
        "/.well-known/.a",
        "/a/.well-known/b",
        "/.well-known2",
    ] {
        assert!(path::is_hidden(hidden.as_bytes()), "{hidden}");
    }
}

/// Segments as they may be written, and the names that they stand for.
const SEGMENTS: &[(&str, &str)] = &[
    ("", ""),
    (".", "."),
    ("%2e", "."),
    ("..", ".."),
    (".%2E", ".."),
    ("...", "..."),
    ("a", "a"),
    ("b.c", "b.c"),
    ("%25", "%"),
    ("%C3%a9", "é"),
    (".d", ".d"),
];

fn walk(names: &[&str]) -> Option<Vec<u8>> {
    let mut stack = Vec::new();
    for &name in names {
        match name {
            "" | "." => {}
            ".." => drop(stack.pop()?),
            _ => stack.push(name),
        }
    }
    if matches!(names.last(), Some(&("" | "." | ".."))) {
        stack.push("");
    }
    Some(format!("/{}", stack.join("/")).into())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn decoding_agrees_with_a_walk_through_directories(
        segments in prop::collection::vec(prop::sample::select(SEGMENTS), 1..7),
    ) {
        let (written, names): (Vec<_>, Vec<_>) = segments.into_iter().unzip();
        prop_assert_eq!(decode(format!("/{}", written.join("/"))), walk(&names));
    }

    #[test]
    fn any_file_name_survives_encoding(name in prop::collection::vec(1..=255u8, 1..20)) {
        let mut decoded = b"/a".to_vec();
        decoded.extend(name.iter().filter(|&&byte| byte != b'/'));
        let mut encoded = Vec::new();
        path::encode(&decoded, &mut encoded);
        prop_assert!(encoded.iter().all(|b| b.is_ascii_alphanumeric() || b"/-._~%".contains(b)));
        prop_assert_eq!(decode(encoded), Some(decoded));
    }
}
