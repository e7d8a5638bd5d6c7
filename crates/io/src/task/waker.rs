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
    wake_fd: OwnedFd,
    /// Set if `wake_fd` is the read end of a pipe, and not an eventfd.
    write_end: Option<OwnedFd>,
}

impl Inbox {
    fn post(&self, task: TaskId) {
        let mut woken = self.woken.lock().unwrap_or_else(PoisonError::into_inner);
        woken.push(task);
        if woken.len() == 1 {
            drop(woken);
            // Fails only when the counter is full, and then a wake-up is already pending.
            let write_end = self.write_end.as_ref().unwrap_or(&self.wake_fd);
            let _ = rustix::io::write(write_end, &1u64.to_ne_bytes());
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
        // An eventfd raises no I/O signal, so the signal drivers need a pipe.
        let (wake_fd, write_end) = if driver.uses_signals() {
            let (wake_fd, write_end) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
            (wake_fd, Some(write_end))
        } else {
            (
                eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
                None,
            )
        };
        let inbox = Arc::new(Inbox {
            woken: Mutex::default(),
            wake_fd,
            write_end,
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
    pub fn wake_fd(&self) -> BorrowedFd<'_> {
        self.inbox.wake_fd.as_fd()
    }

    pub fn deliver(&self) {
        // Drained first, so that a wake-up posted from here on makes it readable again.
        let _ = rustix::io::read(&self.inbox.wake_fd, &mut [0; 256]);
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
