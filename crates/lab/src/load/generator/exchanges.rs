//! The requests that visitors have handed to the workers. A request's number is its slot here.

use std::cell::{RefCell, RefMut};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use highwater_io::task::{self, TaskId};

use crate::client::Failure;
use crate::results::Outcome;
use crate::scenario::{Group, StepRun, Visit};

#[derive(Default)]
pub struct Exchanges {
    slots: RefCell<Vec<Option<Exchange>>>,
    free: RefCell<Vec<usize>>,
}

struct Exchange {
    visit: Rc<RefCell<Visit>>,
    run: StepRun,
    visitor: TaskId,
    outcome: Option<Outcome>,
}

impl Exchanges {
    /// Gives the request's number. The present task is woken when the request ends.
    pub fn open(&self, visit: Rc<RefCell<Visit>>, run: StepRun) -> u64 {
        let mut slots = self.slots.borrow_mut();
        let index = self.free.borrow_mut().pop().unwrap_or_else(|| {
            slots.push(None);
            slots.len() - 1
        });
        slots[index] = Some(Exchange {
            visit,
            run,
            visitor: task::current(),
            outcome: None,
        });
        index as u64
    }

    /// Waits for the request to end, and frees its slot.
    pub async fn close(&self, number: u64) -> (StepRun, Outcome) {
        let outcome =
            poll_fn(|_| self.get(number).outcome.map_or(Poll::Pending, Poll::Ready)).await;
        let exchange = self.slots.borrow_mut()[number as usize].take();
        self.free.borrow_mut().push(number as usize);
        (exchange.expect("the slot is in use").run, outcome)
    }

    pub fn is_empty(&self) -> bool {
        self.free.borrow().len() == self.slots.borrow().len()
    }

    pub fn run(&self, number: u64) -> RefMut<'_, StepRun> {
        RefMut::map(self.get(number), |exchange| &mut exchange.run)
    }

    /// As [`Visit::read_reply`].
    pub fn read_reply(
        &self,
        number: u64,
        group: &Group,
        checked: Outcome,
    ) -> Result<Outcome, Failure> {
        let Exchange { visit, run, .. } = &mut *self.get(number);
        visit.borrow_mut().read_reply(group, run, checked)
    }

    pub fn end(&self, number: u64, outcome: Outcome) {
        let mut exchange = self.get(number);
        exchange.outcome = Some(outcome);
        exchange.visitor.wake();
    }

    fn get(&self, number: u64) -> RefMut<'_, Exchange> {
        RefMut::map(self.slots.borrow_mut(), |slots| {
            slots[number as usize].as_mut().expect("the slot is in use")
        })
    }
}
