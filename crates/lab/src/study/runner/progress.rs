//! Tells on standard error how far a study is: a line for each run, and on a terminal a bar.
//!
//! Nothing is drawn while a run is measured.

use std::io::{Write, stderr};

use indicatif::{ProgressBar, ProgressStyle};

use crate::results::study::Run;
use crate::units::format_rate;

pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:20} {pos}/{len}, {eta} left  {wide_msg}");
        Self(ProgressBar::new(0).with_style(style.expect("the template is valid")))
    }

    pub fn add(&self, runs: usize) {
        self.0.inc_length(runs as u64);
    }

    pub fn begin(&self, what: String) {
        self.0.set_message(what);
    }

    pub fn finish(&self, run: &Run) {
        let cost = run.cpu_per_request_s();
        let cost = cost.map(|cpu_s| format!(", {}us of CPU each", format_rate(cpu_s * 1e6)));
        self.say(&format!(
            "[{}/{}] {}: {} good/s{}",
            self.0.position() + 1,
            self.0.length().unwrap_or(0),
            label(run),
            format_rate(run.goodput()),
            cost.unwrap_or_default(),
        ));
    }

    pub fn advance(&self) {
        self.0.inc(1);
    }

    /// A terminal that has gone is no reason to lose a study.
    pub fn say(&self, line: &str) {
        let _ = self.0.suspend(|| writeln!(stderr(), "{line}"));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

fn label(run: &Run) -> String {
    let rate = run.rate.map(|rate| format!(" at {rate}"));
    let (rate, repeat) = (rate.unwrap_or_default(), run.repeat + 1);
    format!("{}{rate}, {}, repeat {repeat}", run.case, run.contender)
}
