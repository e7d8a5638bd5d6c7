//! Who goes first, and who is refused first.
//!
//! 1. A higher [`Priority`] goes before a lower one.
//! 2. Classes of one priority share the resource's time equally, by start-time fair queueing.
//! 3. Within a class, returning clients go before new ones, and those before heavy ones. While the
//!    queue is harmless all of them must be served, so the oldest goes first. But then too heavy
//!    clients get no more than every other turn.
//!
//! Against better clients, the new ones together get no more time than one class does, and so do the
//! heavy ones. So spreading requests over many classes gains them nothing. The heavy ones can be
//! given less ([`FairQueue::with_heavy_charge`]).

use std::collections::VecDeque;
use std::str::FromStr;
use std::time::Instant;

use super::ClientKind;

/// In the order of service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    High,
    #[default]
    Normal,
    Low,
}

impl Priority {
    pub const ALL: [Self; 3] = [Self::High, Self::Normal, Self::Low];

    pub fn name(self) -> &'static str {
        match self {
            Self::High => "high",
            Self::Normal => "normal",
            Self::Low => "low",
        }
    }
}

impl FromStr for Priority {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_named = |priority: &Self| priority.name().eq_ignore_ascii_case(text);
        let found = Self::ALL.into_iter().find(is_named);
        found.ok_or("give high, normal or low")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaiterId {
    pub class: usize,
    pub client: ClientKind,
    pub since: Instant,
    serial: u64,
}

/// Classes are small numbers. Methods that take `cost` ask it for the seconds of the resource's time
/// that one request of a class takes, so a better estimate applies at once.
#[derive(Debug)]
pub struct FairQueue<W> {
    classes: Vec<Class<W>>,
    /// One for each priority.
    clocks: [Clock; 3],
    /// For each kind of client, how many times its cost counts against a better kind.
    charges: [f64; 3],
    len: usize,
    serial: u64,
}

#[derive(Debug)]
struct Class<W> {
    priority: Priority,
    /// The virtual time at which its latest request started.
    started: f64,
    /// The lane that was served last.
    served: usize,
    /// One for each kind of client, oldest first.
    lanes: [VecDeque<(WaiterId, W)>; 3],
}

/// Virtual time, in seconds of the resource.
#[derive(Clone, Copy, Debug, Default)]
struct Clock {
    now: f64,
    /// For each kind of client, when it may next go before a better kind.
    due: [f64; 3],
}

impl<W> Default for FairQueue<W> {
    fn default() -> Self {
        Self {
            classes: Vec::new(),
            clocks: Default::default(),
            charges: [1.0; 3],
            len: 0,
            serial: 0,
        }
    }
}

impl<W> FairQueue<W> {
    /// Against better clients, the heavy ones together get the time of one class over `charge`.
    pub fn with_heavy_charge(charge: f64) -> Self {
        let mut queue = Self::default();
        queue.charges[ClientKind::Heavy as usize] = charge;
        queue
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn len_of(&self, class: usize) -> usize {
        self.classes.get(class).map_or(0, Class::len)
    }

    /// The seconds of the resource's time that all waiters need.
    pub fn work(&self, cost: impl Fn(usize) -> f64) -> f64 {
        self.waiting_classes()
            .map(|(index, class)| class.len() as f64 * cost(index))
            .sum()
    }

    pub fn oldest(&self) -> Option<WaiterId> {
        self.oldest_down_to(Priority::Low)
    }

    /// Among the waiters of this priority or a higher one.
    pub fn oldest_down_to(&self, lowest: Priority) -> Option<WaiterId> {
        let classes = self.classes.iter().filter(|class| class.priority <= lowest);
        let lanes = classes.flat_map(|class| &class.lanes);
        let fronts = lanes.filter_map(|lane| Some(lane.front()?.0));
        fronts.min_by_key(|id| id.serial)
    }

    /// That of the waiter to serve next, of the classes that may be served now.
    pub fn highest_priority_among(&self, is_open: impl Fn(usize) -> bool) -> Option<Priority> {
        let open = self.waiting_classes().filter(|(index, _)| is_open(*index));
        open.map(|(_, class)| class.priority).min()
    }

    /// All waiters of a class have the same priority.
    pub fn push(
        &mut self,
        now: Instant,
        class: usize,
        priority: Priority,
        client: ClientKind,
        waiter: W,
    ) -> WaiterId {
        if class >= self.classes.len() {
            self.classes.resize_with(class + 1, Class::new);
        }
        self.serial += 1;
        self.len += 1;
        let id = WaiterId {
            class,
            client,
            since: now,
            serial: self.serial,
        };
        let class = &mut self.classes[class];
        if class.priority != priority {
            (class.priority, class.started) = (priority, f64::NEG_INFINITY);
        }
        class.lanes[client as usize].push_back((id, waiter));
        id
    }

    pub fn remove(&mut self, id: WaiterId) -> Option<W> {
        let lane = &mut self.classes[id.class].lanes[id.client as usize];
        let found = lane.binary_search_by_key(&id.serial, |(other, _)| other.serial);
        let (_, waiter) = lane.remove(found.ok()?)?;
        self.len -= 1;
        Some(waiter)
    }

    /// The waiter to serve next.
    pub fn pop(&mut self, is_harmful: bool, cost: impl Fn(usize) -> f64) -> Option<(WaiterId, W)> {
        self.pop_among(|_| true, is_harmful, cost)
    }

    /// As [`Self::pop`], from the classes that may be served now.
    pub fn pop_among(
        &mut self,
        is_open: impl Fn(usize) -> bool,
        is_harmful: bool,
        cost: impl Fn(usize) -> f64,
    ) -> Option<(WaiterId, W)> {
        let (class, lane) = self.take_turn(is_open, is_harmful, cost)?;
        let waiter = self.classes[class].lanes[lane].pop_front()?;
        self.len -= 1;
        Some(waiter)
    }

    /// As [`Self::pop_among`] for a harmful queue, but LIFO among equals.
    pub fn pop_newest_among(
        &mut self,
        is_open: impl Fn(usize) -> bool,
        cost: impl Fn(usize) -> f64,
    ) -> Option<(WaiterId, W)> {
        let (class, lane) = self.take_turn(is_open, true, cost)?;
        let waiter = self.classes[class].lanes[lane].pop_back()?;
        self.len -= 1;
        Some(waiter)
    }

    /// The class and the lane whose turn it is. They are charged for it.
    fn take_turn(
        &mut self,
        is_open: impl Fn(usize) -> bool,
        is_harmful: bool,
        cost: impl Fn(usize) -> f64,
    ) -> Option<(usize, usize)> {
        let priority = self.highest_priority_among(&is_open)?;
        let clock = self.clocks[priority as usize];
        // For each kind of client, the start and the cost of the class that is due first.
        let mut firsts: [Option<((f64, f64), usize)>; 3] = [None; 3];
        for (index, class) in self
            .classes_of(priority)
            .filter(|(index, _)| is_open(*index))
        {
            let turn = (clock.now.max(class.started + cost(index)), cost(index));
            let lane = class.next_lane(is_harmful)?;
            if firsts[lane].is_none_or(|(first, _)| turn < first) {
                firsts[lane] = Some((turn, index));
            }
        }
        let best = firsts.iter().position(Option::is_some)?;
        let candidates = firsts.iter().enumerate().filter_map(|(kind, first)| {
            let ((start, _), index) = (*first)?;
            let due = if kind == best { start } else { clock.due[kind] };
            Some((start.max(due), kind, index))
        });
        let (start, kind, index) = candidates.min_by(|a, b| a.0.total_cmp(&b.0))?;
        let charge = self.charges[kind];
        let clock = &mut self.clocks[priority as usize];
        clock.now = start;
        if kind != best {
            clock.due[kind] = start + charge * cost(index);
        }
        (self.classes[index].started, self.classes[index].served) = (start, kind);
        Some((index, kind))
    }

    /// The waiter to refuse next: of the lowest priority, in the class that has the most work
    /// waiting, the oldest of the worst kind of client. Here too the new clients together, and the
    /// heavy ones, count as a class.
    pub fn next_to_refuse(&self, cost: impl Fn(usize) -> f64) -> Option<WaiterId> {
        let priority = self.priorities().max()?;
        let fullest = |waiters: &dyn Fn(&Class<W>) -> usize| {
            let classes = self.classes_of(priority);
            let work = classes.map(|(index, class)| (waiters(class) as f64 * cost(index), index));
            work.fold((0.0, (0.0, 0)), |(total, most), next| {
                (total + next.0, if next.0 > most.0 { next } else { most })
            })
        };
        let (_, (most_work, fullest_class)) = fullest(&Class::len);
        let of_kind = |kind: ClientKind| {
            let (total, (_, index)) = fullest(&|class| class.lanes[kind as usize].len());
            (total * self.charges[kind as usize] >= most_work).then_some(index)
        };
        let index = of_kind(ClientKind::Heavy)
            .or_else(|| of_kind(ClientKind::New))
            .unwrap_or(fullest_class);
        let lanes = &self.classes[index].lanes;
        lanes.iter().rev().find_map(|lane| Some(lane.front()?.0))
    }

    fn waiting_classes(&self) -> impl Iterator<Item = (usize, &Class<W>)> {
        let all = self.classes.iter().enumerate();
        all.filter(|(_, class)| class.len() > 0)
    }

    fn classes_of(&self, priority: Priority) -> impl Iterator<Item = (usize, &Class<W>)> {
        self.waiting_classes()
            .filter(move |(_, class)| class.priority == priority)
    }

    fn priorities(&self) -> impl Iterator<Item = Priority> {
        self.waiting_classes().map(|(_, class)| class.priority)
    }
}

impl<W> Class<W> {
    fn new() -> Self {
        Self {
            priority: Priority::Normal,
            started: f64::NEG_INFINITY,
            served: 0,
            lanes: Default::default(),
        }
    }

    fn next_lane(&self, is_harmful: bool) -> Option<usize> {
        const HEAVY: usize = ClientKind::Heavy as usize;
        let rank = |lane: usize| {
            let (first, _) = self.lanes[lane].front()?;
            let must_yield = lane == HEAVY && self.served == HEAVY;
            let order = if is_harmful {
                lane as u64
            } else {
                first.serial
            };
            Some((must_yield, order, lane))
        };
        (0..self.lanes.len())
            .filter_map(rank)
            .min()
            .map(|(.., lane)| lane)
    }

    fn len(&self) -> usize {
        self.lanes.iter().map(VecDeque::len).sum()
    }
}
