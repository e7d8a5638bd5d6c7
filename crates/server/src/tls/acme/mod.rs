//! Certificates from an ACME authority (RFC 8555), obtained and renewed on a thread of their own.
//!
//! Each host has its own certificate, so one that cannot be validated holds up no other. A
//! certificate is served until a new one has been obtained, whatever goes wrong meanwhile.

mod order;
mod schedule;
pub mod shelf;
mod storage;

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, SystemTime};

use crate::config::Acme;
use crate::telemetry::notice;
use schedule::Schedule;
use storage::Storage;

/// The wall clock can jump, and a machine can sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

static MANAGER: Mutex<Option<Sender<Option<Job>>>> = Mutex::new(None);

/// What one `Config` asks for.
struct Job {
    acme: Acme,
    storage: Storage,
    schedules: Vec<(String, Schedule)>,
}

/// Puts the stored certificates to use, and keeps those of `acme` current from now on, in place
/// of any earlier one's. It starts a thread only if there are any.
pub fn manage(acme: Option<Acme>) {
    let job = acme.map(Job::new);
    shelf::set_hosts(
        job.as_ref()
            .map_or(Vec::new(), |job| job.acme.hosts.clone()),
    );
    let mut manager = MANAGER.lock().unwrap_or_else(PoisonError::into_inner);
    match (&*manager, job) {
        (Some(manager), job) => drop(manager.send(job)),
        (None, None) => {}
        (None, job) => {
            let (jobs, inbox) = mpsc::channel();
            let thread = thread::Builder::new().name("acme".into());
            match thread.spawn(move || run(job, &inbox)) {
                Ok(_) => *manager = Some(jobs),
                Err(error) => notice::post(format!(
                    "cannot start the thread that obtains certificates: {error}; a reload tries again"
                )),
            }
        }
    }
}

fn run(mut job: Option<Job>, inbox: &Receiver<Option<Job>>) {
    loop {
        let sleep = job.as_mut().map_or(Duration::MAX, Job::step);
        match inbox.recv_timeout(sleep) {
            Ok(next) => job = next.map(Job::refreshed),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

impl Job {
    fn new(acme: Acme) -> Self {
        let job = Self {
            storage: Storage::new(&acme),
            schedules: Vec::new(),
            acme,
        };
        job.refreshed()
    }

    /// Reads the storage. An order that was under way may have added to it since the last time.
    fn refreshed(mut self) -> Self {
        let schedule = |host: &String| {
            let stored = self.storage.certificate(host).unwrap_or_else(|error| {
                notice::post(format!("{error:#}; asking for a new certificate"));
                None
            });
            let schedule = Schedule::new(stored.as_ref().map(|stored| stored.validity.clone()));
            if let Some(stored) = stored {
                shelf::put(host, stored.identity);
            }
            (host.clone(), schedule)
        };
        self.schedules = self.acme.hosts.iter().map(schedule).collect();
        self
    }

    /// Orders the certificate that is most due, if it is. Says how long to sleep.
    fn step(&mut self) -> Duration {
        let first = self.schedules.iter_mut().min_by_key(|(_, one)| one.due);
        let Some((host, schedule)) = first else {
            return LONGEST_SLEEP;
        };
        if let Ok(wait) = schedule.due.duration_since(SystemTime::now()) {
            return wait.min(LONGEST_SLEEP);
        }
        let challenges = &self.acme.challenges;
        let challenge = challenges[schedule.failures as usize % challenges.len()];
        match order::obtain(&self.acme, &self.storage, host, challenge) {
            Ok(issued) => {
                if let Err(error) = self.storage.keep_certificate(host, &issued) {
                    notice::post(format!("{error:#}; it is served from memory"));
                }
                shelf::put(host, issued.identity);
                let until = humantime::format_rfc3339_seconds(issued.validity.end);
                notice::post(format!(
                    "obtained a certificate for {host}, valid until {until}"
                ));
                schedule.succeed(issued.validity, SystemTime::now());
            }
            Err(error) => {
                let wait = humantime::format_duration(schedule.fail(SystemTime::now()));
                let cause = format!("{error:#}").replace(char::is_control, " ");
                notice::post(format!(
                    "cannot obtain a certificate for {host}: {cause}; trying again in {wait}"
                ));
            }
        }
        Duration::ZERO
    }
}
