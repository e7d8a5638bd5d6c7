//! Certificates from an ACME authority (RFC 8555), obtained and renewed on a thread of their own.
//!
//! Each host has its own certificate, so one that cannot be validated holds up no other. A
//! certificate is served until a new one has been obtained, whatever goes wrong meanwhile.

mod order;
mod schedule;
mod storage;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, SystemTime};

use super::CertificateStore;
use crate::config::Acme;
use crate::telemetry::notice;
use schedule::Schedule;
use storage::Storage;

/// The wall clock can jump, and a machine can sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// The handle of the thread that orders certificates. The thread starts with the first host.
pub struct Manager {
    store: Arc<CertificateStore>,
    thread: Option<Sender<Option<Job>>>,
}

/// What one `Config` asks for.
struct Job {
    acme: Acme,
    storage: Storage,
    store: Arc<CertificateStore>,
    schedules: Vec<(String, Schedule)>,
}

impl Manager {
    pub fn new(store: Arc<CertificateStore>) -> Self {
        Self {
            store,
            thread: None,
        }
    }

    /// Loads the stored certificates of `acme`, and keeps them current from now on.
    pub fn configure(&mut self, acme: Option<Acme>) {
        let job = acme.map(|acme| Job::new(acme, Arc::clone(&self.store)));
        match (&self.thread, job) {
            (Some(thread), job) => drop(thread.send(job)),
            (None, None) => {}
            (None, job) => {
                let (jobs, inbox) = mpsc::channel();
                let thread = thread::Builder::new().name("acme".into());
                match thread.spawn(move || run(job, &inbox)) {
                    Ok(_) => self.thread = Some(jobs),
                    Err(error) => notice::post(format!(
                        "cannot start the thread that obtains certificates: {error}; a reload tries again"
                    )),
                }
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
    fn new(acme: Acme, store: Arc<CertificateStore>) -> Self {
        let job = Self {
            store,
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
                self.store.set_issued(host, stored.identity);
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
        let outcome = order::obtain(&self.acme, &self.storage, &self.store, host, challenge);
        self.store.set_challenge(host, None);
        match outcome {
            Ok(issued) => {
                if let Err(error) = self.storage.keep_certificate(host, &issued) {
                    notice::post(format!("{error:#}; it is served from memory"));
                }
                self.store.set_issued(host, issued.identity);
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
