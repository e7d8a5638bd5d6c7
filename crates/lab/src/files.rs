//! `files`: writes the files that a workload asks for.

mod set;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use crate::units::{format_count, format_size};
use crate::workload::{Kind, Model, Named, Settings};
use crate::{exit, load};
use set::FileSet;

#[derive(clap::Args)]
#[group(id = "files")]
pub struct Args {
    /// The workload
    #[arg(value_enum)]
    kind: Kind,

    /// Where to write
    directory: PathBuf,

    /// Decides which of surge's files has which size. Give the load the same
    #[arg(long, default_value_t = 1)]
    seed: u64,

    #[command(flatten)]
    settings: Settings,
}

/// All that decides a model's files.
#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    kind: Kind,
    settings: Settings,
    seed: u64,
}

impl Recipe {
    /// `None` unless the load's workload is a model.
    pub fn of(options: &load::Options) -> Option<Self> {
        let Some(Named::Model(kind)) = options.request.workload else {
            return None;
        };
        Some(Self {
            kind,
            settings: options.request.settings.clone(),
            seed: options.seed,
        })
    }

    pub fn write(&self, root: &Path) -> Result<()> {
        self.files()?.write(root)
    }

    fn files(&self) -> Result<FileSet> {
        let model = Model::new(self.kind, &self.settings, self.seed).map_err(exit::usage)?;
        let relative = |(path, size): (String, u64)| (path[1..].into(), size);
        Ok(FileSet(model.files().into_iter().map(relative).collect()))
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let recipe = Recipe {
        kind: args.kind,
        settings: args.settings,
        seed: args.seed,
    };
    write(&recipe.files()?, &args.directory)
}

fn write(files: &FileSet, root: &Path) -> Result<ExitCode> {
    files.write(root)?;
    let count = format_count(files.0.len() as u64);
    let noun = if files.0.len() == 1 { "file" } else { "files" };
    let total = format_size(files.total_bytes());
    eprintln!("{count} {noun}, {total} in all, in {}", root.display());
    Ok(ExitCode::SUCCESS)
}
