//! Outputs whose readers have stopped or gone.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::Path;
use std::process::Command;

use rustix::fs::{CWD, FileType, mknodat};
use rustix::process::{Pid, Signal, kill_process};

use crate::deployed::*;
use crate::harness::*;

fn make_fifo(path: &Path) {
    mknodat(CWD, path, FileType::Fifo, 0o600.into(), 0).unwrap();
}

fn open_fifo(path: &Path) -> File {
    let mut options = File::options();
    options.read(true).write(true);
    options.custom_flags(libc::O_NONBLOCK).open(path).unwrap()
}

#[test]
fn full_pipes_delay_no_reload_upgrade_or_exit() {
    // So many connections cause a warning before the server has any thread.
    let keys = "listen = 'unix:../log/web'\nstats = true\naccess-log = '-'\nmax-conns = 4000000000";
    let (site, command) = prepare(keys);
    make_fifo(&site.outside("pipe"));
    let mut pipe = open_fifo(&site.outside("pipe"));
    while pipe.write(&[0; 4096]).is_ok() {}
    let systemd = UnixDatagram::bind(site.outside("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let told = |prefix: &str| loop {
        let mut message = [0; 256];
        let len = systemd.recv(&mut message).expect(prefix);
        if let Some(rest) = str::from_utf8(&message[..len])
            .unwrap()
            .strip_prefix(prefix)
        {
            return rest.trim().to_owned();
        }
    };
    let serves = || Client::new(UnixStream::connect(site.outside("log/web")).unwrap()).is_usable();

    let mut shell = Command::new("sh");
    shell.args(["-c", "exec \"$@\" >pipe 2>&1", "-"]);
    shell.arg(command.get_program()).args(command.get_args());
    shell.current_dir(site.outside(""));
    shell.env("NOTIFY_SOCKET", site.outside("notify"));
    let mut server = Server::spawn(shell);
    told("READY=1");
    serves();
    server.signal(Signal::HUP);
    told("READY=1");
    server.signal(Signal::USR2);
    let successor = Pid::from_raw(told("MAINPID=").parse().unwrap()).unwrap();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        assert!(server.wait().success());
        serves();
    }));
    kill_process(successor, Signal::TERM).unwrap();
    outcome.unwrap();
    eventually("the successor has exited", || {
        fs::read(format!("/proc/{successor}/cmdline")).map_or(true, |it| it.is_empty())
    });
}

#[test]
fn a_log_fifo_may_gain_and_lose_its_reader() {
    let (site, command) = prepare(&format!("{ANY_PORT}\naccess-log = '../log/fifo'"));
    make_fifo(&site.outside("log/fifo"));
    let mut it = Deployed::of(site, command);
    for target in ["/first", "/second"] {
        it.server.signal(Signal::USR1);
        says(it.reload(), "reloaded");
        let (mut reader, mut lines) = (open_fifo(&it.path("log/fifo")), Vec::new());
        it.server.get(target).is(404);
        eventually("the reader gets the line", || {
            let _ = reader.read_to_end(&mut lines);
            String::from_utf8_lossy(&lines).contains(target)
        });
    }
    it.server.signal(Signal::USR1);
    it.server.stop();
}
