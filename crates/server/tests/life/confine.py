"""Usage: confine.py UNIT PROGRAM [ARGUMENT...]

Runs a program under the seccomp filters that systemd would install for a unit, including those
that other settings imply (systemd.exec(5)).
"""
import ctypes
import errno
import mmap
import os
import socket
import subprocess
import sys

ALLOW, ERRNO = 0x7FFF0000, 0x00050000
EQUAL, MASKED_EQUAL = 4, 7


class Comparison(ctypes.Structure):
    _fields_ = [
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    ]


seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
unit = {}
for line in open(sys.argv[1]):
    key, _, value = line.strip().partition("=")
    unit.setdefault(key, []).append(value)

groups = {}
listing = subprocess.run(["systemd-analyze", "syscall-filter"], capture_output=True, text=True)
for line in listing.stdout.splitlines():
    if line.startswith("@"):
        members = groups[line.strip()] = []
    elif line.strip() and not line.strip().startswith("#") and groups:
        members.append(line.strip())
    elif line.startswith("#"):
        members = []


def calls(names):
    return {call for name in names for call in (calls(groups[name]) if name[0] == "@" else [name])}


def is_on(key):
    return unit.get(key, ["no"])[-1] in ("yes", "true", "on", "1")


def install(default, rules):
    context = ctypes.c_void_p(seccomp.seccomp_init(default))
    for action, name, *comparisons in rules:
        number = seccomp.seccomp_syscall_resolve_name(name.encode())
        if number >= 0:
            array = (Comparison * len(comparisons))(*comparisons)
            assert seccomp.seccomp_rule_add_array(context, action, number, len(array), array) == 0
    assert seccomp.seccomp_load(context) == 0


def has_bits(argument, bits):
    return Comparison(argument, MASKED_EQUAL, bits, bits)


# A filter cannot see flags that are passed in a structure, so systemd refuses the whole call.
implied = []
if is_on("DynamicUser") or is_on("RestrictSUIDSGID"):
    implied.append((ERRNO | errno.ENOSYS, "openat2"))
if is_on("RestrictNamespaces"):
    implied.append((ERRNO | errno.ENOSYS, "clone3"))
if is_on("MemoryDenyWriteExecute"):
    implied.append((ERRNO | errno.EPERM, "mmap", has_bits(2, mmap.PROT_WRITE | mmap.PROT_EXEC)))
    implied.append((ERRNO | errno.EPERM, "mprotect", has_bits(2, mmap.PROT_EXEC)))
families = {getattr(socket, name) for name in unit["RestrictAddressFamilies"][-1].split()}
for family in set(range(1, 64)) - families:
    implied.append((ERRNO | errno.EAFNOSUPPORT, "socket", Comparison(0, EQUAL, family, 0)))
install(ALLOW, implied)

allowed = calls(["@default"])
for names in unit["SystemCallFilter"]:
    named = calls(names.lstrip("~").split())
    allowed = allowed - named if names.startswith("~") else allowed | named
refusal = getattr(errno, unit["SystemCallErrorNumber"][-1])
# Of two errors, the kernel gives that of the latest filter. systemd installs this one last too.
install(ERRNO | refusal, [(ALLOW, name) for name in allowed])
os.execv(sys.argv[2], sys.argv[2:])
