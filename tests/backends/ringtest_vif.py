# SPDX-License-Identifier: GPL-2.0-only
"""Scripted packets for netback, in the layout of Xen's public/io/netif.h.

The vif is on no bridge and has no address, so its frames end in tests/backends/guest/ringtest_sink.c.
"""

from __future__ import annotations

import hashlib
import random
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pibooster.lab import guest_program

from tests.backends.ringtest import PAGE, Device, Front, Grant
from tests.support.waiting import wait_until

SINK = "/run/ringtest_sink"
CSUM_BLANK, MORE_DATA, EXTRA_INFO = 1, 4, 8
#: A response's status as one character: okay, error, and the filler in an extra's place.
OKAY, ERROR, NULL, UNANSWERED = ".E-?"
_STATUS = {0: OKAY, -1: ERROR, 1: NULL}

_TCP_HEADERS = bytes.fromhex(
    "020000000002 020000000001 0800"
    "4500 0000 0000 4000 4006 0000 c0000201 c0000202"
    "0001 0002 00000000 00000000 5010 0100 0000 0000"
)
#: What slots point into. The first page starts with headers for TCP; all else is noise.
_DATA_PAGES = 8
_DATA = _TCP_HEADERS + random.Random(0).randbytes(_DATA_PAGES * PAGE - len(_TCP_HEADERS))


class Extra(NamedTuple):
    type: int
    body: bytes = b""


def gso(size: int = 1000, kind: int = 1) -> Extra:
    return Extra(1, struct.pack("<HB", size, kind))


MULTICAST_ADD, MULTICAST_DELETE = (Extra(kind, bytes.fromhex("030000000001")) for kind in (2, 3))
HASH = Extra(4, struct.pack("<BBI", 1, 1, 0x12345678))


@dataclass(frozen=True)
class Packet:
    """Slots of these sizes, and what netback is known to make of them."""

    sizes: Sequence[int]
    #: A character for each entry of the ring. By default every slot is okay.
    answer: str | None = None
    #: By default the frame arrives if every slot is okay.
    dropped: bool = False
    grants: Mapping[int, Grant] = field(default_factory=dict)
    offsets: Mapping[int, int] = field(default_factory=dict)
    extras: Sequence[Extra] = ()
    #: The first slot's size field, which should be the sum.
    total: int | None = None
    #: More flags for the first slot.
    flags: int = 0
    tcp: bool = False

    @property
    def known_answer(self) -> str:
        return self.answer or OKAY + NULL * len(self.extras) + OKAY * (len(self.sizes) - 1)

    @property
    def arrives(self) -> bool:
        return not self.dropped and set(self.known_answer) <= {OKAY, NULL}

    def places(self, serial: int) -> list[tuple[int, int]]:
        """Return each slot's page and offset, which differ with the packet's place in its script."""
        rng = random.Random(serial)
        places = [
            (rng.randrange(1, _DATA_PAGES), self.offsets.get(slot, rng.randint(0, max(PAGE - size, 0))))
            for slot, size in enumerate(self.sizes)
        ]
        return [(0, 0), *places[1:]] if self.tcp else places

    def frame(self, serial: int) -> bytes:
        starts = (page * PAGE + offset for page, offset in self.places(serial))
        return b"".join(_DATA[start : start + size] for start, size in zip(starts, self.sizes, strict=True))


def _digest(frame: bytes) -> str:
    return f"{len(frame)} bytes, {hashlib.sha256(frame).hexdigest()[:16]}"


class Outcome(NamedTuple):
    answer: str
    frames: list[str]
    disabled: bool


def known_outcome(script: Sequence[Packet]) -> Outcome:
    """A packet that gets no answer is one for which netback disables the vif."""
    answer = "".join(packet.known_answer for packet in script)
    frames = [_digest(packet.frame(serial)) for serial, packet in enumerate(script) if packet.arrives]
    return Outcome(answer, frames, UNANSWERED in answer)


class Vif(Device):
    KIND, ENTRY_BYTES, ENTRIES = "vif", 12, 256

    def __init__(self, front: Front, **backend: str) -> None:
        super().__init__(front)
        self.name = f"vif{front.domid}.{self.handle}"
        self._data = self.pages(_DATA_PAGES)
        self._pushed = 0
        front.write(self._data.first, _DATA)
        rings = {"tx-ring-ref": self.ring.ref(), "rx-ring-ref": self.pages(1).ref()}
        backend |= {"mac": "02:00:00:00:00:01", "script": "none", "hotplug-status": "connected"}
        self.connect({**rings, "request-rx-copy": 1}, {**backend, "handle": self.handle})

        self._file = f"/run/frames-{self.name}"
        self._sink = self.dom0.spawn(f"ip link set {self.name} up && exec {SINK} {self.name} {self._file}")
        self._sink.read_line(120)

    @staticmethod
    def install_sink(front: Front) -> None:
        program = guest_program(Path(__file__).with_name("guest") / "ringtest_sink.c", "-static", "-s")
        front.lab.dom0.put(SINK, program.read_bytes(), 0o755)

    def remove(self) -> None:
        super().remove()
        self._sink.stop()

    def submit(self, script: Sequence[Packet]) -> None:
        """A request's id is its place among the entries."""
        entries: list[bytes] = []
        for serial, packet in enumerate(script):
            for slot, (page, offset) in enumerate(packet.places(serial)):
                size, flags = packet.sizes[slot], MORE_DATA * (slot < len(packet.sizes) - 1)
                extras = () if slot else packet.extras
                if not slot:
                    size = sum(packet.sizes) % 65536 if packet.total is None else packet.total
                    flags |= packet.flags | EXTRA_INFO * bool(extras)
                ref = self._data.ref(page, packet.grants.get(slot, Grant.READ_ONLY))
                entries.append(struct.pack("<IHHHH", ref, offset, flags, len(entries), size))
                for number, extra in enumerate(extras, 1):
                    entries.append(bytes([extra.type, number < len(extras)]) + extra.body)
        self._pushed = len(entries)
        self.push(entries)

    def answer(self, at_least: int) -> str:
        """Responses may come in any order, but fillers have no id and follow their slot."""
        answer, place = [UNANSWERED] * self._pushed, -1
        for response in self.responses(at_least):
            request, status = struct.unpack_from("<Hh", response)
            place = place + 1 if _STATUS[status] == NULL else request
            assert answer[place] == UNANSWERED, f"entry {place} was answered twice"
            answer[place] = _STATUS[status]
        return "".join(answer)

    def frames(self) -> list[str]:
        """Take the frames that have arrived. With one vCPU in Dom0, none lags behind its response."""
        self._sink.write(b"\n")
        self._sink.read_line(120)
        data, frames, at = self.dom0.get(self._file), [], 0
        while at < len(data):
            (size,) = struct.unpack_from("<I", data, at)
            at += 4 + size
            frames.append(_digest(data[at - size : at]))
        return frames

    def disabled(self) -> bool:
        return not int(self.dom0.get(f"/sys/class/net/{self.name}/carrier"))

    def play(self, script: Sequence[Packet]) -> Outcome:
        known = known_outcome(script)
        self.submit(script)
        if known.disabled:
            wait_until("netback disables the vif", self.disabled)
        answer = self.answer(len(known.answer.replace(UNANSWERED, "")))
        return Outcome(answer, self.frames(), self.disabled())

    def statistics(self) -> dict[str, int]:
        lines = self.dom0.run(["ethtool", "-S", self.name]).stdout
        return {name: int(value) for name, value in re.findall(r"(\w+): (\d+)", lines)}
