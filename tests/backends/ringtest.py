# SPDX-License-Identifier: GPL-2.0-only
"""Drives the scripted front end in tests/backends/guest/ringtest, and connects backends to it.

Dom0 writes both ends' xenstore keys, the front end's outside device/, so no stock driver takes part.
"""

from __future__ import annotations

import itertools
import shlex
import struct
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Self

from pibooster.lab import DomuConfig, Lab

from tests.support.frametest import module_file
from tests.support.waiting import wait_until

SOURCES = Path(__file__).with_name("guest") / "ringtest"

PAGE = 4096
COMMAND, WINDOW = "/proc/ringtest/command", "/proc/ringtest/window"
INITIALISING, WAITING, CONNECTED, CLOSING, CLOSED = 1, 2, 4, 5, 6
RING_HEADER = 64


class Grant(Enum):
    WRITABLE = auto()
    READ_ONLY = auto()
    TO_ANOTHER_DOMAIN = auto()
    NOT_GRANTED = auto()
    BEYOND_THE_TABLE = auto()


BAD_GRANTS = (Grant.TO_ANOTHER_DOMAIN, Grant.NOT_GRANTED, Grant.BEYOND_THE_TABLE)


class Front:
    """A new guest with the module loaded."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.domu = lab.start_domu(DomuConfig(linux="patched", pci=(), memory_mb=192))
        self.domid = self.domu.domid
        self.handles = itertools.count(1)
        self._pages_taken = 0
        self.domu.put("/tmp/ringtest.ko", module_file(SOURCES).read_bytes())
        self.domu.run(["insmod", "/tmp/ringtest.ko"])

    def do(self, *words: object) -> None:
        self.domu.put(COMMAND, " ".join(map(str, words)).encode())

    def ask(self, *words: object) -> int:
        self.do(*words)
        return int(self.domu.get(COMMAND))

    def take_pages(self, count: int) -> int:
        """Return the first of `count` pages that have never been used."""
        self._pages_taken += count
        return self._pages_taken - count

    def write(self, page: int, data: bytes, offset: int = 0) -> None:
        self.do("window", page * PAGE + offset, len(data))
        self.domu.put(WINDOW, data)

    def read(self, page: int, count: int = 1) -> bytes:
        self.do("window", page * PAGE, count * PAGE)
        return self.domu.get(WINDOW)


class Pages:
    """Some of the guest's pages, with a reference of every kind to each."""

    def __init__(self, front: Front, count: int) -> None:
        self._front = front
        self.first, self.count = front.take_pages(count), count
        self._refs = front.ask("reserve", 4 * count)
        self.grant(self.first)

    def ref(self, index: int = 0, kind: Grant = Grant.WRITABLE) -> int:
        if kind is Grant.BEYOND_THE_TABLE:
            return 0xFFFF0000 + index
        return self._refs + (kind.value - 1) * self.count + index

    def grant(self, first: int) -> None:
        """Point the references at the pages from `first` on."""
        front = self._front
        for kind in (Grant.WRITABLE, Grant.READ_ONLY, Grant.TO_ANOTHER_DOMAIN):
            domid = front.domid if kind is Grant.TO_ANOTHER_DOMAIN else 0
            front.do("grant", self.ref(0, kind), first, self.count, domid, int(kind is Grant.READ_ONLY))

    def revoke(self) -> int:
        """End the grants. Return how many stay because Dom0 has them mapped."""
        return self._front.ask("revoke", self._refs, 4 * self.count)


class Device:
    """A backend with one ring of requests. At the end of its block it must let go of every grant."""

    KIND: str
    ENTRY_BYTES: int
    ENTRIES: int

    def __init__(self, front: Front) -> None:
        self.front, self.dom0 = front, front.lab.dom0
        self.handle = next(front.handles)
        self.frontend = f"/local/domain/{front.domid}/ringtest/{self.handle}"
        self.backend = f"/local/domain/0/backend/{self.KIND}/{front.domid}/{self.handle}"
        self._granted: list[Pages] = []
        self.ring = self.pages(1)
        self._port = front.ask("port")
        self._start = self._produced = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.remove()
        if kind is None:
            wait_until("Dom0 has unmapped every grant", lambda: not any(p.revoke() for p in self._granted))

    def pages(self, count: int) -> Pages:
        self._granted.append(Pages(self.front, count))
        return self._granted[-1]

    def connect(self, frontend: Mapping[str, object], backend: Mapping[str, object]) -> None:
        frontend = {**frontend, "event-channel": self._port, "state": CONNECTED}
        backend = {**backend, "frontend": self.frontend, "frontend-id": self.front.domid}
        backend |= {"online": 1, "state": INITIALISING}
        keys = {f"{self.frontend}/{key}": value for key, value in frontend.items()}
        keys |= {f"{self.backend}/{key}": value for key, value in backend.items()}
        self.dom0.run(["xenstore-write", *map(str, itertools.chain(*keys.items()))])
        self.await_state(CONNECTED)

    def await_state(self, state: int) -> None:
        read = ["xenstore-read", f"{self.backend}/state"]
        wait_until(f"`{shlex.join(read)}` says {state}", lambda: int(self.dom0.run(read).stdout) == state)

    def hang_up(self) -> None:
        """Close the connection from the front end's side, and wait until the backend agrees."""
        self.dom0.run(["xenstore-write", f"{self.frontend}/state", str(CLOSED)])
        self.await_state(CLOSED)

    def reconnect(self) -> None:
        """Hang up and connect again, with the ring as it is."""
        self.hang_up()
        for ours, theirs in ((INITIALISING, WAITING), (CONNECTED, CONNECTED)):
            self.dom0.run(["xenstore-write", f"{self.frontend}/state", str(ours)])
            self.await_state(theirs)

    def remove(self) -> None:
        self.dom0.run(["xenstore-rm", self.backend], check=False)  # It may have gone with its guest.

    def _offset(self, index: int) -> int:
        return index % self.ENTRIES * self.ENTRY_BYTES

    def push(self, entries: Sequence[bytes]) -> None:
        """Submit `entries` all at once. No earlier request may be waiting."""
        assert len(entries) <= self.ENTRIES
        area = bytearray(self.ENTRIES * self.ENTRY_BYTES)
        self._start = self._produced
        for entry in entries:
            offset = self._offset(self._produced)
            area[offset : offset + len(entry)] = entry
            self._produced += 1
        self.front.write(self.ring.first, bytes(area), RING_HEADER)
        self.front.do("push", self.ring.first, self._produced, self._port)

    def responses(self, at_least: int) -> list[bytes]:
        """Wait for so many responses to the last push, and return all that there are."""
        found: list[bytes] = []

        def enough() -> bool:
            ring = self.front.read(self.ring.first)
            (rsp_prod,) = struct.unpack_from("<I", ring, 8)
            offsets = (RING_HEADER + self._offset(index) for index in range(self._start, rsp_prod))
            found[:] = [ring[offset : offset + self.ENTRY_BYTES] for offset in offsets]
            return len(found) >= at_least

        wait_until(f"there are {at_least} responses", enough)
        return found
