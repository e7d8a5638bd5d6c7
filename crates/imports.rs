//! For the tests of both programs: checks that a crate's modules import one way.

use std::fs;
use std::path::{Path, PathBuf};

/// A module may import those in the rows below its own, and no other.
pub fn check_layers(layers: &[&[&str]]) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let layer = |module: &str| {
        let found = layers.iter().position(|row| row.contains(&module));
        found.unwrap_or_else(|| panic!("`{module}` is not in LAYERS"))
    };
    for file in rust_files(&source) {
        let relative = file.strip_prefix(&source).unwrap().to_str().unwrap();
        let own = first_word(relative);
        if ["lib", "main"].contains(&own) {
            continue;
        }
        let text = fs::read_to_string(&file).unwrap();
        for other in text.split("crate::").skip(1).flat_map(modules) {
            assert!(
                other == own || layer(other) > layer(own),
                "{relative} imports {other}"
            );
        }
    }
}

/// The modules that begin a path such as `a::b` or `{a, b::{c, d}}`.
fn modules(path: &str) -> Vec<&str> {
    let (mut depth, mut found) = (0, Vec::new());
    if !path.starts_with('{') {
        return vec![first_word(path)];
    }
    for (at, mark) in path.match_indices(['{', '}', ',']) {
        depth += i32::from(mark == "{") - i32::from(mark == "}");
        match depth {
            0 => break,
            1 => found.push(first_word(path[at + 1..].trim_start())),
            _ => {}
        }
    }
    found.retain(|word| !word.is_empty());
    found
}

fn first_word(text: &str) -> &str {
    let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.next().unwrap_or_default()
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| rust_files(&entry.unwrap().path()))
            .collect(),
        Err(_) if path.extension().is_some_and(|end| end == "rs") => vec![path.into()],
        Err(_) => Vec::new(),
    }
}
