//! A route's `files`, and the keys that go with it.

use highwater_http::path;

use super::{Result, Table, Value};
use crate::config::{Directory, Root};

pub const KEYS: &[&str] = &["files", "browse", "spa", "follow-symlinks", "try-files"];

pub fn read(route: &mut Table<'_>) -> Result<Option<Directory>> {
    let Some(value) = route.take("files") else {
        return Ok(None);
    };
    let root = Root::new(value.path()?, route.flag("follow-symlinks")?);
    root.check()
        .map_err(|error| value.error(format_args!("{error:#}")))?;
    let mut directory = Directory {
        browse: route.flag("browse")?,
        spa: route.flag("spa")?,
        ..Directory::new(root)
    };
    for (index, item) in route.list("try-files").iter().enumerate() {
        add_candidate(item, index == 0, &mut directory)?;
    }
    Ok(Some(directory))
}

fn add_candidate(item: &Value<'_>, is_first: bool, directory: &mut Directory) -> Result<()> {
    let text = item.string()?;
    let suffix = text.strip_prefix("{path}");
    let fixed = suffix.unwrap_or(&text);
    let is_plain = |name: &str| {
        !name.contains(['{', '\0', '?'])
            && !name.contains("//")
            && !path::is_hidden(name.as_bytes())
    };
    let file = match fixed.ends_with('/') {
        true => format!("{fixed}index.html").into_bytes().into(),
        false => fixed.as_bytes().into(),
    };
    match suffix {
        Some("") if is_first => {}
        Some("") => return Err(item.error("{path} itself is always tried first")),
        Some(_) if !directory.fallbacks.is_empty() => {
            return Err(item.error("put those with {path} before those without"));
        }
        Some(suffix) if is_plain(&format!("/name{suffix}")) => directory.suffixes.push(file),
        None if text.starts_with('/') && is_plain(&text) => directory.fallbacks.push(file),
        _ => {
            return Err(item.error(format_args!(
                "{text:?} is not valid: give {{path}} and an ending, such as \"{{path}}.html\", \
                 or a file in the directory, such as \"/index.html\""
            )));
        }
    }
    Ok(())
}
