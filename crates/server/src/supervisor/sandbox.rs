//! Confines the process, and all that it starts, to the paths that its configuration names.
//!
//! A Landlock rule names an inode, not a path, and no rule can be added later. So a file that may
//! be replaced is allowed through its directory. The rules are remembered, to check that a later
//! configuration fits them.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, bail};
use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, make_bitflags,
};
use serde::{Deserialize, Serialize};

use crate::config::{Config, Use};
use crate::telemetry::error_log;

/// Later versions also restrict connecting to Unix sockets, which back ends and systemd need.
const VERSION: ABI = ABI::V5;
/// A successor needs the dynamic linker and the C library.
const LIBRARIES: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

type Rights = BitFlags<AccessFs>;

/// The rules in force. A successor is bound by them too, and is handed this.
#[derive(Clone)]
pub struct Sandbox(pub Vec<Rule>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Rule {
    file: (u64, u64),
    rights: u64,
}

impl Sandbox {
    /// The process must have no threads. `None` if the kernel has no Landlock.
    pub fn enter(config: &Config, program: &Path) -> anyhow::Result<Option<Self>> {
        let mut paths = config.paths();
        paths.extend(LIBRARIES.map(|path| (path.into(), Use::Run)));
        paths.extend(directories_of(program).map(|path| (path, Use::Run)));
        let ruleset = Ruleset::default().handle_access(AccessFs::from_all(VERSION))?;
        let (mut ruleset, mut rules) = (ruleset.create()?, Vec::new());
        for (path, what) in &paths {
            if *what == Use::Store {
                let mut builder = fs::DirBuilder::new();
                let made = builder.recursive(true).mode(0o700).create(path);
                made.with_context(|| format!("cannot create {}", path.display()))?;
            }
            for target in rule_targets(path, *what) {
                // A missing path is reported by the code that needs it.
                let (Ok(handle), Ok(found)) = (PathFd::new(&target), fs::metadata(&target)) else {
                    continue;
                };
                let rights = rights_on(&found, *what);
                ruleset = ruleset.add_rule(PathBeneath::new(handle, rights))?;
                rules.push(Rule {
                    file: (found.dev(), found.ino()),
                    rights: rights.bits(),
                });
            }
        }
        if ruleset.restrict_self()?.ruleset == RulesetStatus::NotEnforced {
            error_log::post(
                "this kernel has no Landlock, or it is forbidden: running without a sandbox".into(),
            );
            return Ok(None);
        }
        Ok(Some(Self(rules)))
    }

    /// Fails, naming a path, unless `config` can run within these rules.
    pub fn admit(&self, config: &Config) -> anyhow::Result<()> {
        let mut by_file = HashMap::new();
        for rule in &self.0 {
            *by_file.entry(rule.file).or_insert(0) |= rule.rights;
        }
        let allows = |target: &Path, what| {
            let mut upwards = target.ancestors().flat_map(fs::metadata).peekable();
            let wanted = upwards.peek().map_or(0, |it| rights_on(it, what).bits());
            let held = upwards.filter_map(|found| by_file.get(&(found.dev(), found.ino())));
            held.fold(wanted, |lacking, rights| lacking & !rights) == 0
        };
        for (path, what) in config.paths() {
            let target = rule_targets(&path, what).pop();
            if what != Use::Consult && target.is_some_and(|target| !allows(&target, what)) {
                bail!(
                    "{} is outside the sandbox, which only a restart can widen",
                    path.display()
                );
            }
        }
        Ok(())
    }
}

/// The files or directories that get a rule for `path`. The last is its resolved location.
fn rule_targets(path: &Path, what: Use) -> Vec<PathBuf> {
    let is_special = || fs::metadata(path).is_ok_and(|found| !found.is_file());
    match what {
        // Such as /dev/stdout. A pipe has no name, and needs no rule.
        Use::Load | Use::Log if is_special() => path.canonicalize().into_iter().collect(),
        Use::Load | Use::Log | Use::Listen => directories_of(path).collect(),
        Use::Serve | Use::Consult | Use::Store | Use::Spool | Use::Run => {
            let whole = path.canonicalize().or_else(|_| path::absolute(path));
            whole.into_iter().collect()
        }
    }
}

/// The directory that holds this name, and then the one that holds the file which it links to.
fn directories_of(path: &Path) -> impl Iterator<Item = PathBuf> {
    let names = [path::absolute(path), path.canonicalize()].into_iter();
    names.filter_map(|name| name.ok()?.parent()?.canonicalize().ok())
}

fn rights_on(target: &fs::Metadata, what: Use) -> Rights {
    let rights = match what {
        Use::Serve | Use::Consult => make_bitflags!(AccessFs::{ReadFile | ReadDir}),
        Use::Load => AccessFs::ReadFile.into(),
        Use::Store | Use::Spool => make_bitflags!(AccessFs::{
            ReadFile | ReadDir | WriteFile | Truncate | MakeReg | MakeDir | RemoveFile | RemoveDir
        }),
        Use::Log => make_bitflags!(AccessFs::{WriteFile | MakeReg}),
        Use::Listen => make_bitflags!(AccessFs::{MakeSock | RemoveFile}),
        Use::Run => make_bitflags!(AccessFs::{ReadFile | Execute}),
    };
    match target.is_dir() {
        true => rights,
        false => rights & AccessFs::from_file(VERSION),
    }
}
