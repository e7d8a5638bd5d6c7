//! The dispatch settings. A setting overrides a preset, and a preset the defaults. A setting that
//! would have no effect beside the others is refused.

use std::num::NonZeroUsize;

use highwater_io::DriverKind;

use super::Settings;
use super::error::{Result, refuse, require};
use super::parsers::DRIVERS;
use super::preset::{self, Preset};
use crate::config::{AcceptLimit, Dispatch, Model};

/// A client occupies a pool's worker for its whole connection, so a pool needs more workers than
/// there are CPUs.
const POOL_SIZE: NonZeroUsize = NonZeroUsize::new(64).unwrap();

impl Settings {
    pub(super) fn dispatch(&self) -> Result<Dispatch> {
        let dispatch = self.over(self.base());
        self.check_model(&dispatch)?;
        self.check_driver(&dispatch)?;
        require!(
            dispatch.admission.is_some() || self.target_delay.is_none(),
            "target-delay",
            "`target-delay` has no meaning while admission control is off (add `admission` auto)"
        );
        Ok(dispatch)
    }

    /// The preset or the defaults, fitted to the model.
    fn base(&self) -> Dispatch {
        let preset = self.preset;
        let base = preset.map_or_else(preset::defaults, Preset::settings);
        let model = self.model.unwrap_or(base.model);
        if model == Model::Event {
            return Dispatch { model, ..base };
        }
        Dispatch {
            model,
            workers: match model {
                Model::ThreadPool | Model::Prefork => POOL_SIZE,
                _ => NonZeroUsize::MIN,
            },
            accept_limit: match base.accept_limit {
                limit if limit != AcceptLimit::Auto && model == Model::ThreadPool => limit,
                _ => AcceptLimit::AtMost(NonZeroUsize::MIN),
            },
            admission: None,
            ..base
        }
    }

    fn over(&self, base: Dispatch) -> Dispatch {
        let sqpoll = self.sqpoll.unwrap_or(base.sqpoll);
        let admits = self.admission.unwrap_or(base.admission.is_some());
        Dispatch {
            model: base.model,
            driver: match self.driver.unwrap_or(base.driver) {
                None if sqpoll => Some(DriverKind::Uring),
                // With one or two descriptors in a loop, an epoll set only adds system calls.
                None if base.model != Model::Event => Some(DriverKind::Poll),
                driver => driver,
            },
            sqpoll,
            signal_batch: self.signal_batch.unwrap_or(base.signal_batch),
            workers: self.workers.unwrap_or(base.workers),
            accept_limit: self.accept_count.unwrap_or(base.accept_limit),
            accept_on_close: self.accept_on_close.unwrap_or(base.accept_on_close),
            eager_read: self.eager_read.unwrap_or(base.eager_read),
            eager_write: self.eager_write.unwrap_or(base.eager_write),
            full_read: self.full_read.unwrap_or(base.full_read),
            order: self.order.unwrap_or(base.order),
            max_connections: self.max_conns.or(base.max_connections),
            max_connections_per_client: self.max_conns_per_client,
            listen_queue: self
                .listenq
                .map(|length| length as u32)
                .or(base.listen_queue),
            send: self.send.unwrap_or(base.send),
            cork: self.cork.unwrap_or(base.cork),
            nodelay: self.nodelay.unwrap_or(base.nodelay),
            send_buffer: self.send_buffer.or(base.send_buffer),
            admission: admits.then(|| self.target_delay.unwrap_or(preset::TARGET_DELAY)),
        }
    }

    fn check_model(&self, dispatch: &Dispatch) -> Result<()> {
        let model = dispatch.model;
        if model == Model::Event {
            return Ok(());
        }
        let event_only = "only the event model has it";
        let (key, value, reason) = if dispatch.sqpoll {
            ("sqpoll", "", "it runs on the readiness drivers")
        } else if dispatch.driver == Some(DriverKind::Uring) {
            ("driver", " uring", "it runs on the readiness drivers")
        } else if dispatch.admission.is_some() {
            ("admission", " auto", event_only)
        } else if self.target_delay.is_some() {
            ("target-delay", "", event_only)
        } else if dispatch.accept_limit == AcceptLimit::Auto {
            ("accept-count", " auto", event_only)
        } else if dispatch.accept_on_close {
            ("accept-on-close", "", event_only)
        } else if self.order.is_some() {
            ("order", "", "the kernel's scheduler orders its work")
        } else if self.max_conns_per_client.is_some() {
            ("max-conns-per-client", "", event_only)
        } else if self.accept_count.is_some() && model != Model::ThreadPool {
            ("accept-count", "", "it takes one connection at a time")
        } else if self.workers.is_some() && !model.has_pool() {
            ("workers", "", "it has no pool (`max-conns` is its bound)")
        } else if self.listenq.is_some() && model == Model::Inetd {
            ("listenq", "", "it does not listen")
        } else {
            return Ok(());
        };
        refuse!(
            key,
            "`{key}`{value} has no meaning with `model` {model}: {reason}"
        )
    }

    fn check_driver(&self, dispatch: &Dispatch) -> Result<()> {
        let driver = DRIVERS.word_for(dispatch.driver);
        require!(
            !dispatch.sqpoll || dispatch.driver == Some(DriverKind::Uring),
            "sqpoll",
            "`sqpoll` has no meaning with `driver` {driver}: only uring has a submission queue"
        );
        require!(
            self.signal_batch.is_none() || dispatch.driver.is_some_and(DriverKind::uses_signals),
            "signal-batch",
            "`signal-batch` has no meaning with `driver` {driver}: \
             only rtsig and hybrid take signals"
        );
        Ok(())
    }
}
