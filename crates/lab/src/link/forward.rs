//! A thread that carries packets between the two ends, on the emulator's schedule.
//!
//! Nearly all of its time is the two kernels' TCP, so each direction has a thread where there are
//! cores for that. A direction's packets enter and leave by the same thread, and neither thread
//! has to wake the other.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::emulator::{Direction, Emulator};
use super::end::End;
use super::gateway::PortForwarder;
use super::receive::Meter;

/// Packets read from one end in a turn. Few, so that reading does not make deliveries late.
const BATCH: usize = 32;

/// Packets that fall due closer together than this share a wake-up, which costs more than they do.
const MIN_SLEEP: Duration = Duration::from_micros(100);

/// How often the TUN devices' drop counters are read.
const OVERRUN_PERIOD: Duration = Duration::from_millis(100);

pub struct Forwarder {
    pub directions: &'static [Direction],
    /// Where the packets of each direction come from: the client's end, then the server's.
    pub ends: Arc<[End; 2]>,
    /// `meter` and `ports` are set only on the thread that delivers to the server.
    pub meter: Option<Meter>,
    pub ports: Option<PortForwarder>,
    pub epoch: Instant,
}

pub fn lock(emulator: &Mutex<Emulator>) -> MutexGuard<'_, Emulator> {
    emulator.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Forwarder {
    /// Runs for as long as anyone holds the emulator.
    pub fn run(mut self, emulator: Weak<Mutex<Emulator>>) -> io::Result<()> {
        // Without this the link is only less punctual on a busy core, and reports that.
        let _ = highwater_io::process::wake_promptly();
        self.ports.as_ref().map(PortForwarder::enter).transpose()?;
        let mut frame = vec![0; 1 << 16];
        let (mut overruns, mut asked) = (0, Instant::now());
        while let Some(next_due) = emulator
            .upgrade()
            .map(|it| lock(&it).next_due(self.directions))
        {
            let readable = self.wait(next_due)?;
            let Some(emulator) = emulator.upgrade() else {
                break;
            };
            for &direction in self.directions {
                if readable[direction as usize] {
                    self.take_in(&emulator, direction, &mut frame)?;
                }
            }
            self.deliver(&emulator);
            if asked.elapsed() >= OVERRUN_PERIOD {
                let of_end = |&direction| self.source_of(direction).overruns();
                let total = overruns.max(self.directions.iter().filter_map(of_end).sum());
                lock(&emulator).counters.overruns += total - overruns;
                (overruns, asked) = (total, Instant::now());
            }
        }
        Ok(())
    }

    fn source_of(&self, direction: Direction) -> &End {
        &self.ends[direction as usize]
    }

    fn wait(&self, next_due: Option<Duration>) -> io::Result<[bool; 2]> {
        let left = next_due.map(|due| due.saturating_sub(self.epoch.elapsed()));
        let left = match left.unwrap_or(OVERRUN_PERIOD) {
            Duration::ZERO => Duration::ZERO,
            left => left.clamp(MIN_SLEEP, OVERRUN_PERIOD),
        };
        if self.directions.len() == 1 && left == MIN_SLEEP {
            // Watching the device would have the other thread wake this one for every packet.
            std::thread::sleep(left);
            return Ok([true; 2]);
        }
        let timeout = Timespec::try_from(left).map_err(io::Error::other)?;
        let mut ends = (self.ends.each_ref()).map(|end| PollFd::new(&end.tun, PollFlags::IN));
        let own = &mut ends[self.directions[0] as usize..][..self.directions.len()];
        match poll(own, Some(&timeout)) {
            Ok(_) | Err(Errno::INTR) => Ok(ends.map(|end| !end.revents().is_empty())),
            Err(error) => Err(error.into()),
        }
    }

    fn take_in(
        &self,
        emulator: &Mutex<Emulator>,
        direction: Direction,
        frame: &mut [u8],
    ) -> io::Result<()> {
        for _ in 0..BATCH {
            match (&self.source_of(direction).tun).read(frame) {
                Ok(length) => {
                    lock(emulator).admit(self.epoch.elapsed(), direction, &mut frame[..length])
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn deliver(&mut self, emulator: &Mutex<Emulator>) {
        for _ in 0..BATCH * self.directions.len() {
            let Some(delayed) = lock(emulator).release(self.epoch.elapsed(), self.directions)
            else {
                return;
            };
            let to_server = delayed.direction == Direction::Up;
            if let Some(ports) = self.ports.as_mut().filter(|_| to_server) {
                ports.prepare_for(&delayed.frame);
            }
            let inject = || (&self.ends[usize::from(to_server)].tun).write(&delayed.frame);
            let (written, cost) = match self.meter.as_ref().filter(|_| to_server) {
                Some(meter) => meter.measure(&delayed.frame, inject),
                None => (inject(), None),
            };
            if let Some((state, cpu_ns)) = cost {
                lock(emulator).counters.count_received(state, cpu_ns);
            }
            if written.is_err() {
                lock(emulator).counters.overruns += 1;
            }
        }
    }
}
