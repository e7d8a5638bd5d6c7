//! What the file server tells the error log.

use highwater_http::coding::Coding;

use super::disk::Miss;
use crate::config::Root;
use crate::config::protection::Withheld;
use crate::telemetry::error_log::Throttle;

/// Each kind of line has its own throttle, so a scan for keys cannot hide a refused link.
#[derive(Default)]
pub struct FileLog {
    pub failures: Throttle,
    own_files: Throttle,
    guarded: Throttle,
    links: Throttle,
    mismatches: Throttle,
}

impl FileLog {
    /// Turns the miss of a file that exists and is refused into [`Miss::Absent`], and logs why.
    pub fn absent(&self, miss: Miss, root: &Root, path: &[u8]) -> Miss {
        let post = |throttle: &Throttle, reason: &str| {
            let (root, path) = (root.path.display(), path.escape_ascii());
            throttle.post(format_args!("not serving {root}{path}: {reason}"));
        };
        match miss {
            // Not logged: the file server passes over every script before it is run.
            Miss::Withheld(Withheld::ScriptSource) => {}
            Miss::Withheld(Withheld::OwnFile) => {
                post(&self.own_files, "it is one of the server's own files");
            }
            Miss::Withheld(Withheld::Guarded) => post(
                &self.guarded,
                "another route guards it (to serve it here, give this path the same guards)",
            ),
            Miss::LeavesRoot => post(
                &self.links,
                "a symbolic link is absolute or leads out of the directory \
                 (`follow-symlinks` allows that)",
            ),
            Miss::NoProc => {
                post(&self.links, "following a symbolic link needs /proc");
                return miss;
            }
            other => return other,
        }
        Miss::Absent
    }

    pub fn mismatch(&self, root: &Root, path: &[u8], coding: Coding) {
        let (root, path, ending) = (root.path.display(), path.escape_ascii(), coding.extension());
        self.mismatches.post(format_args!(
            "ignoring {root}{path}{ending}: it does not decompress to the file beside it"
        ));
    }
}
