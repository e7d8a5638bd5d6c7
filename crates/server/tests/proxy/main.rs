//! The reverse proxy, FastCGI and CGI, through the built binary, in front of scripted and real back ends.

#[path = "../http2/frames.rs"]
#[allow(dead_code)]
mod frames;
#[path = "../server/harness/mod.rs"]
#[allow(dead_code, unused_imports)]
mod harness;
#[path = "../tls/client.rs"]
#[allow(dead_code)]
mod tls_client;

macro_rules! on_both_drivers {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn uring() {
                super::$test(crate::stage::Driver("uring"));
            }

            #[test]
            fn epoll() {
                super::$test(crate::stage::Driver("epoll"));
            }
        }
    )*};
}

mod accel_redirect;
mod balancing;
mod cache;
mod cache_fill;
mod cgi;
mod choosing;
mod compression;
mod conditions;
mod edges;
mod failures;
mod fastcgi;
mod fields;
mod forward_auth;
mod git;
mod http2;
mod limit;
mod logging;
mod migrating;
mod paths;
mod php;
mod placeholders;
mod programs;
mod sloppy;
mod spool;
mod stage;
mod streaming;
