//! Certificates from an ACME authority (RFC 8555), obtained and renewed in the background.
//!
//! Each host has its own certificate, and each order its own thread, so a host that cannot be
//! validated delays no other. A certificate is served until its replacement has arrived.
//!
//! The storage is the only record of failures and unfinished orders. A reload, an upgrade and a
//! restart therefore all keep the back-off, and none makes the authority issue twice.

mod client;
mod order;
mod renewal;
mod schedule;
mod storage;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use super::CertificateStore;
use crate::config::{Acme, Opener};
use crate::telemetry::error_log;
use client::LastResponse;
use renewal::Renewal;
use schedule::Progress;
use storage::Storage;

/// The wall clock can jump, and a machine can be suspended.
const MAX_SLEEP: Duration = Duration::from_secs(3600);
const MAX_CONCURRENT_ORDERS: usize = 4;

/// The handle of the thread that schedules orders. The thread starts with the first host.
pub struct Manager {
    store: Arc<CertificateStore>,
    opener: Opener,
    scheduler: Option<Sender<Message>>,
}

enum Message {
    Configure(Option<Arc<Issuer>>),
    /// A host's attempt or renewal check has ended.
    Attempted(String, Arc<Issuer>, Box<HostState>),
}

#[derive(Clone)]
struct HostState {
    progress: Progress,
    /// `None` while the host has no certificate.
    renewal: Option<Renewal>,
}

impl HostState {
    fn order_due(&self) -> SystemTime {
        self.progress.due(self.renewal.as_ref().map(|it| it.due))
    }

    /// When to order, or before that to ask for renewal information.
    fn due(&self) -> SystemTime {
        let check = self.renewal.as_ref().and_then(|it| it.next_check);
        check.map_or(self.order_due(), |check| check.min(self.order_due()))
    }
}

/// Obtains certificates as one `Config` asks.
struct Issuer {
    acme: Acme,
    storage: Storage,
    store: Arc<CertificateStore>,
    opener: Opener,
    /// Held while an account is registered, so that concurrent orders register only one.
    registering: Mutex<()>,
}

impl Manager {
    pub fn new(store: Arc<CertificateStore>, opener: Opener) -> Self {
        Self {
            store,
            opener,
            scheduler: None,
        }
    }

    /// Loads the stored certificates of `acme`, and keeps them current from now on.
    pub fn configure(&mut self, acme: Option<Acme>) {
        let issuer = acme.map(|acme| Issuer {
            storage: Storage::new(&acme),
            store: Arc::clone(&self.store),
            opener: self.opener.clone(),
            registering: Mutex::default(),
            acme,
        });
        if let Some(issuer) = &issuer {
            // Loaded on this thread, so that they are served from the first handshake on.
            for host in &issuer.acme.hosts {
                if let Ok(Some(stored)) = issuer.storage.certificate(host) {
                    self.store.set_issued(host, stored.identity);
                }
            }
            self.scheduler = self.scheduler.take().or_else(start_scheduler);
        }
        if let Some(scheduler) = &self.scheduler {
            let _ = scheduler.send(Message::Configure(issuer.map(Arc::new)));
        }
    }
}

fn start_scheduler() -> Option<Sender<Message>> {
    let (messages, inbox) = mpsc::channel();
    let reports = messages.clone();
    let thread = thread::Builder::new().name("acme".into());
    if let Err(error) = thread.spawn(move || schedule_orders(&inbox, &reports)) {
        error_log::post(format!(
            "cannot start the thread that obtains certificates: {error}; a reload tries again"
        ));
        return None;
    }
    Some(messages)
}

fn schedule_orders(inbox: &Receiver<Message>, reports: &Sender<Message>) {
    let (mut issuer, mut sleep) = (None, Duration::MAX);
    // A host is in one of these. An order in progress goes on through a reload.
    let (mut waiting, mut ordering) = (BTreeMap::<String, HostState>::new(), BTreeSet::new());
    loop {
        match inbox.recv_timeout(sleep) {
            Ok(Message::Configure(new)) => {
                let mut before = std::mem::take(&mut waiting);
                issuer = new;
                for issuer in issuer.iter() {
                    let hosts = issuer.acme.hosts.iter();
                    let idle = hosts.filter(|host| !ordering.contains(*host));
                    waiting.extend(idle.map(|host| {
                        (host.clone(), issuer.stored_state(host, before.remove(host)))
                    }));
                }
            }
            Ok(Message::Attempted(host, by, state)) => {
                ordering.remove(&host);
                match issuer.as_ref().filter(|it| it.acme.hosts.contains(&host)) {
                    Some(issuer) if issuer.storage == by.storage => waiting.insert(host, *state),
                    Some(issuer) => waiting.insert(host.clone(), issuer.stored_state(&host, None)),
                    None => None,
                };
            }
            Err(_) => {}
        }
        sleep = Duration::MAX;
        while let Some(issuer) = issuer
            .as_ref()
            .filter(|_| ordering.len() < MAX_CONCURRENT_ORDERS)
            && let Some((host, state)) = waiting.iter().min_by_key(|(_, state)| state.due())
        {
            if let Ok(wait) = state.due().duration_since(SystemTime::now()) {
                sleep = wait.min(MAX_SLEEP);
                break;
            }
            let (host, state) = (host.clone(), state.clone());
            if let Err(error) = issuer.start_attempt(host.clone(), state, reports.clone()) {
                error_log::post(format!(
                    "cannot start a thread to order a certificate: {error}"
                ));
                sleep = Duration::from_secs(60);
                break;
            }
            waiting.remove(&host);
            ordering.insert(host);
        }
    }
}

impl Issuer {
    /// The authority's advice in `before` stands while the stored certificate is the same.
    fn stored_state(&self, host: &str, before: Option<HostState>) -> HostState {
        let stored = self.storage.certificate(host).unwrap_or_else(|error| {
            error_log::post(format!("{error:#}; asking for a new certificate"));
            None
        });
        let progress = self.storage.progress(host).unwrap_or_else(|error| {
            error_log::post(format!("{error:#}; starting a new order"));
            Progress::default()
        });
        let renewal = stored.map(|stored| {
            let new = Renewal::of(&stored, SystemTime::now());
            let known = before.and_then(|state| state.renewal);
            known
                .filter(|it| it.id.is_some() && it.id == new.id)
                .unwrap_or(new)
        });
        let state = HostState { progress, renewal };
        if state.progress.failures > 0
            && let Ok(wait) = state.order_due().duration_since(SystemTime::now())
        {
            let next = self.next_attempt(host, wait);
            error_log::post(format!("the last order for {host} failed; {next}"));
        }
        state
    }

    fn start_attempt(
        self: &Arc<Self>,
        host: String,
        mut state: HostState,
        reports: Sender<Message>,
    ) -> std::io::Result<()> {
        let issuer = Arc::clone(self);
        let attempt = move || {
            let is_order_due = state.order_due() <= SystemTime::now();
            match &mut state.renewal {
                Some(renewal) if !is_order_due => issuer.check_renewal(&host, renewal),
                _ => issuer.attempt(&host, &mut state),
            }
            let _ = reports.send(Message::Attempted(host, issuer, Box::new(state)));
        };
        let thread = thread::Builder::new().name("acme-order".into());
        thread.spawn(attempt).map(drop)
    }

    fn attempt(&self, host: &str, HostState { progress, renewal }: &mut HostState) {
        let last_response = LastResponse::default();
        let replaces = renewal.as_ref().and_then(|it| it.id.as_ref());
        let outcome = self.obtain(host, replaces, progress, &last_response);
        self.store.set_challenge(host, None);
        let now = SystemTime::now();
        let line = match outcome {
            Ok(issued) => {
                let pending = progress.order.take();
                let next = renewal.insert(Renewal::of(&issued, now).just_obtained(now));
                *progress = Progress::after_success(next.due, now);
                if let Err(error) = self.storage.keep_certificate(host, &issued) {
                    error_log::post(format!("{error:#}; it is served from memory"));
                    // A restart can then download the certificate again.
                    progress.order = pending;
                }
                self.store.set_issued(host, issued.identity);
                let until = humantime::format_rfc3339_seconds(issued.validity.end);
                format!("obtained a certificate for {host}, valid until {until}")
            }
            Err(error) => {
                let wait = progress.fail(now, last_response.retry_after());
                let cause = format!("{error:#}").replace(char::is_control, " ");
                let next = self.next_attempt(host, wait);
                format!("cannot obtain a certificate for {host}: {cause}; {next}")
            }
        };
        // If this fails, so does the next attempt's check of the storage, before any request.
        let _ = self.storage.keep_progress(host, progress);
        error_log::post(line);
    }

    fn next_attempt(&self, host: &str, wait: Duration) -> String {
        format!(
            "trying again in {} (to try now, remove {} and reload)",
            humantime::format_duration(Duration::from_secs(wait.as_secs())),
            self.storage.progress_path(host).display()
        )
    }
}
