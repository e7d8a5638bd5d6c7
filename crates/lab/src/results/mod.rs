//! Every type that the lab saves, and how it reaches a file. `docs/lab/json.md` has the fields.

mod breakdown;
pub mod collected;
mod counts;
mod generator;
mod group;
mod histogram;
mod intervals;
mod link;
mod machine;
pub mod merge;
pub mod micro;
mod part;
mod reading;
mod run;
pub mod save;
pub mod study;
pub mod sweep;
pub mod tag;
mod usage;

pub use breakdown::{Breakdown, Readings};
pub use counts::{Bytes, Connections, Outcome, Outcomes, Pages, Sessions};
pub use generator::{Generator, Limit, Warning};
pub use group::{Completions, GroupResult, StepResult};
pub use histogram::{Histogram, Latency};
pub use intervals::{Interval, Intervals, RateSummary};
pub use link::{LinkCounters, LinkStats, TcpState};
pub use machine::Machine;
pub use part::Part;
pub use reading::{Reading, Skip};
pub use run::{FORMAT, RunResult, UrlResult};
pub use usage::{Samples, Usage};
