fn main() -> std::process::ExitCode {
    highwater_lab::main()
}
