//! Black-box tests: the built binary, real files and real sockets.
//!
//! A test is a function of a [`harness::Mode`], listed in its module's `on_every_mode!`. It then
//! runs as `module::test::mode`, so `cargo test --test server epoll` picks one mode.

/// Runs each listed test once for every row of the table below.
macro_rules! on_every_mode {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            modes! { $test,
                uring: "--driver uring",
                epoll: "--driver epoll",
            }
        }
    )*};
}

macro_rules! modes {
    ($test:ident, $($mode:ident: $flags:literal,)*) => {$(
        #[test]
        fn $mode() {
            super::$test(crate::harness::Mode($flags));
        }
    )*};
}

mod access_log;
mod browser;
mod cache;
mod compression;
mod conditions;
mod confinement;
mod connections;
mod directories;
mod files;
mod framing;
mod harness;
mod limits;
mod ranges;
mod shutdown;
mod startup;
