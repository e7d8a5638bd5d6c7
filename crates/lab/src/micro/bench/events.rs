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
use crate::micro::room::Reach;
use crate::micro::tally::{Tally, timed, typical};

const PATIENCE: Duration = Duration::from_secs(10);

struct Crowd {
    event_loop: EventLoop,
    /// The far end of the one active socket.
    bell: UnixStream,
    heard: Rc<Cell<bool>>,
    idle: u64,
}

pub fn all(setting: &Setting, reach: Reach, tally: &mut Tally) {
    use DriverKind::*;
    for driver in [Uring, Epoll, EpollLevel, Poll, Select, Rtsig, Hybrid] {
        tally.climb(
            [&format!("event/{driver}")],
            reach.sockets(&setting.room, 1),
            || Crowd::new(driver),
            |crowd, step| {
                crowd.grow_to(step.n)?;
                Ok([typical(setting.form.samples(), |_| crowd.ring())?])
            },
        );
    }
}

impl Crowd {
    fn new(driver: DriverKind) -> Result<Self> {
        let options = Options {
            driver,
            ..Options::default()
        };
        let event_loop = EventLoop::new(options).context("the kernel refuses this driver")?;
        let (bell, active) = UnixStream::pair()?;
        let crowd = Self {
            event_loop,
            bell,
            heard: Rc::default(),
            idle: 0,
        };
        crowd.watch(active)?;
        Ok(crowd)
    }

    fn watch(&self, stream: UnixStream) -> Result<()> {
        stream.set_nonblocking(true)?;
        let (socket, heard) = (Socket::new(stream.into()), Rc::clone(&self.heard));
        highwater_io::spawn_now(async move {
            while let Ok(Some(_)) = socket.recv().await {
                heard.set(true);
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
    fn ring(&mut self) -> Result<f64> {
        // An empty turn hands newcomers to the kernel, and shows `hybrid` that the load is light.
        self.event_loop.get_events(Some(Instant::now()))?;
        self.event_loop.work(Order::Ready);
        let deadline = Instant::now() + PATIENCE;
        let (seconds, ()) = timed(|| {
            self.bell.write_all(&[0])?;
            while !self.heard.take() {
                let now = self.event_loop.get_events(Some(deadline))?;
                ensure!(now < deadline, "an event did not arrive");
                self.event_loop.work(Order::Ready);
            }
            Ok(())
        })?;
        Ok(seconds)
    }
}
