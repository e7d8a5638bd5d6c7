//! Finds the programs that a study names, and identifies their builds.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::fs::{Access, access};

/// Where distributions put servers, outside an ordinary user's `PATH`.
const ADMIN_DIRS: [&str; 2] = ["/usr/local/sbin", "/usr/sbin"];

/// A name with a slash is a path from `here`. Any other is looked for beside the lab, so that
/// one build's programs run together, and then on `PATH`.
pub fn find(name: &str, here: &Path) -> Option<PathBuf> {
    let runnable = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    if name.contains('/') {
        return Some(here.join(name)).filter(runnable);
    }
    let beside = env::current_exe().ok()?.parent()?.to_owned();
    let path = env::var_os("PATH").unwrap_or_default();
    let dirs = [beside].into_iter().chain(env::split_paths(&path));
    let dirs = dirs.chain(ADMIN_DIRS.map(PathBuf::from));
    let found = dirs.map(|dir| dir.join(name)).find(runnable)?;
    std::path::absolute(found).ok()
}

/// Changes when the program is rebuilt or replaced.
pub fn stamp(path: &Path) -> String {
    let metadata = path.metadata();
    metadata.map_or_else(|_| String::new(), |m| format!("{} {}", m.len(), m.mtime()))
}

/// The first line that a command prints, on either stream and whatever its exit status.
pub fn version(words: &[String], here: &Path) -> Option<String> {
    const TIMEOUT: Duration = Duration::from_secs(10);
    let (program, arguments) = words.split_first()?;
    let mut child = Command::new(find(program, here)?)
        .args(arguments)
        .current_dir(here)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .ok()?;
    let start = Instant::now();
    while child.try_wait().ok()?.is_none() {
        if start.elapsed() > TIMEOUT {
            let _ = child.kill().and_then(|()| child.wait());
            return None;
        }
        sleep(Duration::from_millis(2));
    }
    let output = child.wait_with_output().ok()?;
    let text = [output.stdout, output.stderr].concat();
    let text = String::from_utf8_lossy(&text).replace(|c: char| c != '\n' && c.is_control(), " ");
    Some(text.trim().lines().next()?.trim().to_owned())
}
