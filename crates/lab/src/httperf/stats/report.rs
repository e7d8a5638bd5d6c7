//! httperf's report. Parsers rely on its exact words and decimals.

use std::fmt;

use super::{SessionStats, Stats, per};

impl Stats {
    pub fn report(&self, verbose: bool) -> impl fmt::Display {
        Report {
            stats: self,
            verbose,
        }
    }

    /// The middle of a bin of 1 ms, as in httperf.
    fn median_lifetime_ms(&self) -> f64 {
        let mut seen = 0;
        let middle = self.lifetimes.iter().find(|&(_, count)| {
            seen += count;
            2 * seen >= self.lifetime_ms.count
        });
        middle.map_or(0.0, |(&ms, _)| ms as f64 + 0.5)
    }

    fn write_connections(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (connections, elapsed, life) =
            (self.connections as f64, self.elapsed_s, &self.lifetime_ms);
        writeln!(
            f,
            "\nConnection rate: {:.1} conn/s ({:.1} ms/conn, <={} concurrent connections)",
            per(connections, elapsed),
            per(1e3 * elapsed, connections),
            self.peak_open
        )?;
        writeln!(
            f,
            "Connection time [ms]: min {:.1} avg {:.1} max {:.1} median {:.1} stddev {:.1}",
            life.min,
            life.mean(),
            life.max,
            self.median_lifetime_ms(),
            life.deviation()
        )?;
        writeln!(
            f,
            "Connection time [ms]: connect {:.1}",
            self.connect_ms.mean()
        )?;
        writeln!(
            f,
            "Connection length [replies/conn]: {:.3}",
            per(self.transfer_ms.count as f64, life.count as f64)
        )
    }

    fn write_calls(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (requests, elapsed, rates) = (
            self.request_bytes.count as f64,
            self.elapsed_s,
            &self.reply_rate.rates,
        );
        writeln!(
            f,
            "\nRequest rate: {:.1} req/s ({:.1} ms/req)",
            per(requests, elapsed),
            per(1e3 * elapsed, requests)
        )?;
        writeln!(
            f,
            "Request size [B]: {:.1}",
            self.request_bytes.mean().floor()
        )?;
        writeln!(
            f,
            "\nReply rate [replies/s]: min {:.1} avg {:.1} max {:.1} stddev {:.1} ({} samples)",
            rates.min,
            rates.mean(),
            rates.max,
            rates.deviation(),
            rates.count
        )?;
        writeln!(
            f,
            "Reply time [ms]: response {:.1} transfer {:.1}",
            self.response_ms.mean(),
            self.transfer_ms.mean()
        )?;
        // httperf divides whole numbers here.
        let [header, content, footer] =
            [&self.header_bytes, &self.content_bytes, &self.footer_bytes]
                .map(|bytes| bytes.mean().floor());
        writeln!(
            f,
            "Reply size [B]: header {header:.1} content {content:.1} footer {footer:.1} (total {:.1})",
            header + content + footer
        )?;
        let [s1, s2, s3, s4, s5] = self.statuses;
        writeln!(
            f,
            "Reply status: 1xx={s1} 2xx={s2} 3xx={s3} 4xx={s4} 5xx={s5}"
        )
    }

    fn write_costs(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [user, system] =
            [self.user_s, self.system_s].map(|cpu| per(100.0 * cpu, self.elapsed_s));
        writeln!(
            f,
            "\nCPU time [s]: user {:.2} system {:.2} (user {user:.1}% system {system:.1}% total {:.1}%)",
            self.user_s,
            self.system_s,
            user + system
        )?;
        let bytes = self.request_bytes.sum
            + self.header_bytes.sum
            + self.content_bytes.sum
            + self.footer_bytes.sum;
        let rate = per(bytes, self.elapsed_s);
        writeln!(
            f,
            "Net I/O: {:.1} KB/s ({:.1}*10^6 bps)",
            rate / 1024.0,
            rate * 8e-6
        )?;
        let [client, socket, refused, reset, fd, address, table, other] = self.failures;
        let total: u64 = self.failures.iter().sum();
        writeln!(
            f,
            "\nErrors: total {total} client-timo {client} socket-timo {socket} connrefused {refused} connreset {reset}"
        )?;
        writeln!(
            f,
            "Errors: fd-unavail {fd} addrunavail {address} ftab-full {table} other {other}"
        )
    }
}

impl SessionStats {
    fn write(&self, f: &mut fmt::Formatter<'_>, elapsed_s: f64) -> fmt::Result {
        let (rates, succeeded) = (&self.rate.rates, self.lifetime_s.count);
        writeln!(
            f,
            "\nSession rate [sess/s]: min {:.2} avg {:.2} max {:.2} stddev {:.2} ({succeeded}/{})",
            rates.min,
            per(succeeded as f64, elapsed_s),
            rates.max,
            rates.deviation(),
            succeeded + self.failtime_s.count
        )?;
        writeln!(
            f,
            "Session: avg {:.2} connections/session",
            self.connections.mean()
        )?;
        writeln!(f, "Session lifetime [s]: {:.1}", self.lifetime_s.mean())?;
        writeln!(f, "Session failtime [s]: {:.1}", self.failtime_s.mean())?;
        write!(f, "Session length histogram:")?;
        for length in 0..=self.lengths.keys().last().copied().unwrap_or(0) {
            write!(f, " {}", self.lengths.get(&length).unwrap_or(&0))?;
        }
        writeln!(f)
    }
}

struct Report<'a> {
    stats: &'a Stats,
    verbose: bool,
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stats = self.stats;
        writeln!(f, "Maximum connect burst length: {}", stats.longest_burst)?;
        if self.verbose {
            writeln!(f, "\nConnection lifetime histogram (time in ms):")?;
            for (&ms, count) in &stats.lifetimes {
                if ms > 0 && !stats.lifetimes.contains_key(&(ms - 1)) {
                    writeln!(f, "{:>15}", ':')?;
                }
                writeln!(f, "{:16.1} {count}", ms as f64 + 0.5)?;
            }
        }
        writeln!(
            f,
            "\nTotal: connections {} requests {} replies {} test-duration {:.3} s",
            stats.connections, stats.request_bytes.count, stats.transfer_ms.count, stats.elapsed_s
        )?;
        stats.write_connections(f)?;
        stats.write_calls(f)?;
        stats.write_costs(f)?;
        stats
            .sessions
            .iter()
            .try_for_each(|sessions| sessions.write(f, stats.elapsed_s))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn reply_rates_are_sampled_and_lifetimes_binned() {
        let mut stats = Stats::default();
        for replies in [10, 20, 30] {
            (0..replies).for_each(|_| stats.transfer_ms.add(1.0));
            stats.sample();
            stats.add_lifetime(Duration::from_millis(replies));
        }
        let report = stats.report(false).to_string();
        assert!(
            report.contains("min 2.0 avg 4.0 max 6.0 stddev 2.0 (3 samples)\n"),
            "{report}"
        );
        assert!(
            report.contains("min 10.0 avg 20.0 max 30.0 median 20.5 stddev 10.0\n"),
            "{report}"
        );
        assert!(report.contains("[replies/conn]: 20.000\n"), "{report}");
    }
}
