fn main() -> std::process::ExitCode {
    highwater::main()
}
