//! System calls on processes that no safe crate offers.
