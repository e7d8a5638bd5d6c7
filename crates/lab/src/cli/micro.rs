//! `micro`: runs the kernel benchmarks, and writes their result, table and report.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::micro::{self, Args};
use crate::results::save;
use crate::{exit, report, terminal};

pub fn run(args: Args) -> Result<ExitCode> {
    if args.keep_scratch {
        let directory = args.directory()?;
        micro::scratch::keep(&directory).with_context(|| format!("in {}", directory.display()))?;
        return Ok(ExitCode::SUCCESS);
    }
    if args.json.is_some() && args.json == args.report {
        return Err(exit::usage("--json and --output name the same file"));
    }
    let paths = || args.json.iter().chain(&args.report);
    (paths().try_for_each(|path| save::check(path, &[]))).map_err(exit::usage)?;

    let (result, interrupt) = micro::run(&args)?;
    let json = serde_json::to_string_pretty(&result)? + "\n";
    let page = report::micro::page(&[(String::new(), result.clone())]);
    let saved = args
        .json
        .as_ref()
        .map(|path| save::write_result(path, &json));
    let drawn = args
        .report
        .as_ref()
        .map(|path| save::write(path, &page.html()));
    let text = report::micro::summary(&result);
    match args.quiet || paths().any(|path| save::is_stdout(path)) {
        true => args.say(&text),
        false => terminal::print(&text)?,
    }
    saved.into_iter().chain(drawn).collect::<Result<()>>()?;
    ensure!(!interrupt.is_set(), "interrupted");
    ensure!(!result.series.is_empty(), "nothing could be measured");
    Ok(ExitCode::SUCCESS)
}
