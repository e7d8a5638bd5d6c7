//! A route's `index`: the names of the file or script that stands for a directory.

use super::{Result, Table};
use crate::config::{Action, Directory};

/// Gives the names to the route's files and scripts, if it has any.
pub fn read(
    route: &mut Table<'_>,
    files: &mut Option<Directory>,
    action: &mut Option<Action>,
) -> Result<()> {
    let mut scripts = match action {
        Some(Action::Gateway(gateway)) => gateway.scripts.as_mut(),
        _ => None,
    };
    if (files.is_none() && scripts.is_none()) || !route.has("index") {
        return Ok(());
    }
    let (mut of_files, mut of_scripts) = (Vec::new(), Vec::new());
    for item in route.list("index") {
        let name = item.parse(file_name)?;
        let scripts = scripts.as_ref().filter(|it| it.may_be_named(&name));
        if scripts.is_some() {
            of_scripts.push(name.clone());
        }
        match (scripts, &mut *files) {
            (None, None) => {
                return Err(item.error("this is no script, and the route has no `files`"));
            }
            (Some(scripts), _) if !scripts.suffixes.is_empty() => {}
            (_, Some(files)) => {
                files.scripts_first |=
                    of_files.is_empty() && of_scripts.iter().any(|it| *it != name);
                of_files.push(name);
            }
            (Some(_), None) => {}
        }
    }
    if let Some(files) = files {
        files.index = of_files;
    }
    if let Some(scripts) = &mut scripts {
        scripts.index = of_scripts;
    }
    Ok(())
}

fn file_name(text: &str) -> std::result::Result<Box<[u8]>, &'static str> {
    match text.is_empty() || text.starts_with('.') || text.contains(['/', '\0', ' ']) {
        true => Err("give a file's name, or a list such as [\"index.html\", \"index.htm\"]"),
        false => Ok(text.as_bytes().into()),
    }
}
