//! `load`: makes one run, and delivers its result.

use std::process::ExitCode;

use anyhow::Result;

use super::conclusion;
use crate::load::{self, Args, kubernetes, scheduler};
use crate::{exit, terminal};

pub fn run(mut args: Args) -> Result<ExitCode> {
    if args.emit.is_asked() {
        terminal::print(&kubernetes::job(&args).map_err(exit::usage)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut is_scheduled = false;
    if args.options.shard.is_none() {
        args.options.shard = scheduler::shard().map_err(exit::usage)?;
        is_scheduled = args.options.shard.is_some();
    }
    let files = &mut args.conclusion.files;
    files.number(args.options.shard().index);
    files.check(&args.options.inputs()).map_err(exit::usage)?;
    let is_terse = args.conclusion.quiet || is_scheduled;
    let result = load::run(&args, !is_terse)?;
    if is_terse {
        conclusion::warn_of_late_start(&result);
    }
    if is_scheduled {
        args.conclusion.deliver_to_scheduler(&result)
    } else {
        args.conclusion.deliver(&result)
    }
}
