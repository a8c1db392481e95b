# SPDX-License-Identifier: GPL-2.0-only
"""What `ethtool -S` prints, read through its ioctl so that no process is created. It needs no root."""

import ctypes
import fcntl
import os
import socket
import struct

_SIOCETHTOOL = 0x8946
_GSTRINGS, _GSTATS, _GSSET_INFO = 0x1B, 0x1D, 0x37
_SS_STATS = 1
_NAME_BYTES = 32


def statistics(interface: str) -> dict[str, int]:
    """Return the driver's counters. Raises OSError, with ENODEV if the interface has gone."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as handle:

        def ask(header: bytes, answer: str) -> bytes:
            data = ctypes.create_string_buffer(header, len(header) + struct.calcsize(answer))
            request = struct.pack("16sP16x", os.fsencode(interface), ctypes.addressof(data))
            fcntl.ioctl(handle, _SIOCETHTOOL, request)
            return data.raw[len(header) :]

        [count] = struct.unpack("I", ask(struct.pack("IIQ", _GSSET_INFO, 0, 1 << _SS_STATS), "I"))
        names, values = f"{_NAME_BYTES}s" * count, f"{count}Q"
        return {
            name.partition(b"\0")[0].decode(): value
            for name, value in zip(
                struct.unpack(names, ask(struct.pack("III", _GSTRINGS, _SS_STATS, count), names)),
                struct.unpack(values, ask(struct.pack("II", _GSTATS, count), values)),
                strict=True,
            )
        }
