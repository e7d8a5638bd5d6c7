//! A queue in front of any busy resource. It knows nothing of how the resource is limited.
//!
//! - [`FairQueue`] says who goes first, and who is refused first.
//! - [`HarmDetector`] says whether the queue must be cut at all.
//! - [`ClientHistory`] says whether a client is returning, new or heavy.

mod fair;
mod harm;
mod history;

pub use fair::{FairQueue, Priority, WaiterId};
pub use harm::{Harm, HarmDetector, QueueState};
pub use history::{ClientHistory, ClientKind};
