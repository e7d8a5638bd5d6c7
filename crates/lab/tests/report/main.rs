//! `sweep`, `report` and `compare`, through the built binary.

#[path = "../../../../compat/promised.rs"]
mod promised;

mod browser;
mod compare;
mod compat;
mod joint;
mod lab;
mod layers;
mod made_up;
mod report;
mod sweep;
