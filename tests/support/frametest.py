# SPDX-License-Identifier: GPL-2.0-only
"""Builds, loads and drives the test module in tests/support/guest/frametest. A frame is its MFN."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from pibooster import build
from pibooster.lab import DMA_FAULT, DomuConfig, Lab
from pibooster.paths import cache_dir
from pibooster.resources import locked
from pibooster.target import Target

from tests.support.waiting import wait_until

SOURCES = Path(__file__).with_name("guest") / "frametest"
PATCHES = Path(__file__).with_name("patches")
PROC = "/proc/frametest"
SYSFS = "/sys/kernel/mm/xen_ptcache"

DOMID_SELF = 0x7FF0
MAX_FRAMES = 65536
#: Xen flushes, and may be preempted, after this many frames.
CHUNK = 64
#: Frames in 2 MiB, and the most that the module allocates at once.
SUPERPAGE, MOST_AT_ONCE = 512, 256
#: In place of the structure's address: one that Xen can read but not write.
READ_ONLY_STRUCT = 1

#: What a test says when the device's write lands, and when it doesn't.
OPEN = "the device wrote to a protected frame"
LOST = "the device's write was lost"

#: One stays in Dom0, and the other goes to the DomU.
TWO_DEVICES = ("edu", "edu-peer")
TABLE_LEVELS = ("pte", "pmd", "pud", "pgd", "user_pgd")
RACE_TIMEOUT = 1800
RACE_STEPS = ("mark", "unmark", "pin", "unpin", "map", "grant", "exchange", "balloon")


class Op(IntEnum):
    MARK = 0x50420001
    UNMARK = 0x50420002


class Access(IntEnum):
    UNMAPPED = 0
    READ_ONLY = 1
    WRITABLE = 2


class Mistake(IntEnum):
    """What a Xen with xen-mistakes.patch can be told to get wrong."""

    MARK_WITHOUT_FLUSH = 1
    VALIDATION_SKIPS_AN_ENTRY = 2
    DEVALIDATION_SKIPS_AN_ENTRY = 3
    WRPROTECT_KEEPS_THE_TYPE = 4
    RUN_IGNORES_A_REFUSAL = 5
    INLINE_GET_OMITS_THE_TYPE = 6
    INLINE_PUT_KEEPS_THE_TYPE = 7
    GRANTS_WITHOUT_FLUSH = 8
    LEAVING_WITHOUT_FLUSH = 9
    BATCH_FLUSHES_ONE_FRAME = 10
    FAILED_EXCHANGE_STAYS_CLOSED = 11
    WRITE_ACCESS_WITHOUT_THE_TYPE = 12
    TAKE_KEEPS_THE_REFERENCES = 13
    MOVE_COPIES = 14
    BATCH_FLUSHES_ONE_RANGE = 15
    SPLIT_ALLOCATES = 16
    FAILED_TAKE_KEEPS_ENTRIES_CLEAR = 17
    MOVE_DOES_NOT_HOLD_THE_DESTINATION = 18
    NO_FLUSH_FOR_A_PRESENT_ENTRY = 19
    OWED_FLUSH_IGNORED = 20
    NEW_ROOT_ENTRY_NOT_COPIED = 21
    SHARED_L3_KEEPS_THE_TYPE = 22
    SHARED_L3_KEEPS_THE_REFERENCE = 23
    SHARED_L3_WITH_ANY_FLAGS = 24
    WRONG_GS_BASE = 25


class Answer(NamedTuple):
    """Xen's answer to a mark or an unmark: "OK" or an errno's name, and the frames finished."""

    status: str
    done: int


class Tally(NamedTuple):
    """How often Xen accepted a kind of step, refused it, and gave an answer it must never give."""

    accepted: int
    refused: int
    wrong: int


def status_name(status: int) -> str:
    """Xen's errno values are Linux's."""
    if status == -errno.EOPNOTSUPP:
        return "EOPNOTSUPP"  # Python calls it ENOTSUP
    return errno.errorcode[-status] if status else "OK"


def xen_with_mistakes(release: str) -> build.XenBuild:
    """The one build that all of Xen's negative controls share."""
    return build.xen("patched", release, extra_patches=(PATCHES / "xen-mistakes.patch",))


def set_xen_parameters(lab: Lab, values: Mapping[str, int]) -> None:
    """Forks in Dom0."""
    lab.dom0.run(["xl", "set-parameters", " ".join(f"{name}={value:d}" for name, value in values.items())])


def free_mib(lab: Lab) -> int:
    """Forks in Dom0."""
    return int(lab.dom0.run(["xl", "info", "free_memory"]).stdout)


def domids(lab: Lab) -> list[int]:
    """A dead domain stays in the list for as long as a single frame is its own."""
    return [int(domid) for domid in re.findall(r"^\S+\s+(\d+)", lab.dom0.run(["xl", "list"]).stdout, re.M)]


def module_file(sources: Path = SOURCES) -> Path:
    """Build a folder's module for the patched kernel, unless the same sources were built for it."""
    name = sources.name
    linux = build.linux("patched")
    digest = hashlib.sha256(f"{linux.version} {linux.patch_hash}".encode() + linux.config.read_bytes())
    for source in sorted(sources.iterdir()):
        digest.update(source.name.encode() + source.read_bytes())
    directory = cache_dir() / name / digest.hexdigest()[:16]
    finished = directory / "finished.ko"
    with locked(directory / "lock"):
        if not finished.exists():
            shutil.copytree(sources, directory, dirs_exist_ok=True)
            with locked(linux.tree.parent / "lock"):  # another worker may be building in that tree
                build.kernel_make(linux.tree, f"M={directory}", "modules")
            (directory / f"{name}.ko").rename(finished)
    return finished


@dataclass(frozen=True)
class Guest:
    """A PV domain with the module loaded. Nothing here forks in the guest, unless it says so."""

    lab: Lab
    target: Target
    domid: int

    @classmethod
    def load(cls, lab: Lab, target: Target, domid: int) -> Guest:
        lab.expect(DMA_FAULT)
        target.put("/tmp/frametest.ko", module_file().read_bytes())
        target.run(["insmod", "/tmp/frametest.ko"])
        return cls(lab, target, domid)

    @classmethod
    def dom0(cls, lab: Lab) -> Guest:
        return cls.load(lab, lab.dom0, 0)

    @classmethod
    def domu(cls, lab: Lab, *linux_args: str, vcpus: int = 1) -> Guest:
        """Start a guest that has the second edu device."""
        domu = lab.start_domu(DomuConfig(pci=("edu-peer",), vcpus=vcpus, linux_args=linux_args))
        return cls.load(lab, domu, domu.domid)

    def _call(self, command: str, *numbers: int) -> list[int]:
        self.target.put(PROC, " ".join([command, *map(str, numbers)]).encode(), 0o600)
        return self._reply(command)

    def _reply(self, command: str) -> list[int]:
        status, *results = map(int, self.target.get(PROC).split())
        if status:
            raise RuntimeError(f"the module's {command} command failed with {status_name(status)}")
        return results

    def _status(self, command: str, *numbers: int) -> str:
        return status_name(self._call(command, *numbers)[0])

    # Frames of the test's own

    def alloc(self, count: int = 1) -> list[int]:
        """Take ordinary, zeroed pages."""
        return self._call("alloc", count)

    def superpages(self, count: int) -> list[int]:
        """Take frames until they fill that many aligned 2 MiB. Return the first frame of each."""
        held = Counter[int]()
        for _ in range(256):
            held.update(frame - frame % SUPERPAGE for frame in self.alloc(MOST_AT_ONCE))
            whole = [first for first, frames in held.items() if frames == SUPERPAGE]
            if len(whole) >= count:
                return whole[:count]
        raise RuntimeError("the domain has too few contiguous, free frames")

    def release(self) -> list[int]:
        """Unpin and free all that the test took. Return the frames that Xen still has a reference to."""
        return self._call("release")

    @contextlib.contextmanager
    def checked_for_leaks(self) -> Iterator[Guest]:
        yield self
        assert self.release() == [], "Xen leaked a reference to these frames"

    def map(self, frame: int, access: Access) -> str:
        return self._status("map", frame, access)

    def pin(self, frame: int, level: int = 1) -> str:
        return self._status("pin", frame, level)

    def promote(self, frame: int, level: int = 1) -> None:
        assert self.map(frame, Access.READ_ONLY) == "OK"
        assert self.pin(frame, level) == "OK"

    def unpin(self, frame: int) -> None:
        assert self._status("unpin", frame) == "OK"

    def demote(self, frame: int) -> None:
        self.unpin(frame)
        assert self.map(frame, Access.WRITABLE) == "OK"

    def cpu_writes(self, frame: int, value: int) -> bool:
        """Store to the frame's first word, and tell whether that was allowed."""
        return self._call("poke", frame, value) == [0]

    def exchange(self, frame: int, address_bits: int = 0) -> tuple[str, int]:
        status, new = self._call("exchange", frame, address_bits)
        return status_name(status), new

    def balloon(self, frame: int) -> int:
        """Give the frame to Xen, and return the one that Xen gives back."""
        return self._call("balloon", frame)[0]

    @contextlib.contextmanager
    def granted(self, frame: int, to: Guest) -> Iterator[None]:
        """Grant the frame, and have the grantee map it writable."""
        (reference,) = self._call("grant", frame, to.domid)
        with contextlib.ExitStack() as stack:
            stack.callback(self._call, "end-grant", reference)
            (handle,) = to._call("map-grant", self.domid, reference)
            stack.callback(to._call, "unmap-grant", handle, frame)
            yield

    def overdraw(self) -> bool:
        """Ask for 2 MiB more, for good. Tell whether Xen gave them."""
        return self._call("overdraw") == [1]

    def accept_transfer(self, sender: Guest) -> int:
        return self._call("accept-transfer", sender.domid)[0]

    def transfer(self, frame: int, to: Guest, reference: int) -> bool:
        """Tell whether the frame arrived. Its page gets another in any case."""
        return self._call("transfer", frame, to.domid, reference) == [0]

    # The device

    def device_reaches(self, *frames: int) -> list[int]:
        """Have the device write to each frame, 100 ms apiece. Return those whose bytes changed.

        The change is undone. A write that lands leaves the frame in the IOTLB.
        """
        return self._call("dma", *frames)

    def warm(self, *frames: int) -> None:
        if self.device_reaches(*frames) != list(frames):
            raise RuntimeError("the device can't write to ordinary pages")

    # The new hypercalls

    def query(self, *, domid: int = DOMID_SELF, address: int = 0) -> tuple[str, int, int]:
        status, version, max_frames = self._call("query", domid, address)
        return status_name(status), version, max_frames

    def batch(
        self,
        op: Op,
        frames: Sequence[int],
        *,
        length: int | None = None,
        nr: int | None = None,
        done: int = 0,
        domid: int = DOMID_SELF,
        struct_at: int = 0,
        list_at: int = 0,
    ) -> Answer:
        """Mark or unmark. `frames` are stretched over `length` entries, and a hole follows the last."""
        length = len(frames) if length is None else length
        nr = length if nr is None else nr
        status, done = self._call("batch", op, domid, nr, done, struct_at, list_at, length, *frames)
        return Answer(status_name(status), done)

    def mark(self, *frames: int) -> None:
        assert self.batch(Op.MARK, frames) == ("OK", len(frames))

    def unmark(self, *frames: int) -> None:
        assert self.batch(Op.UNMARK, frames) == ("OK", len(frames))

    def preempted_batch(self, op: Op, frames: Sequence[int]) -> tuple[Answer, int, int]:
        """Return the answer to the longest list, the pauses in the call, and the pins refused in them."""
        status, done, pauses, refused = self._call("preempted", op, *frames)
        return Answer(status_name(status), done), pauses, refused

    def race(self, seed: int, steps: int, frames: Sequence[int]) -> tuple[dict[str, Tally], list[int]]:
        """Run `steps` random steps on each of two vCPUs. Return the tallies and the frames now held."""
        # From a process of its own: the lab takes an agent that is busy for minutes for a hang.
        words = " ".join(map(str, [seed, steps, self.domid, *frames]))
        self.target.run(f"echo race {words} >{PROC}", timeout=RACE_TIMEOUT)
        numbers = self._reply("race")
        tallies = {step: Tally(*numbers[3 * i : 3 * i + 3]) for i, step in enumerate(RACE_STEPS)}
        return tallies, numbers[3 * len(RACE_STEPS) :]

    def xen_count(self, leaf: str) -> int:
        return self.lab.dom0.counters()[f"xen.domain.{self.domid}.{leaf}"]

    # The kernel's frames

    def gdt(self) -> int:
        return self._call("system")[0]

    def shared_info(self) -> int:
        return self._call("system")[1]

    @contextlib.contextmanager
    def processes(self, count: int = 1) -> Iterator[list[dict[str, int]]]:
        """Fork processes that stay asleep. Yield a table of each level, for each of them."""
        job = self.target.start(
            "[ -p /tmp/never ] || mkfifo /tmp/never; "
            f"for _ in $(seq {count}); do read _ </tmp/never & echo $!; done; wait"
        )
        try:
            wait_until("the processes exist", lambda: job.output().count("\n") == count)
            pids = map(int, job.output().split())
            yield [dict(zip(TABLE_LEVELS, self._call("tables", pid), strict=True)) for pid in pids]
        finally:
            job.stop()

    def from_cache(self, *frames: int) -> list[int]:
        """Return those of `frames` that belong to the cache, in use or not."""
        return self._call("marked", *frames)

    def cached(self, *among: int) -> list[int]:
        """Return frames that sit in the cache: those of `among`, or else a sample of all."""
        return self._call("cached", *among)

    def claim(self, frames: Sequence[int]) -> list[int]:
        """Take those of `frames` that the page allocator has to give."""
        return self._call("claim", *frames)

    def bait(self) -> list[int]:
        """Take as many pages as the cache refills with."""
        return self._call("bait")

    def drop_bait(self) -> None:
        """Free those pages, and have the cache refill with them."""
        self._call("drop-bait")

    def setting(self, name: str) -> int:
        return int(self.target.get(f"{SYSFS}/{name}"))

    def set(self, name: str, value: int) -> None:
        self.target.put(f"{SYSFS}/{name}", str(value).encode())

    def references(self, special_frame: int) -> tuple[str, str]:
        """Return the count and type words of one of Xen's own frames, from its 'q' dump. Forks in Dom0."""
        dump = self.lab.dom0.run("xl dmesg -c >/dev/null; xl debug-keys q; xl dmesg").stdout
        return re.findall(rf"XenPage 0*{special_frame:x}: caf=(\w+), taf=(\w+)", dump)[-1]


class Domains(dict[str, Guest]):
    """A lab's "dom0" and "domu", each set up when a test first asks for it."""

    def __init__(self, lab: Lab, *domu_args: str, domu_vcpus: int = 1) -> None:
        self._lab = lab
        self._domu_args = domu_args
        self._domu_vcpus = domu_vcpus

    def __missing__(self, name: str) -> Guest:
        if name == "dom0":
            self[name] = Guest.dom0(self._lab)
        else:
            self[name] = Guest.domu(self._lab, *self._domu_args, vcpus=self._domu_vcpus)
        return self[name]
