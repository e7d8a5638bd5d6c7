//! The reverse proxy, through the built binary, in front of scripted and real back ends.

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

mod cache;
mod choosing;
mod compression;
mod failures;
mod fields;
mod limit;
mod migrating;
mod programs;
mod stage;
mod streaming;
