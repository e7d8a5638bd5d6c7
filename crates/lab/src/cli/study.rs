//! `study`: runs a study or a suite of them, and writes the reports.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use crate::exit::usage;
use crate::report;
use crate::report::dataset::Dataset;
use crate::study::{self, Plan, Selection, Stage, Study, Suite, interrupted};
use crate::terminal::say;

#[derive(clap::Args)]
pub struct Args {
    /// A built-in study, or a study file
    #[arg(value_name = "NAME|FILE", required_unless_present_any = ["list", "stage"])]
    study: Option<PathBuf>,
    /// Name the built-in studies
    #[arg(long, exclusive = true)]
    list: bool,
    /// Where results.json and report.html go. Runs saved there are not made again
    /// [default: NAME-results]
    #[arg(long = "output", short, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace the saved runs of what is selected
    #[arg(long)]
    redo: bool,
    /// Check the study and say how long it takes, but run nothing
    #[arg(long)]
    dry_run: bool,
    #[arg(long, hide = true, exclusive = true)]
    stage: Option<Stage>,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(stage) = args.stage {
        return stage.run();
    }
    let Some(study) = &args.study else {
        return list();
    };
    let suite = Suite::open(study).map_err(usage)?;
    let out = args.out.unwrap_or_else(|| {
        let profile = args
            .selection
            .profile()
            .name()
            .map(|profile| format!("-{profile}"));
        format!("{}{}-results", suite.name, profile.unwrap_or_default()).into()
    });
    let dirs = suite.directories(&out);
    let plans = suite.each(|_, source| Plan::new(source, &args.selection))?;
    let mut studies = suite.each(|at, source| Study::new(source, &plans[at], &dirs[at]))?;
    for study in &mut studies {
        if !args.dry_run {
            study.lock()?;
        }
        study.resume(args.redo).map_err(usage)?;
    }

    let mut complete = Ok(true);
    for study in &mut studies {
        let notices = study.notices().iter();
        notices.for_each(|notice| say!("{notice}"));
        let estimate = match suite.has_parts {
            true => format!("{}: {}", study.record.name, study.estimate()),
            false => study.estimate(),
        };
        if args.dry_run {
            writeln!(stdout(), "{estimate}")?;
        } else if let (false, Ok(so_far)) = (interrupted(), &complete) {
            say!("{estimate}");
            complete = study.run().map(|whole| whole && *so_far);
        }
    }
    // What was measured is shown even if it could not be saved.
    let published = match args.dry_run {
        true => Ok(()),
        false => publish(&suite, &studies, &out),
    };
    let complete = complete?;
    published?;
    if interrupted() {
        say!("Interrupted. The same command, without --redo, goes on from here.");
    }
    Ok(ExitCode::from(u8::from(!complete || interrupted())))
}

/// Writes each study's report. A suite's own has the findings of them all.
fn publish(suite: &Suite, studies: &[Study], out: &Path) -> Result<()> {
    let (mut parts, mut written) = (Vec::new(), Ok(()));
    for Study { record, out, .. } in studies {
        if !record.has_measurements() {
            continue;
        }
        let results = report::saved::of_study(record)?;
        let findings = report::finding::text(&results.findings);
        written = written.and(report::write_study(results, out));
        if !suite.has_parts || findings.is_empty() {
            write!(stdout(), "{}", report::text::study::Text(record))?;
        }
        write!(stdout(), "{findings}")?;
        if suite.has_parts {
            parts.push(report::saved::of_study(record)?);
        } else if written.is_ok() {
            let [results, report] = ["results.json", "report.html"].map(|name| out.join(name));
            say!("\nWrote {} and {}", results.display(), report.display());
        }
    }
    written?;
    if !parts.is_empty() {
        let mut all = Dataset::findings_of(parts);
        (all.title, all.description) =
            (format!("Study: {}", suite.name), suite.description.clone());
        let notices = all.notices.clone();
        report::write_study(all, out)?;
        notices.iter().for_each(|notice| say!("\n{notice}"));
        let report = out.join("report.html");
        say!(
            "\nWrote {}, and a directory for each study beside it",
            report.display()
        );
    }
    Ok(())
}

fn list() -> Result<ExitCode> {
    for (name, _) in study::built_in() {
        let description = Suite::open(Path::new(name))?.description;
        writeln!(stdout(), "{name:18}{description}")?;
    }
    Ok(ExitCode::SUCCESS)
}
