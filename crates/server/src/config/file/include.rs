//! The top level's `include`: more files, which hold sites.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Document, Result, Value};
use crate::config::Pattern;

const BACKUP_ENDINGS: &str = "bak old orig save swp tmp dpkg-dist dpkg-new dpkg-old rpmnew rpmsave";

#[derive(Default)]
pub struct Included {
    pub documents: Vec<Document>,
    /// Those in which a wildcard looked, and will look again at a reload.
    pub directories: Vec<PathBuf>,
}

/// Reads the files that `given` name. `main` and any file that is named twice are read once.
pub fn read(given: &[Value<'_>], main: &Path) -> Result<Included> {
    let identity = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
    let (mut included, mut seen) = (Included::default(), BTreeSet::from([identity(main)]));
    for value in given {
        for path in expand(value, &mut included.directories)? {
            if seen.insert(identity(&path)) {
                included.documents.push(Document::included(&path, value)?);
            }
        }
    }
    Ok(included)
}

/// The file that `value` names, or those that its wildcard matches, by name.
fn expand(value: &Value<'_>, directories: &mut Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let (text, path) = (value.string()?, value.path()?);
    let (folders, name) = text.rsplit_once('/').unwrap_or(("", &text));
    if folders.contains('*') {
        return Err(value.error("only the file's name may hold a *"));
    }
    let Some(directory) = path.parent().filter(|_| name.contains('*')) else {
        return Ok(vec![path]);
    };
    directories.push(directory.into());
    let found = matching(directory, &Pattern::stars(name));
    found.map_err(|error| value.error(format_args!("cannot read {}: {error}", directory.display())))
}

/// Leaves out directories, hidden files and backups.
fn matching(directory: &Path, pattern: &Pattern) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().as_bytes();
        let is_stray = matches!(name, [b'.' | b'#', ..] | [.., b'~'])
            || path
                .extension()
                .is_some_and(|it| BACKUP_ENDINGS.split(' ').any(|known| it == known));
        if pattern.matches(name) && !is_stray && !path.is_dir() {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}
