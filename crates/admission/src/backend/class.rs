//! The bounded table of a back end's classes. A class is a route and the shape of a path.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::shape::Shapes;
use super::{LONG_WAIT, Request, SAMPLES};
use crate::queue::Priority;

/// Every class is visited to choose a waiter, and has its own metrics.
const MAX_CLASSES: usize = 64;
/// A class that was asked for more lately than this keeps its entry in a full table, once it has
/// been measured.
const MIN_IDLE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Classes {
    shapes: Shapes,
    /// The first three are for what does not fit, one for each priority.
    pub all: Vec<Class>,
    by_shape: HashMap<u64, usize>,
}

#[derive(Debug)]
pub struct Class {
    pub site: String,
    pub shape: String,
    pub priority: Priority,
    pub admitted: u64,
    pub refused: u64,
    key: Option<u64>,
    last_request: Instant,
}

impl Classes {
    pub fn new(now: Instant, seed: u64) -> Self {
        let other = |priority| Class::new(now, "", "other".into(), priority, None);
        Self {
            shapes: Shapes::new(now, seed),
            all: Priority::ALL.map(other).into(),
            by_shape: HashMap::default(),
        }
    }

    /// The index of the request's class, and whether that class is new.
    pub fn find(
        &mut self,
        now: Instant,
        request: &Request<'_>,
        is_idle: impl Fn(usize) -> bool,
    ) -> (usize, bool) {
        let root = (request.site, request.route, request.priority);
        let shape = self.shapes.learn(now, root, request.path);
        if let Some(&index) = self.by_shape.get(&shape.key) {
            self.all[index].last_request = now;
            return (index, false);
        }
        let is_free = |&index: &usize| {
            let class = self.all.get(index);
            class.is_none_or(|class| {
                let is_young = ((class.admitted + class.refused) as f64) < SAMPLES;
                let min_idle = if is_young { LONG_WAIT } else { MIN_IDLE };
                now - class.last_request >= min_idle && is_idle(index)
            })
        };
        let unused_first = (self.all.len()..MAX_CLASSES).chain(Priority::ALL.len()..MAX_CLASSES);
        let Some(index) = unused_first.into_iter().find(is_free) else {
            return (request.priority as usize, false);
        };
        let text = shape.describe(request.path);
        let class = Class::new(now, request.site, text, request.priority, Some(shape.key));
        match self.all.get_mut(index) {
            Some(idle) => {
                self.by_shape.retain(|&key, _| Some(key) != idle.key);
                *idle = class;
            }
            None => self.all.push(class),
        }
        self.by_shape.insert(shape.key, index);
        (index, true)
    }
}

impl Class {
    fn new(now: Instant, site: &str, shape: String, priority: Priority, key: Option<u64>) -> Self {
        Self {
            site: site.into(),
            shape,
            priority,
            admitted: 0,
            refused: 0,
            key,
            last_request: now,
        }
    }
}
