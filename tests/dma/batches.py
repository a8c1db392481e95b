# SPDX-License-Identifier: GPL-2.0-only
"""Drives the test module's lists of grants and of frames that leave a domain.

The frames under attack are another domain's or nobody's, so their bytes are read through QEMU's monitor.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple, Self

from pibooster.lab import DomuConfig, Lab
from pibooster.target import Job

from tests.support.frametest import OPEN, PROC, Guest, status_name

#: Operations on grants, and frames that leave a domain, that share a flush.
GRANT_BATCH = 32
LEAVING_BATCH = 128

PAGE_SIZE = 4096
#: What the device writes.
PATTERN = 0x5A5A5A5A5A5A5A5A
TRIES = 8

#: Each attack takes another word of its frames. The first word is for the device to read.
_words = itertools.cycle(range(1, PAGE_SIZE // 8))


class Status(IntEnum):
    """Xen's answer to one operation on a grant."""

    UNTOUCHED = 1
    OKAY = 0
    GENERAL_ERROR = -1
    BAD_HANDLE = -4


class Flaw(IntEnum):
    """What is wrong with a list."""

    NONE = 0
    #: It ends, at a hole, one entry before Xen is told that it does.
    TOO_SHORT = 1
    READ_ONLY = 2


class Mapping(NamedTuple):
    frame: int
    status: Status
    handle: int
    slot: int


BAD_MAPPING = Mapping(frame=0, status=Status.OKAY, handle=0xFFFFFFFF, slot=0)


class Unmapped(NamedTuple):
    call: str
    statuses: list[Status]
    #: The entries that were done when the device wrote, after `write_in_pause`.
    paused_at: int = 0


class Ballooned(NamedTuple):
    done: int
    #: By how much the domain's count of frames fell.
    freed: int
    paused_at: int = 0


class DisturbedError(Exception):
    """The attempt shows nothing, as when a flush from elsewhere could have hidden a missing one."""


def undisturbed(test: Callable[..., None]) -> Callable[..., None]:
    """Repeat a test until an attempt isn't disturbed. A failure is never repeated."""

    @functools.wraps(test)
    def repeated(*args: object, **kwargs: object) -> None:
        for _ in range(TRIES - 1):
            with contextlib.suppress(DisturbedError):
                return test(*args, **kwargs)
        return test(*args, **kwargs)

    return repeated


def outliers(frames: Sequence[int]) -> list[int]:
    """The frames that a flush is likeliest to miss. The device is too slow to try them all."""
    return list(dict.fromkeys([frames[0], frames[-1], min(frames), max(frames)]))


class BatchGuest(Guest):
    @classmethod
    def of(cls, guest: Guest) -> Self:
        return cls(guest.lab, guest.target, guest.domid)

    @classmethod
    def granter(cls, lab: Lab) -> BatchGuest:
        """Start a guest that has no device."""
        domu = lab.start_domu(DomuConfig(pci=()))
        return cls.of(Guest.load(lab, domu, domu.domid))

    def flushes(self) -> int:
        """Return the flushes of this domain's context so far, by QEMU's trace. Each is one wait."""
        return self.lab.traced_waits(self.target)

    # The device

    def _landed(self, word: int, frames: Iterable[int]) -> list[int]:
        def value(frame: int) -> int:
            return int(self.lab.monitor(f"xp /1gx {frame * PAGE_SIZE + word * 8:#x}").split()[-1], 16)

        return [frame for frame in frames if value(frame) == PATTERN]

    def device_writes(self, *frames: int) -> list[int]:
        """Have the device write to any frames of the machine. Return those whose bytes changed."""
        word = next(_words)
        self._call("dma-write", word, *frames)
        return self._landed(word, frames)

    def device_reads(self, *frames: int) -> list[int]:
        """Have the device read granted frames. Return those whose bytes it got."""
        values = self._call("dma-read", *frames)
        return [frame for frame, value in zip(frames, values, strict=True) if value == frame]

    def keep_writing(self, *frames: int) -> Job:
        words = " ".join(map(str, [next(_words), *frames]))
        return self.target.start(f"while :; do echo dma-write {words} >{PROC}; done")

    def write_in_pause(self, *frames: int) -> Callable[[], list[int]]:
        """Have the device write to the next list's first frames while Xen has preempted the call.

        Return a function that tells which of them changed.
        """
        word = next(_words)
        self._call("in-pause", word, *frames)
        return lambda: self._landed(word, frames)

    @contextlib.contextmanager
    def closing(
        self, frames: Sequence[int], *, flushes: int, or_up_to: int = 0, reading: bool = False
    ) -> Iterator[None]:
        """Check that the block closes frames that are in the IOTLB, with that many flushes.

        The context must see no other flush from the device's first access to its last.
        """
        reaches = self.device_reads if reading else self.device_writes
        targets = outliers(frames)
        start = self.flushes()
        if reaches(*targets) != targets:
            raise RuntimeError("the device can't reach the frames to begin with")
        warm = self.flushes()
        yield
        returned = self.flushes()

        assert reaches(*targets) == [], OPEN
        own = returned - warm
        if start != warm or returned != self.flushes():
            raise DisturbedError("something else flushed the context")
        if own > max(flushes, or_up_to):
            raise DisturbedError(f"{own} flushes instead of {flushes}")
        assert own >= flushes

    # Grants

    def grant_all(self, frames: Sequence[int], to: Guest) -> list[int]:
        return self._call("grants", to.domid, *frames)

    def end_grants(self, references: Iterable[int]) -> list[int]:
        """Return those that can't be ended, because they are pinned."""
        return self._call("end-grants", *references)

    def map_grants(
        self, granter: Guest, wanted: Iterable[tuple[int, bool]], flaw: Flaw
    ) -> tuple[str, list[list[int]]]:
        """Map (reference, read-only) pairs. Return the call's answer, and each status, handle and slot."""
        call, *numbers = self._call("map-grants", granter.domid, int(flaw), *map(int, _flat(wanted)))
        return status_name(call), [numbers[i : i + 3] for i in range(0, len(numbers), 3)]

    def unmap_grants(self, mappings: Sequence[Mapping], replace: bool, flaw: Flaw, fillers: int) -> Unmapped:
        call, paused_at, *statuses = self._call(
            "unmap-grants", int(replace), int(flaw), fillers, *_handles(mappings)
        )
        return Unmapped(status_name(call), list(map(Status, statuses)), paused_at)

    def unmap_halves(self, mappings: Sequence[Mapping]) -> list[Status]:
        return list(map(Status, self._call("unmap-halves", *_handles(mappings))))

    def start_churn(self, granter: Guest, rounds: int, references: Iterable[int]) -> Job:
        """Have two vCPUs map and unmap the same grants. The job prints 0 and the pairs that succeeded."""
        words = " ".join(map(str, [granter.domid, rounds, *references]))
        return self.target.start(f"echo churn {words} >{PROC}; cat {PROC}")

    def churn_apart(self, granter: Guest, rounds: int, references: Iterable[tuple[int, int]]) -> int:
        """The same with a (reference, frame) for each vCPU, of which the first is mapped read-only."""
        return self._call("churn-apart", granter.domid, rounds, *_flat(references))[0]

    # Frames that leave

    @contextlib.contextmanager
    def refilling(self) -> Iterator[None]:
        """At the end, get new frames for those that `balloon_out` gave up."""
        try:
            yield
        finally:
            self.map_again()

    def balloon_out(self, frames: Sequence[int], fillers: int = 0) -> Ballooned:
        """A frame that the test doesn't hold goes into the list as an invalid one."""
        return Ballooned(*self._call("balloon-out", fillers, *frames))

    def exchange_all(
        self, frames: Sequence[int], fillers: int = 0, address_bits: int = 0
    ) -> tuple[str, list[int]]:
        """Trade a power of two of frames for one extent. Return the answer, and the frames now held."""
        return self.exchange_only(frames, fillers, address_bits), self.map_again()

    def exchange_only(self, frames: Sequence[int], fillers: int = 0, address_bits: int = 0) -> str:
        """Leave the pages unmapped, until `map_again`."""
        return self._status("exchange-all", address_bits, fillers, *frames)

    def map_again(self) -> list[int]:
        """Map the pages of the last list, with new frames for those given up. Return their frames."""
        return self._call("balloon-in")


def _flat(pairs: Iterable[tuple[int, int]]) -> Iterator[int]:
    return itertools.chain.from_iterable(pairs)


def _handles(mappings: Iterable[Mapping]) -> Iterator[int]:
    return _flat((mapping.handle, mapping.slot) for mapping in mappings)


class Loan:
    """Fresh frames of one domain, granted to another. As a context manager it unmaps and ends the rest."""

    def __init__(self, granter: BatchGuest, grantee: BatchGuest, count: int) -> None:
        self._granter, self._grantee = granter, grantee
        self.frames = granter.alloc(count)
        self._references = dict(zip(self.frames, granter.grant_all(self.frames, grantee), strict=True))
        self._mapped: list[Mapping] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.unmap(self._mapped)
        self.take_back()

    def try_map(
        self, frames: Sequence[int], *, read_only: bool = False, flaw: Flaw = Flaw.NONE
    ) -> tuple[str, list[Mapping]]:
        wanted = [(self._references[frame], read_only) for frame in frames]
        call, answers = self._grantee.map_grants(self._granter, wanted, flaw)
        mappings = [
            Mapping(frame, Status(status), handle, slot)
            for frame, (status, handle, slot) in zip(frames, answers, strict=True)
        ]
        self._mapped += [mapping for mapping in mappings if mapping.status == Status.OKAY]
        return call, mappings

    def map(self, frames: Sequence[int] = (), *, read_only: bool = False) -> list[Mapping]:
        """Map these frames, or else all."""
        call, mappings = self.try_map(frames or self.frames, read_only=read_only)
        assert (call, {mapping.status for mapping in mappings}) == ("OK", {Status.OKAY})
        return mappings

    def _forget(self, mappings: Sequence[Mapping]) -> None:
        self._mapped = [mapping for mapping in self._mapped if mapping not in mappings]

    def unmap(
        self, mappings: Sequence[Mapping], *, replace: bool = False, flaw: Flaw = Flaw.NONE, fillers: int = 0
    ) -> Unmapped:
        """One hypercall, for the mappings and then `fillers` bad handles."""
        self._forget(mappings[:1] if flaw == Flaw.READ_ONLY else mappings)
        return self._grantee.unmap_grants(mappings, replace, flaw, fillers)

    def unmap_at_once(self, first: Sequence[Mapping], second: Sequence[Mapping]) -> list[Status]:
        """Two lists of the same length, on a vCPU each."""
        self._forget([*first, *second])
        return self._grantee.unmap_halves([*first, *second])

    def start_churn(self, rounds: int) -> Job:
        return self._grantee.start_churn(self._granter, rounds, self._references.values())

    def churn_apart(self, rounds: int) -> int:
        pairs = [(reference, frame) for frame, reference in self._references.items()]
        return self._grantee.churn_apart(self._granter, rounds, pairs)

    def take_back(self) -> list[int]:
        """End every grant that isn't pinned. Return the frames of those that are."""
        pinned = self._granter.end_grants(self._references.values())
        self._references = {frame: ref for frame, ref in self._references.items() if ref in pinned}
        return list(self._references)
