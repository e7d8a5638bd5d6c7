//! `study` and `backend`, run as their users run them.

mod backend;
mod built_in;
mod cleanup;
mod findings;
mod full_disk;
mod harness;
mod manual;
mod matrix;
mod measuring;
mod mistakes;
mod scenarios;
mod soak;
mod together;
