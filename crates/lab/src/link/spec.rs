//! What a link is like, read from text such as `70% 4g, 30% modem loss=1%`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::{parse_duration, parse_percent, parse_size};

const PROFILES: [(&str, &str); 5] = [
    ("modem", "rtt=200ms bandwidth=56kbit mtu=536 queue=32KiB"),
    ("dsl", "rtt=30ms down=16Mbit up=1Mbit mtu=1492 queue=128KiB"),
    (
        "3g",
        "rtt=150ms down=1.6Mbit up=768kbit mtu=1400 queue=64KiB",
    ),
    ("4g", "rtt=50ms down=20Mbit up=5Mbit mtu=1420 queue=256KiB"),
    ("satellite", "rtt=600ms down=25Mbit up=3Mbit queue=2MiB"),
];

const KEYS: &str = "rtt, bandwidth, down, up, queue, mtu, jitter, loss, loss-burst, reorder, \
                    shared, coalesce, offload";

/// Longer than TCP waits for anything.
const MAX_DELAY: Duration = Duration::from_secs(60);

/// A population of connections, and what they have in common.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Spec {
    text: String,
    /// Each kind of connection, with its share. The shares add up to 1.
    pub population: Vec<(f64, Profile)>,
    /// A bottleneck that all connections cross, in bits a second each way.
    pub shared: Option<f64>,
    /// Packets reach the server only at multiples of this.
    pub coalesce: Duration,
    /// Whether the kernels leave checksums to the device.
    pub offload: bool,
}

/// The settings of one kind of connection. Each connection has its own bandwidth and queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Profile {
    pub rtt: Duration,
    /// Bits of IP packets a second, to the client and from it. `None` is unlimited.
    pub down: Option<f64>,
    pub up: Option<f64>,
    pub queue_bytes: u64,
    pub mtu: u16,
    /// The most by which a round trip differs from `rtt`.
    pub jitter: Duration,
    /// The share of packets lost in each direction, and the mean length of a run of losses.
    pub loss: f64,
    pub loss_burst: f64,
    /// The share of packets that later ones may overtake.
    pub reorder: f64,
}

impl Spec {
    /// The same link with the settings that flags gave, for every kind of connection.
    pub fn with_each(self, settings: &[(&str, &Option<String>)]) -> Result<Self, String> {
        let mut words = String::new();
        for (key, value) in settings {
            match value
                .as_ref()
                .map(|value| value.replace(char::is_whitespace, ""))
            {
                Some(value) if value.contains(',') => {
                    return Err(format!("{key}: {value:?} is not one value"));
                }
                Some(value) => words += &format!(" {key}={value}"),
                None => {}
            }
        }
        if words.is_empty() {
            return Ok(self);
        }
        let kinds = self.text.split(',').map(|kind| format!("{kind}{words}"));
        kinds.collect::<Vec<_>>().join(",").parse()
    }

    pub fn largest_mtu(&self) -> u16 {
        let mtus = self.population.iter().map(|(_, profile)| profile.mtu);
        mtus.max().unwrap_or_default()
    }

    fn add_kind(&mut self, text: &str) -> Result<Option<f64>, String> {
        let mut words = text.split_whitespace().peekable();
        let share = words.next_if(|word| word.ends_with('%') && !word.contains('='));
        if share.is_some() && words.peek().is_none() {
            return Err(format!("{:?} lacks a profile, as in 70% 4g", text.trim()));
        }
        let mut settings = "";
        if let Some(name) = words.next_if(|word| !word.contains('=')) {
            let found = PROFILES
                .iter()
                .find(|(known, _)| name.eq_ignore_ascii_case(known));
            let names = PROFILES.map(|(name, _)| name).join(", ");
            let unknown = || format!("there is no profile {name:?} (there are: {names})");
            settings = found.ok_or_else(unknown)?.1;
        }
        let mut profile = Profile::default();
        for word in settings.split_whitespace().chain(words) {
            let setting = word.split_once('=');
            let (key, value) = setting.ok_or_else(|| format!("{word:?} is not KEY=VALUE"))?;
            (self.set(&mut profile, key, value)).map_err(|reason| format!("{key}: {reason}"))?;
        }
        let Profile {
            loss, loss_burst, ..
        } = profile;
        if loss_burst > 1.0 && loss > loss_burst / (loss_burst + 1.0) {
            return Err(format!(
                "so much loss needs bursts longer than {loss_burst}"
            ));
        }
        if profile.jitter > profile.rtt {
            return Err("the jitter is larger than the round-trip time".into());
        }
        self.population.push((0.0, profile));
        share.map(parse_percent).transpose()
    }

    fn set(&mut self, profile: &mut Profile, key: &str, value: &str) -> Result<(), String> {
        match key {
            "rtt" => profile.rtt = parse_delay(value)?,
            "bandwidth" => [profile.down, profile.up] = [parse_bandwidth(value)?; 2],
            "down" => profile.down = parse_bandwidth(value)?,
            "up" => profile.up = parse_bandwidth(value)?,
            "queue" => profile.queue_bytes = parse_size(value)?,
            "mtu" => profile.mtu = parse_within(value, 256, 9000)?,
            "jitter" => profile.jitter = parse_delay(value)?,
            "loss" => profile.loss = parse_percent(value)?,
            "loss-burst" => profile.loss_burst = parse_within(value, 1.0, 1000.0)?,
            "reorder" => profile.reorder = parse_percent(value)?,
            "shared" => self.shared = parse_bandwidth(value)?,
            "coalesce" => self.coalesce = parse_delay(value)?,
            "offload" if ["on", "off"].contains(&value) => self.offload = value == "on",
            "offload" => return Err(format!("{value:?} is neither on nor off")),
            _ => return Err(format!("there is no such setting (there are: {KEYS})")),
        }
        Ok(())
    }
}

impl FromStr for Spec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut spec = Self {
            text: text.split_whitespace().collect::<Vec<_>>().join(" "),
            population: Vec::new(),
            ..Self::default()
        };
        let mut shares = Vec::new();
        for kind in text.split(',') {
            if kind.trim().is_empty() {
                return Err("expected a profile such as 4g, or settings such as rtt=80ms".into());
            }
            shares.push(spec.add_kind(kind)?);
        }
        if shares == [None] {
            shares = vec![Some(1.0)];
        }
        let shares: Option<Vec<f64>> = shares.into_iter().collect();
        let shares = shares.ok_or("each part of a mix needs its share, as in 70% 4g, 30% modem")?;
        let total: f64 = shares.iter().sum();
        // Thirds can be written as 33%.
        if (total - 1.0).abs() > 0.011 {
            return Err(format!("the shares add up to {:.0}%", total * 100.0));
        }
        for (kind, share) in spec.population.iter_mut().zip(shares) {
            kind.0 = share / total;
        }
        Ok(spec)
    }
}

/// A link that delays and loses nothing.
impl Default for Spec {
    fn default() -> Self {
        Self {
            text: String::new(),
            population: vec![(1.0, Profile::default())],
            shared: None,
            coalesce: Duration::ZERO,
            offload: true,
        }
    }
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            rtt: Duration::ZERO,
            down: None,
            up: None,
            queue_bytes: 256 << 10,
            mtu: 1500,
            jitter: Duration::ZERO,
            loss: 0.0,
            loss_burst: 1.0,
            reorder: 0.0,
        }
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl TryFrom<String> for Spec {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Spec> for String {
    fn from(spec: Spec) -> Self {
        spec.text
    }
}

fn parse_delay(text: &str) -> Result<Duration, String> {
    match parse_duration(text)? {
        // A bare number is seconds elsewhere, but whoever writes rtt=50 means milliseconds.
        delay if !delay.is_zero() && text.parse::<f64>().is_ok() => {
            Err(format!("{text:?} needs a unit, as in {text}ms"))
        }
        delay if delay > MAX_DELAY => Err(format!("{text:?} is over {MAX_DELAY:?}")),
        delay => Ok(delay),
    }
}

fn parse_bandwidth(text: &str) -> Result<Option<f64>, String> {
    if text == "unlimited" {
        return Ok(None);
    }
    // Only in lower case, since MBps means bytes.
    let number = ["bit/s", "bit", "bps"]
        .iter()
        .find_map(|unit| text.strip_suffix(unit));
    let bits = number.and_then(|number| {
        let digits = number.trim_end_matches(char::is_alphabetic);
        let prefix = number[digits.len()..].to_ascii_lowercase();
        let power = ["", "k", "m", "g"]
            .iter()
            .position(|known| *known == prefix)?;
        Some(digits.parse::<f64>().ok()? * 1000f64.powi(power as i32))
    });
    match bits {
        Some(bits) if (1e3..=1e12).contains(&bits) => Ok(Some(bits)),
        Some(_) => Err(format!("{text:?} is not between 1kbit and 1000Gbit")),
        None => Err(format!(
            "{text:?} is not a rate such as 56kbit, 20Mbit or unlimited"
        )),
    }
}

fn parse_within<T>(text: &str, least: T, most: T) -> Result<T, String>
where
    T: FromStr + PartialOrd + fmt::Display,
{
    let number = text.parse().ok().filter(|n| least <= *n && *n <= most);
    number.ok_or_else(|| format!("{text:?} is not a number from {least} to {most}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_changes_its_own_kind_and_a_flag_changes_all() {
        let spec: Spec = " 70% 4G loss=1%,\r\n 30% modem".parse().unwrap();
        let spec = spec
            .with_each(&[("up", &Some("1.5 Mbit/s".into()))])
            .unwrap();
        let [(0.7, mobile), (0.3, modem)] = spec.population[..] else {
            panic!("{spec:?}");
        };
        assert_eq!((mobile.loss, modem.loss), (0.01, 0.0));
        assert_eq!((modem.rtt.as_millis(), modem.mtu), (200, 536));
        assert_eq!([modem.down, modem.up], [Some(56e3), Some(1.5e6)]);
        assert_eq!(mobile.up, modem.up);
        assert_eq!(spec.to_string().parse(), Ok(spec));
    }

    #[test]
    fn every_profile_is_valid() {
        for (name, _) in PROFILES {
            name.parse::<Spec>().unwrap();
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, words) in [
            ("", "expected a profile"),
            ("5g", "there are: modem"),
            ("4g, modem", "needs its share"),
            ("70% 4g, 20% modem", "add up to 90%"),
            ("100%", "lacks a profile"),
            ("4g modem", "not KEY=VALUE"),
            ("delay=5ms", "no such setting"),
            ("rtt=50", "as in 50ms"),
            ("down=10MBps", "not a rate"),
            ("down=0bit", "not between"),
            ("mtu=20", "from 256"),
            ("loss=90% loss-burst=2", "longer than 2"),
            ("rtt=1ms jitter=2ms", "larger than"),
        ] {
            let error = text.parse::<Spec>().unwrap_err();
            assert!(error.contains(words), "{text}: {error}");
        }
    }
}
