//! A result in words, for the terminal.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use crate::report::parts;
use crate::results::{Histogram, Part, RunResult};
use crate::units::{format_count, format_duration, format_percent, format_rate, format_size};

const PERCENTILES: [f64; 5] = [50.0, 90.0, 99.0, 99.9, 100.0];

/// Displays a result as the text that `load` prints.
pub struct Summary<'a>(pub &'a RunResult);

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.rates(f)?;
        self.outcomes(f)?;
        self.latency(f)?;
        self.parts(f)?;
        self.resources(f)?;
        crate::results::Readings(self.0).fmt(f)?;
        if let Some(reading) = &self.0.recording {
            writeln!(f, "{reading}")?;
        }
        self.warnings(f)
    }
}

impl Summary<'_> {
    fn rates(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let result = self.0;
        let length = seconds(result.duration_s);
        let cut = if result.interrupted {
            " (interrupted)"
        } else {
            ""
        };
        match result.target_rate {
            _ if !result.groups.is_empty() => {
                let rate = format_rate(result.offered_rate());
                writeln!(f, "Scenario at {rate} requests/s for {length}{cut}")?;
            }
            Some(_) => {
                let rate = format_rate(result.offered_rate());
                writeln!(f, "Open loop at {rate} requests/s for {length}{cut}")?;
            }
            None => {
                writeln!(
                    f,
                    "Closed loop for {length}{cut}: each connection waits for its replies, so"
                )?;
                writeln!(
                    f,
                    "the load slows down with the server. To see overload, give a --rate."
                )?;
            }
        }
        writeln!(f, "\nGoodput      {}/s", format_rate(result.goodput()))?;
        if let Some(rate) = result.lagging_reply_rate().map(format_rate) {
            writeln!(
                f,
                "  but replies came at only {rate}/s, and the rest after the window. The server fell"
            )?;
            writeln!(
                f,
                "  behind, or the run is short for its latency: give a --warmup as long as --timeout."
            )?;
        }
        writeln!(f, "Errors       {}", format_percent(result.error_share()))?;
        if let Some(rate) = result.intervals.reply_rate(result.duration_s) {
            let [mean, min, max, deviation] =
                [rate.mean, rate.min, rate.max, rate.deviation].map(format_rate);
            write!(
                f,
                "Reply rate   mean {mean}/s, min {min}, max {max}, deviation {deviation}"
            )?;
            writeln!(
                f,
                " ({} x {})",
                rate.samples,
                seconds(result.intervals.width_s)
            )?;
        }
        Ok(())
    }

    fn outcomes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let result = self.0;
        writeln!(
            f,
            "\n{:<18}{:>12}",
            "Requests",
            format_count(result.scheduled)
        )?;
        for (outcome, count) in result.outcomes.iter() {
            let share = format_percent(count as f64 / result.scheduled as f64);
            writeln!(
                f,
                "  {:<16}{:>12}{share:>9}",
                outcome.to_string(),
                format_count(count)
            )?;
        }
        result
            .failure_samples
            .iter()
            .try_for_each(|reason| writeln!(f, "  seen: {reason}"))
    }

    fn latency(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (latency, outcomes) = (&self.0.latency, &self.0.outcomes);
        let all = if outcomes.timed_out > 0 {
            self.0.latency_with_timeouts()
        } else {
            Histogram::default()
        };
        let mut rows = vec![
            ("wait for pool", &latency.connection_wait),
            ("connect", &latency.connect),
            ("TLS handshake", &latency.handshake),
            ("first byte", &latency.first_byte),
            ("whole reply", &latency.whole),
            ("with timeouts", &all),
        ];
        if self.0.sessions.started > 0 && self.0.groups.is_empty() {
            rows.push(("after connect", &latency.after_connect));
        }
        rows.push(("whole page", &self.0.pages.latency));
        rows.retain(|(_, histogram)| !histogram.is_empty());
        if !rows.is_empty() {
            row(
                f,
                "\nLatency           ",
                ["mean", "p50", "p90", "p99", "p99.9", "max"],
            )?;
        }
        for (name, histogram) in rows {
            let percentiles = PERCENTILES.map(|percentile| histogram.percentile(percentile));
            let times = [histogram.mean()].into_iter().chain(percentiles).map(time);
            row(f, &format!("  {name:<16}"), times)?;
        }
        Ok(())
    }

    fn parts(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let groups = &self.0.groups;
        let corner = if groups.is_empty() {
            "URL"
        } else {
            "Group/step"
        };
        let table = parts::table(corner, Part::all_of(self.0));
        if !table.is_empty() {
            write!(f, "\n{table}")?;
        }
        for group in groups {
            for step in group.steps.iter().filter(|step| step.outcomes.total() == 0) {
                writeln!(
                    f,
                    "No visitor reached the step {}.",
                    group.full_name(step).escape_debug()
                )?;
            }
        }
        match groups.iter().map(|group| group.unfinished_visits).sum() {
            0 => Ok(()),
            count => writeln!(
                f,
                "{} more visits were in progress at the end.",
                format_count(count)
            ),
        }
    }

    fn resources(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let RunResult {
            connections,
            sessions,
            pages,
            bytes,
            generator,
            ..
        } = self.0;
        let [attempted, established, peak] = [
            connections.attempted,
            connections.established,
            connections.peak_open,
        ]
        .map(format_count);
        write!(
            f,
            "\nConnections  {established} of {attempted} established, at most {peak} at once"
        )?;
        if connections.served_on_first_syn < connections.served {
            write!(
                f,
                ", {} served on their first SYN",
                format_percent(self.0.first_syn_share())
            )?;
        }
        if !self.0.latency.handshake.is_empty() {
            write!(f, ", {} resumed TLS", format_count(connections.tls_resumed))?;
        }
        writeln!(f)?;
        if connections.peak_held + connections.held_reopened > 0 {
            let [held, reopened] =
                [connections.peak_held, connections.held_reopened].map(format_count);
            writeln!(
                f,
                "Inactive     at most {held} held at once, {reopened} reopened"
            )?;
        }
        if pages.started > 0 {
            let [started, completed] = [pages.started, pages.completed].map(format_count);
            writeln!(f, "Pages        {completed} of {started} completed")?;
        }
        if sessions.started > 0 && self.0.groups.is_empty() {
            let [started, completed] = [sessions.started, sessions.completed].map(format_count);
            writeln!(f, "Sessions     {completed} of {started} completed")?;
        }
        let per_second = self.0.per_second(bytes.received) as u64;
        let [received, rate, sent] = [bytes.received, per_second, bytes.sent].map(format_size);
        writeln!(
            f,
            "Transfer     {received} received ({rate}/s), {sent} sent"
        )?;
        write!(f, "Generator    {} of CPU", seconds(generator.cpu_s))?;
        write!(
            f,
            ", {} of memory",
            format_size(generator.peak_memory_bytes)
        )?;
        write!(f, ", {} x {}", generator.threads, generator.driver)?;
        if let Some(late) = generator.lateness.percentile(99.0) {
            write!(f, ", {} behind schedule at p99", format_duration(late))?;
        }
        writeln!(f)
    }

    fn warnings(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0.connection_wait_dominates() {
            let unsent = format_count(self.0.connections.wait_timeouts);
            writeln!(
                f,
                "\nRequests spent most of their time waiting for a connection of the fixed pool, and\n\
                 {unsent} timed out there unsent. The latency and those timeouts describe the pool.\n\
                 To offer the server the whole rate, raise --connections (or a group's `connections`) or leave it out."
            )?;
        }
        if self.0.generator_limited() {
            writeln!(
                f,
                "\nThe generator was a bottleneck, so this is no measure of the server alone:"
            )?;
        }
        let mut warnings = self.0.generator.warnings.iter();
        warnings.try_for_each(|warning| writeln!(f, "  {}", warning.message))
    }
}

fn row(f: &mut Formatter<'_>, name: &str, cells: impl IntoIterator<Item: Display>) -> fmt::Result {
    f.write_str(name)?;
    cells
        .into_iter()
        .try_for_each(|cell| write!(f, "{cell:>9}"))?;
    writeln!(f)
}

fn time(value: Option<Duration>) -> String {
    value.map_or("-".into(), format_duration)
}

fn seconds(seconds: f64) -> String {
    time(Duration::try_from_secs_f64(seconds).ok())
}
