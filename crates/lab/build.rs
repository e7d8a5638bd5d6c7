//! Builds the program that `micro` forks, linked both ways. The lab carries both inside itself, so
//! the machine that it measures needs no compiler.

use std::path::PathBuf;
use std::{env, fs};

const SOURCE: &str = "src/micro/subject.c";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let directory = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let mut build = cc::Build::new();
    // A program that is linked to musl's shared library would start on few machines.
    let [host, target] = ["HOST", "TARGET"].map(|name| env::var(name).expect("cargo sets it"));
    if target == host.replace("-gnu", "-musl") {
        build.target(&host);
    }
    let compiler = build.opt_level(2).debug(false).get_compiler();
    // Some distributions bind at once by default, which would leave LD_BIND_NOW nothing to do.
    let lazy: &[&str] = &["-fplt", "-Wl,-z,lazy"];
    for (name, flags) in [("static", &["-static"][..]), ("dynamic", lazy)] {
        let program = directory.join(name);
        let mut command = compiler.to_command();
        command.args(flags).args([SOURCE, "-pthread", "-s", "-o"]);
        let status = command.arg(&program).status();
        if !status.is_ok_and(|status| status.success()) {
            println!("cargo::warning=cannot link a {name} C program: `micro` will go without it");
            fs::write(program, "").expect("OUT_DIR is writable");
        }
    }
}
