# SPDX-License-Identifier: GPL-2.0-only
"""The domains' names, read through libxenstore so that no process is created."""

import ctypes
import threading
from collections.abc import Iterable

_LIBRARY = "libxenstore.so.4"
_TIMEOUT_SECONDS = 5


def domain_names(domids: Iterable[int]) -> dict[int, str]:
    """Return the names that can be had. A domain has none while it is being built or destroyed."""
    names: dict[int, str] = {}
    # The library waits for ever if xenstored is stuck, and the counters are worth having without names.
    reader = threading.Thread(target=_read, args=(list(domids), names), daemon=True)
    reader.start()
    reader.join(_TIMEOUT_SECONDS)
    return names.copy()


def _read(domids: list[int], names: dict[int, str]) -> None:
    try:
        lib = ctypes.CDLL(_LIBRARY)
    except OSError:
        return
    pointer = ctypes.c_void_p
    lib.xs_open.argtypes = (ctypes.c_ulong,)
    lib.xs_open.restype = pointer
    lib.xs_read.argtypes = (pointer, ctypes.c_uint32, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint))
    lib.xs_read.restype = pointer
    for function in (lib.xs_close, lib.free):
        function.argtypes, function.restype = (pointer,), None
    if not (handle := lib.xs_open(0)):
        return
    try:
        for domid in domids:
            length = ctypes.c_uint()
            if value := lib.xs_read(handle, 0, b"/local/domain/%d/name" % domid, ctypes.byref(length)):
                names[domid] = ctypes.string_at(value, length.value).decode(errors="replace")
                lib.free(value)
    finally:
        lib.xs_close(handle)
