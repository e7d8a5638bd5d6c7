//! The thread that carries packets between the two ends, on the emulator's schedule.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::emulator::{Direction, Emulator};
use super::end::End;
use super::gateway::Door;
use super::receive::Meter;
use super::tally::Tally;

/// Packets read from one end in a turn. Few, so that reading does not make deliveries late.
const BATCH: usize = 32;

/// Packets that fall due closer together than this share a wake-up, which costs more than they do.
const SHORTEST_SLEEP: Duration = Duration::from_micros(100);

/// How often the kernel is asked what it dropped.
const OVERRUN_PERIOD: Duration = Duration::from_millis(100);

/// What other threads see of a link.
#[derive(Clone, Copy, Default)]
pub struct Status {
    pub tally: Tally,
    pub in_flight: bool,
}

pub struct Forwarder {
    pub emulator: Emulator,
    /// Where the packets of each direction come from: the client's end, then the server's.
    pub ends: [End; 2],
    pub meter: Option<Meter>,
    pub door: Option<Door>,
    pub status: Arc<Mutex<Status>>,
    pub epoch: Instant,
}

impl Forwarder {
    /// Runs for as long as anyone else holds its status.
    pub fn run(mut self) -> io::Result<()> {
        // Without this the link is only less punctual on a busy core, and reports that.
        let _ = highwater_io::process::wake_promptly();
        self.door.as_ref().map(Door::enter).transpose()?;
        let mut frame = vec![0; 1 << 16];
        let (mut overruns, mut asked) = (0, Instant::now());
        while Arc::strong_count(&self.status) > 1 {
            let readable = self.wait()?;
            for direction in [Direction::Up, Direction::Down] {
                if readable[direction as usize] {
                    self.take_in(direction, &mut frame)?;
                }
            }
            self.deliver();
            if asked.elapsed() >= OVERRUN_PERIOD {
                overruns = self.ends.iter().filter_map(End::overruns).sum();
                asked = Instant::now();
            }
            self.publish(overruns);
        }
        Ok(())
    }

    fn wait(&self) -> io::Result<[bool; 2]> {
        let left = (self.emulator.next_due()).map(|due| due.saturating_sub(self.epoch.elapsed()));
        let left = match left.unwrap_or(OVERRUN_PERIOD) {
            Duration::ZERO => Duration::ZERO,
            left => left.clamp(SHORTEST_SLEEP, OVERRUN_PERIOD),
        };
        let timeout = Timespec::try_from(left).map_err(io::Error::other)?;
        let mut ends = (self.ends.each_ref()).map(|end| PollFd::new(&end.tun, PollFlags::IN));
        match poll(&mut ends, Some(&timeout)) {
            Ok(_) | Err(Errno::INTR) => Ok(ends.map(|end| !end.revents().is_empty())),
            Err(error) => Err(error.into()),
        }
    }

    fn take_in(&mut self, direction: Direction, frame: &mut [u8]) -> io::Result<()> {
        for _ in 0..BATCH {
            match self.ends[direction as usize].tun.read(frame) {
                Ok(length) => {
                    (self.emulator).admit(self.epoch.elapsed(), direction, &mut frame[..length])
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn deliver(&mut self) {
        for _ in 0..2 * BATCH {
            let Some(held) = self.emulator.release(self.epoch.elapsed()) else {
                return;
            };
            let (tally, to_server) = (&mut self.emulator.tally, held.direction == Direction::Up);
            if let Some(door) = self.door.as_mut().filter(|_| to_server) {
                door.prepare_for(&held.frame);
            }
            let mut inject = || self.ends[usize::from(to_server)].tun.write(&held.frame);
            let written = match self.meter.as_ref().filter(|_| to_server) {
                Some(meter) => meter.measure(&held.frame, tally, inject),
                None => inject(),
            };
            tally.overruns += u64::from(written.is_err());
        }
    }

    fn publish(&self, kernel_overruns: u64) {
        let mut status = self.status.lock().unwrap_or_else(PoisonError::into_inner);
        status.tally = self.emulator.tally;
        status.tally.overruns += kernel_overruns;
        status.in_flight = self.emulator.next_due().is_some();
    }
}
