//! A file's text, and errors that point into it.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use toml::Spanned;
use toml::de::DeValue;

use super::Value;
use crate::config::{Address, Opener, TrustStores};

pub type Result<T> = std::result::Result<T, Error>;

/// `FILE:LINE: cause`.
#[derive(Debug)]
pub struct Error(String);

pub struct Document {
    name: PathBuf,
    /// Absolute.
    directory: PathBuf,
    text: String,
    /// The files that it names and that were read, each once however many sites name it.
    inputs: RefCell<BTreeMap<PathBuf, Option<Bytes>>>,
    /// The top-level keys, for a hint when one is written below a table by mistake.
    pub(super) top_keys: OnceCell<Vec<String>>,
    pub(super) opener: Opener,
    pub(super) trust_stores: TrustStores,
}

impl Document {
    pub fn read(path: &Path, opener: &Opener) -> Result<Self> {
        let unreadable = |error| Error(format!("cannot read {}: {error}", path.display()));
        let text = opener.document(path).map_err(unreadable)?;
        let mut directory = std::path::absolute(path).map_err(unreadable)?;
        directory.pop();
        let text = text.strict().map_err(|line| {
            Error(format!(
                "{}:{line}: this is not UTF-8 (save the file in that encoding)",
                path.display()
            ))
        })?;
        Ok(Self {
            name: path.into(),
            directory,
            text,
            inputs: RefCell::default(),
            top_keys: OnceCell::new(),
            opener: opener.clone(),
            trust_stores: TrustStores::new(opener),
        })
    }

    /// Parses the text, and gives `read` its top level.
    pub fn parse<T>(&self, read: impl FnOnce(Value<'_>) -> Result<T>) -> Result<T> {
        let table = toml::de::DeTable::parse(&self.text).map_err(|error| {
            let span = error.span().unwrap_or_default();
            match self.text.get(span.clone()) {
                Some(found) if (1..=40).contains(&found.len()) && !found.contains('\n') => self
                    .error(
                        span.start,
                        format_args!("{} (at `{found}`)", error.message()),
                    ),
                _ => self.error(span.start, error.message()),
            }
        })?;
        let top = Spanned::new(0..0, DeValue::Table(table.into_inner()));
        read(Value::new(self, "", &top))
    }

    pub fn inputs(&self) -> Vec<PathBuf> {
        self.inputs.borrow().keys().cloned().collect()
    }

    pub fn resolve(&self, path: &str) -> PathBuf {
        self.directory.join(path).components().collect()
    }

    /// Makes a Unix socket's path relative to the file.
    pub fn resolve_address(&self, address: Address) -> Address {
        match address {
            Address::Unix(path) => Address::Unix(self.resolve(&path.to_string_lossy())),
            tcp => tcp,
        }
    }

    /// Records a file that a reload will read again.
    pub(super) fn add_input(&self, path: &Path) {
        self.inputs.borrow_mut().entry(path.into()).or_default();
    }

    pub(super) fn input(&self, path: &Path) -> io::Result<Bytes> {
        let mut inputs = self.inputs.borrow_mut();
        match inputs.entry(path.into()).or_default() {
            Some(bytes) => Ok(bytes.clone()),
            unread => Ok(unread.insert(self.opener.bytes(path)?.into()).clone()),
        }
    }

    pub(super) fn line_at(&self, offset: usize) -> usize {
        let before = &self.text.as_bytes()[..offset.min(self.text.len())];
        1 + memchr::memchr_iter(b'\n', before).count()
    }

    pub(super) fn error(&self, offset: usize, cause: impl Display) -> Error {
        let mut text = format!("{}:{}: ", self.name.display(), self.line_at(offset));
        for character in cause.to_string().chars() {
            if character.is_control() || (character.is_whitespace() && character != ' ') {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        Error(text)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
