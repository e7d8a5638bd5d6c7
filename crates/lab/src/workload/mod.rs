//! What to ask. The requests follow from the flags and the seed, so that threads and shards need
//! no agreement, and a run can be repeated.

mod call;
mod model;
mod recording;
pub mod table;
pub mod template;
mod url;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http::Method;
use http::header::{self, HeaderName};

pub use call::Call;
pub use model::{Kind, Model, SessionPosition, Settings, Specweb, Surge};
use recording::Placeholders;
pub use recording::{
    CONNECTION_FIELDS, Entry, InTimeOrder, Recording, Selection, SharedReading, is_credential,
};
use table::Table;
use template::{Escape, Template, Values};
pub use url::{Origin, Url};

/// The flags that describe a request.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "request")]
#[command(next_help_heading = "Request")]
pub struct Options {
    /// The method [default: GET, or POST with a body]
    #[arg(short = 'X', long)]
    pub method: Option<Method>,

    /// Add a header, as 'Name: value'
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    pub headers: Vec<String>,

    /// The body. Like the path and header values, it may hold {{seq}}, {{random:LOW-HIGH}} and
    /// {{csv:COLUMN}}
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub body: Option<String>,

    /// Read the body from a file
    #[arg(long, value_name = "FILE", conflicts_with = "body")]
    pub body_file: Option<PathBuf>,

    /// A CSV file with a header line. Requests take its rows in turn, through {{csv:COLUMN}}
    #[arg(long, value_name = "FILE")]
    pub data_file: Option<PathBuf>,

    /// Ask, under the URL, for the files of surge, specweb99 or one-packet, or for what is in an
    /// access log, a list of URLs or a HAR file
    #[arg(long, value_name = "KIND|FILE", conflicts_with_all = ["method", "body", "body_file"], help_heading = "Workload")]
    pub workload: Option<Named>,

    #[command(flatten)]
    pub settings: Settings,

    #[command(flatten)]
    pub selection: Selection,
}

/// What `--workload` names.
#[derive(Clone, Debug)]
pub enum Named {
    Model(Kind),
    File(PathBuf),
}

impl std::str::FromStr for Named {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let kind = clap::ValueEnum::from_str(text, true);
        Ok(kind.map_or_else(|_| Self::File(text.into()), Self::Model))
    }
}

/// Where the requests come from.
pub enum Source {
    /// The command line's, in turn.
    Urls,
    Specweb(Specweb),
    Surge(Arc<Surge>),
    Recorded(Arc<Recording>),
}

/// Whether an HTTP/1.1 request asks the server to close the connection after its reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Then {
    KeepAlive,
    Close,
}

/// The requests of a run.
pub struct Workload {
    origin: Origin,
    source: Source,
    /// What goes before the target of a [`Call`]: the URL's path, without a slash at its end.
    directory: String,
    method: Method,
    paths: Vec<Template>,
    /// `Host` first. The names keep the user's case.
    headers: Vec<(String, Template)>,
    body: Option<Template>,
    table: Arc<Table>,
    seed: u64,
    /// For each URL whose request never varies, its HTTP/1.1 head without the blank line.
    fixed_heads: Vec<Option<Vec<u8>>>,
    user_sets_connection: bool,
}

impl Workload {
    pub fn new(urls: &[String], options: &Options, seed: u64) -> Result<Self> {
        let mut urls: Vec<Url> = urls.iter().map(|url| url.parse()).collect::<Result<_>>()?;
        let origin = urls.first().context("no URL was given")?.origin.clone();
        if let Some(Url { origin: other, .. }) = urls.iter().find(|url| url.origin != origin) {
            bail!("a run loads one server, but the URLs name both {origin} and {other}");
        }
        let directory = directory(&urls, options)?;
        let source = source(options, seed)?;
        if let Some(Named::Model(Kind::OnePacket)) = options.workload {
            urls[0].path = format!("{directory}{}", model::ONE_PACKET_PATH);
        }
        let table = options
            .data_file
            .as_deref()
            .map(Table::read)
            .transpose()?
            .unwrap_or_default();
        let table = Arc::new(table);
        let list_reads_table = match &source {
            Source::Recorded(recording) => recording.check_placeholders(&Placeholders {
                table: Arc::clone(&table),
                seed,
            })?,
            _ => false,
        };
        let paths = urls
            .iter()
            .map(|url| Template::parse(&url.path, Escape::Path, &table));
        let paths = paths.collect::<Result<Vec<_>>>().context("in the URL")?;
        let headers = headers(&options.headers, &origin, &table)?;
        let body = body(options, &table).context("in the body")?;

        let mut templates = paths
            .iter()
            .chain(headers.iter().map(|(_, value)| value))
            .chain(&body);
        ensure!(
            options.data_file.is_none() || list_reads_table || templates.any(Template::reads_table),
            "--data-file is given, but no {{{{csv:COLUMN}}}} reads it"
        );
        let implied = if body.is_some() {
            Method::POST
        } else {
            Method::GET
        };
        let method = options.method.clone().unwrap_or(implied);
        ensure!(
            method != Method::CONNECT,
            "CONNECT opens a tunnel, which a load cannot use"
        );

        let mut workload = Self {
            user_sets_connection: headers
                .iter()
                .any(|(name, _)| is(name, &header::CONNECTION)),
            fixed_heads: Vec::new(),
            origin,
            source,
            directory,
            method,
            paths,
            headers,
            body,
            table,
            seed,
        };
        workload.fixed_heads = (0..urls.len())
            .map(|url| workload.fixed_head(url))
            .collect();
        Ok(workload)
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Whether its requests come as a sequence of calls, and do not follow from their number.
    pub fn supplies_calls(&self) -> bool {
        !matches!(self.source, Source::Urls | Source::Specweb(_))
    }

    /// For the targets of a list.
    pub fn placeholders(&self) -> Placeholders {
        Placeholders {
            table: Arc::clone(&self.table),
            seed: self.seed,
        }
    }

    pub fn method(&self) -> &Method {
        &self.method
    }

    /// Which URL the request with this number goes to.
    pub fn url_of(&self, number: u64) -> usize {
        match self.paths.len() {
            1 => 0,
            urls => (number % urls as u64) as usize,
        }
    }

    /// Appends a request in HTTP/1.1's form. For a scripted workload it asks for the URL itself.
    pub fn write_http1(&self, number: u64, then: Then, out: &mut Vec<u8>) {
        if let Source::Specweb(mix) = &self.source {
            return self.write_call(number, &mix.call(number), then, out);
        }
        let body = self.body_of(number);
        match &self.fixed_heads[self.url_of(number)] {
            Some(head) => out.extend_from_slice(head),
            None => self.write_head(number, body.as_deref(), out),
        }
        self.end_request(body.as_deref(), then, out);
    }

    /// A request in HTTP/2's form.
    pub fn to_http2(&self, number: u64) -> http::Result<http::Request<Bytes>> {
        if let Source::Specweb(mix) = &self.source {
            return self.call_to_http2(number, &mix.call(number));
        }
        let path = self.paths[self.url_of(number)].render(self.values(number, PATH_SLOT));
        self.http2(number, &self.method, &path, self.body_of(number))
    }

    /// Refuses what HTTP/2 cannot carry (RFC 9113, section 8.2.2).
    pub fn check_http2(&self) -> Result<()> {
        for (name, _) in &self.headers {
            let hop_by_hop = ["connection", "keep-alive", "proxy-connection", "upgrade"];
            let forbidden = hop_by_hop.iter().any(|hop| name.eq_ignore_ascii_case(hop));
            ensure!(!forbidden, "HTTP/2 forbids the header {name}");
        }
        let mut requests = (0..self.paths.len() as u64).map(|number| self.to_http2(number));
        requests
            .try_for_each(|request| request.map(drop))
            .context("HTTP/2 cannot carry the request")
    }

    fn fixed_head(&self, url: usize) -> Option<Vec<u8>> {
        let mut others = self
            .headers
            .iter()
            .map(|(_, value)| value)
            .chain(&self.body);
        (self.paths[url].is_fixed() && others.all(Template::is_fixed)).then(|| {
            let mut head = Vec::new();
            self.write_head(url as u64, self.body_of(0).as_deref(), &mut head);
            head
        })
    }

    fn write_head(&self, number: u64, body: Option<&[u8]>, out: &mut Vec<u8>) {
        out.extend_from_slice(self.method.as_str().as_bytes());
        out.push(b' ');
        self.paths[self.url_of(number)].write(self.values(number, PATH_SLOT), out);
        out.extend_from_slice(b" HTTP/1.1\r\n");
        self.write_fields(number, &self.method, body, out);
    }

    fn write_fields(&self, number: u64, method: &Method, body: Option<&[u8]>, out: &mut Vec<u8>) {
        for (slot, (name, value)) in (FIRST_HEADER_SLOT..).zip(&self.headers) {
            out.extend_from_slice(name.as_bytes());
            out.extend_from_slice(b": ");
            value.write(self.values(number, slot), out);
            out.extend_from_slice(b"\r\n");
        }
        let wants_length = matches!(*method, Method::POST | Method::PUT | Method::PATCH);
        if let Some(length) = body.map(<[u8]>::len).or(wants_length.then_some(0)) {
            out.extend_from_slice(b"Content-Length: ");
            out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
            out.extend_from_slice(b"\r\n");
        }
    }

    #[inline]
    fn end_request(&self, body: Option<&[u8]>, then: Then, out: &mut Vec<u8>) {
        if then == Then::Close && !self.user_sets_connection {
            out.extend_from_slice(b"Connection: close\r\n");
        }
        out.extend_from_slice(b"\r\n");
        out.extend_from_slice(body.unwrap_or_default());
    }

    fn body_of(&self, number: u64) -> Option<Bytes> {
        Some(self.body.as_ref()?.render(self.values(number, BODY_SLOT)))
    }

    fn values(&self, number: u64, slot: u64) -> Values<'_> {
        Values {
            number,
            slot,
            seed: self.seed,
            table: &self.table,
            variables: &[],
        }
    }
}

// Each template of a request has a slot, which keeps their random values independent.
const PATH_SLOT: u64 = 0;
const BODY_SLOT: u64 = 1;
const FIRST_HEADER_SLOT: u64 = 2;

fn source(options: &Options, seed: u64) -> Result<Source> {
    if let Some(Named::File(path)) = &options.workload {
        options.settings.check(None)?;
        ensure!(
            !matches!(path.try_exists(), Ok(false)),
            "--workload {} is not surge, specweb99 or one-packet, and there is no such file",
            path.display()
        );
        return Recording::open(path, &options.selection).map(Source::Recorded);
    }
    ensure!(
        options.selection == Selection::default(),
        "--all-methods, --keep-credentials and --only-host are for --workload FILE"
    );
    let Some(Named::Model(kind)) = options.workload else {
        options.settings.check(None)?;
        return Ok(Source::Urls);
    };
    Ok(match Model::new(kind, &options.settings, seed)? {
        Model::Surge(surge) => Source::Surge(surge),
        Model::Specweb(mix) => Source::Specweb(mix),
        Model::OnePacket { .. } => Source::Urls,
    })
}

fn directory(urls: &[Url], options: &Options) -> Result<String> {
    let mut directory = Vec::new();
    if options.workload.is_some() {
        let path = &urls[0].path;
        ensure!(
            urls.len() == 1 && !path.contains('?') && !path.contains("{{"),
            "--workload takes one URL, with no query or placeholder: its paths go under that"
        );
        template::encode_target(path.trim_end_matches('/').as_bytes(), &mut directory);
    }
    Ok(String::from_utf8(directory)?)
}

/// The name and the value of a `-H` flag.
pub fn split_header(line: &str) -> Result<(&str, &str)> {
    let (name, value) = (line.split_once(':'))
        .filter(|(name, _)| HeaderName::try_from(*name).is_ok())
        .ok_or_else(|| anyhow!("{line:?} is not a header such as 'Accept: text/html'"))?;
    Ok((name, value.trim_matches([' ', '\t'])))
}

fn headers(lines: &[String], origin: &Origin, table: &Table) -> Result<Vec<(String, Template)>> {
    let mut headers = vec![(
        "Host".to_owned(),
        Template::fixed(origin.authority().into()),
    )];
    for line in lines {
        let (name, value) = split_header(line)?;
        ensure!(
            !is(name, &header::CONTENT_LENGTH) && !is(name, &header::TRANSFER_ENCODING),
            "leave out the header {name}: the length of the body is sent for you"
        );
        let value = Template::parse(value, Escape::Header, table);
        let value = value.with_context(|| format!("in the header {name}"))?;
        if is(name, &header::HOST) {
            headers[0].1 = value;
        } else {
            headers.push((name.to_owned(), value));
        }
    }
    Ok(headers)
}

fn body(options: &Options, table: &Table) -> Result<Option<Template>> {
    let mut fields = (options.headers.iter()).filter_map(|line| line.split_once(':'));
    let media_type = fields.find(|(name, _)| is(name, &header::CONTENT_TYPE));
    let escape = Escape::for_media_type(media_type.unwrap_or_default().1);
    let parse = |text: &str| Template::parse(text, escape, table);
    match (&options.body, &options.body_file) {
        (Some(text), _) => parse(text).map(Some),
        (None, Some(path)) => Template::of_file(path, parse).map(Some),
        (None, None) => Ok(None),
    }
}

fn is(name: &str, known: &HeaderName) -> bool {
    name.eq_ignore_ascii_case(known.as_str())
}

#[cfg(test)]
mod tests;
