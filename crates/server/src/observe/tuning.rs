//! The settings that `highwater tune` changes in a running server. They fit one word, so a worker
//! never sees half of a change.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;

const SHORTEST_TARGET: Duration = Duration::from_millis(1);
const LONGEST_TARGET: Duration = Duration::from_secs(60);
const AUTO: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    pub accept_count: AcceptCount,
    pub order: Order,
    /// As [`target_delay`] gives it. It is kept to the microsecond.
    pub target_delay: Duration,
}

/// How many connections a listener may give in one turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AcceptCount {
    Auto,
    /// Accept until the queue is found empty.
    Unlimited,
    AtMost(NonZeroU32),
}

/// The order of work in a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Order {
    /// As the driver reports them
    Ready,
    /// The oldest connection first
    Fifo,
    /// The newest connection first
    Lifo,
    /// The shortest remaining response first
    Srpt,
}

/// Parses a target delay.
pub fn target_delay(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .ok()
        .filter(|delay| (SHORTEST_TARGET..=LONGEST_TARGET).contains(delay))
        .ok_or_else(|| "give a time from 1ms to 60s, with its unit".into())
}

impl Tuning {
    pub(super) fn pack(self) -> u64 {
        let accept_count = match self.accept_count {
            AcceptCount::Auto => AUTO,
            AcceptCount::Unlimited => 0,
            AcceptCount::AtMost(count) => count.get().min(AUTO - 1),
        };
        let delay = self.target_delay.min(LONGEST_TARGET).as_micros() as u64;
        u64::from(accept_count) | (self.order as u64) << 32 | delay << 34
    }

    #[inline]
    pub(super) fn unpack(word: u64) -> Self {
        Self {
            accept_count: match word as u32 {
                AUTO => AcceptCount::Auto,
                count => NonZeroU32::new(count).map_or(AcceptCount::Unlimited, AcceptCount::AtMost),
            },
            order: [Order::Ready, Order::Fifo, Order::Lifo, Order::Srpt][(word >> 32) as usize & 3],
            target_delay: Duration::from_micros(word >> 34),
        }
    }
}

impl FromStr for AcceptCount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(count) if count != AUTO => {
                Ok(NonZeroU32::new(count).map_or(Self::Unlimited, Self::AtMost))
            }
            _ if text == "auto" => Ok(Self::Auto),
            _ => Err("give auto, a number of connections, or 0 for no limit".into()),
        }
    }
}

impl fmt::Display for AcceptCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Unlimited => f.write_str("0"),
            Self::AtMost(count) => count.fmt(f),
        }
    }
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("none is hidden").get_name())
    }
}
