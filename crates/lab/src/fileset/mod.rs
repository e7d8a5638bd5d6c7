//! `files`: writes the files that a workload asks for.

mod set;
mod stand_ins;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use crate::units::{format_count, format_size};
use crate::workload::{Kind, Model, Named, Selection, Settings};
use crate::{exit, workload};
pub use set::FileSet;

#[derive(clap::Args)]
#[group(id = "files")]
#[command(
    override_usage = "highwater-lab files [OPTIONS] <KIND> <DIRECTORY>\n       \
                      highwater-lab files [OPTIONS] --from <LOG> <DIRECTORY>"
)]
pub struct Args {
    /// The workload (surge, specweb99 or one-packet) unless there is --from, then where to write
    #[arg(value_name = "KIND DIRECTORY", required = true)]
    words: Vec<PathBuf>,

    /// Write stand-ins, of the recorded sizes, for the files of an access log or a HAR file
    #[arg(long, value_name = "LOG", conflicts_with_all = ["seed", "model"])]
    from: Option<PathBuf>,

    /// Leave out what was recorded for any other host
    #[arg(long, value_name = "NAME", requires = "from")]
    only_host: Option<String>,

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
    pub fn of(request: &workload::Options, seed: u64) -> Option<Self> {
        let Some(Named::Model(kind)) = request.workload else {
            return None;
        };
        Some(Self {
            kind,
            settings: request.settings.clone(),
            seed,
        })
    }

    /// Reads each file once, or the first server to do so would pay for recording the access time.
    pub fn write(&self, root: &Path) -> Result<()> {
        let files = self.files()?;
        files.write(root)?;
        for name in files.0.keys() {
            File::open(root.join(name))?.read_at(&mut [0], 0)?;
        }
        Ok(())
    }

    fn files(&self) -> Result<FileSet> {
        let model = Model::new(self.kind, &self.settings, self.seed).map_err(exit::usage)?;
        let relative = |(path, size): (String, u64)| (path[1..].into(), size);
        Ok(FileSet(model.files().into_iter().map(relative).collect()))
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    match (&args.from, &args.words[..]) {
        (None, [kind, directory]) => {
            let kind = clap::ValueEnum::from_str(&kind.to_string_lossy(), true).map_err(|_| {
                exit::usage(format!("{kind:?} is not surge, specweb99 or one-packet"))
            })?;
            let recipe = Recipe {
                kind,
                settings: args.settings,
                seed: args.seed,
            };
            write(&recipe.files()?, directory)
        }
        (Some(log), [directory]) => {
            let selection = Selection {
                only_host: args.only_host,
                ..Selection::default()
            };
            let (files, account) = stand_ins::collect(log, &selection).map_err(exit::usage)?;
            eprintln!("{account}");
            write(&files, directory)
        }
        _ => Err(exit::usage(
            "write `files KIND DIRECTORY` or `files --from LOG DIRECTORY`",
        )),
    }
}

fn write(files: &FileSet, root: &Path) -> Result<ExitCode> {
    files.write(root)?;
    let count = format_count(files.0.len() as u64);
    let noun = if files.0.len() == 1 { "file" } else { "files" };
    let total = format_size(files.total_bytes());
    eprintln!("{count} {noun}, {total} in all, in {}", root.display());
    Ok(ExitCode::SUCCESS)
}
