//! Turns the dispatch flags into settings. A flag overrides a preset, and a preset the defaults.
//! A flag that would have no effect beside the others is refused.

mod flags;
mod preset;
mod print;

use std::num::NonZeroUsize;

use anyhow::{bail, ensure};
use highwater_io::DriverKind;

use crate::config::{AcceptLimit, Dispatch, Model};
use flags::{Capacity, Strategy};
use preset::Preset;
pub use print::describe;

/// A member of a pool is held by one client for as long as that stays, so a pool is larger than
/// the number of CPUs.
const POOL_SIZE: NonZeroUsize = NonZeroUsize::new(64).unwrap();

#[derive(clap::Args)]
pub struct DispatchArgs {
    #[command(flatten)]
    capacity: Capacity,
    #[command(flatten)]
    strategy: Strategy,
}

impl DispatchArgs {
    /// Whether the command is to [`describe`] its settings and serve nothing.
    pub fn prints_config(&self) -> bool {
        self.strategy.print_config
    }

    /// Whether the file cache is on when `--cache` is not given.
    pub fn caches_by_default(&self) -> bool {
        self.strategy.preset.is_none_or(Preset::caches)
    }

    pub fn into_config(self) -> anyhow::Result<Dispatch> {
        let dispatch = self.over(self.base());
        self.check_model(&dispatch)?;
        self.check_driver(&dispatch)?;
        ensure!(
            dispatch.admission.is_some() || self.capacity.target_delay.is_none(),
            "--target-delay has no meaning while admission control is off (add --admission auto)"
        );
        Ok(dispatch)
    }

    /// The preset or the defaults, fitted to the model.
    fn base(&self) -> Dispatch {
        let preset = self.strategy.preset;
        let base = preset.map_or_else(preset::defaults, Preset::settings);
        let model = self.strategy.model.unwrap_or(base.model);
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
        let Self { capacity, strategy } = self;
        let sqpoll = strategy.sqpoll.unwrap_or(base.sqpoll);
        let admits = capacity.admission.unwrap_or(base.admission.is_some());
        Dispatch {
            model: base.model,
            driver: match strategy.driver.unwrap_or(base.driver) {
                None if sqpoll => Some(DriverKind::Uring),
                // With so few descriptors in a loop, a set in the kernel would only cost.
                None if base.model != Model::Event => Some(DriverKind::Poll),
                driver => driver,
            },
            sqpoll,
            signal_batch: strategy.signal_batch.unwrap_or(base.signal_batch),
            workers: capacity.workers.unwrap_or(base.workers),
            accept_limit: strategy.accept_count.unwrap_or(base.accept_limit),
            accept_on_close: strategy.accept_on_close.unwrap_or(base.accept_on_close),
            eager_read: strategy.eager_read.unwrap_or(base.eager_read),
            eager_write: strategy.eager_write.unwrap_or(base.eager_write),
            full_read: strategy.full_read.unwrap_or(base.full_read),
            order: strategy.order.unwrap_or(base.order),
            max_connections: capacity.max_conns.or(base.max_connections),
            max_connections_per_client: capacity.max_conns_per_client,
            listen_queue: strategy.listenq.or(base.listen_queue),
            send: strategy.send.unwrap_or(base.send),
            cork: strategy.cork.unwrap_or(base.cork),
            nodelay: strategy.nodelay.unwrap_or(base.nodelay),
            send_buffer: strategy.send_buffer.or(base.send_buffer),
            admission: admits.then(|| capacity.target_delay.unwrap_or(preset::TARGET_DELAY)),
        }
    }

    fn check_model(&self, dispatch: &Dispatch) -> anyhow::Result<()> {
        let (Self { capacity, strategy }, model) = (self, dispatch.model);
        if model == Model::Event {
            return Ok(());
        }
        let is_pool = matches!(model, Model::ThreadPool | Model::Prefork);
        let event_only = "only the event model has it";
        let (flag, reason) = if dispatch.sqpoll {
            ("--sqpoll", "it runs on the readiness drivers")
        } else if dispatch.driver == Some(DriverKind::Uring) {
            ("--driver uring", "it runs on the readiness drivers")
        } else if dispatch.admission.is_some() {
            ("--admission auto", event_only)
        } else if capacity.target_delay.is_some() {
            ("--target-delay", event_only)
        } else if dispatch.accept_limit == AcceptLimit::Auto {
            ("--accept-count auto", event_only)
        } else if dispatch.accept_on_close {
            ("--accept-on-close", event_only)
        } else if strategy.order.is_some() {
            ("--order", "the kernel's scheduler orders its work")
        } else if capacity.max_conns_per_client.is_some() {
            ("--max-conns-per-client", event_only)
        } else if strategy.accept_count.is_some() && model != Model::ThreadPool {
            ("--accept-count", "it takes one connection at a time")
        } else if capacity.workers.is_some() && !is_pool {
            ("--workers", "it has no pool (--max-conns is its bound)")
        } else if strategy.listenq.is_some() && model == Model::Inetd {
            ("--listenq", "it does not listen")
        } else {
            return Ok(());
        };
        bail!("{flag} has no meaning with --model {model}: {reason}")
    }

    fn check_driver(&self, dispatch: &Dispatch) -> anyhow::Result<()> {
        let driver = print::word_for(dispatch.driver, flags::DRIVERS);
        ensure!(
            !dispatch.sqpoll || dispatch.driver == Some(DriverKind::Uring),
            "--sqpoll has no meaning with --driver {driver}: only uring has a submission queue"
        );
        ensure!(
            self.strategy.signal_batch.is_none()
                || dispatch.driver.is_some_and(DriverKind::uses_signals),
            "--signal-batch has no meaning with --driver {driver}: \
             only rtsig and hybrid take signals"
        );
        Ok(())
    }
}
