//! What saved results say: summaries, curves and findings. Nothing here does I/O.

pub mod curve;
pub mod decision;
pub mod finding;
pub mod summary;
