//! Builds the program that `micro` forks, linked both ways. The lab carries both inside itself, so
//! the machine that it measures needs no compiler.

use std::path::PathBuf;
use std::{env, fs};

const SOURCE: &str = "src/micro/subject.c";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let directory = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let compiler = cc::Build::new().opt_level(2).debug(false).get_compiler();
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
