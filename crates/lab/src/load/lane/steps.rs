//! What a lane is to send and when: the plan's pace and its workload, put together.

use std::cell::Cell;
use std::iter::Peekable;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::load::plan::{Pace, Plan};
use crate::schedule::{Arrival, Shard};
use crate::workload::{Call, Paced, Place, Recording, Source, Tally};

/// A replay ends this long after its last request was due.
const LAST_GAP: Duration = Duration::from_millis(1);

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
    /// For a recording.
    pub tally: Option<Tally>,
    /// Set once a recording at its own pace is known to end before the run would.
    pub early_end: Rc<Cell<Option<Duration>>>,
}

impl Supply {
    pub fn new(plan: &Plan, shard: Shard) -> Self {
        let options = &plan.options;
        let owns = move |number: u64| number % u64::from(shard.count) == u64::from(shard.index);
        let mut supply = Self::default();
        match (plan.workload.source(), &plan.pace) {
            (Source::Urls | Source::Specweb(_), Pace::Rate(_, schedule)) => {
                supply.open(schedule.arrivals(shard).map(|arrival| Step {
                    arrival,
                    call: None,
                    place: None,
                }))
            }
            (Source::Urls | Source::Specweb(_), _) => supply,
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
            (Source::Surge(surge), _) => supply.closed(surge.calls(), shard),
            (Source::Recorded(recording), Pace::Closed) => {
                let calls = recording.calls(supply.tally.insert(Tally::default()));
                supply.closed(calls, shard)
            }
            (Source::Recorded(recording), Pace::Rate(_, schedule)) => {
                let calls = recording.calls(supply.tally.insert(Tally::default()));
                let steps = schedule.arrivals(shard).zip(part_of(calls, shard));
                supply.open(steps.map(Step::recorded))
            }
            (Source::Recorded(recording), &Pace::Recorded { speed }) => {
                let steps = supply.replay(recording, speed, options.warmup + options.duration);
                supply.open(part_of(steps, shard))
            }
        }
    }

    fn replay(
        &mut self,
        recording: &Arc<Recording>,
        speed: f64,
        length: Duration,
    ) -> impl Iterator<Item = Step> + use<> {
        let tally = Rc::clone(self.tally.insert(Tally::default()));
        let mut calls = (0..).zip(Paced::new(recording, &tally));
        let (early_end, mut due) = (Rc::clone(&self.early_end), Duration::ZERO);
        let steps = std::iter::from_fn(move || {
            let Some((number, (time, call))) = calls.next() else {
                early_end.set(Some(length.min(due + LAST_GAP)));
                return None;
            };
            due = time.div_f64(speed);
            let arrival = Arrival {
                number,
                due,
                in_burst: false,
            };
            tally.borrow_mut().outlasts_run = due >= length;
            (due < length).then(|| Step::recorded((arrival, call)))
        });
        steps.fuse()
    }

    fn open(mut self, steps: impl Iterator<Item = Step> + 'static) -> Self {
        let steps: Box<dyn Iterator<Item = _>> = Box::new(steps);
        self.steps.insert(steps.peekable()).peek();
        self
    }

    fn closed(mut self, calls: impl Iterator<Item = Call> + 'static, shard: Shard) -> Self {
        self.calls = Some(Box::new(part_of(calls, shard)));
        self
    }
}

impl Step {
    fn recorded((arrival, call): (Arrival, Call)) -> Self {
        Self {
            arrival,
            call: Some(Box::new(call)),
            place: None,
        }
    }
}

fn part_of<T>(whole: impl Iterator<Item = T>, shard: Shard) -> impl Iterator<Item = T> {
    whole
        .skip(shard.index as usize)
        .step_by(shard.count as usize)
}
