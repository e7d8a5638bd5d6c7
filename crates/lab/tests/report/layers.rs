//! The lab's modules import one way.

#[path = "../../../imports.rs"]
mod imports;

/// A module may import those in the rows below its own, and no other.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["report"],
    &["study"],
    &["sweep", "micro", "httperf"],
    &["load"],
    &["analysis", "fileset", "mock", "probe", "scenario"],
    &["client", "workload", "link"],
    &["schedule"],
    &["results"],
    &["stats"],
    &["units", "text", "terminal", "interrupt", "exit", "random"],
];

#[test]
fn imports_point_one_way() {
    imports::check_layers(LAYERS);
}
