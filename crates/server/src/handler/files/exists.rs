//! Whether a route has a file or a script for a path, which a rewrite with `unless-file` asks.

use std::sync::Arc;

use highwater_http::{RequestHead, path};

use super::cache::Key;
use super::{Files, Lookup, Probed};
use crate::config::Root;
use crate::routing::Matched;

impl Files {
    /// True if the path names a file that can be had without waiting. Otherwise ask [`Self::has`].
    pub fn has_at_once(&self, request: &RequestHead<'_>, matched: &Matched<'_>) -> bool {
        let rest = matched.rest();
        Lookup::of(request, matched).is_some_and(|lookup| {
            let space = &mut *self.key.borrow_mut();
            let key = Key::write(&lookup.directory.root, &[rest], space);
            is_servable(rest) && self.find_at_once(key, &lookup).is_ok()
        })
    }

    /// A directory counts if it has an index or a listing. A fallback does not count.
    pub async fn has(&self, matched: &Matched<'_>) -> bool {
        let (handler, rest) = (&matched.route.handler, matched.rest());
        if let Some(scripts) = handler.scripts() {
            for name in scripts.candidates(rest) {
                match self.kind_of(matched, &scripts.root, name).await {
                    Probed::File { .. } => return true,
                    Probed::Directory => {}
                    Probed::Nothing => break,
                }
            }
            if self.has_index_script(matched).await {
                return true;
            }
        }
        let Some(files) = &handler.files else {
            return false;
        };
        match self.kind_of(matched, &files.root, rest).await {
            Probed::File { .. } => return true,
            Probed::Directory if files.browse => return true,
            Probed::Directory if self.has_index(matched, &files.root, &files.index).await => {
                return true;
            }
            _ => {}
        }
        let names = files.suffixes.iter().map(|suffix| [rest, suffix].concat());
        self.has_any(matched, &files.root, names).await
    }

    pub(super) async fn has_index_script(&self, matched: &Matched<'_>) -> bool {
        match matched.route.handler.scripts() {
            Some(scripts) => self.has_index(matched, &scripts.root, &scripts.index).await,
            None => false,
        }
    }

    async fn has_index(
        &self,
        matched: &Matched<'_>,
        root: &Arc<Root>,
        names: &[Box<[u8]>],
    ) -> bool {
        let rest = matched.rest();
        let directory = rest.strip_suffix(b"/").unwrap_or(rest);
        let names = names.iter().map(|name| [directory, b"/", name].concat());
        self.has_any(matched, root, names).await
    }

    async fn has_any(
        &self,
        matched: &Matched<'_>,
        root: &Arc<Root>,
        names: impl Iterator<Item = Vec<u8>>,
    ) -> bool {
        for name in names {
            if let Probed::File { .. } = self.kind_of(matched, root, &name).await {
                return true;
            }
        }
        false
    }

    /// A file that cannot be looked for counts as one, so that its handler reports the failure.
    async fn kind_of(&self, matched: &Matched<'_>, root: &Arc<Root>, name: &[u8]) -> Probed {
        match name {
            b"" => Probed::Directory,
            _ if !is_servable(name) => Probed::Nothing,
            _ => (self.probe(matched, root, name).await).unwrap_or(Probed::File {
                is_executable: false,
                real_root: None,
            }),
        }
    }
}

fn is_servable(name: &[u8]) -> bool {
    name.starts_with(b"/") && !path::is_hidden(name) && !name.contains(&path::ENCODED_SLASH)
}
