# SPDX-License-Identifier: GPL-2.0-only
"""Read Xen's hypervisor file system through libxenhypfs.

Running the `xenhypfs` program would create a process, and so cause the very
flushes that are being counted. Nothing here forks; that also rules out
ctypes.util.find_library(), which runs ldconfig.
"""

import ctypes
import errno
import functools
import os
from typing import Protocol

from pibooster.errors import PiBoosterError

_LIBRARY = "libxenhypfs.so.1"
_PRIVCMD_NODES = ("/dev/xen/privcmd", "/proc/xen/privcmd")


class HypfsError(PiBoosterError):
    """Hypfs can't be read; the message says why and what to do."""


class Hypfs(Protocol):
    """A readable hypfs tree. A missing path raises FileNotFoundError."""

    def read(self, path: str) -> str:
        """Return the value of a leaf."""

    def names(self, path: str) -> list[str]:
        """Return the names in a directory."""


class _Dirent(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("size", ctypes.c_size_t),
        ("type", ctypes.c_ushort),
        ("encoding", ctypes.c_ushort),
        ("flags", ctypes.c_uint),
    )


class LibraryHypfs:
    """An open handle of libxenhypfs."""

    def __init__(self, library: str = _LIBRARY) -> None:
        try:
            lib = ctypes.CDLL(library, use_errno=True)
        except OSError as error:
            raise HypfsError(f"cannot load {library}; install the package libxenhypfs1") from error
        pointer, text = ctypes.c_void_p, ctypes.c_char_p
        lib.xenhypfs_open.argtypes = (pointer, ctypes.c_uint)
        lib.xenhypfs_open.restype = pointer
        lib.xenhypfs_read.argtypes = (pointer, text)
        lib.xenhypfs_read.restype = pointer
        lib.xenhypfs_readdir.argtypes = (pointer, text, ctypes.POINTER(ctypes.c_uint))
        lib.xenhypfs_readdir.restype = ctypes.POINTER(_Dirent)
        lib.free.argtypes = (pointer,)
        lib.free.restype = None
        self._lib = lib
        self._handle = lib.xenhypfs_open(None, 0)
        if not self._handle:
            raise HypfsError("Xen refused to open hypfs; it needs Dom0 and a Xen with CONFIG_HYPFS")

    def read(self, path: str) -> str:
        value = self._lib.xenhypfs_read(self._handle, path.encode())
        if not value:
            raise _last_error(path)
        try:
            return ctypes.string_at(value).decode(errors="replace")
        finally:
            self._lib.free(value)

    def names(self, path: str) -> list[str]:
        count = ctypes.c_uint()
        entries = self._lib.xenhypfs_readdir(self._handle, path.encode(), ctypes.byref(count))
        if not entries:
            raise _last_error(path)
        try:
            return [entries[index].name.decode() for index in range(count.value)]
        finally:
            self._lib.free(entries)


def _last_error(path: str) -> Exception:
    code = ctypes.get_errno()
    if code == errno.ENOENT:
        return FileNotFoundError(code, os.strerror(code), path)
    return HypfsError(f"Xen refused to read {path} from hypfs: {os.strerror(code)}")


def open_hypfs() -> Hypfs:
    """Return this process's handle, opening it on first use."""
    return _open_for(os.getpid())


@functools.cache
def _open_for(_pid: int) -> Hypfs:
    # One handle a process: hypercall buffers are not inherited across fork.
    # Access is checked here because the library reports to stderr, not to its caller.
    nodes = [node for node in _PRIVCMD_NODES if os.path.exists(node)]
    if not nodes:
        raise HypfsError(f"{_PRIVCMD_NODES[0]} is missing; run `modprobe xen-privcmd` as root")
    if not os.access(nodes[0], os.R_OK | os.W_OK):
        raise HypfsError(f"no permission to open {nodes[0]}; run as root")
    return LibraryHypfs()
