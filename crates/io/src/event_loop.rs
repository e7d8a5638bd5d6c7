//! The phases of a turn. A program's own turn calls [`EventLoop::get_events`], accepts what it
//! wants from its listeners, then calls [`EventLoop::work`].

use std::cell::Cell;
use std::io;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::driver::{self, DriverKind, Options, Token};
use crate::task::{self, Mailbox, Order};
use crate::{Eagerness, buffer, timer};

/// This thread's loop. Dropping it drops the tasks that are left.
pub struct EventLoop {
    mailbox: Mailbox,
    wake_fd: Token,
}

impl EventLoop {
    /// Fails if the kernel lacks or forbids the driver.
    ///
    /// # Panics
    /// If this thread already has a loop.
    pub fn new(options: Options) -> io::Result<Self> {
        let mailbox = Mailbox::open(options.driver)?;
        driver::install(options)?;
        buffer::set_size(options.receive_size);
        timer::start();
        let wake_fd = driver::with(|driver| driver.watch(mailbox.wake_fd().as_raw_fd()));
        Ok(Self { mailbox, wake_fd })
    }

    /// A loop on io_uring, or else on epoll together with the reason why io_uring was refused.
    pub fn best(options: Options) -> io::Result<(Self, Option<io::Error>)> {
        let on = |driver| Self::new(Options { driver, ..options });
        match on(DriverKind::Uring) {
            Ok(event_loop) => Ok((event_loop, None)),
            Err(refusal) => Ok((on(DriverKind::Epoll)?, Some(refusal))),
        }
    }

    /// Ends this loop's sleep, from any thread.
    pub fn waker(&self) -> std::task::Waker {
        task::loop_waker()
    }

    /// Brings the turn's clock up to date, for a thread that has slept outside its loop.
    pub fn read_clock(&mut self) -> Instant {
        timer::read_clock()
    }

    pub fn driver(&self) -> DriverKind {
        driver::with(|driver| driver.options().driver)
    }

    /// Hands queued operations to the kernel, takes its events, reads the clock and wakes the
    /// tasks concerned. With no task ready it first sleeps until an event, a task's timer (to the
    /// millisecond) or `deadline` (as exactly as the kernel can). Returns the turn's time.
    pub fn get_events(&mut self, deadline: Option<Instant>) -> io::Result<Instant> {
        let timeout = if task::ready_count() > 0 {
            Some(Duration::ZERO)
        } else {
            // The cached time is one turn old, which is good enough for timers. A caller's deadline
            // is worth a fresh reading.
            let clock = |at| {
                if at <= timer::now() {
                    at
                } else {
                    Instant::now()
                }
            };
            let own = deadline.map(|at| at.saturating_duration_since(clock(at)));
            own.into_iter().chain(timer::until_next()).min()
        };
        driver::with(|driver| driver.wait(timeout))?;
        let now = timer::read_clock();
        let rung = driver::with(|driver| {
            driver.dispatch();
            driver.is_readable(self.wake_fd)
        });
        if rung {
            self.mailbox.deliver();
            driver::with(|driver| driver.await_readable(self.wake_fd));
        }
        timer::expire();
        Ok(now)
    }

    /// Polls the ready tasks, none of them twice. Returns how many it polled.
    pub fn work(&mut self, order: Order) -> usize {
        task::run_ready(order, || {})
    }

    /// Like [`Self::work`], with something to do after each task's poll.
    pub fn work_with(&mut self, order: Order, after_each: impl FnMut()) -> usize {
        task::run_ready(order, after_each)
    }

    /// Takes plain turns until `future` is done.
    pub fn block_on<T: 'static>(
        &mut self,
        future: impl Future<Output = T> + 'static,
    ) -> io::Result<T> {
        let output = Rc::new(Cell::new(None));
        let slot = Rc::clone(&output);
        task::spawn(async move { slot.set(Some(future.await)) });
        loop {
            self.get_events(None)?;
            self.work(Order::Ready);
            if let Some(output) = output.take() {
                return Ok(output);
            }
        }
    }
}

/// Runs `work` with the sockets that it adopts read at once, and its sends made at once, where the
/// options leave that to the driver.
pub fn eagerly<T>(work: impl FnOnce() -> T) -> T {
    let eager = |setting| match setting {
        Eagerness::Auto => Eagerness::On,
        chosen => chosen,
    };
    let usual = driver::with(|driver| {
        let (read, write) = (driver.options().eager_read, driver.options().eager_write);
        driver.set_eagerness(eager(read), eager(write));
        (read, write)
    });
    let output = work();
    driver::with(|driver| driver.set_eagerness(usual.0, usual.1));
    output
}

/// Whether a new socket is read without waiting for an event.
#[inline]
pub fn reads_eagerly() -> bool {
    driver::with(|driver| driver.options().eager_read == Eagerness::On)
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        task::drop_all();
        driver::with(|driver| driver.unwatch(self.wake_fd));
        driver::uninstall();
    }
}
