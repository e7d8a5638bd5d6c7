//! A rate as a study writes it.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};

use crate::results::study::Rate;
use crate::units;

#[derive(Clone, Copy, PartialEq)]
pub enum RateSpec {
    ClosedLoop,
    PerSecond(f64),
    TimesCapacity(f64),
}

impl RateSpec {
    pub fn of(rate: Option<Rate>) -> Self {
        rate.map_or(Self::ClosedLoop, |rate| {
            (rate.multiple).map_or(Self::PerSecond(rate.per_second), Self::TimesCapacity)
        })
    }
}

impl FromStr for RateSpec {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let spec = match text.trim().strip_suffix('x') {
            _ if text.trim() == "max" => Some(RateSpec::ClosedLoop),
            Some(multiple) => (multiple.trim().parse().ok())
                .filter(|multiple: &f64| multiple.is_finite() && *multiple > 0.0)
                .map(RateSpec::TimesCapacity),
            None => units::parse_rate(text).ok().map(RateSpec::PerSecond),
        };
        spec.with_context(|| format!("rate: {text:?} is not a rate such as 500, 20k, 2x or max"))
    }
}

impl fmt::Display for RateSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ClosedLoop => f.write_str("max"),
            Self::PerSecond(rate) => write!(f, "{rate}"),
            Self::TimesCapacity(multiple) => write!(f, "{multiple}x"),
        }
    }
}
