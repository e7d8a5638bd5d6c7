//! Which script a path means. It is always a regular file that was seen to exist, so that no
//! interpreter is left to guess another.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use highwater_http::{Method, Refusal, RequestHead, Status, path};

use crate::config::{Gateway, Scripts};
use crate::handler::files::{Files, Probed};
use crate::message::Response;
use crate::routing::Matched;

const NO_SCRIPT: Refusal = Refusal::new(Status::NOT_FOUND, "there is no such file or script");

pub struct Script {
    /// Its decoded path on the site.
    pub name: Vec<u8>,
    /// What follows that in the request's path.
    pub path_info: Vec<u8>,
    /// As the application finds it. A FastCGI application may have none.
    pub file: Option<Vec<u8>>,
    /// The directory of scripts, as the application finds it.
    pub root: Option<Vec<u8>>,
}

struct Search<'a> {
    scripts: &'a Scripts,
    files: &'a Files,
    matched: &'a Matched<'a>,
    must_be_executable: bool,
}

impl Script {
    pub async fn find(
        gateway: &Gateway,
        files: &Files,
        request: &RequestHead<'_>,
        matched: &Matched<'_>,
    ) -> Result<Self, Response> {
        let program = gateway.cgi().map(|cgi| cgi.path.as_os_str().as_bytes());
        let script = match &gateway.scripts {
            Some(scripts) => {
                let search = Search {
                    scripts,
                    files,
                    matched,
                    must_be_executable: program.is_some(),
                };
                search.run(request).await?
            }
            None => Self {
                name: matched.route.handler.prefix.to_vec(),
                path_info: matched.rest().into(),
                file: program.map(Vec::from),
                root: None,
            },
        };
        // Decoded, it could make a `..` segment (RFC 3875, section 4.1.5).
        match script.path_info.contains(&path::ENCODED_SLASH) {
            true => Err(Response::refusal(path::HAS_ENCODED_SLASH)),
            false => Ok(script),
        }
    }
}

impl Search<'_> {
    /// The script that the path names, or else its directory's index, or else the front controller.
    async fn run(&self, request: &RequestHead<'_>) -> Result<Script, Response> {
        let (matched, rest) = (self.matched, self.matched.rest());
        for file in self.scripts.candidates(rest) {
            match self.probe(file).await? {
                Probed::Directory => {}
                // Another route's script cannot be reached by adding to its path.
                probed => match self.script(probed, file, &rest[file.len()..]) {
                    Some(script) if self.is_ours(file) => return Ok(script),
                    _ => break,
                },
            }
        }
        let directory = rest.strip_suffix(b"/").unwrap_or(rest);
        for name in &self.scripts.index {
            let index = [directory, b"/", name].concat();
            if let Some(script) = self.script(self.probe(&index).await?, &index, b"") {
                let has_slash = rest.ends_with(b"/") || matched.asked_path.ends_with(b"/");
                if !has_slash
                    && !matched.route.is_internal()
                    && matches!(request.method, Method::Get | Method::Head)
                {
                    return Err(Response::add_slash(matched.asked_path, request.query));
                }
                return Ok(script);
            }
        }
        let script = match &self.scripts.front_controller {
            Some(file) => self.script(self.probe(file).await?, file, b""),
            None => None,
        };
        script.ok_or_else(|| Response::refusal(NO_SCRIPT))
    }

    async fn probe(&self, file: &[u8]) -> Result<Probed, Response> {
        if path::is_hidden(file) || file.contains(&path::ENCODED_SLASH) {
            return Ok(Probed::Nothing);
        }
        self.files
            .probe(self.matched, &self.scripts.root, file)
            .await
            .map_err(Response::refusal)
    }

    fn is_ours(&self, file: &[u8]) -> bool {
        let Matched {
            site, route, path, ..
        } = self.matched;
        let owner = site.route(&path[..route.handler.prefix.len() + file.len()]);
        owner.is_some_and(|owner| Arc::ptr_eq(&owner.handler, &route.handler))
    }

    /// `None` if `probed` is nothing that may run.
    fn script(&self, probed: Probed, file: &[u8], path_info: &[u8]) -> Option<Script> {
        let Probed::File {
            is_executable,
            real_root,
        } = probed
        else {
            return None;
        };
        // PHP's opcode cache keys on this path, so it must change when a `current` link is swapped.
        let root = match (&self.scripts.backend_root, real_root) {
            (Some(given), _) => given.as_os_str().as_bytes().into(),
            (None, Some(real)) => real,
            (None, None) => self.scripts.root.path.as_os_str().as_bytes().into(),
        };
        (is_executable || !self.must_be_executable).then(|| Script {
            name: [&self.matched.route.handler.prefix, file].concat(),
            path_info: path_info.into(),
            file: Some([&root, file].concat()),
            root: Some(root),
        })
    }
}
