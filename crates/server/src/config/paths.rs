//! Every path that the server opens once it runs. The sandbox allows these and no others, so a
//! feature that opens a file adds it here.

use std::env;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access, statfs};

use super::{Address, Config};

/// What the C library and the standard library read: names of hosts and users, the authorities
/// that TLS trusts, and the machine's size and figures.
const SYSTEM: [&str; 20] = [
    "/dev/null",
    "/etc/ca-certificates",
    "/etc/gai.conf",
    "/etc/group",
    "/etc/host.conf",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/nsswitch.conf",
    "/etc/passwd",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/resolv.conf",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
    "/proc",
    "/run/resolvconf",
    "/run/systemd/resolve",
    "/sys/fs/cgroup",
    "/usr/local/share/ca-certificates",
    "/usr/share/ca-certificates",
];

/// Where a CGI script finds its interpreter, that one's modules, and the usual commands.
const PROGRAMS: [&str; 3] = ["/bin", "/lib", "/usr"];

/// What the server does with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// Reads it and all beneath it.
    Serve,
    /// Reads this file again at a reload, by when another may have taken its name.
    Load,
    /// Reads it and all beneath it, if it exists.
    Consult,
    /// Creates this directory, and reads and writes all beneath it.
    Store,
    /// Spools long bodies in this directory.
    Spool,
    /// Creates this file, or appends to it.
    Log,
    /// Creates and removes this socket.
    Listen,
    /// Runs the programs at or beneath it, if it exists.
    Run,
}

/// Where long bodies are spooled.
pub fn spool_directory() -> PathBuf {
    match env::var_os("TMPDIR").filter(|path| !path.is_empty()) {
        Some(path) => path.into(),
        None => prefer_disk("/tmp", "/var/tmp").into(),
    }
}

/// Many systems keep `/tmp` in memory, where gigabytes of bodies do not belong.
fn prefer_disk<'a>(usual: &'a str, other: &'a str) -> &'a str {
    const TMPFS_MAGIC: i64 = 0x0102_1994;
    let is_in_memory = statfs(usual).is_ok_and(|it| it.f_type == TMPFS_MAGIC);
    match is_in_memory && access(other, Access::WRITE_OK).is_ok() {
        true => other,
        false => usual,
    }
}

impl Config {
    pub fn paths(&self) -> Vec<(PathBuf, Use)> {
        let mut paths = Vec::new();
        let mut add = |path: &Path, what| paths.push((path.to_owned(), what));
        for root in self.sites.roots() {
            add(&root.path, Use::Serve);
        }
        if self.sites.handlers().any(|it| it.backends().is_some()) {
            add(&spool_directory(), Use::Spool);
        }
        for gateway in self.sites.gateways() {
            if let Some(scripts) = &gateway.scripts {
                add(&scripts.root.path, Use::Serve);
            }
            if let Some(cgi) = gateway.cgi() {
                add(&cgi.path, Use::Run);
                for path in PROGRAMS.map(Path::new) {
                    add(path, Use::Run);
                    add(path, Use::Consult);
                }
                add(Path::new("/dev/urandom"), Use::Consult);
                add(Path::new("/dev/null"), Use::Log);
            }
        }
        for path in self.file.iter().chain(&self.inputs) {
            add(path, Use::Load);
        }
        for path in self.logs().filter_map(|log| log.path.as_ref()) {
            add(path, Use::Log);
        }
        if let Some(acme) = &self.acme {
            add(&acme.storage, Use::Store);
            acme.ca.iter().for_each(|path| add(path, Use::Load));
        }
        let listens = self.listen.iter().map(|listen| &listen.address);
        for address in listens.chain(&self.admin.address) {
            if let Address::Unix(path) = address {
                add(path, Use::Listen);
            }
        }
        for path in self
            .process
            .sandbox_allow
            .iter()
            .chain(&self.include_directories)
        {
            add(path, Use::Serve);
        }
        for path in SYSTEM {
            add(Path::new(path), Use::Consult);
        }
        for variable in ["SSL_CERT_FILE", "SSL_CERT_DIR"] {
            let list = env::var_os(variable).unwrap_or_default();
            env::split_paths(&list).for_each(|path| add(&path, Use::Consult));
        }
        // Thousands of sites may name the same few.
        paths.sort();
        paths.dedup();
        paths
    }
}

#[cfg(test)]
mod tests {
    use super::prefer_disk;

    #[test]
    fn a_directory_in_memory_is_passed_over_for_one_that_can_be_written() {
        assert_eq!(prefer_disk("/dev/shm", "/var/tmp"), "/var/tmp");
        assert_eq!(prefer_disk("/dev/shm", "/no/such/directory"), "/dev/shm");
        assert_eq!(prefer_disk("/proc", "/var/tmp"), "/proc");
    }
}
