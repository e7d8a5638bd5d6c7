//! `httperf` through the built binary, beside Debian's httperf where the two should agree.

mod beside;
mod failures;
mod run;
mod server;
mod tls;
