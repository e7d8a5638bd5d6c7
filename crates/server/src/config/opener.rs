//! Opens the files that a configuration is read from. A server that has given up root does that
//! with help, so no code that loads a configuration calls `File::open` itself.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::{Text, text};

/// What a file is to the configuration.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileRole {
    /// It names other files.
    Document,
    Data,
}

type Open = dyn Fn(&Path, FileRole) -> io::Result<File> + Send + Sync;

#[derive(Clone)]
pub struct Opener(Arc<Open>);

impl Opener {
    pub fn new(open: impl Fn(&Path, FileRole) -> io::Result<File> + Send + Sync + 'static) -> Self {
        Self(Arc::new(open))
    }

    pub fn document(&self, path: &Path) -> io::Result<Text> {
        let bytes = text::read_bytes((self.0)(path, FileRole::Document)?)?;
        Ok(Text::decode(&bytes))
    }

    pub fn text(&self, path: &Path) -> io::Result<Text> {
        self.bytes(path).map(|bytes| Text::decode(&bytes))
    }

    pub fn bytes(&self, path: &Path) -> io::Result<Vec<u8>> {
        text::read_bytes((self.0)(path, FileRole::Data)?)
    }

    /// Opens the file only if its directory is closed to this process.
    pub fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                (self.0)(path, FileRole::Data)?.metadata()
            }
            found => found,
        }
    }
}

impl Default for Opener {
    fn default() -> Self {
        Self::new(|path, _| File::open(path))
    }
}
