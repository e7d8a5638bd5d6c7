//! Starting processes and threads, what each holds, and ending them.

use super::Setting;
use crate::micro::budget::{Budget, LargestN};
use crate::micro::recorder::{Recorder, median};
use crate::micro::subject::{Linking, Spawner};

/// An upper bound on one process's or thread's memory, the kernel's part included.
const BYTES_EACH: u64 = 256 << 10;
/// Timing the end of N processes needs a fresh set for each N, so it uses only N, N/2, ... N/32.
const HALVINGS: u32 = 5;

pub fn fork(setting: &Setting, largest_n: LargestN, recorder: &mut Recorder) {
    let largest_n = allowed(largest_n, &setting.budget);
    for linking in [Linking::Static, Linking::Dynamic, Linking::BindNow] {
        let name = linking.name();
        let start = || Spawner::start(linking, "fork");
        start_and_end(&format!("fork/{name}"), name, start, largest_n, recorder);
    }
}

pub fn thread(setting: &Setting, largest_n: LargestN, recorder: &mut Recorder) {
    let budget = &setting.budget;
    let largest_n = allowed(largest_n, budget).within(budget.mappings / 2, "mappings");
    // In an image without a C library, only the static program runs.
    let start = || {
        Spawner::start(Linking::Dynamic, "thread")
            .or_else(|_| Spawner::start(Linking::Static, "thread"))
    };
    start_and_end("thread", "thread", start, largest_n, recorder);
}

pub fn exec(setting: &Setting, largest_n: LargestN, recorder: &mut Recorder) {
    for linking in [Linking::Static, Linking::Dynamic] {
        for how in ["fork-exec", "vfork-exec", "spawn"] {
            let call = how.trim_end_matches("-exec");
            recorder.measure(
                [&format!("exec/{call}-{}", linking.name())],
                allowed(largest_n, &setting.budget),
                || Spawner::start(linking, how),
                |subject, step| Ok([median(&subject.add(step.count())?)]),
            );
        }
    }
}

fn allowed(largest_n: LargestN, budget: &Budget) -> LargestN {
    largest_n
        .within(budget.tasks, "processes")
        .memory(budget, BYTES_EACH)
}

fn start_and_end(
    name: &str,
    variant: &str,
    start: impl Fn() -> anyhow::Result<Spawner>,
    largest_n: LargestN,
    recorder: &mut Recorder,
) {
    let names = [name, &format!("memory/{variant}")];
    let spawner = recorder.measure(names, largest_n, &start, |subject, step| {
        Ok([median(&subject.add(step.count())?), subject.bytes_each()?])
    });
    let mut all_ended = spawner.map(Spawner::end);
    recorder.measure_at(
        (0..=HALVINGS).rev().map(|halvings| largest_n.n >> halvings),
        [&format!("end/{variant}")],
        largest_n,
        || Ok(()),
        |(), step| {
            if let Some(seconds) = all_ended.take_if(|_| step.n == largest_n.n) {
                return Ok([seconds?]);
            }
            let mut subject = start()?;
            subject.add(step.n)?;
            Ok([subject.end()?])
        },
    );
}
