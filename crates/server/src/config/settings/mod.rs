//! The server-wide settings. Each entry of the table below is both a flag and a top-level key of
//! the configuration file, with one parser, so the two cannot differ.
//!
//! An entry is `name: Type = parser;`, and its doc comment is the flag's help. `, needs other`
//! refuses it without that other setting. [`build`] turns the whole into a `Config`.

mod acme;
mod build;
mod dispatch;
mod error;
mod https;
mod parsers;
mod preset;
mod print;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolValueParser, EnumValueParser, PathBufValueParser};
use highwater_http::forwarded::Field;
use highwater_io::{Eagerness, SendMethod};

use super::file::{self, Value};
use super::{AcceptLimit, Address, LogFormat, Model, Network, User, WorkOrder, values};
pub use error::SettingError;
use https::ListenerFlags;
use parsers::{
    ADMISSION, DRIVERS, DriverChoice, EAGERNESS, Fill, FromFile, PathOrStdout, SEND_METHODS,
    SWITCH, SocketAddress, count, number,
};
use preset::Preset;
pub use print::describe;

macro_rules! settings {
    ($($heading:expr => {$(
        $(#[$attribute:meta])*
        $name:ident: $outer:ident $(<$inner:ty>)? = $parser:expr $(, needs $other:ident)?;
    )*})*) => {
        #[derive(clap::Args)]
        pub struct Settings {
            $($(
                $(#[$attribute])*
                #[arg(long, help_heading = $heading, value_parser = $parser)]
                $(#[arg(requires = stringify!($other))])?
                $name: $outer $(<$inner>)?,
            )*)*
            #[command(flatten)]
            listener_flags: ListenerFlags,
        }

        impl Settings {
            const NAMES: &[&str] = &[$($(stringify!($name),)*)*];

            /// Stores the value of one key, and returns the setting that must accompany it.
            fn set(&mut self, value: &Value<'_>) -> file::Result<Option<&'static str>> {
                match &*value.key.replace('-', "_") {
                    $($(stringify!($name) => {
                        self.$name.fill(value, |item| $parser.read(item))?;
                        Ok(None$(.or(Some(stringify!($other))))?)
                    })*)*
                    _ => unreachable!("the table admits only known keys"),
                }
            }
        }
    };
}

settings! {
    None => {
        /// Append a line for each request to this file; - is standard output
        #[arg(value_name = "PATH")]
        access_log: Option<PathBuf> = PathOrStdout;
        /// The form of those lines
        #[arg(value_name = "FORMAT", default_value = "combined")]
        access_log_format: LogFormat = EnumValueParser::<LogFormat>::new(), needs access_log;
        /// Keep the server's process id in this file, for `highwater reload` and for signals
        #[arg(value_name = "PATH")]
        pid_file: Option<PathBuf> = PathBufValueParser::new();
    }
    "File cache" => {
        /// Keep small files in memory, large ones open, and text compressed [default: on]
        cache: Option<bool> = SWITCH;
        /// Memory for the cache, all workers together [default: 256MiB]
        #[arg(value_name = "SIZE")]
        cache_size: Option<u64> = values::size;
        /// Threads that read files which are not in memory; 0 reads them on the workers
        /// [default: 16, and 0 with a --model other than event]
        #[arg(value_name = "N")]
        disk_helpers: Option<usize> = number(0..=65535);
    }
    "Limits" => {
        /// Time to send a whole request head; then 408
        #[arg(value_name = "TIME", default_value = "10s")]
        head_timeout: Duration = values::duration;
        /// Time that a connection may stay idle between requests
        #[arg(value_name = "TIME", default_value = "75s")]
        idle_timeout: Duration = values::duration;
        /// Time that a client may stall in sending a body or reading a response
        #[arg(value_name = "TIME", default_value = "30s")]
        stall_timeout: Duration = values::duration;
        /// Time that a WebSocket or a streamed response may stay quiet
        #[arg(value_name = "TIME", default_value = "1h")]
        quiet_timeout: Duration = values::duration;
        /// Time that responses in flight get to finish after SIGTERM or Ctrl-C
        #[arg(value_name = "TIME", default_value = "20s")]
        shutdown_timeout: Duration = values::duration;
        /// The largest request head; then 431
        #[arg(value_name = "SIZE", default_value = "64KiB")]
        max_head_size: usize = values::buffer_size;
        /// The most fields in a request head; then 431
        #[arg(value_name = "N", default_value = "200")]
        max_fields: usize = number(1..=65535);
        /// The longest request target; then 414
        #[arg(value_name = "SIZE", default_value = "16KiB")]
        max_target_size: usize = values::buffer_size;
        /// The largest request body, or 0 for no limit; then 413
        #[arg(value_name = "SIZE", default_value = "1GiB")]
        max_body_size: u64 = values::size_limit;
        /// The most ranges in one request; then the whole file
        #[arg(value_name = "N", default_value = "16")]
        max_ranges: usize = number(0..=65535);
    }
    "Privileges" => {
        /// Become this user once the listeners are bound
        #[arg(value_name = "NAME")]
        user: Option<User> = User::find;
        /// Have the kernel forbid every path that the configuration does not name
        sandbox: bool = BoolValueParser::new();
        /// Let the sandbox read this too, and all beneath it; repeatable
        #[arg(value_name = "PATH")]
        sandbox_allow: Vec<PathBuf> = PathBufValueParser::new(), needs sandbox;
    }
    "Behind a proxy" => {
        /// Believe what this address, network or `unix` says of its clients; repeatable
        #[arg(value_name = "NETWORK")]
        trusted_proxy: Vec<Network> = Network::parse;
        /// The header in which they say it: x-forwarded-for or forwarded [default: x-forwarded-for]
        #[arg(value_name = "NAME")]
        forwarded_header: Option<Field> = super::forwarded_field, needs trusted_proxy;
    }
    "Seeing inside" => {
        /// Offer a status page, metrics, health checks and `highwater tune` here: PORT (loopback),
        /// IP:PORT or unix:PATH
        #[arg(value_name = "ADDR")]
        admin: Option<Address> = SocketAddress;
        /// Allow an --admin address that other machines can reach; they can read it, but not tune
        admin_open: bool = BoolValueParser::new(), needs admin;
        /// At exit, print the counters on standard output as one line of JSON
        stats: bool = BoolValueParser::new();
    }
    "Automatic certificates" => {
        /// Obtain certificates from this ACME authority, and agree to its terms of service
        #[arg(value_name = "URL")]
        acme_directory: Option<String> = acme::directory_url, needs acme_storage;
        /// The directory in which the account and the certificates are kept
        #[arg(value_name = "DIR")]
        acme_storage: Option<PathBuf> = PathBufValueParser::new(), needs acme_directory;
        /// An address at which the authority can reach you
        #[arg(value_name = "ADDRESS")]
        acme_email: Option<String> = str::parse::<String>, needs acme_directory;
        /// For an authority that requires external account binding: the key identifier
        #[arg(value_name = "ID", allow_hyphen_values = true)]
        acme_eab_id: Option<String> = str::parse::<String>, needs acme_eab_key;
        /// The MAC key that goes with it, in base64url
        #[arg(value_name = "KEY", allow_hyphen_values = true)]
        acme_eab_key: Option<String> = str::parse::<String>, needs acme_eab_id;
        /// The kind of certificate to order, among the profiles that the authority offers
        #[arg(value_name = "NAME")]
        acme_profile: Option<String> = str::parse::<String>, needs acme_directory;
        /// For a private authority: the certificates, in PEM form, that vouch for its server
        #[arg(value_name = "PATH")]
        acme_ca: Option<PathBuf> = PathBufValueParser::new(), needs acme_directory;
    }
    "Capacity" => {
        /// Worker threads [default: the CPUs that this process may use]
        #[arg(value_name = "N")]
        workers: Option<NonZeroUsize> = count(4096);
        /// The most open connections, all workers together [default: what the descriptor limit allows]
        #[arg(value_name = "N")]
        max_conns: Option<NonZeroUsize> = count(u32::MAX);
        /// The most open connections from one address [default: no limit]
        #[arg(value_name = "N")]
        max_conns_per_client: Option<NonZeroUsize> = count(u32::MAX);
        /// Under overload, refuse the excess early so that the rest is served promptly [default: auto]
        #[arg(value_name = "MODE")]
        admission: Option<bool> = ADMISSION;
        /// The time in the queue that admission control aims to stay under [default: 30ms]
        #[arg(value_name = "TIME")]
        target_delay: Option<Duration> = values::target_delay;
    }
    "Dispatch (for experiments; the defaults need no tuning)" => {
        /// Begin from the settings of a published server; other flags override them
        #[arg(value_name = "NAME")]
        preset: Option<Preset> = EnumValueParser::<Preset>::new();
        /// Who serves a connection; --workers sizes a pool, which has 64 by default [default: event]
        model: Option<Model> = EnumValueParser::<Model>::new();
        /// How a worker learns of events; auto takes uring where it is allowed, else epoll
        /// [default: auto]
        driver: Option<DriverChoice> = DRIVERS;
        /// Have a kernel thread take io_uring's submissions
        #[arg(value_name = "WHEN", num_args = 0..=1, require_equals = true, default_missing_value = "on")]
        sqpoll: Option<bool> = SWITCH;
        /// The most signals that rtsig or hybrid takes in one turn [default: 1]
        #[arg(value_name = "N")]
        signal_batch: Option<NonZeroUsize> = count(4096);
        /// The most connections that a worker accepts in one turn; 0 is no limit [default: auto]
        #[arg(value_name = "N|auto")]
        accept_count: Option<AcceptLimit> = str::parse::<AcceptLimit>;
        /// Accept again whenever a connection closes
        #[arg(value_name = "WHEN", num_args = 0..=1, require_equals = true, default_missing_value = "on")]
        accept_on_close: Option<bool> = SWITCH;
        /// Read a connection as it is accepted; off waits for an event first [default: auto]
        #[arg(value_name = "WHEN", num_args = 0..=1, require_equals = true, default_missing_value = "on")]
        eager_read: Option<Eagerness> = EAGERNESS;
        /// Write a response as soon as it is made; off waits for an event first [default: auto]
        #[arg(value_name = "WHEN", num_args = 0..=1, require_equals = true, default_missing_value = "on")]
        eager_write: Option<Eagerness> = EAGERNESS;
        /// Go on reading a connection until a read would block
        #[arg(value_name = "WHEN", num_args = 0..=1, require_equals = true, default_missing_value = "on")]
        full_read: Option<bool> = SWITCH;
        /// The order of work in a turn [default: ready]
        order: Option<WorkOrder> = EnumValueParser::<WorkOrder>::new();
        /// The length of each listen queue [default: net.core.somaxconn]
        #[arg(value_name = "N")]
        listenq: Option<usize> = number(1..=i32::MAX as u32);
        /// How a file's bytes reach the socket [default: auto]
        #[arg(value_name = "METHOD")]
        send: Option<SendMethod> = SEND_METHODS;
        /// Hold a partial segment back when more is about to follow [default: on]
        #[arg(value_name = "WHEN")]
        cork: Option<bool> = SWITCH;
        /// Turn Nagle's algorithm off [default: on]
        #[arg(value_name = "WHEN")]
        nodelay: Option<bool> = SWITCH;
        /// Each connection's send buffer [default: sized by the kernel]
        #[arg(value_name = "SIZE")]
        send_buffer: Option<usize> = values::buffer_size;
    }
}

impl Settings {
    /// The settings' names as keys, which are also their flags without the `--`.
    pub fn keys() -> Vec<String> {
        let keys = Self::NAMES.iter().map(|name| name.replace('_', "-"));
        keys.collect()
    }

    /// Fills the settings from top-level values of the file, each under one of [`Self::keys`].
    pub fn from_file(given: &[Value<'_>]) -> file::Result<Self> {
        let is_on =
            |value: &Value<'_>| !value.list().is_empty() && !matches!(value.boolean(), Ok(false));
        let mut settings = Self::default();
        for value in given {
            let needed = settings.set(value)?.filter(|_| is_on(value));
            if let Some(needed) = needed.map(|name| name.replace('_', "-"))
                && !given.iter().any(|it| it.key == needed && is_on(it))
            {
                return Err(value.error(format_args!("it needs `{needed}` too")));
            }
        }
        Ok(settings)
    }
}

impl Default for Settings {
    /// The defaults of the table, as a command line without flags gives them.
    fn default() -> Self {
        use clap::{Args, Command, FromArgMatches};
        let no_flags = Self::augment_args(Command::new("")).get_matches_from([""]);
        Self::from_arg_matches(&no_flags).expect("every setting is optional")
    }
}
