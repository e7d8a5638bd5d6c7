//! HDR histograms of durations, and their form in a file.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer};
use serde::{Deserialize, Serialize};

/// Latency by phase. The last three hold good replies only.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    /// From the call to `connect` to the end of the TCP handshake, for each connection.
    pub connect: Histogram,
    /// From the end of the TCP handshake to the end of the TLS handshake.
    pub handshake: Histogram,
    /// From when the request was due to the reply's first byte.
    pub first_byte: Histogram,
    /// From when the request was due to the reply's last byte.
    pub whole: Histogram,
    /// As `whole`, but from the end of the TCP handshake where that came later.
    pub after_connect: Histogram,
    /// With a pool of fixed size, from when each request was due until it had a connection or
    /// gave up.
    #[serde(default, skip_serializing_if = "Histogram::is_empty")]
    pub connection_wait: Histogram,
}

impl Latency {
    pub(super) fn merge(&mut self, other: &Self) {
        self.connect.merge(&other.connect);
        self.handshake.merge(&other.handshake);
        self.first_byte.merge(&other.first_byte);
        self.whole.merge(&other.whole);
        self.after_connect.merge(&other.after_connect);
        self.connection_wait.merge(&other.connection_wait);
    }
}

/// Durations in microseconds, to three significant digits.
#[derive(Clone, Debug)]
pub struct Histogram(hdrhistogram::Histogram<u64>);

impl Default for Histogram {
    fn default() -> Self {
        Self(hdrhistogram::Histogram::new(3).expect("three digits is a valid precision"))
    }
}

impl Histogram {
    pub fn record(&mut self, duration: Duration) {
        self.record_many(duration, 1);
    }

    pub fn record_many(&mut self, duration: Duration, count: u64) {
        self.record_micros(duration.as_micros() as u64, count);
    }

    /// Adds the requests that timed out, as if each had taken just the timeout.
    pub fn record_timeouts(&mut self, timeout_s: f64, outcomes: &super::Outcomes) {
        let timeout = Duration::try_from_secs_f64(timeout_s).unwrap_or_default();
        self.record_many(timeout, outcomes.timed_out);
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn count_above(&self, bound: Duration) -> u64 {
        let steps = self.0.iter_recorded();
        let above = steps.filter(|step| u128::from(step.value_iterated_to()) > bound.as_micros());
        above.map(|step| step.count_at_value()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The value at a percentile from 0 to 100, or `None` if nothing was recorded.
    pub fn percentile(&self, percentile: f64) -> Option<Duration> {
        self.unless_empty(self.0.value_at_percentile(percentile) as f64)
    }

    pub fn mean(&self) -> Option<Duration> {
        self.unless_empty(self.0.mean())
    }

    pub fn min(&self) -> Option<Duration> {
        self.unless_empty(self.0.min() as f64)
    }

    pub fn max(&self) -> Option<Duration> {
        self.unless_empty(self.0.max() as f64)
    }

    pub fn merge(&mut self, other: &Self) {
        self.add(&other.0);
    }

    /// The histogram itself, in microseconds.
    pub fn hdr(&self) -> &hdrhistogram::Histogram<u64> {
        &self.0
    }

    fn add(&mut self, other: &hdrhistogram::Histogram<u64>) {
        for step in other.iter_recorded() {
            self.record_micros(step.value_iterated_to(), step.count_at_value());
        }
    }

    fn record_micros(&mut self, micros: u64, count: u64) {
        // The histogram grows to fit, up to thousands of centuries.
        if count > 0 && self.0.record_n(micros, count).is_err() {
            self.0.saturating_record_n(micros, count);
        }
    }

    fn unless_empty(&self, micros: f64) -> Option<Duration> {
        (!self.is_empty()).then(|| Duration::from_micros(micros.round() as u64))
    }
}

impl PartialEq for Histogram {
    fn eq(&self, other: &Self) -> bool {
        let steps = |histogram: &Self| -> Vec<_> {
            let steps = histogram.0.iter_recorded();
            steps
                .map(|step| (step.value_iterated_to(), step.count_at_value()))
                .collect()
        };
        steps(self) == steps(other)
    }
}

impl Serialize for Histogram {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        /// All but `hdr` is for readers without an HDR library, and is not read back.
        #[derive(Serialize)]
        struct Written {
            count: u64,
            min_us: Option<u64>,
            mean_us: Option<u64>,
            p50_us: Option<u64>,
            p90_us: Option<u64>,
            p99_us: Option<u64>,
            p999_us: Option<u64>,
            max_us: Option<u64>,
            hdr: String,
        }
        let mut encoded = Vec::new();
        V2DeflateSerializer::new()
            .serialize(&self.0, &mut encoded)
            .map_err(serde::ser::Error::custom)?;
        let micros = |value: Option<Duration>| value.map(|value| value.as_micros() as u64);
        let written = Written {
            count: self.count(),
            min_us: micros(self.min()),
            mean_us: micros(self.mean()),
            p50_us: micros(self.percentile(50.0)),
            p90_us: micros(self.percentile(90.0)),
            p99_us: micros(self.percentile(99.0)),
            p999_us: micros(self.percentile(99.9)),
            max_us: micros(self.max()),
            hdr: STANDARD.encode(encoded),
        };
        written.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Histogram {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Read {
            hdr: String,
        }
        let encoded = STANDARD.decode(Read::deserialize(deserializer)?.hdr).ok();
        let decoded = encoded
            .and_then(|encoded| {
                Deserializer::new()
                    .deserialize(&mut encoded.as_slice())
                    .ok()
            })
            .ok_or_else(|| serde::de::Error::custom("a histogram is damaged"))?;
        let mut histogram = Self::default();
        histogram.add(&decoded);
        Ok(histogram)
    }
}
