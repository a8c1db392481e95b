# SPDX-License-Identifier: GPL-2.0-only
"""Scripted requests for blkback, in the x86-64 layout of Xen's public/io/blkif.h.

The disk is Dom0's scratch disk, without persistent grants. Its image is read and written on the host.
"""

from __future__ import annotations

import contextlib
import itertools
import random
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pibooster.lab import SCRATCH_DISK, machine

from tests.backends.ringtest import BAD_GRANTS, PAGE, Device, Front, Grant
from tests.support.waiting import wait_until

SECTOR = 512
SECTORS = machine.SCRATCH_BYTES // SECTOR
READ, WRITE, BARRIER, FLUSH, RESERVED, _INDIRECT = 0, 1, 2, 3, 4, 6
OKAY, ERROR, UNSUPPORTED = 0, -1, -2
DATA_PAGES = 256
#: Sectors around those of a script that are checked too.
_MARGIN = 16


class Segment(NamedTuple):
    grant: Grant = Grant.WRITABLE
    first: int = 0
    last: int = 7

    @property
    def sectors(self) -> int:
        return max(self.last - self.first + 1, 0)


@dataclass(frozen=True)
class Request:
    """A request, and the status that blkback is known to give it."""

    operation: int
    segments: Sequence[Segment]
    status: int = OKAY
    #: The grant of its page of descriptors, if it is indirect.
    descriptors: Grant | None = None
    #: The number of segments that it claims to have.
    count: int | None = None
    #: By default, requests lie one after another.
    sector: int | None = None

    @property
    def has_a_refused_grant(self) -> bool:
        refused = (*BAD_GRANTS, Grant.READ_ONLY) if self.operation == READ else BAD_GRANTS
        return any(segment.grant in refused for segment in self.segments)


class Outcome(NamedTuple):
    #: The operation and status of each request's response.
    responses: list[tuple[int, int]]
    #: The guest's pages and the disk's sectors that differ from what the known statuses imply.
    wrong_pages: list[int]
    wrong_sectors: list[int]


def known_outcome(script: Sequence[Request]) -> Outcome:
    return Outcome([(request.operation, request.status) for request in script], [], [])


class _Placed(NamedTuple):
    request: Request
    sector: int
    pages: list[int]

    def transfers(self) -> Iterator[tuple[Segment, int, int]]:
        """Yield each sector's segment, its offset in the guest's pages, and its number on the disk."""
        sectors = itertools.count(self.sector)
        for segment, page in zip(self.request.segments, self.pages, strict=True):
            for part in range(segment.first, segment.last + 1):
                yield segment, page * PAGE + part * SECTOR, next(sectors)


def _place(script: Sequence[Request]) -> list[_Placed]:
    pages, sector, placed = itertools.cycle(range(DATA_PAGES)), 1, []
    for request in script:
        start = sector if request.sector is None else request.sector
        placed.append(_Placed(request, start, [next(pages) for _ in request.segments]))
        sector += sum(segment.sectors for segment in request.segments) + 1
    return placed


class Disk(Device):
    KIND, ENTRY_BYTES, ENTRIES = "vbd", 112, 32

    def __init__(self, front: Front, pages: int = DATA_PAGES) -> None:
        super().__init__(front)
        self._random = random.Random(self.handle)
        self.data, self._descriptors = self.pages(pages), self.pages(self.ENTRIES)
        self._memory = bytearray(self._random.randbytes(pages * PAGE))
        front.write(self.data.first, bytes(self._memory))
        device = self.dom0.run(["stat", "-Lc", "%t:%T", SCRATCH_DISK]).stdout.strip()
        self.connect(
            {"ring-ref": self.ring.ref(), "protocol": "x86_64-abi"},
            {"physical-device": device, "mode": "w", "dev": "ringtest"},
        )

    def submit(self, script: Sequence[Request]) -> None:
        """A request's id is its place in the script."""
        entries, descriptors = [], b""
        for number, (request, sector, pages) in enumerate(_place(script)):
            count = len(request.segments) if request.count is None else request.count
            segments = b"".join(
                struct.pack("<IBBxx", self.data.ref(page, segment.grant), segment.first, segment.last)
                for segment, page in zip(request.segments, pages, strict=True)
            )
            if request.descriptors is None:
                entries.append(struct.pack("<BB6xQQ88s", request.operation, count, number, sector, segments))
            else:
                ref = self._descriptors.ref(len(descriptors) // PAGE, request.descriptors)
                descriptors += segments.ljust(PAGE, b"\0")
                fields = (_INDIRECT, request.operation, count, number, sector, ref)
                entries.append(struct.pack("<BBH4xQQ4xI", *fields))
        if descriptors:
            self.front.write(self._descriptors.first, descriptors)
        self.push(entries)

    def answers(self, count: int) -> list[tuple[int, int]]:
        responses = sorted(struct.unpack_from("<QBxh", response) for response in self.responses(count))
        assert [number for number, _, _ in responses] == list(range(count))
        return [(operation, status) for _, operation, status in responses]

    def play(self, script: Sequence[Request]) -> Outcome:
        """Run `script` on new random sectors, and compare every byte that it could have changed."""
        placed = _place(script)
        used = sum(segment.sectors for request in script for segment in request.segments) + len(script)
        sectors = [*range(used + _MARGIN), *range(SECTORS - _MARGIN, SECTORS)]
        disk = {sector: self._random.randbytes(SECTOR) for sector in sectors}
        with (self.front.lab.directory / machine.SCRATCH_IMAGE).open("r+b", buffering=0) as image:
            for sector, data in disk.items():
                image.seek(sector * SECTOR)
                image.write(data)
            self.submit(script)
            responses = self.answers(len(script))
            wrong_pages = self._check_reads([p for p in placed if p.request.operation == READ], disk)

            for one in placed:
                if one.request.operation != READ and one.request.status == OKAY:
                    disk |= {sector: self._memory[at : at + SECTOR] for _, at, sector in one.transfers()}
            wrong_sectors = []
            for sector, data in disk.items():
                image.seek(sector * SECTOR)
                if image.read(SECTOR) != data:
                    wrong_sectors.append(sector)
        return Outcome(responses, wrong_pages, wrong_sectors)

    def _check_reads(self, reads: Sequence[_Placed], disk: dict[int, bytes]) -> list[int]:
        count = max((page + 1 for read in reads for page in read.pages), default=0)
        found = self.front.read(self.data.first, count)
        expected = self._memory[: len(found)]
        for read in reads:
            for segment, at, sector in read.transfers():
                # Copy mode meets a bad grant after the I/O, and may have filled the good ones by then.
                filled = read.request.has_a_refused_grant and segment.grant is Grant.WRITABLE
                if read.request.status == OKAY or (filled and found[at : at + SECTOR] == disk[sector]):
                    expected[at : at + SECTOR] = disk[sector]
        self._memory[: len(found)] = found
        spans = [slice(page * PAGE, (page + 1) * PAGE) for page in range(count)]
        return [page for page, span in enumerate(spans) if found[span] != expected[span]]

    def _sectors_submitted(self) -> int:
        statistics = f"/sys/bus/xen-backend/devices/vbd-{self.front.domid}-{self.handle}/statistics"
        return sum(int(self.dom0.get(f"{statistics}/{kind}_sect")) for kind in ("rd", "wr"))

    @contextlib.contextmanager
    def stalled(self, script: Sequence[Request]) -> Iterator[None]:
        """Keep the script's I/O in flight for the length of the block."""
        throttle = "block_set_io_throttle scratch {} 0 0 0 0 0".format
        assert not self.front.lab.monitor(throttle(1))
        try:
            self.play([Request(READ, [Segment()])])  # At a byte a second, the next waits an hour.
            goal = self._sectors_submitted() + sum(s.sectors for request in script for s in request.segments)
            self.submit(script)
            wait_until("blkback has submitted all", lambda: self._sectors_submitted() == goal)
            assert self.responses(0) == []
            yield
        finally:
            self.front.lab.monitor(throttle(0))
