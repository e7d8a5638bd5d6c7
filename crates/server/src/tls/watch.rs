//! Takes renewed certificate files into use, without a reload.
//!
//! It polls, since certbot and Kubernetes renew by replacing symbolic links, which inotify on the
//! file does not report. Files are read once they have stopped changing, and a certificate that
//! clients accept is never replaced by one that they would refuse.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::validity;
use super::warnings::unfitness;
use crate::config::{Certificate, CertificateFiles, FileVersions, Opener, Sites};
use crate::telemetry::error_log;

const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// With thousands of files, the interval grows so that polling takes 1% of the time.
const INTERVAL_PER_PASS_TIME: u32 = 100;
const MAX_INTERVAL: Duration = Duration::from_secs(60);

/// The handle of the polling thread, which starts with the first certificate file.
pub struct Watcher {
    opener: Opener,
    thread: Option<Sender<Vec<Watched>>>,
}

struct Watched {
    files: Arc<CertificateFiles>,
    /// Of all the sites that use the files.
    hosts: Vec<String>,
    /// The change that the last pass saw, and whether it has been warned of.
    change: Option<(FileVersions, bool)>,
}

impl Watcher {
    pub fn new(opener: Opener) -> Self {
        let thread = None;
        Self { opener, thread }
    }

    /// Watches the files of these sites from now on.
    pub fn configure(&mut self, sites: &Sites) {
        let mut watched = HashMap::<[&PathBuf; 2], Watched>::new();
        for site in sites.all() {
            if let Certificate::Given(files) = &site.https.certificate {
                let one = watched
                    .entry([&files.chain, &files.key])
                    .or_insert(Watched {
                        files: Arc::clone(files),
                        hosts: Vec::new(),
                        change: None,
                    });
                one.hosts.extend_from_slice(&site.hosts);
            }
        }
        if self.thread.is_none() && !watched.is_empty() {
            let ((sender, inbox), opener) = (mpsc::channel(), self.opener.clone());
            let thread = thread::Builder::new().name("certificates".into());
            match thread.spawn(move || poll(&inbox, &opener)) {
                Ok(_) => self.thread = Some(sender),
                Err(error) => error_log::post(format!(
                    "cannot start the thread that watches certificates: {error}; a reload tries again"
                )),
            }
        }
        if let Some(thread) = &self.thread {
            let _ = thread.send(watched.into_values().collect());
        }
    }
}

fn poll(inbox: &Receiver<Vec<Watched>>, opener: &Opener) {
    let (mut watched, mut interval) = (Vec::new(), MIN_INTERVAL);
    loop {
        match inbox.recv_timeout(interval) {
            Ok(new) => watched = new,
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                let began = Instant::now();
                watched.iter_mut().for_each(|one| one.check(opener));
                let wanted = began.elapsed() * INTERVAL_PER_PASS_TIME;
                let is_changing = |one: &Watched| matches!(one.change, Some((_, false)));
                interval = match watched.iter().any(is_changing) {
                    true => MIN_INTERVAL,
                    false => wanted.clamp(MIN_INTERVAL, MAX_INTERVAL),
                };
            }
        }
    }
}

impl Watched {
    /// A change that fails is tried again in every pass, and warned of once.
    fn check(&mut self, opener: &Opener) {
        self.change = match (self.files.changed(opener), self.change) {
            (Some(now), Some((before, was_warned))) if now == before => {
                let outcome = self.renew(now, opener);
                match &outcome {
                    Ok(line) => error_log::post(line.clone()),
                    Err(_) if was_warned => {}
                    Err(cause) => error_log::post(format!(
                        "warning: {cause}; the old certificate goes on serving"
                    )),
                }
                outcome.is_err().then_some((now, true))
            }
            (now, _) => now.map(|now| (now, false)),
        };
    }

    /// Returns a line for the log.
    fn renew(&self, versions: FileVersions, opener: &Opener) -> Result<String, String> {
        let (files, name) = (&self.files, self.files.chain.display());
        let identity = files.read_again(opener).map_err(|error| error.message)?;
        let end = (validity(&identity).map_err(|error| format!("cannot use {name}: {error}"))?).end;
        if let Some(fault) = unfitness(&identity, &self.hosts)
            && unfitness(&files.identity(), &self.hosts).is_none()
        {
            return Err(format!("the new certificate in {name} {fault}"));
        }
        files.replace(identity, versions);
        let until = humantime::format_rfc3339_seconds(end);
        Ok(format!(
            "took the new certificate in {name}, valid until {until}"
        ))
    }
}
