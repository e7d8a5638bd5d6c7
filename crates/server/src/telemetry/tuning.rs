//! The settings that `highwater tune` changes in a running server. They fit one word, so a worker
//! never sees half of a change.

use std::time::Duration;

use crate::config::values::MAX_TARGET_DELAY;
use crate::config::{AcceptLimit, Dispatch, WorkOrder};

const AUTO: u32 = u32::MAX;
const ORDERS: [WorkOrder; 4] = [
    WorkOrder::Ready,
    WorkOrder::Fifo,
    WorkOrder::Lifo,
    WorkOrder::Srpt,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    pub accept_limit: AcceptLimit,
    pub order: WorkOrder,
    /// Kept to the microsecond. Zero without admission control.
    pub target_delay: Duration,
}

impl Tuning {
    /// What a server starts with.
    pub fn of(dispatch: &Dispatch) -> Self {
        Self {
            accept_limit: dispatch.accept_limit,
            order: dispatch.order,
            target_delay: dispatch.admission.unwrap_or_default(),
        }
    }

    pub(super) fn pack(self) -> u64 {
        let accept_limit = match self.accept_limit {
            AcceptLimit::Auto => AUTO.into(),
            AcceptLimit::Unlimited => 0,
            AcceptLimit::AtMost(count) => (count.get() as u64).min(u64::from(AUTO) - 1),
        };
        let delay = self.target_delay.min(MAX_TARGET_DELAY).as_micros() as u64;
        accept_limit | (self.order as u64) << 32 | delay << 34
    }

    #[inline]
    pub(super) fn unpack(word: u64) -> Self {
        Self {
            accept_limit: match word as u32 {
                AUTO => AcceptLimit::Auto,
                count => AcceptLimit::fixed(count as usize),
            },
            order: ORDERS[(word >> 32) as usize & 3],
            target_delay: Duration::from_micros(word >> 34),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;
    use crate::config::values::target_delay;

    #[test]
    fn every_setting_survives_its_word() {
        for limit in ["auto", "0", "1", "25", "4294967294"] {
            for &order in WorkOrder::value_variants() {
                for delay in ["1ms", "2500us", "60s"] {
                    let tuning = Tuning {
                        accept_limit: limit.parse().unwrap(),
                        order,
                        target_delay: target_delay(delay).unwrap(),
                    };
                    assert_eq!(Tuning::unpack(tuning.pack()), tuning);
                    assert_eq!(tuning.accept_limit.to_string(), limit);
                }
            }
        }
    }
}
