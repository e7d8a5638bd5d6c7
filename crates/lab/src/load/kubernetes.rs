//! `--emit kubernetes`: the command line as an Indexed Job.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};

use super::flags::{self, Flag};
use super::plan::Plan;
use super::{Args, groups, scheduler};
use crate::schedule::Shard;

/// Without `--start-at`: time to apply the Job and to pull its image.
const START_DELAY: Duration = Duration::from_secs(120);
/// After its last timeout, a shard only has its result to print.
const GRACE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(next_help_heading = "Many machines")]
#[group(id = "emit-flags")]
pub struct Emit {
    /// Send nothing, and print a manifest that runs this load as shards
    #[arg(long, value_name = "SCHEDULER", value_parser = ["kubernetes"], requires_all = ["shards", "image"], conflicts_with_all = ["shard", "source", "unix_socket", "link", "probe"])]
    emit: Option<String>,
    /// How many pods share the load, each on a node of its own
    #[arg(long, value_name = "N", requires = "emit", value_parser = clap::value_parser!(u16).range(1..))]
    shards: Option<u16>,
    /// An image that has highwater-lab on its PATH
    #[arg(long, requires = "emit", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: Option<String>,
}

impl Emit {
    pub fn is_asked(&self) -> bool {
        self.emit.is_some()
    }
}

/// The manifest. Says on standard error how to use it.
pub fn job(args: &Args) -> Result<String> {
    let count = u32::from(args.emit.shards.unwrap_or(1));
    let now = SystemTime::UNIX_EPOCH.elapsed()?;
    let mut options = args.options.clone();
    options.shard = Some(Shard { index: 0, count });
    let start_s = *(options.start_at).get_or_insert((now + START_DELAY).as_secs() as f64);
    let plans = Plan::dry_run(&options, args.spec())?;
    let origin = plans[0].workload.origin();
    let start = Duration::from_secs_f64(start_s);

    let mut words = passed_on()?;
    words.push(format!("--start-at={start_s}"));
    if count == 1 {
        // One of one is an ordinary run, which prints no result unless it is told to.
        words.push("--json=-".into());
    }
    // Kubernetes expands $(NAME) in arguments, and reads $$ as $.
    let item = |word: &String| format!("\n            - {}", quoted(&word.replace('$', "$$")));
    let name = format!("highwater-load-{}", start.as_secs());
    let timeout = plans.iter().map(|plan| plan.options.timeout).max();
    let length = options.warmup + options.duration + timeout.unwrap_or_default() + GRACE;
    let pieces = include_str!("job.yaml")
        .split('@')
        .map(|piece| match piece {
            "name" => name.clone(),
            "shards" => count.to_string(),
            "deadline" => (start.saturating_sub(now) + length).as_secs().to_string(),
            "image" => quoted(args.emit.image.as_deref().unwrap_or_default()),
            "args" => words.iter().map(item).collect(),
            "count-variable" => scheduler::KUBERNETES_COUNT.into(),
            "threads" => options.threads.to_string(),
            literal => literal.into(),
        });

    let at = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + start);
    eprintln!("The load starts at {at}: apply the Job before then. Afterwards, run");
    eprintln!("  kubectl logs --tail=-1 -l job-name={name} | highwater-lab merge");
    for path in options
        .inputs()
        .into_iter()
        .chain(groups::named_files(&plans))
    {
        eprintln!(
            "Note: the pods need {}: put it in the image.",
            path.display()
        );
    }
    let is_local = origin.host == "localhost"
        || (origin.host.parse()).is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
    if is_local && options.connect_to.is_none() {
        eprintln!("Note: in a pod, {} is the pod itself.", origin.host);
    }
    Ok(pieces.collect())
}

fn passed_on() -> Result<Vec<String>> {
    let words = std::env::args_os()
        .skip(1)
        .map(|word| word.into_string().ok());
    let words: Option<Vec<_>> = words.collect();
    let mut flags = flags::of(&words.context("a manifest can hold only UTF-8 arguments")?);
    flags.retain(|flag| flag.is_given && !flag.is_any(&["emit", "shards", "image", "start-at"]));
    if let Some(Flag {
        name: Some(name), ..
    }) = (flags.iter()).find(|flag| flag.is_any(&["json", "csv", "hgrm"]))
    {
        bail!("a pod's files end with it: give --{name} to `merge`");
    }
    ensure!(!flags.is_empty(), "cannot read the command line");
    Ok(flags.iter().flat_map(Flag::words).collect())
}

/// A YAML string of printable ASCII, so that no character can end it or its line.
fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.into(),
        _ => format!("\\U{:08x}", u32::from(c)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
