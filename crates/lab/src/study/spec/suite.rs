//! What the command line names: one study, or a file that lists several to run in turn.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::source::{Source, StudyText};
use crate::exit::usage;

pub struct Suite {
    pub name: String,
    pub description: String,
    /// Whether the file lists other studies.
    pub has_parts: bool,
    sources: Vec<Source>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    #[serde(default)]
    description: String,
    studies: Vec<PathBuf>,
}

impl Suite {
    pub fn open(study: &Path) -> Result<Self> {
        let text = StudyText::find(study, Path::new(""))?;
        let name = text.name.clone();
        let table = text.text.parse::<toml::Table>();
        if !table.is_ok_and(|table| table.contains_key("studies")) {
            let source = text.parse()?;
            return Ok(Self {
                name,
                description: source.file.description.clone(),
                has_parts: false,
                sources: vec![source],
            });
        }
        let list: List = toml::from_str(&text.text).context(text.label)?;
        ensure!(!list.studies.is_empty(), "`studies` is empty");
        let mut sources: Vec<Source> = Vec::new();
        for part in &list.studies {
            let source = StudyText::find(part, &text.here)?.parse()?;
            let repeated = sources.iter().any(|other| other.name == source.name);
            ensure!(!repeated, "two of its studies are called {}", source.name);
            sources.push(source);
        }
        Ok(Self {
            name,
            description: list.description,
            has_parts: true,
            sources,
        })
    }

    /// Where each study's results go.
    pub fn directories(&self, out: &Path) -> Vec<PathBuf> {
        let directory = |source: &Source| match self.has_parts {
            true => out.join(&source.name),
            false => out.to_owned(),
        };
        self.sources.iter().map(directory).collect()
    }

    /// Calls `make` with each study and its index, and marks any error as a usage error.
    pub fn each<'a, T>(&'a self, make: impl Fn(usize, &'a Source) -> Result<T>) -> Result<Vec<T>> {
        let made = |(index, source)| match make(index, source) {
            Err(error) if self.has_parts => Err(usage(error.context(source.name.clone()))),
            made => made.map_err(usage),
        };
        self.sources.iter().enumerate().map(made).collect()
    }
}
