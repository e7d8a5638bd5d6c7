//! The files that a run writes. Each is tried before the run, so that no result is lost to a
//! bad path, and keeps its old contents until the result is there.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::Requirement;
use crate::results::save::{check, is_stdout, write, write_result};
use crate::results::{Histogram, RunResult};

/// What to do with a run's result.
#[derive(clap::Args)]
pub struct Conclusion {
    #[command(flatten)]
    pub files: Files,

    /// Exit with status 1 unless this holds, such as 'p99<50ms', 'errors<0.1%' or 'goodput>5k'
    #[arg(long, value_name = "CONDITION", help_heading = "Output")]
    pub require: Vec<Requirement>,

    /// Print no progress and no summary
    #[arg(short, long, help_heading = "Output")]
    pub quiet: bool,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Files {
    /// Write the whole result as JSON ('-' for standard output)
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Write the intervals as CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,

    /// Write the latency of good replies as an HdrHistogram percentile table, in milliseconds
    #[arg(long, value_name = "FILE")]
    hgrm: Option<PathBuf>,
}

impl Files {
    pub fn check(&self, inputs: &[&Path]) -> Result<()> {
        for (index, path) in self.paths().enumerate() {
            let again = self.paths().take(index).any(|earlier| earlier == path);
            ensure!(!again, "two outputs would both go to {}", path.display());
            check(path, inputs)?;
        }
        Ok(())
    }

    /// Puts a shard's index in place of `{shard}`, so that one command line gives each its files.
    pub fn number(&mut self, shard: u32) {
        for path in [&mut self.json, &mut self.csv, &mut self.hgrm] {
            if let Some(name) = path.as_deref().and_then(Path::to_str) {
                *path = Some(name.replace("{shard}", &shard.to_string()).into());
            }
        }
    }

    pub fn json_uses_stdout(&self) -> bool {
        self.json.as_deref().is_some_and(is_stdout)
    }

    pub fn without_json(&self) -> Self {
        Self {
            json: None,
            ..self.clone()
        }
    }

    pub fn use_stdout(&self) -> bool {
        self.paths().any(is_stdout)
    }

    /// Writes every file that it can, then reports the first that it could not.
    pub fn write(&self, result: &RunResult) -> Result<()> {
        let written = [
            self.json
                .as_deref()
                .map(|path| write_result(path, &result.to_json()?)),
            self.csv
                .as_deref()
                .map(|path| write(path, &intervals_csv(result)?)),
            self.hgrm
                .as_deref()
                .map(|path| write(path, &hgrm(&result.latency.whole)?)),
        ];
        written.into_iter().flatten().collect()
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        [&self.json, &self.csv, &self.hgrm]
            .into_iter()
            .filter_map(Option::as_deref)
    }
}

fn intervals_csv(result: &RunResult) -> Result<String> {
    let mut csv = String::from(
        "start_s,length_s,due,good,failed,latency_mean_us,latency_max_us,\
         replies,bytes_received,open_connections\n",
    );
    let width = result.intervals.width_s;
    for (index, row) in result.intervals.rows.iter().enumerate() {
        let start = index as f64 * width;
        let length = width.min(result.duration_s - start);
        write!(
            csv,
            "{start:.3},{length:.3},{},{},{},",
            row.good + row.failed,
            row.good,
            row.failed
        )?;
        match row.latency_sum_us.checked_div(row.good) {
            Some(mean) => write!(csv, "{mean},{},", row.latency_max_us)?,
            None => csv.push_str(",,"),
        }
        writeln!(
            csv,
            "{},{},{}",
            row.replies, row.bytes_received, row.open_connections
        )?;
    }
    Ok(csv)
}

/// The table that HdrHistogram's plotters read.
fn hgrm(histogram: &Histogram) -> Result<String> {
    let hdr = histogram.hdr();
    let mut text = String::from("       Value     Percentile TotalCount 1/(1-Percentile)\n\n");
    let mut total = 0;
    for step in hdr.iter_quantiles(5) {
        total += step.count_since_last_iteration();
        let (value, quantile) = (
            step.value_iterated_to() as f64 / 1e3,
            step.quantile_iterated_to(),
        );
        write!(text, "{value:12.3} {quantile:.12} {total:10}")?;
        if quantile < 1.0 {
            write!(text, " {:14.2}", 1.0 / (1.0 - quantile))?;
        }
        text.push('\n');
    }
    let [mean, deviation, max] = [hdr.mean(), hdr.stdev(), hdr.max() as f64].map(|us| us / 1e3);
    writeln!(
        text,
        "#[Mean    = {mean:12.3}, StdDeviation   = {deviation:12.3}]"
    )?;
    writeln!(
        text,
        "#[Max     = {max:12.3}, Total count    = {:12}]",
        hdr.len()
    )?;
    writeln!(
        text,
        "#[Buckets = {:12}, SubBuckets     = {:12}]",
        hdr.buckets(),
        2048
    )?;
    Ok(text)
}
