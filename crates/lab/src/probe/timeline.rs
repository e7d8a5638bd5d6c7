//! Samples of one quantity against the wall clock.

use std::time::SystemTime;

#[derive(Default)]
pub struct Timeline {
    samples: Vec<(SystemTime, f64)>,
}

impl Timeline {
    pub fn push(&mut self, at: SystemTime, value: f64) {
        self.samples.push((at, value));
    }

    /// Adds a sample of a running total. A reading can fall short for a moment, as when a child
    /// is reaped between two reads; the total cannot.
    pub fn push_total(&mut self, at: SystemTime, value: f64) {
        let so_far = self.samples.last().map_or(value, |sample| sample.1);
        self.push(at, value.max(so_far));
    }

    pub fn is_empty(&self) -> bool {
        self.samples.is_empty()
    }

    /// How much a running total grew, taking it as linear between samples.
    pub fn growth(&self, from: SystemTime, to: SystemTime) -> f64 {
        self.interpolated_at(to) - self.interpolated_at(from)
    }

    /// The latest sample at that moment, or else the first of all.
    pub fn value_at(&self, at: SystemTime) -> f64 {
        self.samples.get(self.latest(at)).map_or(0.0, |s| s.1)
    }

    pub fn peak(&self, from: SystemTime, to: SystemTime) -> f64 {
        let within = self.samples.iter().filter(|s| (from..=to).contains(&s.0));
        within.map(|s| s.1).fold(self.value_at(from), f64::max)
    }

    fn latest(&self, at: SystemTime) -> usize {
        let taken = self.samples.partition_point(|sample| sample.0 <= at);
        taken.saturating_sub(1)
    }

    fn interpolated_at(&self, at: SystemTime) -> f64 {
        let [before, after, ..] = self.samples[self.latest(at)..] else {
            return self.value_at(at);
        };
        match (
            at.duration_since(before.0),
            after.0.duration_since(before.0),
        ) {
            (Ok(part), Ok(gap)) if !gap.is_zero() => {
                before.1 + (after.1 - before.1) * part.div_duration_f64(gap)
            }
            _ => before.1,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn second(n: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(n)
    }

    #[test]
    fn a_window_excludes_what_was_spent_around_it() {
        let mut total = Timeline::default();
        for (at, value) in [(10, 500.0), (20, 510.0), (30, 0.0), (40, 550.0)] {
            total.push_total(second(at), value);
        }
        assert_eq!(total.growth(second(15), second(35)), 25.0);
        assert_eq!(total.growth(second(0), second(99)), 50.0);
        assert_eq!(total.peak(second(11), second(12)), 500.0);
        assert_eq!(Timeline::default().growth(second(0), second(1)), 0.0);
    }
}
