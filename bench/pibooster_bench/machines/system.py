# SPDX-License-Identifier: GPL-2.0-only
"""A booted system, and the machine that provides one."""

from __future__ import annotations

import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pibooster.errors import PiBoosterError
from pibooster.host import ptcache
from pibooster.target import Target
from pibooster_bench.results import Setup

if TYPE_CHECKING:
    from pibooster.lab import Lab, LabConfig

CACHE_SWITCH = f"/{ptcache.SYSFS}/enabled"


@dataclass(frozen=True)
class Platform:
    """What a suite asks of a boot. Suites that ask the same share their boots."""

    #: One guest nanosecond is one instruction. Only the lab has that.
    icount: bool = False
    #: The counting plugin gives the figures. `adjust_lab` loads it.
    profiled: bool = False
    #: CPUs under icount, which take turns on its one clock.
    cpus: int = 1
    #: Native Linux and a PVH domain get no transparent huge pages, as a PV domain has none.
    small_pages: bool = False
    #: The baseline boots the counters-only Xen, which tells the time spent in flushes.
    xen_counters: bool = False
    #: The DomU's disk and network are virtual ones, and no device is passed through.
    virtual_io: bool = False
    #: The measured domain's memory in the lab, if the default is too little.
    memory_mb: int = 0
    #: Changes the lab's configuration. The path is `System.host_dir`.
    adjust_lab: Callable[[LabConfig, Path], LabConfig] | None = None


@dataclass(frozen=True)
class Boot:
    """All that decides how a system is started."""

    group: str
    domain: str
    scenario: str
    platform: Platform
    #: Whether Firefox must fit.
    browser: bool = False


@dataclass(kw_only=True)
class System(ABC):
    """The measured domain, and what surrounds it."""

    target: Target
    setup: Setup
    #: The control domain: `target` itself, another target, or None if it is out of reach.
    dom0: Target | None
    domid: int = 0
    #: A folder on the machine that runs the benchmark, removed at the end of the boot.
    host_dir: Path
    #: The `pibooster` command on the target.
    command: tuple[str, ...] = ("pibooster",)
    #: The emulator, for the suites that look at a guest from outside.
    lab: Lab | None = None
    #: Only a PV domain has a page-table cache.
    is_pv: bool = True

    @abstractmethod
    def compile(self, source: Path, *cflags: str) -> Path:
        """Build a C program that runs on the target."""

    @abstractmethod
    def kernel_module(self, source: Path) -> Path:
        """Build a one-file module for the target's kernel."""

    @abstractmethod
    def disk(self) -> AbstractContextManager[str]:
        """A file or device on the disk under test, which may be overwritten."""

    @abstractmethod
    def peer(self) -> AbstractContextManager[str]:
        """The address of a netserver at the other end of the network under test."""

    @contextmanager
    def temporary_dir(self, parent: str | None = None) -> Iterator[str]:
        """A new folder on the target, removed with its content afterwards."""
        where = f"--tmpdir={parent}" if parent else "--tmpdir"
        path = self.target.run(["mktemp", "-d", where, "pibooster-bench.XXXXXX"]).stdout.rstrip("\n")
        try:
            yield path
        finally:
            with suppress(PiBoosterError):
                self.target.run(["rm", "-rf", "--", path])

    def counters(self) -> dict[str, int]:
        """The target's counters, and where they can be had `flushes`, `flush-ns` and `dom0-flushes`.

        Flushes come from QEMU's trace in the lab, and from Xen's counters elsewhere.
        """
        own = self.target.counters()
        control = own if self.dom0 is None or self.dom0 is self.target else self.dom0.counters()
        sources = {
            "flushes": (own.get("qemu.flushes"), control.get(f"xen.domain.{self.domid}.flushes")),
            "flush-ns": (control.get(f"xen.domain.{self.domid}.flush-ns"),),
        }
        if self.dom0 is not None:
            sources["dom0-flushes"] = (control.get("qemu.flushes"), control.get("xen.domain.0.flushes"))
        for name, values in sources.items():
            known = [value for value in values if value is not None]
            if known:
                own[name] = known[0]
        return own

    def traced_flushes(self) -> int | None:
        """The target's flushes as the emulator saw them, if there is one. The target is asked nothing."""
        return None

    def instructions(self) -> int:
        """What all domains, and Xen on their behalf, have executed so far. Idle time is left out."""
        raise PiBoosterError("only the lab can count instructions; run this with --on lab")

    def switch_cache(self, on: bool) -> None:
        """Switch the page-table cache, unless it is in that state already."""
        if int(self.target.get(CACHE_SWITCH)) != on:
            try:
                self.target.put(CACHE_SWITCH, b"%d\n" % on)
            except PiBoosterError as error:
                raise PiBoosterError(f"{error}; `pibooster doctor` says why") from error

    def empty_cache(self) -> None:
        self.target.put(f"/{ptcache.SYSFS}/cached_pages", b"0\n")


class Provider(ABC):
    """A machine that provides systems: the lab, or a real host."""

    #: The only domain and scenario on offer, on a machine that can't be booted at will.
    domain: str | None = None
    scenario: str | None = None

    def reserved(self) -> AbstractContextManager[None]:
        """Keep other runs off what this one measures, for as long as the context lasts, or else raise."""
        return nullcontext()

    @abstractmethod
    def refuses(self, boot: Boot, uses: Collection[str]) -> str | None:
        """Say why a suite that `uses` these things can't run in such a boot here, and what to do."""

    @abstractmethod
    def boot(self, boot: Boot) -> AbstractContextManager[System]:
        """Provide a system for as long as the context lasts."""


def prepare_module(source: Path, folder: Path) -> list[Path]:
    """Fill `folder` with what Kbuild needs to make a module of one C file."""
    folder.mkdir(parents=True, exist_ok=True)
    kbuild = folder / "Kbuild"
    kbuild.write_text(f"obj-m := {source.stem}.o\n")
    return [kbuild, shutil.copyfile(source, folder / source.name)]


def cpu_models(cpuinfo: str) -> list[str]:
    """The model of each CPU, from the text of /proc/cpuinfo."""
    return re.findall(r"^model name\s*: (.*)$", cpuinfo, re.MULTILINE)
