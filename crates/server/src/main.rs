fn main() -> std::process::ExitCode {
    highwater_io::process::reset_signals();
    highwater::main()
}
