//! The CGI variables that describe a request to a script (RFC 3875, section 4.1).

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;

use highwater_http::hop::{HopByHop, is_one_of};

use super::Script;
use crate::config::credentials;
use crate::config::{Gateway, Protocol, host_name};
use crate::message::{Principal, RequestContext};
use crate::routing::Matched;

const SOFTWARE: &str = concat!("highwater/", env!("CARGO_PKG_VERSION"));
const SEARCH_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Fields that the server has handled, or that have a variable of their own. `Proxy` would become
/// `HTTP_PROXY`, which many HTTP clients obey (httpoxy).
const LEFT_OUT: [&[u8]; 5] = [
    b"content-type",
    b"expect",
    b"host",
    b"proxy",
    b"x-request-id",
];

/// No name or value holds a NUL.
#[derive(Default)]
pub struct Variables(BTreeMap<Vec<u8>, Vec<u8>>);

impl Variables {
    pub fn of(
        gateway: &Gateway,
        script: &Script,
        body_len: u64,
        ctx: &RequestContext<'_>,
        matched: &Matched<'_>,
    ) -> Self {
        let mut variables = Self::default();
        let principal = ctx.trace.borrow().principal.clone();
        variables.add_fields(ctx, matched, principal.as_deref());
        principal.inspect(|principal| variables.add_principal(principal));
        variables.add_request(body_len, ctx, matched);
        variables.add_addresses(ctx);
        variables.add_script(gateway, script, matched);
        for (name, value) in &gateway.variables {
            variables.set(name, value);
        }
        variables
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.iter().map(|(name, value)| (&name[..], &value[..]))
    }

    fn set(&mut self, name: &str, value: impl AsRef<[u8]>) {
        self.0.insert(name.into(), value.as_ref().into());
    }

    fn add_fields(
        &mut self,
        ctx: &RequestContext<'_>,
        matched: &Matched<'_>,
        principal: Option<&Principal>,
    ) {
        let trusted = &matched.route.handler.trusted_headers;
        let fields = ctx.request.fields;
        let hop = HopByHop::of(fields.named("connection"));
        for (name, value) in fields.iter() {
            // `X_User` would pass for `X-User`, and so would `X.User` in PHP.
            let is_plain = name
                .iter()
                .all(|&byte| byte.is_ascii_alphanumeric() || byte == b'-');
            let is_forged = ctx.client_info.may_be_forged(name, trusted)
                || matched.site.is_copied_field(name)
                || principal.is_some_and(|it| it.sets(name));
            if !is_plain || is_forged || hop.contains(name) || is_one_of(name, &LEFT_OUT) {
                continue;
            }
            self.add_field(name, value);
        }
        if !ctx.request.host.is_empty() {
            self.set("HTTP_HOST", ctx.request.host);
        }
        self.set("HTTP_X_REQUEST_ID", format!("{:032x}", ctx.request_id()));
    }

    fn add_field(&mut self, name: &[u8], value: &[u8]) {
        let upper = name.iter().map(|&byte| match byte {
            b'-' => b'_',
            _ => byte.to_ascii_uppercase(),
        });
        let variable = b"HTTP_".iter().copied().chain(upper).collect();
        let joined = self.0.entry(variable).or_default();
        if !joined.is_empty() {
            let is_cookie = name.eq_ignore_ascii_case(b"cookie");
            joined.extend_from_slice(if is_cookie { b"; " } else { b", " });
        }
        joined.extend_from_slice(value);
    }

    fn add_principal(&mut self, principal: &Principal) {
        for (name, value) in principal.values() {
            self.add_field(name.as_bytes(), value);
        }
        if let Some(user) = &principal.user {
            self.set("REMOTE_USER", user);
        }
        if let Some(subject) = &principal.subject {
            self.set("SSL_CLIENT_VERIFY", "SUCCESS");
            self.set("SSL_CLIENT_S_DN", subject);
        }
    }

    fn add_request(&mut self, body_len: u64, ctx: &RequestContext<'_>, matched: &Matched<'_>) {
        let request = &ctx.request;
        self.set("GATEWAY_INTERFACE", "CGI/1.1");
        self.set("SERVER_SOFTWARE", SOFTWARE);
        self.set("SERVER_PROTOCOL", request.version.as_str());
        self.set("REQUEST_METHOD", request.method_name);
        match request.query {
            Some(query) => self.set("REQUEST_URI", [request.path, b"?", query].concat()),
            None => self.set("REQUEST_URI", request.path),
        }
        self.set("QUERY_STRING", matched.query.unwrap_or_default());
        if body_len > 0 || matches!(request.method_name, "POST" | "PUT" | "PATCH") {
            self.set("CONTENT_LENGTH", body_len.to_string());
        }
        if let Some(media_type) = request.fields.named("content-type").next() {
            self.set("CONTENT_TYPE", media_type);
        }
        // A password that the server has checked is not passed to the script (section 9.2).
        if ctx.trace.borrow().is_authenticated
            && let Some((user, _)) = credentials(request, &mut Vec::new())
        {
            self.0.remove(&b"HTTP_AUTHORIZATION"[..]);
            self.set("AUTH_TYPE", "Basic");
            self.set(
                "REMOTE_USER",
                user.split(|&byte| byte == 0).next().unwrap_or_default(),
            );
        }
    }

    /// The server's name and port are those that the client asked for, so scripts build right
    /// links.
    fn add_addresses(&mut self, ctx: &RequestContext<'_>) {
        let (host, client_info) = (ctx.request.host, ctx.client_info);
        let (scheme, usual_port) = if client_info.is_secure {
            ("https", "443")
        } else {
            ("http", "80")
        };
        self.set("REQUEST_SCHEME", scheme);
        if client_info.is_secure {
            self.set("HTTPS", "on");
        }
        let name = host_name(host);
        self.set(
            "SERVER_NAME",
            if name.is_empty() { b"localhost" } else { name },
        );
        let port = host[name.len()..].split(|&byte| byte == b':').nth(1);
        self.set(
            "SERVER_PORT",
            port.filter(|port| !port.is_empty())
                .unwrap_or(usual_port.as_bytes()),
        );
        let client = client_info.client.map(|address| address.to_canonical());
        self.set(
            "REMOTE_ADDR",
            client.map_or("unix:".into(), |address| address.to_string()),
        );
        if let Some((peer, ours)) = ctx.sender.addresses() {
            self.set("SERVER_ADDR", ours.ip().to_canonical().to_string());
            if client == Some(peer.ip().to_canonical()) {
                self.set("REMOTE_PORT", peer.port().to_string());
            }
        }
    }

    fn add_script(&mut self, gateway: &Gateway, script: &Script, matched: &Matched<'_>) {
        self.set("SCRIPT_NAME", &script.name);
        if let Some(file) = &script.file {
            self.set("SCRIPT_FILENAME", file);
        }
        if !script.path_info.is_empty() {
            self.set("PATH_INFO", &script.path_info);
        }
        let files = matched
            .route
            .handler
            .files
            .as_ref()
            .map(|files| files.root.path.as_os_str().as_bytes());
        let scripts = script.root.as_deref();
        let root = match gateway.protocol {
            Protocol::FastCgi { .. } => scripts.or(files),
            Protocol::Cgi(_) => {
                self.set("PATH", SEARCH_PATH);
                files.or(scripts)
            }
        };
        // Without a script of its own, php-fpm would run the translated path.
        if let Some(root) = root.filter(|_| script.file.is_some()) {
            self.set("DOCUMENT_ROOT", root);
            if !script.path_info.is_empty() {
                self.set("PATH_TRANSLATED", [root, &script.path_info].concat());
            }
        }
        // php-cgi runs nothing without it.
        self.set("REDIRECT_STATUS", "200");
    }
}
