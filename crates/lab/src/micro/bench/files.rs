//! Mapped pages, a large directory, and cold reads.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, ensure};
use highwater_io::pages::Pages;
use procfs::FromRead;
use procfs::process::Io;
use rand::{Rng, SeedableRng};
use rustix::fs::{Advice, fadvise};

use super::Setting;
use crate::micro::budget::LargestN;
use crate::micro::recorder::{Recorder, median, median_time, timed};
use crate::micro::scratch::Scratch;
use crate::random::SeededRng;

const MIB: u64 = 1 << 20;
/// More than an empty file takes on a disk, or in the kernel's caches.
const BYTES_A_FILE: u64 = 2048;
const OPENS: u64 = 100;

pub fn mmap(setting: &Setting, largest_n: LargestN, recorder: &mut Recorder) {
    let (budget, page) = (&setting.budget, rustix::param::page_size() as u64);
    let largest_n = (largest_n.within(budget.mappings, "mappings"))
        .within(budget.file_bytes / page, "a file's size")
        .memory(budget, page);
    let set_up = || Pages::new(largest_n.n as usize).context("cannot make a file in memory");
    recorder.measure(["mmap", "touch"], largest_n, set_up, |pages, step| {
        let mut touches = Vec::new();
        let map = median_time(step.count(), |_| {
            let (seconds, ()) = timed(|| pages.map_next()).context("mmap failed")?;
            touches.push(timed(|| pages.touch_last().context("nothing is mapped"))?.0);
            Ok(seconds)
        })?;
        Ok([map, median(&touches)])
    });
}

pub fn directory(setting: &Setting, largest_n: LargestN, recorder: &mut Recorder) {
    let budget = &setting.budget;
    let largest_n = (largest_n.within(budget.inodes, "inodes"))
        .within(budget.disk_bytes / BYTES_A_FILE, "disk space")
        .memory(budget, BYTES_A_FILE);
    let mut random = SeededRng::seed_from_u64(1);
    let set_up = || Scratch::within(setting.directory);
    let names = ["create", "open", "list"];
    recorder.measure(names, largest_n, set_up, |scratch, step| {
        let path_of = |number: u64| scratch.path.join(format!("{number:08}.jpg"));
        let create = median_time(step.count(), |index| {
            let path = path_of(step.before + index);
            let created = timed(|| File::create_new(&path));
            Ok(created.context("cannot create a file")?.0)
        })?;
        let open = median_time(OPENS, |_| {
            let path = path_of(random.random_range(0..step.n));
            Ok(timed(|| File::open(&path)).context("cannot open a file")?.0)
        })?;
        let (list, _) = timed(|| fs::read_dir(&scratch.path).map(Iterator::count))?;
        Ok([create, open, list])
    });
}

pub fn read(setting: &Setting, largest_n: LargestN, recorder: &mut Recorder) {
    let budget = &setting.budget;
    let largest_n = (largest_n.within(budget.disk_bytes / (2 * MIB), "disk space"))
        .within(budget.file_bytes / MIB, "a file's size")
        .memory(budget, 2 * MIB);
    let mut files = None;
    let mut buffer = vec![1; MIB as usize];
    for (name, competing) in [("read/alone", false), ("read/competing", true)] {
        let set_up = || {
            let [file, other] = match &files {
                Some(files) => files,
                None => {
                    let write = || unnamed_file(setting.directory, largest_n.n);
                    &*files.insert([write()?, write()?])
                }
            };
            let background =
                competing.then(|| BackgroundReader::start(other.try_clone()?, largest_n.n));
            evict(file)?;
            Ok((
                file.try_clone()?,
                bytes_from_disk(),
                background.transpose()?,
            ))
        };
        recorder.measure(
            [name],
            largest_n,
            set_up,
            |(file, before, _background), step| {
                // The kernel reads ahead in bursts, so a median would miss the waits.
                let (seconds, ()) = timed(|| {
                    (step.before..step.n)
                        .try_for_each(|mib| file.read_exact_at(&mut buffer, mib * MIB))
                })?;
                ensure!(
                    before.is_none() || bytes_from_disk() > *before,
                    "files in {} are not read from a local disk (give a --dir on one)",
                    setting.directory.display()
                );
                Ok([seconds / step.count() as f64])
            },
        );
    }
}

/// Reads a cold file again and again, until it is dropped.
struct BackgroundReader {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl BackgroundReader {
    fn start(file: File, mibs: u64) -> io::Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let (running, is_running) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || {
            let mut buffer = vec![1; MIB as usize];
            let _ = running.send(());
            let turns = (0..mibs).cycle();
            for mib in turns.take_while(|_| !stopped.load(Ordering::Relaxed)) {
                if mib == 0 {
                    evict(&file)?;
                }
                file.read_exact_at(&mut buffer, mib * MIB)?;
            }
            Ok(())
        })?;
        let _ = is_running.recv();
        let thread = Some(thread);
        Ok(Self { stop, thread })
    }
}

impl Drop for BackgroundReader {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// A temporary file of random bytes, which no file system can compress.
fn unnamed_file(directory: &Path, mibs: u64) -> Result<File> {
    let write = || {
        let (mut file, mut bytes) = (tempfile::tempfile_in(directory)?, vec![0; MIB as usize]);
        File::open("/dev/urandom")?.read_exact(&mut bytes)?;
        (0..mibs).try_for_each(|_| file.write_all(&bytes))?;
        file.sync_all().map(|()| file)
    };
    write().with_context(|| format!("cannot write in {}", directory.display()))
}

fn evict(file: &File) -> io::Result<()> {
    Ok(fadvise(file, 0, None, Advice::DontNeed)?)
}

/// What this thread has made a disk read, if the kernel counts it.
fn bytes_from_disk() -> Option<u64> {
    Some(Io::from_file("/proc/thread-self/io").ok()?.read_bytes)
}
