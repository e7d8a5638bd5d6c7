//! A file's text, and errors that point into it.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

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
    pub(super) shared: Rc<Shared>,
}

/// What a file shares with those that it includes.
pub(super) struct Shared {
    /// The files that they name and that were read, each once however many sites name it.
    inputs: RefCell<BTreeMap<PathBuf, Option<Bytes>>>,
    /// The top-level keys, for a hint when one is written below a table by mistake.
    pub top_keys: OnceCell<Vec<String>>,
    pub opener: Opener,
    pub trust_stores: TrustStores,
}

/// A document's parsed text.
pub struct Tree<'a> {
    document: &'a Document,
    top: Spanned<DeValue<'a>>,
}

impl Tree<'_> {
    pub fn top(&self) -> Value<'_> {
        Value::new(self.document, "", &self.top)
    }
}

impl Document {
    pub fn read(path: &Path, opener: &Opener) -> Result<Self> {
        let shared = Rc::new(Shared {
            inputs: RefCell::default(),
            top_keys: OnceCell::new(),
            opener: opener.clone(),
            trust_stores: TrustStores::new(opener),
        });
        Self::open(path, shared, Error)
    }

    /// Reads a file that `by` names.
    pub fn included(path: &Path, by: &Value<'_>) -> Result<Self> {
        by.document.add_input(path);
        Self::open(path, Rc::clone(&by.document.shared), |cause| {
            by.error(cause)
        })
    }

    fn open(path: &Path, shared: Rc<Shared>, blame: impl Fn(String) -> Error) -> Result<Self> {
        let unreadable = |error| blame(format!("cannot read {}: {error}", path.display()));
        let text = shared.opener.document(path).map_err(unreadable)?;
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
            shared,
        })
    }

    pub fn parse(&self) -> Result<Tree<'_>> {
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
        Ok(Tree {
            document: self,
            top: Spanned::new(0..0, DeValue::Table(table.into_inner())),
        })
    }

    pub fn name(&self) -> &Path {
        &self.name
    }

    pub fn inputs(&self) -> Vec<PathBuf> {
        self.shared.inputs.borrow().keys().cloned().collect()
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
        self.shared
            .inputs
            .borrow_mut()
            .entry(path.into())
            .or_default();
    }

    pub(super) fn input(&self, path: &Path) -> io::Result<Bytes> {
        let mut inputs = self.shared.inputs.borrow_mut();
        match inputs.entry(path.into()).or_default() {
            Some(bytes) => Ok(bytes.clone()),
            unread => Ok(unread
                .insert(self.shared.opener.bytes(path)?.into())
                .clone()),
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
