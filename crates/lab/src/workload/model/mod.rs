//! The workload models. Each is a set of files and a law for asking for them, and both follow
//! from its settings and the seed alone.

mod specweb;
mod surge;

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::units::parse_size;
pub use specweb::Specweb;
pub use surge::{SessionPosition, Surge};

/// With a head of up to 400 bytes, it fits a packet of 1,500.
const ONE_PACKET_BYTES: u64 = 1024;
pub(super) const ONE_PACKET_PATH: &str = "/one-packet.bin";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    /// Users who load pages and think between them
    Surge,
    /// A mix of static files like SPECweb99's
    Specweb99,
    /// One file whose reply fits a packet
    OnePacket,
}

/// The flags that `files` and the load must agree on, beside the seed.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[group(id = "model")]
pub struct Settings {
    /// Scale surge's files so that the mean reply has this size, or size one-packet's file
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Workload")]
    pub mean_size: Option<u64>,

    /// Have as many files as add up to this, in surge and specweb99
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Workload")]
    pub total_size: Option<u64>,

    /// Change a parameter of surge, such as think-alpha=1.4
    #[arg(
        long,
        value_name = "NAME=NUMBER",
        value_delimiter = ',',
        help_heading = "Workload"
    )]
    pub surge: Vec<String>,
}

pub enum Model {
    Surge(Arc<Surge>),
    Specweb(Specweb),
    OnePacket { size_bytes: u64 },
}

impl Settings {
    /// Refuses settings that would have no effect.
    pub fn check(&self, kind: Option<Kind>) -> Result<()> {
        let is = |wanted| kind == Some(wanted);
        ensure!(
            is(Kind::Surge) || self.surge.is_empty(),
            "--surge is for the workload surge"
        );
        ensure!(
            is(Kind::Surge) || is(Kind::OnePacket) || self.mean_size.is_none(),
            "--mean-size is for the workloads surge and one-packet"
        );
        ensure!(
            is(Kind::Surge) || is(Kind::Specweb99) || self.total_size.is_none(),
            "--total-size is for the workloads surge and specweb99"
        );
        Ok(())
    }
}

impl Model {
    pub fn new(kind: Kind, settings: &Settings, seed: u64) -> Result<Self> {
        settings.check(Some(kind))?;
        Ok(match kind {
            Kind::Surge => Self::Surge(Arc::new(Surge::new(settings, seed)?)),
            Kind::Specweb99 => Self::Specweb(Specweb::new(settings.total_size, seed)?),
            Kind::OnePacket => Self::OnePacket {
                size_bytes: settings.mean_size.unwrap_or(ONE_PACKET_BYTES),
            },
        })
    }

    /// Each file's path, from a slash on, and its size in bytes.
    pub fn files(&self) -> Vec<(String, u64)> {
        match self {
            Self::Surge(surge) => surge.files().collect(),
            Self::Specweb(specweb) => specweb.files().collect(),
            Self::OnePacket { size_bytes } => vec![(ONE_PACKET_PATH.into(), *size_bytes)],
        }
    }
}
