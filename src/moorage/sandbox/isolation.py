"""Moves this process, and so all that it starts, into a network namespace that has only loopback."""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

from moorage.model.errors import MoorageError

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
INSTEAD = "or leave out --tekton to use the stand-in"


def isolate_network() -> None:
    """Call it before any thread starts: the kernel lets only a single-threaded process into a user namespace."""
    if sys.platform != "linux":
        raise MoorageError(f"--tekton needs a network namespace, which only Linux has. Run it there, {INSTEAD}.")
    user, group = os.geteuid(), os.getegid()
    try:
        if not (user == 0 and _unshare(CLONE_NEWNET) == 0):
            if error := _unshare(CLONE_NEWUSER | CLONE_NEWNET):
                raise OSError(error, os.strerror(error))
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
            Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        with socket.socket() as handle:
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    except OSError as error:
        raise MoorageError(
            f"--tekton needs a network namespace, and this system refuses one: {error.strerror}. "
            f"Allow unprivileged user namespaces, run it as root, {INSTEAD}."
        ) from error


def _unshare(flags: int) -> int:
    """The error number, or 0. Python has `os.unshare` only from 3.12."""
    return ctypes.get_errno() if ctypes.CDLL(None, use_errno=True).unshare(flags) else 0
