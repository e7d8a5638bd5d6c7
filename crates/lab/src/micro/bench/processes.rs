//! Starting processes and threads, what each holds, and ending them.

use super::Setting;
use crate::micro::room::{Reach, Room};
use crate::micro::subject::{Linking, Subject};
use crate::micro::tally::{Tally, median};

/// More than any of them takes, with the kernel's part. A thread's stack is this large.
const BYTES_EACH: u64 = 256 << 10;
/// Ending N needs a crowd of its own for each N, so N is halved this many times.
const HALVINGS: u32 = 5;

pub fn fork(setting: &Setting, reach: Reach, tally: &mut Tally) {
    let reach = allowed(reach, &setting.room);
    for linking in [Linking::Static, Linking::Dynamic, Linking::BindNow] {
        let name = linking.name();
        let start = || Subject::start(linking, "fork");
        life(&format!("fork/{name}"), name, start, reach, tally);
    }
}

pub fn thread(setting: &Setting, reach: Reach, tally: &mut Tally) {
    let room = &setting.room;
    let reach = allowed(reach, room).within(room.mappings / 2, "mappings");
    // In an image without a C library, only the static program runs.
    let start = || {
        Subject::start(Linking::Dynamic, "thread")
            .or_else(|_| Subject::start(Linking::Static, "thread"))
    };
    life("thread", "thread", start, reach, tally);
}

pub fn exec(setting: &Setting, reach: Reach, tally: &mut Tally) {
    for linking in [Linking::Static, Linking::Dynamic] {
        for how in ["fork-exec", "vfork-exec", "spawn"] {
            let call = how.trim_end_matches("-exec");
            tally.climb(
                [&format!("exec/{call}-{}", linking.name())],
                allowed(reach, &setting.room),
                || Subject::start(linking, how),
                |subject, step| Ok([median(&subject.add(step.count())?)]),
            );
        }
    }
}

fn allowed(reach: Reach, room: &Room) -> Reach {
    reach
        .within(room.tasks, "processes")
        .memory(room, BYTES_EACH)
}

fn life(
    name: &str,
    variant: &str,
    start: impl Fn() -> anyhow::Result<Subject>,
    reach: Reach,
    tally: &mut Tally,
) {
    let names = [name, &format!("memory/{variant}")];
    let crowd = tally.climb(names, reach, &start, |subject, step| {
        Ok([median(&subject.add(step.count())?), subject.bytes_each()?])
    });
    let mut all_ended = crowd.map(Subject::end);
    tally.climb_by(
        (0..=HALVINGS).rev().map(|halvings| reach.n >> halvings),
        [&format!("end/{variant}")],
        reach,
        || Ok(()),
        |(), step| {
            if let Some(seconds) = all_ended.take_if(|_| step.n == reach.n) {
                return Ok([seconds?]);
            }
            let mut subject = start()?;
            subject.add(step.n)?;
            Ok([subject.end()?])
        },
    );
}
