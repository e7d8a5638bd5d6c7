//! Sites and their routes. Finding a site costs the same however many there are.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::iter::once;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, OnceLock};

use anyhow::Context;
use bytes::Bytes;
use foldhash::HashMap;
use highwater_admission::queue::Priority;
use highwater_http::Status;
use highwater_http::hop::{is_one_of, is_same_name};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use super::protection::Protection;
use super::{Certificate, ErrorPage, Guards, Header, HeaderRule, Pattern, Routes, Template};

/// RFC 1035, section 2.3.4.
pub const MAX_HOST_BYTES: usize = 255;

#[derive(Debug, Default)]
pub struct Sites {
    all: Vec<Site>,
    /// A wildcard is kept without its star, so it alone starts with a dot.
    by_host: HashMap<Box<[u8]>, usize>,
    default: Option<usize>,
}

#[derive(Debug, Default)]
pub struct Site {
    /// Its position in [`Sites::all`].
    pub index: usize,
    /// In lower case and without a final dot. `*` makes it the default site.
    pub hosts: Vec<String>,
    pub routes: Routes,
    pub https: super::Https,
    /// Whether any route has guards.
    pub is_guarded: bool,
    /// Whether any route [refuses every request](Route::refusal).
    pub has_refusals: bool,
    /// The fields that authentication services set, which no client may send to any site.
    pub copied_fields: Arc<[String]>,
    pub path_mappings: super::PathMappings,
    /// Whether a service or a certificate may tell who a client is.
    pub has_principals: bool,
    /// Whether any rewrite has `unless-file`.
    pub checks_files: bool,
    pub(super) protection: OnceLock<Arc<Protection>>,
    pub rewrites: Vec<Rewrite>,
    pub headers: Vec<Header>,
    pub header_rules: Vec<HeaderRule>,
    /// The most specific first.
    pub error_pages: Vec<ErrorPage>,
    /// `None` is the server's limit.
    pub max_body_bytes: Option<u64>,
    pub access_log: super::SiteLog,
}

#[derive(Debug)]
pub struct Rewrite {
    pub from: Pattern,
    pub to: Template,
    /// Makes it a redirect.
    pub status: Option<Status>,
    /// Whether it applies only where the path's route looks for a file or script, and finds none.
    pub unless_file: bool,
}

#[derive(Debug, Default)]
pub struct Route {
    /// Its position in the site's [`Routes`].
    pub index: usize,
    /// Decoded. A prefix has no final slash, so that of the whole site is empty.
    pub path: Box<[u8]>,
    pub is_exact: bool,
    pub condition: Option<Arc<super::Condition>>,
    pub handler: Arc<Handler>,
    /// The first that a request meets decides each setting.
    pub overrides: Vec<super::Override>,
    /// Present if any request may use the cache: by `is_cached`, or by an override.
    pub caching: Option<super::Caching>,
    pub is_cached: bool,
    pub guards: Option<Box<Guards>>,
    /// Whose requests go first when not all can be served.
    pub priority: Priority,
    /// `None` is the site's limit.
    pub max_body_bytes: Option<u64>,
    pub headers: Vec<Header>,
}

/// What answers a route's requests. A route that names none shares that of the route around it.
#[derive(Debug, Default)]
pub struct Handler {
    /// The decoded path at which it is mounted, without a final slash.
    pub prefix: Box<[u8]>,
    pub files: Option<Directory>,
    /// Takes the requests for which there is no file.
    pub action: Option<Action>,
    /// Applies to an application's responses.
    pub compresses: bool,
    pub affinity: Option<super::Affinity>,
    /// The forwarding fields that a trusted proxy sets itself, and that may reach the application.
    pub trusted_headers: Arc<[String]>,
}

#[derive(Debug)]
pub enum Action {
    Redirect(Box<Redirect>),
    Respond(Fixed),
    Proxy(super::Proxy),
    Gateway(Box<super::Gateway>),
}

#[derive(Debug)]
pub struct Redirect {
    pub to: Template,
    pub status: Status,
}

#[derive(Debug)]
pub struct Fixed {
    pub status: Status,
    pub body: Bytes,
}

/// A root, and how paths lead to its files.
#[derive(Debug)]
pub struct Directory {
    pub root: Arc<Root>,
    pub browse: bool,
    pub spa: bool,
    /// The names of the file that stands for a directory.
    pub index: Vec<Box<[u8]>>,
    /// Whether the route's index scripts are looked for before those.
    pub scripts_first: bool,
    /// Endings to try on a path that names no file.
    pub suffixes: Vec<Box<[u8]>>,
    /// Files to try after those.
    pub fallbacks: Vec<Box<[u8]>>,
}

#[derive(Debug)]
pub struct Root {
    pub path: PathBuf,
    pub follow_symlinks: bool,
    /// Equal for equal roots, also after a reload, so that they share what is cached.
    pub id: u64,
}

impl Directory {
    pub fn new(root: Arc<Root>) -> Self {
        Self {
            root,
            browse: false,
            spa: false,
            index: vec![b"index.html"[..].into()],
            scripts_first: false,
            suffixes: Vec::new(),
            fallbacks: Vec::new(),
        }
    }

    /// What may be added to `path` to name the file that is sent for it.
    pub fn endings(&self, path: &[u8]) -> impl Iterator<Item = &[u8]> + use<'_> {
        match path.ends_with(b"/") {
            true => self.index.iter().map(Box::as_ref),
            false => self.suffixes.iter().map(Box::as_ref),
        }
    }
}

impl Root {
    pub fn new(path: PathBuf, follow_symlinks: bool) -> Arc<Self> {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Arc::new(Self {
            id: HASHER.hash_one((&path, follow_symlinks)),
            path,
            follow_symlinks,
        })
    }

    /// Checks that the directory opens with the system call and flags that serving it needs.
    pub fn check(&self) -> anyhow::Result<()> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let open = |resolve| openat2(CWD, &self.path, flags, Mode::empty(), resolve).map(drop);
        match open(ResolveFlags::CACHED) {
            Err(Errno::NOSYS | Errno::INVAL | Errno::PERM) => Err(io::Error::other(
                "this needs the openat2 system call of Linux 5.12 or later, and it is missing or forbidden",
            )),
            Err(Errno::AGAIN) => open(ResolveFlags::empty()).map_err(io::Error::from),
            outcome => outcome.map_err(io::Error::from),
        }
        .with_context(|| format!("cannot serve {}", self.path.display()))
    }
}

impl Handler {
    pub fn has_application(&self) -> bool {
        self.backends().is_some()
    }

    pub fn proxy(&self) -> Option<&super::Proxy> {
        match self.action.as_ref()? {
            Action::Proxy(proxy) => Some(proxy),
            _ => None,
        }
    }

    pub fn strips_prefix(&self) -> bool {
        self.proxy().is_some_and(|proxy| proxy.strips_prefix)
    }

    pub fn has_base_path(&self) -> bool {
        let mut members = self.proxy().into_iter().flat_map(|it| &it.backends.members);
        members.any(|member| !member.base_path.is_empty())
    }

    /// The directories of its files and of its scripts.
    pub fn roots(&self) -> impl Iterator<Item = &Arc<Root>> {
        let files = self.files.as_ref().map(|files| &files.root);
        let scripts = self.scripts().map(|scripts| &scripts.root);
        let is_another = move |root: &&Arc<Root>| files.is_none_or(|files| files.id != root.id);
        files.into_iter().chain(scripts.filter(is_another))
    }

    pub fn backends(&self) -> Option<&super::Backends> {
        match self.action.as_ref()? {
            Action::Proxy(proxy) => Some(&proxy.backends),
            Action::Gateway(gateway) => Some(&gateway.backends),
            _ => None,
        }
    }

    /// [`Self::backends`], and the pseudo back end that limits CGI's processes.
    pub fn all_backends(&self) -> impl Iterator<Item = &super::Backends> {
        let cgi = self.gateway().and_then(super::Gateway::cgi);
        self.backends()
            .into_iter()
            .chain(cgi.map(|cgi| &cgi.processes))
    }

    pub fn scripts(&self) -> Option<&super::Scripts> {
        self.gateway()?.scripts.as_ref()
    }

    pub fn gateway(&self) -> Option<&super::Gateway> {
        match self.action.as_ref()? {
            Action::Gateway(gateway) => Some(gateway),
            _ => None,
        }
    }
}

impl Sites {
    /// One site that gives every request to `files`, and then to `action`.
    pub fn only(files: Option<Directory>, action: Option<Action>) -> Self {
        let mut routes = Routes::default();
        routes.add(Route {
            handler: Arc::new(Handler {
                files,
                action,
                ..Handler::default()
            }),
            ..Route::default()
        });
        let mut sites = Self::default();
        sites.add(Site {
            hosts: vec!["*".into()],
            routes,
            ..Site::default()
        });
        sites
    }

    pub fn add(&mut self, mut site: Site) {
        site.index = self.all.len();
        site.has_refusals = site.routes.iter().any(|route| route.refusal().is_some());
        site.checks_files = site.rewrites.iter().any(|rule| rule.unless_file);
        let has_service = (site.routes.iter()).any(|it| it.auth_services().next().is_some());
        site.has_principals = site.https.client_auth.is_some() || has_service;
        site.path_mappings = super::path_mappings(&site.routes);
        for host in &site.hosts {
            match host.trim_start_matches('*') {
                "" => self.default = Some(self.all.len()),
                key => drop(self.by_host.insert(key.as_bytes().into(), self.all.len())),
            }
        }
        self.all.push(site);
    }

    /// Call this once all sites are there, since two of them may have one application.
    pub fn reserve_copied_fields(&mut self) {
        let services = self.routes().flat_map(Route::auth_services);
        // A client's own credentials are for the application to judge.
        let is_vouched =
            |name: &&String| !is_one_of(name.as_bytes(), &[b"authorization", b"cookie"]);
        let copied = services
            .flat_map(|auth| &auth.copied_fields)
            .filter(is_vouched);
        let copied: Arc<[String]> = BTreeSet::from_iter(copied).into_iter().cloned().collect();
        for site in &mut self.all {
            site.copied_fields = Arc::clone(&copied);
        }
    }

    pub fn all(&self) -> &[Site] {
        &self.all
    }

    /// The caller must not change a site's hosts, which are indexed.
    pub fn all_mut(&mut self) -> &mut [Site] {
        &mut self.all
    }

    /// The index of the first site that has a certificate.
    pub fn first_with_certificate(&self) -> Option<usize> {
        let has_none = |site: &Site| {
            matches!(
                site.https.certificate,
                Certificate::Unspecified | Certificate::Off
            )
        };
        self.all.iter().position(|site| !has_none(site))
    }

    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.all.iter().flat_map(|site| site.routes.iter())
    }

    /// Every handler, once for each route that it answers or guards.
    pub fn handlers(&self) -> impl Iterator<Item = &Arc<Handler>> {
        self.all.iter().flat_map(Site::handlers)
    }

    pub fn roots(&self) -> impl Iterator<Item = &Root> {
        self.handlers()
            .filter_map(|handler| Some(&*handler.files.as_ref()?.root))
    }

    /// The site with this name, or else the longest wildcard, or else the default site. `host` may
    /// be in any case, with a port or a final dot.
    #[inline]
    pub fn find(&self, host: &[u8]) -> Option<&Site> {
        let named = if self.by_host.is_empty() {
            None
        } else {
            self.find_named(host)
        };
        Some(&self.all[named.or(self.default)?])
    }

    fn find_named(&self, host: &[u8]) -> Option<usize> {
        let (name, mut space) = (host_name(host), [0; MAX_HOST_BYTES]);
        let lower = space.get_mut(..name.len())?;
        for (lower, byte) in lower.iter_mut().zip(name) {
            *lower = byte.to_ascii_lowercase();
        }
        let find = |from| self.by_host.get(&lower[from..]).copied();
        find(0).or_else(|| memchr::memchr_iter(b'.', lower).find_map(find))
    }
}

/// A request's host without its port or final dot.
#[inline]
pub fn host_name(host: &[u8]) -> &[u8] {
    let name = match host.iter().rposition(|byte| !byte.is_ascii_digit()) {
        Some(colon) if host[colon] == b':' => &host[..colon],
        _ => host,
    };
    name.strip_suffix(b".").unwrap_or(name)
}

impl Site {
    /// Every handler, once for each route that it answers or guards.
    pub fn handlers(&self) -> impl Iterator<Item = &Arc<Handler>> {
        let with_services =
            |route| once(route).chain(Route::auth_services(route).map(|it| &it.route));
        self.routes
            .iter()
            .flat_map(with_services)
            .map(|route| &route.handler)
    }

    /// A host name that leads to it, and that its application should therefore accept.
    pub fn example_host(&self) -> Option<String> {
        let plain = self.hosts.iter().find(|host| !host.starts_with('*'));
        let domain = self.hosts.iter().find_map(|host| host.strip_prefix("*."));
        plain
            .cloned()
            .or(domain.map(|domain| format!("www.{domain}")))
    }

    #[inline]
    pub fn is_copied_field(&self, name: &[u8]) -> bool {
        (self.copied_fields.iter()).any(|own| is_same_name(name, own.as_bytes()))
    }

    pub fn error_page(&self, status: Status) -> Option<&ErrorPage> {
        let mut pages = self.error_pages.iter();
        pages.find(|page| page.statuses.contains(&status.0))
    }

    /// The route for this path, leaving out those with `when`.
    #[inline]
    pub fn route(&self, path: &[u8]) -> Option<&Route> {
        self.routes.find(path)
    }
}

impl Route {
    /// Its own, and those of its guards and overrides.
    pub fn conditions(&self) -> impl Iterator<Item = &Arc<super::Condition>> {
        let of_guards = self.guards.iter().flat_map(|it| &it.conditional);
        (self.condition.iter())
            .chain(of_guards.map(|it| &it.condition))
            .chain(self.overrides.iter().map(|it| &it.condition))
    }

    pub fn has_conditional_guards(&self) -> bool {
        self.guards
            .as_ref()
            .is_some_and(|it| !it.conditional.is_empty())
    }

    pub fn is_internal(&self) -> bool {
        self.guards
            .as_ref()
            .is_some_and(|guards| guards.is_internal)
    }

    /// The services that may be asked about its requests.
    pub fn auth_services(&self) -> impl Iterator<Item = &Arc<super::ForwardAuth>> {
        let all = self.guards.iter().flat_map(|it| it.with_conditional());
        all.filter_map(|guards| guards.forward_auth.as_ref())
    }

    /// The error status with which it answers every request, if it does.
    pub fn refusal(&self) -> Option<Status> {
        match (&self.handler.files, &self.handler.action) {
            (None, Some(Action::Respond(fixed))) if fixed.status.0 >= 400 => Some(fixed.status),
            _ => None,
        }
    }

    /// Whether it has guards or refuses everyone, so that no other path may lead to its content.
    pub fn is_restricted(&self) -> bool {
        self.guards.is_some() || self.refusal().is_some()
    }

    #[inline]
    pub fn covers(&self, path: &[u8]) -> bool {
        if self.path.is_empty() {
            return true;
        }
        match path.strip_prefix(&*self.path) {
            Some([]) => true,
            Some([b'/', ..]) => !self.is_exact,
            _ => false,
        }
    }
}
