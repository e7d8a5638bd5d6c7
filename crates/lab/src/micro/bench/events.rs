//! One event among N idle descriptors, on the same drivers that the server uses.

use std::cell::Cell;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use highwater_io::task::Order;
use highwater_io::{DriverKind, EventLoop, Options, Socket};

use super::Setting;
use crate::micro::budget::LargestN;
use crate::micro::recorder::{Recorder, median_time, timed};

const TIMEOUT: Duration = Duration::from_secs(10);

struct IdleSockets {
    event_loop: EventLoop,
    /// The far end of the one active socket.
    sender: UnixStream,
    received: Rc<Cell<bool>>,
    idle: u64,
}

pub fn all(setting: &Setting, largest_n: LargestN, recorder: &mut Recorder) {
    use DriverKind::*;
    for driver in [Uring, Epoll, EpollLevel, Poll, Select, Rtsig, Hybrid] {
        recorder.measure(
            [&format!("event/{driver}")],
            largest_n.sockets(&setting.budget, 1),
            || IdleSockets::new(driver),
            |sockets, step| {
                sockets.grow_to(step.n)?;
                Ok([median_time(setting.length.samples(), |_| {
                    sockets.time_one_event()
                })?])
            },
        );
    }
}

impl IdleSockets {
    fn new(driver: DriverKind) -> Result<Self> {
        let options = Options {
            driver,
            ..Options::default()
        };
        let event_loop = EventLoop::new(options).context("the kernel refuses this driver")?;
        let (sender, active) = UnixStream::pair()?;
        let sockets = Self {
            event_loop,
            sender,
            received: Rc::default(),
            idle: 0,
        };
        sockets.watch(active)?;
        Ok(sockets)
    }

    fn watch(&self, stream: UnixStream) -> Result<()> {
        stream.set_nonblocking(true)?;
        let (socket, received) = (Socket::new(stream.into()), Rc::clone(&self.received));
        highwater_io::spawn_now(async move {
            while let Ok(Some(_)) = socket.recv().await {
                received.set(true);
            }
        });
        Ok(())
    }

    fn grow_to(&mut self, idle: u64) -> Result<()> {
        while self.idle < idle {
            let (one, other) = UnixStream::pair().context("socketpair failed")?;
            self.watch(one)?;
            self.watch(other)?;
            self.idle += 2;
        }
        Ok(())
    }

    /// The seconds from writing a byte until its task has it.
    fn time_one_event(&mut self) -> Result<f64> {
        // An empty iteration registers new sockets with the kernel, and shows `hybrid` a light
        // load.
        self.event_loop.get_events(Some(Instant::now()))?;
        self.event_loop.work(Order::Ready);
        let deadline = Instant::now() + TIMEOUT;
        let (seconds, ()) = timed(|| {
            self.sender.write_all(&[0])?;
            while !self.received.take() {
                let now = self.event_loop.get_events(Some(deadline))?;
                ensure!(now < deadline, "an event did not arrive");
                self.event_loop.work(Order::Ready);
            }
            Ok(())
        })?;
        Ok(seconds)
    }
}
