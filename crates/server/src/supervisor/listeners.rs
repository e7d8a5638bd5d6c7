//! The listeners of a whole configuration: inherited where that is possible, and otherwise bound.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use anyhow::{bail, ensure};
use highwater_io::DriverKind;
use socket2::{SockRef, Socket};

use super::bind;
use super::inherited::{self, Inherited, Label};
use crate::config::{Address, Config, Dispatch, Listen, ListenerOptions};
use crate::worker::{Listening, SynFilter};

/// An address in use. Dropping it removes a Unix socket's file, unless somebody still listens.
pub struct Bound {
    address: Address,
    options: ListenerOptions,
    label: Label,
    /// Weak, so that the address is free again when every worker has dropped its socket.
    sockets: Vec<Weak<OwnedFd>>,
}

/// The addresses, and for each of `sets` workers its sockets on all of them.
pub fn open(
    config: &Config,
    sets: usize,
    mut inherited: Vec<Inherited>,
) -> anyhow::Result<(Vec<Bound>, Vec<Vec<Listening>>)> {
    let mut listeners = Listeners {
        config,
        bound: Vec::new(),
        sets: vec![Vec::new(); sets],
    };
    let is_activated = inherited.iter().any(|one| one.label.is_systemds);
    if is_activated && config.process.listens_by_default {
        for one in inherited {
            listeners.adopt(one, &config.listen[0])?;
        }
        return Ok((listeners.bound, listeners.sets));
    }
    let of_both_families = inherited.iter().filter(|one| one.takes_both_families());
    let covered: Vec<&Listen> = of_both_families
        .flat_map(|one| config.listen.iter().filter(|it| one.is_like(&it.address)))
        .collect();
    for listen in &config.listen {
        let address = &listen.address;
        let is_spare = |one: &Inherited| {
            one.is_like(address) && !config.listen.iter().any(|it| one.is_for(&it.address))
        };
        let exact = inherited::take(&mut inherited, |one| one.is_for(address));
        let alike = inherited::take(&mut inherited, is_spare);
        if exact.is_none() && alike.is_none() && !covered.contains(&listen) {
            listeners.bind(listen)?;
        }
        for one in exact.into_iter().chain(alike) {
            listeners.adopt(one, listen)?;
        }
    }
    // An unused socket of systemd's would leave its clients waiting for ever. An unused socket of a
    // predecessor's is simply closed.
    if let Some(unwanted) = inherited.iter().find(|one| one.label.is_systemds) {
        bail!(
            "systemd listens on {} for this server, which is not configured to listen there",
            unwanted.address
        );
    }
    Ok((listeners.bound, listeners.sets))
}

struct Listeners<'a> {
    config: &'a Config,
    bound: Vec<Bound>,
    sets: Vec<Vec<Listening>>,
}

impl Listeners<'_> {
    fn bind(&mut self, listen: &Listen) -> anyhow::Result<()> {
        if let Some((address, sockets)) = bind::bind_new(listen, self.config, self.sets.len())? {
            self.distribute(address, Label::default(), sockets, listen);
        }
        Ok(())
    }

    fn adopt(&mut self, mut one: Inherited, listen: &Listen) -> anyhow::Result<()> {
        let (dispatch, workers) = (&self.config.dispatch, self.sets.len());
        if let Address::Tcp(address) = one.address {
            // Sockets of our own beside systemd's would lose their queues at a restart.
            if !one.label.is_systemds {
                bind::add_reuseport_sockets(&mut one.sockets, address, workers, dispatch);
            }
            ensure!(
                one.sockets.len() >= workers
                    || !dispatch.driver.is_some_and(DriverKind::uses_signals),
                "workers cannot share the socket on {address} under a driver that uses signals \
                 (choose another driver, or one worker)"
            );
        }
        self.distribute(one.address, one.label, one.sockets, listen);
        self.bound[self.bound.len() - 1].reset(dispatch);
        Ok(())
    }

    /// Every worker gets a socket and every socket a worker, since closing one resets its queue.
    fn distribute(
        &mut self,
        address: Address,
        label: Label,
        sockets: Vec<Socket>,
        listen: &Listen,
    ) {
        let sockets = Vec::from_iter(sockets.into_iter().map(|one| Arc::new(one.into())));
        let workers = self.sets.len();
        let is_tcp = matches!(address, Address::Tcp(_));
        let filters = match is_tcp && !label.is_systemds && sockets.len() >= workers {
            true => SynFilter::for_each(&sockets, &self.config.dispatch),
            false => Vec::new(),
        };
        for index in 0..workers.max(sockets.len()) {
            self.sets[index % workers].push(Listening {
                socket: Arc::clone(&sockets[index % sockets.len()]),
                is_tcp,
                syn_filter: filters.get(index).cloned(),
                options: listen.options,
            });
        }
        self.bound.push(Bound {
            address,
            options: listen.options,
            label: Label {
                asked: listen.address.to_string(),
                ..label
            },
            sockets: sockets.iter().map(Arc::downgrade).collect(),
        });
    }
}

impl Bound {
    pub fn url(&self) -> String {
        match &self.address {
            Address::Tcp(address) if self.options.tls => format!("https://{address}/"),
            Address::Tcp(address) => format!("http://{address}/"),
            unix @ Address::Unix(_) => unix.to_string(),
        }
    }

    pub fn label(&self) -> Label {
        self.label.clone()
    }

    /// The sockets that a worker still holds.
    pub fn sockets(&self) -> Vec<Arc<OwnedFd>> {
        self.sockets.iter().filter_map(Weak::upgrade).collect()
    }

    /// Undoes what another process has set on these sockets, such as a shortened backlog.
    pub fn reset(&self, dispatch: &Dispatch) {
        for socket in self.sockets() {
            bind::reset(&SockRef::from(&*socket), &self.address, dispatch);
        }
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        // Leave systemd's socket file alone: a probing connect would start the service again.
        if let (Address::Unix(path), false) = (&self.address, self.label.is_systemds) {
            bind::remove_if_stale(path);
        }
    }
}
