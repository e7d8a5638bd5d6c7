pub fn run(_: Vec<std::ffi::OsString>) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("not built yet")
}
