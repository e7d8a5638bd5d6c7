//! Wakers that own nothing: the data word holds a loop's number and a task's.
//!
//! On the task's own thread a wake is a push on the ready queue, with no atomic operation. From
//! any other thread it goes through the loop's mailbox, and is dropped if that loop has ended.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::task::{RawWaker, RawWakerVTable, Waker};

use rustix::event::{EventfdFlags, eventfd};
use rustix::pipe::{PipeFlags, pipe_with};

use super::TaskId;
use crate::DriverKind;

static INBOXES: RwLock<BTreeMap<u32, Arc<Inbox>>> = RwLock::new(BTreeMap::new());
static LAST_LOOP: AtomicU32 = AtomicU32::new(0);
static VTABLE: RawWakerVTable = RawWakerVTable::new(raw, wake, wake, |_| {});

thread_local! {
    static THIS_LOOP: Cell<Option<u32>> = const { Cell::new(None) };
}

pub(super) fn of(task: TaskId) -> Waker {
    let word = (THIS_LOOP.get().unwrap_or(0) as usize) << 32 | task.index();
    // SAFETY: the vtable's functions never dereference the word, and work on any thread.
    unsafe { Waker::from_raw(raw(std::ptr::without_provenance(word))) }
}

fn raw(word: *const ()) -> RawWaker {
    RawWaker::new(word, &VTABLE)
}

fn wake(word: *const ()) {
    let (owner, task) = ((word.addr() >> 32) as u32, TaskId(word.addr() as u32));
    if THIS_LOOP.get() == Some(owner) {
        task.wake();
    } else {
        let inbox = INBOXES
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&owner)
            .cloned();
        if let Some(inbox) = inbox {
            inbox.post(task);
        }
    }
}

struct Inbox {
    woken: Mutex<Vec<TaskId>>,
    doorbell: OwnedFd,
    /// The other end, where the doorbell is a pipe.
    button: Option<OwnedFd>,
}

impl Inbox {
    fn post(&self, task: TaskId) {
        let mut woken = self.woken.lock().unwrap_or_else(PoisonError::into_inner);
        woken.push(task);
        if woken.len() == 1 {
            drop(woken);
            // Fails only when the counter is full, and then the bell is already ringing.
            let button = self.button.as_ref().unwrap_or(&self.doorbell);
            let _ = rustix::io::write(button, &1u64.to_ne_bytes());
        }
    }
}

/// Where other threads leave wake-ups for this thread's loop.
pub(crate) struct Mailbox {
    number: u32,
    inbox: Arc<Inbox>,
}

impl Mailbox {
    pub fn open(driver: DriverKind) -> io::Result<Self> {
        assert!(THIS_LOOP.get().is_none(), "one event loop a thread");
        // An eventfd raises no signal.
        let (doorbell, button) = if driver.uses_signals() {
            let (doorbell, button) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
            (doorbell, Some(button))
        } else {
            (
                eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
                None,
            )
        };
        let inbox = Arc::new(Inbox {
            woken: Mutex::default(),
            doorbell,
            button,
        });
        let mut inboxes = INBOXES.write().unwrap_or_else(PoisonError::into_inner);
        // The numbers wrap, and an old loop may still hold one.
        let number = std::iter::repeat_with(|| LAST_LOOP.fetch_add(1, Ordering::Relaxed))
            .find(|number| !inboxes.contains_key(number))
            .expect("an endless iterator");
        inboxes.insert(number, Arc::clone(&inbox));
        THIS_LOOP.set(Some(number));
        Ok(Self { number, inbox })
    }

    /// Readable while wake-ups wait.
    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.inbox.doorbell.as_fd()
    }

    pub fn deliver(&self) {
        // Silenced first, so that a wake-up posted from here on rings again.
        let _ = rustix::io::read(&self.inbox.doorbell, &mut [0; 256]);
        let mut woken = self
            .inbox
            .woken
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        woken.drain(..).for_each(TaskId::wake);
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        THIS_LOOP.set(None);
        INBOXES
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .remove(&self.number);
    }
}
