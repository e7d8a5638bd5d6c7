//! `sweep`, `report` and `compare`, through the built binary.

mod browser;
mod compare;
mod lab;
mod made_up;
mod report;
mod sweep;
