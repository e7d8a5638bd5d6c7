//! Starts a script on a helper, since loading a program may wait for a disk.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use highwater_http::{Refusal, Status};
use highwater_io::child::{Child, Launch};
use highwater_io::{Helpers, Watched, now};
use rustix::pipe::{PipeFlags, pipe_with};

use super::keeper::{Keeper, Run};
use super::output::Pipe;
use crate::backend::{Blame, Failure, Place, Pool};
use crate::handler::exchange::Exchange;
use crate::handler::gateway::{ErrorLog, Job, Output, Script, Variables};
use crate::message::spool::Spool;

const CANNOT_START: Refusal = Refusal::new(Status::BAD_GATEWAY, "the script could not be started");

static LAUNCHERS: LazyLock<Helpers> = LazyLock::new(|| Helpers::new("cgi", 4));

struct Started {
    child: Child,
    bell: OwnedFd,
    output: OwnedFd,
    errors: OwnedFd,
}

/// A script's process. Its launch is part of its output, so that it goes on if the client leaves.
pub enum Process {
    Starting(Pin<Box<dyn Future<Output = Result<Pipe, Failure>>>>),
    Running(Pipe),
}

impl Process {
    /// `slot` is one of the route's `max-processes`. It is given back when the script has ended.
    pub fn start(job: Job, slot: Place, pool: Rc<Pool>, run_timeout: Duration) -> Self {
        Self::Starting(Box::pin(start(job, slot, pool, run_timeout)))
    }
}

impl Output for Process {
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Failure>> {
        loop {
            match self {
                Self::Starting(launch) => *self = Self::Running(ready!(launch.as_mut().poll(cx))?),
                Self::Running(pipe) => return pipe.poll_data(cx),
            }
        }
    }

    fn allow_silence(&mut self) {
        if let Self::Running(pipe) = self {
            pipe.allow_silence();
        }
    }

    fn exchange(&self) -> Option<&Exchange> {
        None
    }
}

async fn start(
    job: Job,
    process: Place,
    pool: Rc<Pool>,
    run_timeout: Duration,
) -> Result<Pipe, Failure> {
    let mut log = ErrorLog::new(&job.script);
    let (script, variables, body) = (job.script, job.variables, job.body.received);
    let input = body.clone();
    let started = LAUNCHERS
        .run(move || launch(&script, &variables, &input))
        .await
        .map_err(|error| {
            log.remark(&match error.kind() {
                io::ErrorKind::NotFound => {
                    "it, or the interpreter on its first line, is missing".into()
                }
                _ => format!("cannot be started: {error}"),
            });
            Failure::unsent(CANNOT_START, Blame::Backend, error)
        })?;
    let run = Rc::new(Run::new(now() + run_timeout));
    let keeper = Keeper {
        child: started.child,
        bell: Watched::new(started.bell),
        errors: Some(Watched::new(started.errors)),
        log,
        run: Rc::clone(&run),
        _body: body,
    };
    highwater_io::spawn(async move {
        keeper.keep().await;
        drop(process);
    });
    Ok(Pipe::new(Watched::new(started.output), run, pool))
}

fn launch(script: &Script, variables: &Variables, body: &Spool) -> io::Result<Started> {
    let program = script.file.as_deref().expect("a CGI script is a file");
    let directory = &program[..=memchr::memrchr(b'/', program).expect("its path is absolute")];
    let variable = |(name, value): (&[u8], &[u8])| CString::new([name, b"=", value].concat());
    let environment: Vec<_> = variables.iter().map(variable).collect::<Result<_, _>>()?;
    let (input, (output, its_output), (errors, its_errors)) = (body.to_file()?, pipe()?, pipe()?);
    let launch = Launch {
        program: &CString::new(program)?,
        directory: &CString::new(directory)?,
        environment: &environment,
        streams: [input.as_fd(), its_output.as_fd(), its_errors.as_fd()],
    };
    let child = launch.start()?;
    Ok(Started {
        bell: child.bell()?,
        child,
        output,
        errors,
    })
}

/// Our end, which does not block, and the script's, which does. Not sockets, on which a script
/// could not open `/dev/stderr`.
fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = pipe_with(PipeFlags::CLOEXEC)?;
    rustix::io::ioctl_fionbio(&ours, true)?;
    Ok((ours, theirs))
}
