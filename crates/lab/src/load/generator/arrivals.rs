//! What a thread is to send and when: the plan's schedule with its workload.

use std::cell::Cell;
use std::iter::Peekable;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::load::plan::{Pacing, Plan};
use crate::schedule::{Arrival, Shard};
use crate::workload::{Call, InTimeOrder, Recording, SessionPosition, SharedReading, Source};

/// A replay ends this long after its last request was due.
const LAST_GAP: Duration = Duration::from_millis(1);

pub type Timetable = Peekable<Box<dyn Iterator<Item = Scheduled>>>;
pub type Calls = Box<dyn Iterator<Item = Call>>;

pub struct Scheduled {
    pub arrival: Arrival,
    /// `None` if the request follows from its number.
    pub call: Option<Box<Call>>,
    pub position: Option<SessionPosition>,
}

/// A thread's part of the load. Making it can take a while, so that is done before the start.
#[derive(Default)]
pub struct Arrivals {
    /// In an open loop.
    pub timetable: Option<Timetable>,
    /// In a closed loop, unless the requests follow from their number.
    pub calls: Option<Calls>,
    /// For a recording.
    pub reading: Option<SharedReading>,
    /// Set once a recording at its own pace is known to end before the run would.
    pub early_end: Rc<Cell<Option<Duration>>>,
}

impl Arrivals {
    pub fn new(plan: &Plan, shard: Shard) -> Self {
        let options = &plan.options;
        let owns = move |number: u64| number % u64::from(shard.count) == u64::from(shard.index);
        let mut arrivals = Self::default();
        match (plan.workload.source(), &plan.pacing) {
            (Source::Urls | Source::Specweb(_), Pacing::Rate(_, schedule)) => {
                arrivals.open(schedule.arrivals(shard).map(|arrival| Scheduled {
                    arrival,
                    call: None,
                    position: None,
                }))
            }
            (Source::Urls | Source::Specweb(_), _) => arrivals,
            (Source::Surge(surge), Pacing::Rate(shape, _)) => {
                let times = surge.arrivals(shape, options.warmup, options.duration);
                let timetable = times.zip(surge.calls());
                let ours = timetable.filter(move |((_, position), _)| owns(position.session));
                arrivals.open(ours.map(|((arrival, position), call)| Scheduled {
                    arrival,
                    call: Some(Box::new(call)),
                    position: Some(position),
                }))
            }
            (Source::Surge(surge), _) => arrivals.closed(surge.calls(), shard),
            (Source::Recorded(recording), Pacing::Closed | Pacing::Users(_)) => {
                let calls = recording.calls(
                    arrivals.reading.insert(SharedReading::default()),
                    plan.workload.placeholders(),
                );
                arrivals.closed(calls, shard)
            }
            (Source::Recorded(recording), Pacing::Rate(_, schedule)) => {
                let calls = recording.calls(
                    arrivals.reading.insert(SharedReading::default()),
                    plan.workload.placeholders(),
                );
                let timetable = schedule.arrivals(shard).zip(part_of(calls, shard));
                arrivals.open(timetable.map(Scheduled::recorded))
            }
            (Source::Recorded(recording), &Pacing::Recorded { speed }) => {
                let timetable =
                    arrivals.replay(recording, speed, options.warmup + options.duration);
                arrivals.open(part_of(timetable, shard))
            }
        }
    }

    fn replay(
        &mut self,
        recording: &Arc<Recording>,
        speed: f64,
        length: Duration,
    ) -> impl Iterator<Item = Scheduled> + use<> {
        let reading = Rc::clone(self.reading.insert(SharedReading::default()));
        let mut calls = (0..).zip(InTimeOrder::new(recording, &reading));
        let (early_end, mut due) = (Rc::clone(&self.early_end), Duration::ZERO);
        let timetable = std::iter::from_fn(move || {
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
            reading.borrow_mut().outlasts_run = due >= length;
            (due < length).then(|| Scheduled::recorded((arrival, call)))
        });
        timetable.fuse()
    }

    fn open(mut self, timetable: impl Iterator<Item = Scheduled> + 'static) -> Self {
        let timetable: Box<dyn Iterator<Item = _>> = Box::new(timetable);
        self.timetable.insert(timetable.peekable()).peek();
        self
    }

    fn closed(mut self, calls: impl Iterator<Item = Call> + 'static, shard: Shard) -> Self {
        self.calls = Some(Box::new(part_of(calls, shard)));
        self
    }
}

impl Scheduled {
    fn recorded((arrival, call): (Arrival, Call)) -> Self {
        Self {
            arrival,
            call: Some(Box::new(call)),
            position: None,
        }
    }
}

fn part_of<T>(whole: impl Iterator<Item = T>, shard: Shard) -> impl Iterator<Item = T> {
    whole
        .skip(shard.index as usize)
        .step_by(shard.count as usize)
}
