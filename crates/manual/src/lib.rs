//! The `manuals` subcommand of both programs: man pages and shell completions, made from the
//! definitions that parse the command line. What `--help` hides is in neither.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Arg, Command};
use clap_complete::{Generator, Shell};
use clap_mangen::Man;

const SHELLS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Zsh, "zsh/site-functions"),
    (Shell::Fish, "fish/vendor_completions.d"),
];

/// Write the man pages and shell completions
#[derive(clap::Args)]
pub struct Args {
    /// A directory such as ~/.local/share or /usr/local/share
    dir: PathBuf,
}

impl Args {
    pub fn write(&self, program: Command) -> Result<()> {
        // clap takes only names that last for ever.
        let program = Box::leak(Box::new(program.disable_help_subcommand(true)));
        program.build();
        let program = &*program;
        let name = program.get_name();
        let source = format!("Highwater {}", program.get_version().unwrap_or_default());
        for command in [program].into_iter().chain(subcommands(program)) {
            let (page, mut text) = (Man::new(command.clone()).source(&source), Vec::new());
            // An empty date would be left out, and the source would take its place.
            let page = page.date("\"\"");
            page.render(&mut text)?;
            save(&self.dir.join("man/man1"), &page.get_filename(), &text)?;
        }
        for (shell, place) in SHELLS {
            // clap_complete's script for bash loses the subcommands of a name that has a hyphen.
            let (stand_in, mut script) = (name.replace('-', "_"), Vec::new());
            let called = if shell == Shell::Bash {
                &stand_in
            } else {
                name
            };
            clap_complete::generate(shell, &mut offered(program), called, &mut script);
            let script = String::from_utf8(script)?.replace(called, name);
            save(
                &self.dir.join(place),
                &shell.file_name(name),
                script.as_bytes(),
            )?;
        }
        Ok(())
    }
}

fn subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|one| !one.is_hide_set())
}

/// A copy without what is hidden, which `clap_complete` would offer with the rest.
fn offered(command: &'static Command) -> Command {
    let flags = command.get_arguments().filter(|flag| !flag.is_hide_set());
    Command::new(command.get_name())
        .about(command.get_about().cloned().unwrap_or_default())
        .version(command.get_version().unwrap_or_default())
        .disable_help_flag(true)
        .disable_help_subcommand(true)
        .disable_version_flag(true)
        .args(flags.map(unrelated))
        .subcommands(subcommands(command).map(offered))
}

/// A copy that neither needs nor excludes another flag, since that one may be hidden.
fn unrelated(flag: &'static Arg) -> Arg {
    let copy = Arg::new(flag.get_id())
        .short(flag.get_short())
        .help(flag.get_help().cloned().unwrap_or_default())
        .action(flag.get_action().clone());
    let copy = flag.get_long().into_iter().fold(copy, Arg::long);
    match flag.get_num_args().filter(|count| count.takes_values()) {
        Some(count) => copy
            .num_args(count)
            .require_equals(flag.is_require_equals_set())
            .value_names(flag.get_value_names().unwrap_or_default())
            .value_parser(flag.get_value_parser().clone()),
        None => copy,
    }
}

fn save(directory: &Path, name: &str, content: &[u8]) -> Result<()> {
    let path = directory.join(name);
    let saved = fs::create_dir_all(directory).and_then(|()| fs::write(&path, content));
    saved.with_context(|| format!("cannot write {}", path.display()))
}
