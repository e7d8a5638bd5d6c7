//! The two ends of a link: a TUN device each, in a network namespace each.
//!
//! Everything here acts on the calling thread's namespace, which is always one that the lab made.
//! The client's has no loopback, so that even 127.0.0.1 lies across the link.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use highwater_io::process::unshare;
use highwater_io::tun;
use procfs::FromRead;
use procfs::net::InterfaceDeviceStatus;
use rustix::process::{getegid, geteuid};
use rustix::thread::UnshareFlags;

use super::netlink::{Route, Routing, Sockets};
use super::spec::Spec;

const INTERFACE: &str = "wan0";

/// From the block set aside for benchmarks (RFC 2544), and a unique local one.
pub const SERVER_V4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub const SERVER_V6: Ipv6Addr = Ipv6Addr::new(0xfd77, 0, 0, 0, 0, 0, 0, 1);
const CLIENT_V4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);
const CLIENT_V6: Ipv6Addr = Ipv6Addr::new(0xfd77, 0, 0, 0, 0, 0, 0, 2);

/// The /16 that `load` connects from when one address has too few ports. It is the client's.
const LOAD_SOURCES: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 1, 0, 0));

/// The TUN device's queue, which holds packets while the link's thread waits for a core.
const QUEUE_PACKETS: u32 = 30_000;

pub const NAMESPACE_ADVICE: &str = "The link needs user and network namespaces. Allow them with the \
    sysctls user.max_user_namespaces, user.max_net_namespaces and, where they exist, \
    kernel.unprivileged_userns_clone=1 and kernel.apparmor_restrict_unprivileged_userns=0. A \
    container needs a seccomp profile that allows unshare";

pub struct End {
    pub(super) tun: File,
    /// The namespace's `/proc/net/dev`.
    statistics: File,
}

pub struct ServerEnd {
    pub(super) end: End,
    pub(super) sockets: Sockets,
}

impl End {
    /// Moves the calling thread into a new namespace, whose only way out is this end.
    pub(super) fn for_client(spec: &Spec) -> Result<Self> {
        enter_new_network()?;
        let end = Self::create(spec, CLIENT_V4, CLIENT_V6)?;
        set("ipv4/tcp_tw_reuse", "1")?;
        route(INTERFACE, LOAD_SOURCES, 16, Route::Local)?;
        route(INTERFACE, Ipv4Addr::UNSPECIFIED.into(), 0, Route::Out)?;
        route(INTERFACE, Ipv6Addr::UNSPECIFIED.into(), 0, Route::Out)?;
        // Only loopback can carry `::1`. Failing at once lets a client that was given `localhost`
        // go on to 127.0.0.1.
        route(
            INTERFACE,
            Ipv6Addr::LOCALHOST.into(),
            128,
            Route::Unreachable,
        )?;
        Ok(end)
    }

    /// Packets that the kernel dropped because they were not read in time.
    pub(super) fn overruns(&self) -> Option<u64> {
        (&self.statistics).rewind().ok()?;
        let devices = InterfaceDeviceStatus::from_read(&self.statistics).ok()?;
        Some(devices.0.get(INTERFACE)?.sent_drop)
    }

    fn create(spec: &Spec, v4: Ipv4Addr, v6: Ipv6Addr) -> Result<Self> {
        let tun = tun::create(INTERFACE, spec.offload).map_err(explain_tun)?;
        set(&format!("ipv4/conf/{INTERFACE}/route_localnet"), "1")?;
        // Each connection stands for another user, so TCP must not reuse the metrics of the last.
        set("ipv4/tcp_no_metrics_save", "1")?;
        let routing = Routing::open()?;
        let index = routing.index_of(INTERFACE)?;
        // A connection's MTU is set by clamping its MSS. The device's stays large, as IPv6 needs
        // 1,280.
        (routing.bring_up(index, spec.largest_mtu().max(1500).into(), QUEUE_PACKETS))
            .and_then(|()| routing.add_address(index, v4.into(), 30))
            .context("cannot configure the TUN device")?;
        if has_ipv6() {
            set(&format!("ipv6/conf/{INTERFACE}/disable_ipv6"), "0")?;
            (routing.add_address(index, v6.into(), 126)).context("cannot add an IPv6 address")?;
        }
        let statistics = File::open("/proc/thread-self/net/dev")?;
        Ok(Self { tun, statistics })
    }
}

impl ServerEnd {
    /// Adds the end to the calling thread's namespace, in which the server runs.
    pub fn create(spec: &Spec) -> Result<Self> {
        let end = End::create(spec, SERVER_V4, SERVER_V6)?;
        route(INTERFACE, LOAD_SOURCES, 16, Route::Out)?;
        let sockets = Sockets::open().context("cannot ask the kernel about sockets")?;
        Ok(Self { end, sockets })
    }

    /// Moves the calling thread into a new namespace in which every address is local.
    pub(super) fn for_gateway(spec: &Spec) -> Result<Self> {
        enter_new_network()?;
        highwater_io::process::bring_loopback_up().context(NAMESPACE_ADVICE)?;
        let end = Self::create(spec)?;
        route(INTERFACE, CLIENT_V4.into(), 32, Route::Out)?;
        route(INTERFACE, CLIENT_V6.into(), 128, Route::Out)?;
        route("lo", Ipv4Addr::UNSPECIFIED.into(), 0, Route::Local)?;
        route("lo", Ipv6Addr::UNSPECIFIED.into(), 0, Route::Local)?;
        if has_ipv6() {
            set("ipv6/ip_nonlocal_bind", "1")?;
        }
        Ok(end)
    }
}

/// Enters a user namespace, if this process lacks the capabilities to make network namespaces. The
/// user ID stays the same, so child programs gain no privilege. The process must have one thread.
pub fn gain_capabilities() -> Result<()> {
    use rustix::thread::{CapabilitySet, capabilities};
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN;
    if capabilities(None)?.effective.contains(needed) {
        return Ok(());
    }
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(UnshareFlags::NEWUSER)
        .and_then(|()| fs::write("/proc/self/setgroups", "deny"))
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{user} {user} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{group} {group} 1")))
        .map_err(|error| anyhow!("cannot make a user namespace: {error}. {NAMESPACE_ADVICE}"))
}

fn enter_new_network() -> Result<()> {
    unshare(UnshareFlags::NEWNET)
        .map_err(|error| anyhow!("cannot make a network namespace: {error}. {NAMESPACE_ADVICE}"))
}

fn explain_tun(error: io::Error) -> anyhow::Error {
    let advice = match error.kind() {
        ErrorKind::PermissionDenied => "as root, run `chmod 666 /dev/net/tun`, its usual mode",
        _ => "as root, run `modprobe tun`",
    };
    anyhow!(
        "cannot make a TUN device with /dev/net/tun: {error} ({advice}; a container needs \
         --device /dev/net/tun)"
    )
}

fn has_ipv6() -> bool {
    Path::new("/proc/sys/net/ipv6").exists()
}

fn route(interface: &str, network: IpAddr, prefix: u8, route: Route) -> Result<()> {
    if network.is_ipv6() && !has_ipv6() {
        return Ok(());
    }
    let routing = Routing::open()?;
    (routing.add_route(routing.index_of(interface)?, network, prefix, route))
        .with_context(|| format!("cannot add a route to {network}/{prefix}"))
}

fn set(sysctl: &str, value: &str) -> Result<()> {
    let path = format!("/proc/sys/net/{sysctl}");
    fs::write(&path, value).with_context(|| {
        format!("cannot write {path} in the link's own namespace (/proc/sys has to be writable)")
    })
}
