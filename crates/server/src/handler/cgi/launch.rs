//! Starts a script on a helper, since loading a program may wait for a disk.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use highwater_http::{Refusal, Status};
use highwater_io::child::{Child, Launch};
use highwater_io::{Helpers, Watched, now};
use rustix::pipe::{PipeFlags, pipe_with};

use super::keeper::{Keeper, Run};
use super::output::Pipe;
use crate::backend::{Blame, Failure, Place, Pool};
use crate::handler::gateway::{ErrorLog, Job};

const CANNOT_START: Refusal = Refusal::new(Status::BAD_GATEWAY, "the script could not be started");

static LAUNCHERS: LazyLock<Helpers> = LazyLock::new(|| Helpers::new("cgi", 4));

struct Started {
    child: Child,
    bell: OwnedFd,
    output: OwnedFd,
    errors: OwnedFd,
}

/// `process` is given back when the script has ended.
pub async fn start(
    job: Job,
    process: Place,
    pool: Rc<Pool>,
    run_timeout: Duration,
) -> Result<Pipe, Failure> {
    let mut log = ErrorLog::new(&job.script);
    let body = job.body.clone();
    let started = LAUNCHERS.run(move || launch(&job)).await.map_err(|error| {
        log.remark(&match error.kind() {
            io::ErrorKind::NotFound => {
                "it, or the interpreter on its first line, is missing".into()
            }
            _ => format!("cannot be started: {error}"),
        });
        Failure::new(CANNOT_START, Blame::Backend).because(Some(error))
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

fn launch(job: &Job) -> io::Result<Started> {
    let program = job.script.file.as_deref().expect("a CGI script is a file");
    let directory = &program[..=memchr::memrchr(b'/', program).expect("its path is absolute")];
    let variable = |(name, value): (&[u8], &[u8])| CString::new([name, b"=", value].concat());
    let environment: Vec<_> = job
        .variables
        .iter()
        .map(variable)
        .collect::<Result<_, _>>()?;
    let (input, (output, its_output), (errors, its_errors)) = (job.body.open()?, pipe()?, pipe()?);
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
