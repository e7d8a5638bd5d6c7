//! What a path under a root names, for a handler that runs the file and does not read it.

use std::sync::Arc;

use highwater_http::{Refusal, Status};
use highwater_io::now;
use rustix::fs::FileType;

use super::Files;
use super::disk::{Miss, RootDir, Wait, file_type};
use crate::config;
use crate::config::protection::{FileId, Location, Requester};
use crate::routing::Matched;

const FORBIDDEN: Refusal =
    Refusal::new(Status::FORBIDDEN, "the server may not look for this script");
const FAILED: Refusal = Refusal::new(Status::INTERNAL_ERROR, "the script could not be looked for");
const EXHAUSTED: Refusal = Refusal::new(
    Status::SERVICE_UNAVAILABLE,
    "the server is out of descriptors or memory",
);

pub enum Probed {
    File {
        is_executable: bool,
        /// Where the root led, if its path holds a symlink.
        real_root: Option<Vec<u8>>,
    },
    Directory,
    /// A file that a stricter route guards counts as this too.
    Nothing,
}

impl Files {
    pub async fn probe(
        &self,
        matched: &Matched<'_>,
        root: &Arc<config::Root>,
        path: &[u8],
    ) -> Result<Probed, Refusal> {
        let watch = self.watch(matched.site);
        watch.settle(&self.shared.disk).await;
        let mut found = look(root, path, Wait::Never);
        if matches!(found, Err(Miss::WouldBlock)) {
            let (root, path) = (Arc::clone(root), path.to_vec());
            found = (self
                .shared
                .disk
                .run(move || look(&root, &path, Wait::Allowed)))
            .await;
        }
        let requester = Requester {
            runs_file: true,
            ..Requester::new(matched.site, matched.route, root)
        };
        let found = found.and_then(|(kind, location)| match kind {
            Probed::File { .. } => watch.check(requester, path, &location).and(Ok(kind)),
            _ => Ok(kind),
        });
        found.or_else(|miss| match self.log.absent(miss, root, path) {
            Miss::Forbidden => Err(FORBIDDEN),
            Miss::Exhausted | Miss::WouldBlock => Err(EXHAUSTED),
            Miss::Failed(_) | Miss::NoProc => Err(FAILED),
            _ => Ok(Probed::Nothing),
        })
    }
}

fn look(root: &config::Root, path: &[u8], wait: Wait) -> Result<(Probed, Location), Miss> {
    let opened = RootDir::by_name(root, now()).find(path, wait)?;
    let status = opened.status()?;
    let kind = match file_type(&status) {
        FileType::RegularFile => Probed::File {
            is_executable: status.stx_mode & 0o111 != 0,
            real_root: opened.real_root()?,
        },
        FileType::Directory => Probed::Directory,
        _ => Probed::Nothing,
    };
    Ok((kind, opened.location(FileId::of(&status))?))
}
