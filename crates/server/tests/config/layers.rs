//! The server's modules import one way.

#[path = "../../../imports.rs"]
mod imports;

const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["supervisor"],
    &["runtime", "admin"],
    &["worker"],
    &["proto"],
    &["service"],
    &["handler", "filter"],
    &["routing", "backend"],
    &["tls", "overload"],
    &["message"],
    &["telemetry"],
    &["config"],
];

#[test]
fn imports_point_one_way() {
    imports::check_layers(LAYERS);
}
