# SPDX-License-Identifier: GPL-2.0-only
"""Ask Xen whether its fast paths are on, through libxencall."""

import ctypes
import errno
import struct

_LIBRARY = "libxencall.so.1"
_HYPERVISOR_MMUEXT_OP = 26
_DOMID_SELF = 0x7FF0
#: A struct mmuext_op. MMUEXT_L1_WRPROTECT of no entries changes nothing, and asks whether it is offered.
_QUERY = struct.pack("=I4xQQ", 0x50420010, 0, 0)


def fast_paths() -> bool | None:
    """Return Xen's answer, or None if there is none. Only for root in a PV Dom0."""
    try:
        lib = ctypes.CDLL(_LIBRARY, use_errno=True)
    except OSError:
        return None
    pointer = ctypes.c_void_p
    lib.xencall_open.argtypes = (pointer, ctypes.c_uint)
    lib.xencall_open.restype = pointer
    lib.xencall_alloc_buffer.argtypes = (pointer, ctypes.c_size_t)
    lib.xencall_alloc_buffer.restype = pointer
    lib.xencall4.argtypes = (pointer, ctypes.c_uint, *[ctypes.c_uint64] * 4)
    lib.xencall_free_buffer.argtypes = (pointer, pointer)
    lib.xencall_free_buffer.restype = None
    lib.xencall_close.argtypes = (pointer,)
    if not (handle := lib.xencall_open(None, 0)):
        return None
    buffer = lib.xencall_alloc_buffer(handle, len(_QUERY))
    try:
        if not buffer:
            return None
        ctypes.memmove(buffer, _QUERY, len(_QUERY))
        if lib.xencall4(handle, _HYPERVISOR_MMUEXT_OP, buffer, 1, 0, _DOMID_SELF) == 0:
            return True
        return False if ctypes.get_errno() in (errno.EOPNOTSUPP, errno.ENOSYS) else None
    finally:
        lib.xencall_free_buffer(handle, buffer)
        lib.xencall_close(handle)
