//! How fast the workers are over time. Times are seconds since the first request.

use std::str::FromStr;

use crate::units;

/// From `at_s` on, a second's work takes `1 / factor` seconds.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    factor: f64,
    at_s: f64,
}

/// The changes in order, the first at 0 and the last above a standstill.
pub struct Speed(Vec<Change>);

impl Speed {
    pub fn new(changes: &[Change]) -> Result<Self, &'static str> {
        let mut all = vec![Change {
            factor: 1.0,
            at_s: 0.0,
        }];
        all.extend(changes);
        all.sort_by(|a, b| a.at_s.total_cmp(&b.at_s));
        match all.last() {
            Some(last) if last.factor > 0.0 => Ok(Self(all)),
            _ => Err("the last --speed is 0: end the stall with a later one, such as 1@10s"),
        }
    }

    /// When work that starts at `now_s` is done. A change in its course applies to the rest.
    pub fn finish_s(&self, mut now_s: f64, mut work_s: f64) -> f64 {
        let current = self.0.partition_point(|change| change.at_s <= now_s) - 1;
        let mut factor = self.0[current].factor;
        for next in &self.0[current + 1..] {
            let possible_s = (next.at_s - now_s) * factor;
            if factor > 0.0 && possible_s >= work_s {
                break;
            }
            (now_s, work_s, factor) = (next.at_s, work_s - possible_s, next.factor);
        }
        now_s + work_s / factor
    }
}

impl FromStr for Change {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("{text:?} is not a change of speed such as 0.5@10s");
        let (factor, at) = text.split_once('@').ok_or_else(malformed)?;
        let factor: f64 = factor.trim().parse().map_err(|_| malformed())?;
        if factor != 0.0 && !(0.001..=1000.0).contains(&factor) {
            return Err(format!("{factor} is neither 0 nor from 0.001 to 1000"));
        }
        let at_s = units::parse_duration(at)?.as_secs_f64();
        Ok(Self { factor, at_s })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_follows_the_speed_through_every_change() {
        let changes = ["2@30s", "0.5@10s", "0@20s"].map(|text| text.parse().unwrap());
        let speed = Speed::new(&changes).unwrap();
        for (start, work, finish) in [
            (0.0, 4.0, 4.0),
            (9.0, 2.0, 12.0),
            (9.0, 8.0, 31.0),
            (25.0, 0.0, 30.0),
            (40.0, 1.0, 40.5),
        ] {
            assert_eq!(speed.finish_s(start, work), finish, "{work} from {start}");
        }
    }
}
