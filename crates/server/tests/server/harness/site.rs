use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use tempfile::TempDir;

/// A directory to serve, inside a temporary one. Names that start with `../` lie outside the root.
pub struct Site(TempDir);

impl Site {
    /// A site with one file, `hello.txt`, which holds `hello`.
    pub fn new() -> Self {
        let site = Self(TempDir::new().unwrap());
        fs::create_dir(site.root()).unwrap();
        site.write("hello.txt", "hello");
        site
    }

    pub fn root(&self) -> PathBuf {
        self.outside("root")
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root().join(name)
    }

    pub fn outside(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// A file of zeros that takes no space.
    pub fn sparse(&self, name: &str, len: u64) -> File {
        let file = File::create(self.path(name)).unwrap();
        file.set_len(len).unwrap();
        file
    }

    pub fn link(&self, name: &str, target: impl AsRef<Path>) -> &Self {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
        self
    }

    pub fn set_modified(&self, name: &str, unix_seconds: u64) -> &Self {
        let time = UNIX_EPOCH + Duration::from_secs(unix_seconds);
        File::open(self.path(name))
            .unwrap()
            .set_modified(time)
            .unwrap();
        self
    }
}

/// Bytes without a period, so that a misplaced block shows.
pub fn noise(len: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(len + 8);
    let mut state = len as u64 | 1;
    while bytes.len() < len {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        bytes.extend_from_slice(&(state ^ state >> 32).to_le_bytes());
    }
    bytes.truncate(len);
    bytes
}

/// About 8 KB of text that compresses well.
pub fn prose(word: &str) -> String {
    (0..400)
        .map(|line| format!("{word} on line {line}\n"))
        .collect()
}
