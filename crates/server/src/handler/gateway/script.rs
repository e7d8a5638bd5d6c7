//! Which script a path means. It is always a regular file that was seen to exist, so that no
//! interpreter is left to guess another.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use highwater_http::{Method, Refusal, Request, Status, path};

use crate::config::{Gateway, Scripts};
use crate::handler::files::{self, Files, Kind};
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
        request: &Request<'_>,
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
    async fn run(&self, request: &Request<'_>) -> Result<Script, Response> {
        let (matched, rest) = (self.matched, self.matched.rest());
        for file in self.scripts.candidates(rest) {
            match self.probe(file).await? {
                Kind::Directory => {}
                // Another route's script cannot be reached by adding to its path.
                kind if self.may_run(kind) && self.is_ours(file) => {
                    return Ok(self.script(file, &rest[file.len()..]));
                }
                _ => break,
            }
        }
        let directory = rest.strip_suffix(b"/").unwrap_or(rest);
        for suffix in &self.scripts.suffixes {
            let index = [directory, b"/index", suffix.as_bytes()].concat();
            if self.may_run(self.probe(&index).await?) {
                let has_slash = rest.ends_with(b"/") || matched.asked_path.ends_with(b"/");
                if !has_slash && matches!(request.method, Method::Get | Method::Head) {
                    return Err(files::add_slash(matched.asked_path, request.query));
                }
                return Ok(self.script(&index, b""));
            }
        }
        match &self.scripts.front_controller {
            Some(file) if self.may_run(self.probe(file).await?) => Ok(self.script(file, b"")),
            _ => Err(Response::refusal(NO_SCRIPT)),
        }
    }

    async fn probe(&self, file: &[u8]) -> Result<Kind, Response> {
        if path::is_hidden(file)
            || file.contains(&path::ENCODED_SLASH)
            || self.matched.is_barred_from(file)
        {
            return Ok(Kind::Nothing);
        }
        self.files
            .probe(&self.scripts.root, file)
            .await
            .map_err(Response::refusal)
    }

    fn may_run(&self, kind: Kind) -> bool {
        matches!(kind, Kind::File { is_executable } if is_executable || !self.must_be_executable)
    }

    fn is_ours(&self, file: &[u8]) -> bool {
        let Matched {
            site, route, path, ..
        } = self.matched;
        let owner = site.route(&path[..route.handler.prefix.len() + file.len()]);
        owner.is_some_and(|owner| Arc::ptr_eq(&owner.handler, &route.handler))
    }

    fn script(&self, file: &[u8], path_info: &[u8]) -> Script {
        Script {
            name: [&self.matched.route.handler.prefix, file].concat(),
            path_info: path_info.into(),
            file: Some([self.scripts.seen_as.as_os_str().as_bytes(), file].concat()),
        }
    }
}
