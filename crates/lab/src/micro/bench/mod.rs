//! The benchmarks. Each function makes one repeat, and leaves nothing behind.

mod events;
mod files;
pub mod http;
mod processes;
mod sockets;

use std::path::Path;

use super::budget::{Budget, LargestN};
use super::recorder::Recorder;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Benchmark {
    /// A request beside N open connections to --url
    Http,
    /// fork of a static and a dynamic program, each process's memory, and ending them all
    Fork,
    /// fork, vfork and posix_spawn, each with exec
    Exec,
    /// pthread_create, each thread's memory, and ending them all
    Thread,
    /// socket, bind and connect, on IPv4 and IPv6
    Socket,
    /// Mapping one more page, and touching it
    Mmap,
    /// One event among N idle descriptors, on every driver
    Event,
    /// Creating, opening and listing in a directory of N files
    Directory,
    /// The Nth MiB of a cold file, alone and beside another reader
    Read,
}

#[derive(Clone, Copy)]
pub enum RunLength {
    Smoke,
    Quick,
    Full,
}

pub struct Setting<'a> {
    pub length: RunLength,
    pub up_to: Option<u32>,
    pub budget: Budget,
    pub directory: &'a Path,
    pub site: Option<http::Site>,
}

impl RunLength {
    pub fn repeats(self) -> u32 {
        [1, 5, 7][self as usize]
    }

    /// How often a step times an operation that does not raise N.
    fn samples(self) -> u64 {
        [3, 5, 15][self as usize]
    }
}

impl Benchmark {
    pub fn run(self, setting: &Setting, recorder: &mut Recorder) {
        let sizes = self.sizes();
        let largest_n = LargestN::to(
            setting
                .up_to
                .unwrap_or(sizes[setting.length as usize])
                .into(),
        );
        let run = match self {
            Self::Http => http::requests,
            Self::Fork => processes::fork,
            Self::Exec => processes::exec,
            Self::Thread => processes::thread,
            Self::Socket => sockets::all,
            Self::Mmap => files::mmap,
            Self::Event => events::all,
            Self::Directory => files::directory,
            Self::Read => files::read,
        };
        run(setting, largest_n, recorder);
    }

    /// The largest N for each [`RunLength`].
    fn sizes(self) -> [u32; 3] {
        match self {
            Self::Http => [64, 2000, 8000],
            Self::Fork => [64, 1000, 4000],
            Self::Exec => [32, 240, 1000],
            Self::Thread => [64, 2000, 4000],
            Self::Socket => [256, 3200, 4800],
            Self::Mmap => [1024, 16_000, 32_000],
            Self::Event => [256, 4000, 8000],
            Self::Directory => [512, 50_000, 100_000],
            Self::Read => [8, 96, 512],
        }
    }
}
