//! SURGE's parameters. The defaults are the commonly quoted ones, known to us at second hand,
//! except for the caps and the length of a session, which are our own.

use anyhow::{Context, Result, bail, ensure};

/// Sizes are in bytes, and times in seconds.
#[derive(Clone, Copy)]
pub struct Distributions {
    pub size_mu: f64,
    pub size_sigma: f64,
    pub tail_share: f64,
    pub tail_min: f64,
    pub tail_alpha: f64,
    pub size_max: f64,
    pub request_min: f64,
    pub request_alpha: f64,
    pub zipf: f64,
    pub locality_mu: f64,
    pub locality_sigma: f64,
    pub embedded_min: f64,
    pub embedded_alpha: f64,
    pub embedded_max: f64,
    pub gap_shape: f64,
    pub gap_scale: f64,
    pub think_min: f64,
    pub think_alpha: f64,
    pub think_max: f64,
    pub pages: f64,
}

impl Distributions {
    const DEFAULT: Self = Self {
        size_mu: 9.357,
        size_sigma: 1.318,
        tail_share: 0.07,
        tail_min: 133_000.0,
        tail_alpha: 1.1,
        size_max: 10e6,
        request_min: 1000.0,
        request_alpha: 1.0,
        zipf: 1.0,
        locality_mu: 1.5,
        locality_sigma: 0.8,
        embedded_min: 1.0,
        embedded_alpha: 2.43,
        embedded_max: 150.0,
        gap_shape: 1.46,
        gap_scale: 0.382,
        think_min: 1.0,
        think_alpha: 1.5,
        think_max: 60.0,
        pages: 5.0,
    };

    /// The defaults, changed by each `NAME=NUMBER`.
    pub fn with(changes: &[String]) -> Result<Self> {
        let mut distributions = Self::DEFAULT;
        for change in changes {
            distributions
                .change(change)
                .with_context(|| format!("cannot use --surge {change:?}"))?;
        }
        for (name, least, most) in [
            ("think", distributions.think_min, distributions.think_max),
            (
                "embedded",
                distributions.embedded_min,
                distributions.embedded_max,
            ),
        ] {
            ensure!(least <= most, "--surge {name}-min is above {name}-max");
        }
        Ok(distributions)
    }

    fn change(&mut self, text: &str) -> Result<()> {
        let (name, number) = text.split_once('=').context("write NAME=NUMBER")?;
        let mut table = [
            ("size-mu", &mut self.size_mu, 0.0..=25.0),
            ("size-sigma", &mut self.size_sigma, 0.01..=5.0),
            ("tail-share", &mut self.tail_share, 0.0..=1.0),
            ("tail-min", &mut self.tail_min, 1.0..=1e12),
            ("tail-alpha", &mut self.tail_alpha, 0.1..=100.0),
            ("size-max", &mut self.size_max, 1.0..=1e12),
            ("request-min", &mut self.request_min, 1.0..=1e12),
            ("request-alpha", &mut self.request_alpha, 0.1..=100.0),
            ("zipf", &mut self.zipf, 0.0..=10.0),
            ("locality-mu", &mut self.locality_mu, 0.0..=10.0),
            ("locality-sigma", &mut self.locality_sigma, 0.0..=5.0),
            ("embedded-min", &mut self.embedded_min, 0.0..=1000.0),
            ("embedded-alpha", &mut self.embedded_alpha, 0.1..=100.0),
            ("embedded-max", &mut self.embedded_max, 0.0..=1000.0),
            ("gap-shape", &mut self.gap_shape, 0.3..=100.0),
            ("gap-scale", &mut self.gap_scale, 0.0..=60.0),
            ("think-min", &mut self.think_min, 0.0..=3600.0),
            ("think-alpha", &mut self.think_alpha, 0.1..=100.0),
            ("think-max", &mut self.think_max, 0.0..=3600.0),
            ("pages", &mut self.pages, 1.0..=1000.0),
        ];
        let Some((_, value, range)) = table.iter_mut().find(|row| row.0 == name.trim()) else {
            bail!("the names are {}", table.map(|row| row.0).join(", "));
        };
        match number.trim().parse() {
            Ok(number) if range.contains(&number) => **value = number,
            _ => bail!("give a number from {} to {}", range.start(), range.end()),
        }
        Ok(())
    }
}
