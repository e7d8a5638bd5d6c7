//! The admin interface's socket, from both ends.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use socket2::{SockAddr, Socket, Type};

use crate::config::Address;

const LISTEN_QUEUE: i32 = 128;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

/// A Unix socket's file. Dropping it removes the file, unless a successor has replaced it.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

/// A non-blocking listener, its address with the port filled in, and its file if it has one.
pub fn listen(address: &Address) -> io::Result<(Socket, Address, Option<SocketFile>)> {
    let at = socket_address(address)?;
    let socket = Socket::new(at.domain(), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    if let Address::Unix(path) = address
        && is_abandoned(path, &at)?
    {
        fs::remove_file(path)?;
    }
    socket.bind(&at)?;
    let file = match address {
        Address::Unix(path) => Some(SocketFile::of(path)?),
        Address::Tcp(_) => None,
    };
    socket.listen(LISTEN_QUEUE)?;
    let bound = socket
        .local_addr()?
        .as_socket()
        .map_or(address.clone(), Address::Tcp);
    Ok((socket, bound, file))
}

/// A blocking connection, on which every step has a time limit.
pub fn connect(address: &Address) -> io::Result<Socket> {
    let at = socket_address(address)?;
    let socket = Socket::new(at.domain(), Type::STREAM, None)?;
    socket.set_read_timeout(Some(CLIENT_TIMEOUT))?;
    // This limits `connect` too.
    socket.set_write_timeout(Some(CLIENT_TIMEOUT))?;
    socket.connect(&at)?;
    Ok(socket)
}

fn socket_address(address: &Address) -> io::Result<SockAddr> {
    match address {
        Address::Tcp(address) => Ok((*address).into()),
        Address::Unix(path) => SockAddr::unix(path),
    }
}

/// Whether this is a socket on which nobody listens.
fn is_abandoned(path: &Path, at: &SockAddr) -> io::Result<bool> {
    let probe = Socket::new(at.domain(), Type::STREAM.nonblocking(), None)?;
    Ok(
        fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket())
            && probe
                .connect(at)
                .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused),
    )
}

impl SocketFile {
    pub fn of(path: &Path) -> io::Result<Self> {
        Ok(Self {
            path: path.into(),
            inode: fs::metadata(path)?.ino(),
        })
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|found| found.ino() == self.inode) {
            // What is left behind is removed at the next start.
            let _ = fs::remove_file(&self.path);
        }
    }
}
