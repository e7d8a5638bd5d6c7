//! Admission control, fairness and the cost of rest, through the built binary.
//!
//! A test loads the server until what it expects has happened, so a slow machine only takes longer.

/// Runs each listed test on both drivers with one worker, and those after `@workers` with two as well.
macro_rules! on_both_drivers {
    (@workers $($test:ident),* $(,)?) => {$(
        mod $test {
            modes! { $test,
                uring: "--driver uring --workers 1",
                epoll: "--driver epoll --workers 1",
                uring_two_workers: "--driver uring --workers 2",
                epoll_two_workers: "--driver epoll --workers 2",
            }
        }
    )*};
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            modes! { $test,
                uring: "--driver uring --workers 1",
                epoll: "--driver epoll --workers 1",
            }
        }
    )*};
}

macro_rules! modes {
    ($test:ident, $($mode:ident: $flags:literal,)*) => {$(
        #[test]
        fn $mode() {
            super::$test($flags);
        }
    )*};
}

#[allow(dead_code, reason = "it is the `http2` suite's")]
#[path = "../http2/frames.rs"]
mod frames;
#[allow(dead_code, unused_imports, reason = "it is the `server` suite's")]
#[path = "../server/harness/mod.rs"]
mod harness;
#[allow(dead_code, reason = "it is the `admin` suite's")]
#[path = "../admin/observed.rs"]
mod observed;

mod bursts;
mod fairness;
mod floods;
mod load;
mod open_connections;
mod thrift;
