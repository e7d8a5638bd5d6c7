//! Black-box tests: the built binary, real files and real sockets.
//!
//! A test is a function of a [`harness::Mode`], listed in its module's `on_every_mode!`. It then
//! runs as `module::test::mode`, so `cargo test --test server epoll` picks one mode.

/// Runs each listed test once for every row of the table below. Those after `@listening` are about
/// a server's listeners or its limit on connections, which under inetd it does not have.
macro_rules! on_every_mode {
    ($($test:ident,)* @listening $($listening:ident,)*) => {
        on_every_mode![$($test,)*];
        $(on_every_mode![@rows $listening];)*
    };
    ($($test:ident),* $(,)?) => {
        $(on_every_mode![@rows $test inetd: "--model inetd"];)*
    };
    (@rows $test:ident $($mode:ident: $flags:literal)?) => {
        mod $test {
            modes! { $test,
                uring: "--driver uring",
                sqpoll: "--driver uring --sqpoll",
                epoll: "--driver epoll",
                epoll_level: "--driver epoll-level",
                poll: "--driver poll",
                select: "--driver select",
                rtsig: "--driver rtsig",
                hybrid: "--driver hybrid --signal-batch 16",
                send_copy: "--driver epoll --send copy --cork off",
                send_writev: "--driver uring --send writev",
                send_mmap: "--driver epoll --send mmap",
                send_sendfile: "--driver uring --send sendfile",
                send_splice: "--driver uring --send splice",
                order_fifo: "--driver uring --order fifo",
                order_lifo: "--driver epoll --order lifo",
                order_srpt: "--driver uring --order srpt",
                accept1: "--preset accept1",
                accept25: "--preset accept25",
                accept_inf: "--preset accept-inf",
                eager: "--preset eager",
                eager_full: "--preset eager-full",
                eager_close: "--preset eager-close",
                cm: "--preset cm",
                thread_pool: "--model thread-pool --driver epoll",
                thread_per_conn: "--model thread-per-conn --driver epoll",
                prefork: "--model prefork",
                fork: "--model fork",
                knot_a: "--preset knot-a",
                knot_c: "--preset knot-c",
                $($mode: $flags,)?
            }
        }
    };
}

/// For tests that take seconds, and whose subject no mode changes.
macro_rules! on_the_default_drivers {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            modes! { $test, uring: "--driver uring", epoll: "--driver epoll", }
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
#[allow(dead_code)]
mod harness;
mod limits;
mod ranges;
mod shutdown;
mod startup;
