//! What a lane is to send and when: the plan's pace and its workload, put together.

use std::iter::Peekable;

use crate::load::plan::{Pace, Plan};
use crate::schedule::{Arrival, Shard};
use crate::workload::{Call, Place, Source};

pub type Steps = Peekable<Box<dyn Iterator<Item = Step>>>;
pub type Calls = Box<dyn Iterator<Item = Call>>;

pub struct Step {
    pub arrival: Arrival,
    /// `None` if the request follows from its number.
    pub call: Option<Box<Call>>,
    pub place: Option<Place>,
}

/// A lane's part of the load. Making it can take a while, so that is done before the start.
#[derive(Default)]
pub struct Supply {
    /// In an open loop.
    pub steps: Option<Steps>,
    /// In a closed loop, unless the requests follow from their number.
    pub calls: Option<Calls>,
}

impl Supply {
    pub fn new(plan: &Plan, shard: Shard) -> Self {
        let options = &plan.options;
        let owns = move |number: u64| number % u64::from(shard.count) == u64::from(shard.index);
        let supply = Self::default();
        match (plan.workload.source(), &plan.pace) {
            (Source::Urls | Source::Specweb(_), Pace::Closed) => supply,
            (Source::Urls | Source::Specweb(_), Pace::Rate(_, schedule)) => {
                supply.open(schedule.arrivals(shard).map(|arrival| Step {
                    arrival,
                    call: None,
                    place: None,
                }))
            }
            (Source::Surge(surge), Pace::Closed) => supply.closed(surge.calls(), shard),
            (Source::Surge(surge), Pace::Rate(shape, _)) => {
                let arrivals = surge.arrivals(shape, options.warmup, options.duration);
                let steps = arrivals.zip(surge.calls());
                let ours = steps.filter(move |((_, place), _)| owns(place.session));
                supply.open(ours.map(|((arrival, place), call)| Step {
                    arrival,
                    call: Some(Box::new(call)),
                    place: Some(place),
                }))
            }
        }
    }

    fn open(mut self, steps: impl Iterator<Item = Step> + 'static) -> Self {
        let steps: Box<dyn Iterator<Item = _>> = Box::new(steps);
        self.steps.insert(steps.peekable()).peek();
        self
    }

    fn closed(mut self, calls: impl Iterator<Item = Call> + 'static, shard: Shard) -> Self {
        let ours = calls.skip(shard.index as usize);
        self.calls = Some(Box::new(ours.step_by(shard.count as usize)));
        self
    }
}
