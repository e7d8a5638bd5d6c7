//! Starts a script on the blocking pool, since loading a program may wait for a disk.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use highwater_http::{Refusal, Status};
use highwater_io::child::{Child, Launch};
use highwater_io::{BlockingPool, Watched, now};
use rustix::pipe::{PipeFlags, pipe_with};

use super::output::OutputPipe;
use super::reaper::{Reaper, RunState};
use crate::backend::{Failure, FailureKind, Permit, Pool};
use crate::handler::exchange::BackendExchange;
use crate::handler::gateway::{ErrorLog, Script, ScriptOutput, ScriptRequest, Variables};
use crate::message::spool::Spool;

const CANNOT_START: Refusal = Refusal::new(Status::BAD_GATEWAY, "the script could not be started");

/// The threads that start scripts, for all workers.
#[derive(Clone)]
pub struct Launcher(Arc<BlockingPool>);

impl Default for Launcher {
    fn default() -> Self {
        Self(Arc::new(BlockingPool::new("cgi", 4)))
    }
}

struct Started {
    child: Child,
    pidfd: OwnedFd,
    output: OwnedFd,
    errors: OwnedFd,
}

/// A script's process. Its launch is part of its output, so that it goes on if the client leaves.
pub enum Process {
    Starting(Pin<Box<dyn Future<Output = Result<OutputPipe, Failure>>>>),
    Running(OutputPipe),
}

impl Launcher {
    /// `slot` is one of the route's `max-processes`. It is given back when the script has ended.
    pub fn start(
        &self,
        request: ScriptRequest,
        slot: Permit,
        pool: Rc<Pool>,
        run_timeout: Duration,
    ) -> Process {
        Process::Starting(Box::pin(start(
            Arc::clone(&self.0),
            request,
            slot,
            pool,
            run_timeout,
        )))
    }
}

impl ScriptOutput for Process {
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

    fn exchange(&self) -> Option<&BackendExchange> {
        None
    }
}

async fn start(
    blocking_pool: Arc<BlockingPool>,
    request: ScriptRequest,
    slot: Permit,
    pool: Rc<Pool>,
    run_timeout: Duration,
) -> Result<OutputPipe, Failure> {
    let mut log = ErrorLog::new(&request.script);
    let (script, variables, body) = (request.script, request.variables, request.body.received);
    let input = body.clone();
    let started = blocking_pool
        .run(move || launch(&script, &variables, &input))
        .await
        .map_err(|error| {
            log.note(&match error.kind() {
                io::ErrorKind::NotFound => {
                    "it, or the interpreter on its first line, is missing".into()
                }
                _ => format!("cannot be started: {error}"),
            });
            Failure::unsent(CANNOT_START, FailureKind::Backend, error)
        })?;
    let run = Rc::new(RunState::new(now() + run_timeout));
    let reaper = Reaper {
        child: started.child,
        pidfd: Watched::new(started.pidfd),
        errors: Some(Watched::new(started.errors)),
        log,
        run: Rc::clone(&run),
        _body: body,
    };
    highwater_io::spawn(async move {
        reaper.supervise().await;
        drop(slot);
    });
    Ok(OutputPipe::new(Watched::new(started.output), run, pool))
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
        pidfd: child.pidfd()?,
        child,
        output,
        errors,
    })
}

/// Returns the server's end, which is non-blocking, and the script's end. A socket pair would not
/// do, since a script could not open it as `/dev/stderr`.
fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = pipe_with(PipeFlags::CLOEXEC)?;
    rustix::io::ioctl_fionbio(&ours, true)?;
    Ok((ours, theirs))
}
