//! What a path under a root names, for a handler that does not read it.

use std::sync::Arc;

use highwater_http::{Refusal, Status};
use highwater_io::now;
use rustix::fs::FileType;

use super::Files;
use super::disk::{Miss, Root, Wait};
use crate::config;

const FORBIDDEN: Refusal =
    Refusal::new(Status::FORBIDDEN, "the server may not look for this script");
const FAILED: Refusal = Refusal::new(Status::INTERNAL_ERROR, "the script could not be looked for");
const EXHAUSTED: Refusal = Refusal::new(
    Status::SERVICE_UNAVAILABLE,
    "the server is out of descriptors or memory",
);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    File { is_executable: bool },
    Directory,
    Nothing,
}

impl Files {
    pub async fn probe(&self, root: &Arc<config::Root>, path: &[u8]) -> Result<Kind, Refusal> {
        let mut found = Root::by_name(root, now()).stat(path, Wait::Never);
        if matches!(found, Err(Miss::WouldBlock)) {
            let (root, path) = (Arc::clone(root), path.to_vec());
            let look = move || Root::by_name(&root, now()).stat(&path, Wait::Allowed);
            found = self.shared.disk.run(look).await;
        }
        match found.map(|stat| (FileType::from_raw_mode(stat.st_mode), stat.st_mode)) {
            Ok((FileType::RegularFile, mode)) => Ok(Kind::File {
                is_executable: mode & 0o111 != 0,
            }),
            Ok((FileType::Directory, _)) | Err(Miss::Directory) => Ok(Kind::Directory),
            Ok(_) | Err(Miss::Absent) => Ok(Kind::Nothing),
            Err(Miss::Forbidden) => Err(FORBIDDEN),
            Err(Miss::Exhausted | Miss::WouldBlock) => Err(EXHAUSTED),
            Err(Miss::Failed(_)) => Err(FAILED),
        }
    }
}
