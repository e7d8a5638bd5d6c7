//! Turns the events of one group on one thread into a result, in memory that does not depend on their number.

use std::time::{Duration, Instant};

use highwater_io::now;

use super::limits;
use super::plan::Plan;
use super::progress::Counters;
use crate::client::{Failure, Reply};
use crate::results::{Interval, Intervals, Outcome, RunResult, UrlResult};

/// Linux sends a SYN again after a second, give or take a tick of its timer.
const SYN_RETRY: Duration = Duration::from_millis(950);

/// One request.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub number: u64,
    /// The index of its URL or, in a scenario, of its step.
    pub url: usize,
    pub due: Instant,
    /// When a connection took it.
    pub taken_at: Instant,
    /// Whether it belongs to the measured window.
    pub is_measured: bool,
    pub is_head: bool,
}

/// What the recorder needs to know about an established connection.
pub struct ConnectionInfo {
    established_at: Instant,
    on_first_syn: bool,
    /// It was opened for a request that counts, and has had no good reply yet.
    unserved: bool,
}

pub struct Recorder {
    pub result: RunResult,
    pub counters: Counters,
    /// Requests that have been scheduled and have not ended, warm-up included.
    pub unfinished: u64,
    /// The lowest recent latency. Each slower reply raises it by a microsecond.
    pub min_latency: Duration,
    window_start: Instant,
    window_ns: u64,
    interval_ns: u64,
    timeout: Duration,
    /// The interval of the present turn, while that is within the window.
    present: Option<usize>,
    sampled: Vec<Failure>,
}

impl Recorder {
    pub fn new(plan: &Plan, window_start: Instant) -> Self {
        let [window_ns, interval_ns] = [plan.options.duration, plan.interval].map(nanos);
        let rows = vec![Interval::default(); window_ns.div_ceil(interval_ns) as usize];
        let url = |url: &String| UrlResult {
            url: url.clone(),
            ..UrlResult::default()
        };
        let urls = match &plan.visitors {
            Some(visitors) => visitors
                .group
                .steps
                .iter()
                .map(|step| url(&step.name))
                .collect(),
            None => plan.options.urls.iter().map(url).collect(),
        };
        let result = RunResult {
            seed: plan.options.seed,
            timeout_s: plan.options.timeout.as_secs_f64(),
            intervals: Intervals {
                width_s: plan.interval.as_secs_f64(),
                rows,
            },
            urls,
            ..RunResult::default()
        };
        Self {
            result,
            counters: Counters::default(),
            unfinished: 0,
            min_latency: Duration::ZERO,
            window_start,
            window_ns,
            interval_ns,
            timeout: plan.options.timeout,
            present: None,
            sampled: Vec::new(),
        }
    }

    pub fn begin_turn(&mut self, now: Instant) {
        let since = now.checked_duration_since(self.window_start).map(nanos);
        let within = since.filter(|since| *since < self.window_ns);
        let present = within.map(|since| (since / self.interval_ns) as usize);
        // No turn may fall in a short interval, but the connections were open all the same.
        if let Some(last) = present {
            for row in &mut self.result.intervals.rows[self.present.unwrap_or(0)..=last] {
                row.open_connections = row.open_connections.max(self.counters.open);
            }
        }
        self.present = present;
    }

    /// Ends the window early.
    pub fn cut_window(&mut self, end: Instant) {
        self.window_ns = nanos(end.saturating_duration_since(self.window_start));
    }

    pub fn scheduled(&mut self, job: Job) {
        self.unfinished += 1;
        self.result.scheduled += u64::from(job.is_measured);
    }

    pub fn sent(&mut self, job: Job, bytes: u64) {
        self.result.bytes.sent += if job.is_measured { bytes } else { 0 };
    }

    /// Ends a request that got a complete reply. Returns its outcome, which is a timeout if it was late.
    pub fn replied(
        &mut self,
        job: Job,
        reply: &Reply,
        outcome: Outcome,
        info: &mut ConnectionInfo,
    ) -> Outcome {
        if let Some(index) = self.present {
            let row = &mut self.result.intervals.rows[index];
            row.replies += 1;
            row.bytes_received += reply.bytes();
        }
        let (now, latency) = (now(), now().saturating_duration_since(job.due));
        let outcome = if latency > self.timeout {
            Outcome::TimedOut
        } else {
            outcome
        };
        self.min_latency = latency.min(self.min_latency + Duration::from_micros(1));
        self.end(job, outcome, latency);
        let (result, good) = (&mut self.result, outcome == Outcome::Good);
        result.bytes.received += if job.is_measured { reply.bytes() } else { 0 };
        if good && job.is_measured {
            result.latency.whole.record(latency);
            result
                .latency
                .first_byte
                .record(reply.first_byte_at.saturating_duration_since(job.due));
            result
                .latency
                .after_connect
                .record(latency.min(now - info.established_at));
            if result.urls.len() > 1 {
                result.urls[job.url].latency.record(latency);
            }
        }
        if good && std::mem::take(&mut info.unserved) {
            result.connections.served += 1;
            result.connections.served_on_first_syn += u64::from(info.on_first_syn);
        }
        outcome
    }

    /// Ends a request that got no complete reply. Returns its outcome.
    pub fn failed(&mut self, job: Job, failure: &Failure) -> Outcome {
        // What happens after the client would have left makes no difference to it.
        let overdue = failure.outcome != Outcome::NotSent && now() > job.due + self.timeout;
        let outcome = if overdue {
            Outcome::TimedOut
        } else {
            failure.outcome
        };
        self.end(job, outcome, Duration::ZERO);
        if job.is_measured && outcome == failure.outcome {
            self.explain(failure);
        }
        outcome
    }

    /// Counts requests that the thread was too late for, without going through them.
    pub fn never_reached(&mut self, count: u64) {
        let result = &mut self.result;
        result.scheduled += count;
        result.outcomes.not_sent += count;
        let urls = result.urls.len() as u64;
        for (index, url) in (0..).zip(&mut result.urls) {
            url.outcomes.not_sent += (count + index) / urls;
        }
        if let Some(last) = result.intervals.rows.last_mut() {
            last.failed += count;
        }
    }

    pub fn session_ended(&mut self, completed: bool) {
        self.result.sessions.started += 1;
        self.result.sessions.completed += u64::from(completed);
    }

    pub fn connecting(&mut self, job: Job) {
        self.counters.open += 1;
        if job.is_measured {
            let connections = &mut self.result.connections;
            connections.attempted += 1;
            connections.peak_open = connections.peak_open.max(self.counters.open);
        }
        if let Some(index) = self.present {
            let row = &mut self.result.intervals.rows[index];
            row.open_connections = row.open_connections.max(self.counters.open);
        }
    }

    pub fn connected(&mut self, job: Job, began: Instant) -> ConnectionInfo {
        let took = now().saturating_duration_since(began);
        if job.is_measured {
            self.result.connections.established += 1;
            self.result.latency.connect.record(took);
        }
        ConnectionInfo {
            established_at: now(),
            on_first_syn: took < SYN_RETRY,
            unserved: job.is_measured,
        }
    }

    pub fn secured(&mut self, job: Job, info: &ConnectionInfo, resumed: bool) {
        if job.is_measured {
            self.result
                .latency
                .handshake
                .record(info.established_at.elapsed());
            self.result.connections.tls_resumed += u64::from(resumed);
        }
    }

    pub fn disconnected(&mut self) {
        self.counters.open -= 1;
    }

    pub fn finish(&mut self) -> RunResult {
        let mut result = std::mem::take(&mut self.result);
        result.duration_s = Duration::from_nanos(self.window_ns).as_secs_f64();
        if result.interrupted {
            // Those still in flight have no outcome, and are left out.
            result.scheduled = result.outcomes.total();
        }
        let rows = self.window_ns.div_ceil(self.interval_ns);
        result.intervals.rows.truncate(rows as usize);
        let open = result.intervals.rows.iter().map(|row| row.open_connections);
        result.connections.peak_open = open.fold(result.connections.peak_open, u64::max);
        if let [only] = &mut result.urls[..] {
            only.latency = result.latency.whole.clone();
        }
        for failure in &self.sampled {
            result.sample_failure(&failure.to_string());
        }
        result
    }

    fn end(&mut self, job: Job, outcome: Outcome, latency: Duration) {
        let good = outcome == Outcome::Good;
        self.unfinished -= 1;
        self.counters.good += u64::from(good);
        self.counters.failed += u64::from(!good);
        if !job.is_measured {
            return;
        }
        self.result.outcomes.add(outcome, 1);
        self.result.urls[job.url].outcomes.add(outcome, 1);
        // The later requests of a session can be due after the window.
        let since = nanos(job.due.saturating_duration_since(self.window_start));
        let index = since.min(self.window_ns.saturating_sub(1)) / self.interval_ns;
        let row = &mut self.result.intervals.rows[index as usize];
        if good {
            let micros = latency.as_micros() as u64;
            row.good += 1;
            row.latency_sum_us += micros;
            row.latency_max_us = row.latency_max_us.max(micros);
        } else {
            row.failed += 1;
        }
    }

    /// Keeps the reason for a failure, and notes if the generator was at fault.
    pub fn explain(&mut self, failure: &Failure) {
        if let Some(limit) = failure.limit() {
            limits::ran_out(&mut self.result.generator, limit);
        }
        if self.sampled.len() < RunResult::FAILURE_SAMPLES && !self.sampled.contains(failure) {
            self.sampled.push(failure.clone());
        }
    }
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}
