# SPDX-License-Identifier: GPL-2.0-only
"""The machine that the command runs on, or one of its guests. It offers the boot that it is in."""

from __future__ import annotations

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pibooster.errors import PiBoosterError, UsageError
from pibooster.host import boot_options, facts, lock, machine, toolstack
from pibooster.target import LocalTarget, Target, argv_of
from pibooster_bench.machines.guest import GuestTarget
from pibooster_bench.machines.system import CACHE_SWITCH, Boot, Provider, System, cpu_models, prepare_module
from pibooster_bench.results import Group, Setup
from pibooster_bench.results.groups import BASELINE_DETAIL, CACHE_OFF, GROUPS, has_mitigations, iommu_mode

_IOMMUS = {"VT-d": "vtd", "AMD-Vi": "amd"}
_BUILD_SECONDS = 900
_GUEST_TYPE = "/sys/hypervisor/guest_type"


@dataclass(frozen=True)
class HostOptions:
    """What only the user knows about a real host."""

    #: A folder on the disk under test, in the measured domain. Only a new file in it is written.
    disk_dir: str | None = None
    #: A machine that runs netserver.
    peer: str | None = None
    #: The DomU to measure from Dom0, and the command that runs a shell script in it.
    guest: str | None = None
    guest_shell: str | None = None


@dataclass(kw_only=True)
class _HostSystem(System):
    options: HostOptions
    #: A domain without flushes to save has only the fast paths, and that is no failure.
    cache_optional: bool = False

    def switch_cache(self, on: bool) -> None:
        if not self.cache_optional or self.target.counters().get("ptcache.supported"):
            super().switch_cache(on)

    def compile(self, source: Path, *cflags: str) -> Path:
        with self._build_dir("gcc libc6-dev") as folder:
            self.target.put(f"{folder}/{source.name}", source.read_bytes())
            for header in source.parent.glob("*.h"):
                self.target.put(f"{folder}/{header.name}", header.read_bytes())
            output = f"{folder}/{source.stem}"
            self.target.run(["gcc", "-O2", "-o", output, f"{folder}/{source.name}", *cflags])
            return self._fetch(output)

    def kernel_module(self, source: Path) -> Path:
        release = self.setup.linux_version
        with self._build_dir(f"make gcc linux-headers-{release}") as folder:
            for file in prepare_module(source, self.host_dir / "module"):
                self.target.put(f"{folder}/{file.name}", file.read_bytes())
            make = ["make", "-C", f"/lib/modules/{release}/build", f"M={folder}", "modules"]
            self.target.run(make, timeout=_BUILD_SECONDS)
            return self._fetch(f"{folder}/{source.stem}.ko")

    @contextlib.contextmanager
    def _build_dir(self, packages: str) -> Iterator[str]:
        with self.temporary_dir() as folder:
            try:
                yield folder
            except PiBoosterError as error:
                raise PiBoosterError(f"{error}\nBuilding this needs `apt install {packages}`") from error

    def _fetch(self, path: str) -> Path:
        local = self.host_dir / Path(path).name
        local.write_bytes(self.target.get(path))
        return local

    @contextlib.contextmanager
    def disk(self) -> Iterator[str]:
        with self.temporary_dir(self.options.disk_dir) as folder:
            yield f"{folder}/data"

    @contextlib.contextmanager
    def peer(self) -> Iterator[str]:
        assert self.options.peer
        yield self.options.peer


class HostMachine(Provider):
    def __init__(self, options: HostOptions, known: facts.Facts | None = None) -> None:
        self._options = options
        self._facts = known or facts.gather(machine.Machine())
        self._local = LocalTarget()
        self._locks: tuple[int, ...] = ()
        role = self._facts.platform.role
        if bool(options.guest) != bool(options.guest_shell):
            raise UsageError("--guest and --guest-shell go together")
        if options.guest and role != "dom0":
            raise UsageError("--guest measures a DomU from Dom0, and this is not a Dom0")
        if role and os.geteuid() != 0:
            raise PiBoosterError("only root can read Xen's counters and switch the cache; run as root")
        self._domid = toolstack.domid(options.guest) or 0
        self.domain = "domu" if options.guest or role == "domu" else "dom0"
        self.pvh_dom0 = (role, self._facts.platform.guest_type) == ("dom0", "PVH")
        if (self.pvh_dom0 or self._facts.dom0_iommu) and self._facts.xen_command_line is not None:
            mode = "strict" if self.pvh_dom0 or self._facts.dom0_iommu == "strict" else "relaxed"
            self.scenario = mode + "+mitigations" * boot_options.xen_mitigations(self._facts.xen_command_line)
        with self._target() as target:
            self._setup = self._describe(target)
            counters = target.counters()
            self._guest_type = self._facts.platform.guest_type
            if options.guest:
                self._guest_type = target.run(["cat", _GUEST_TYPE], check=False).stdout.strip()
        self._patched = "ptcache.enabled" in counters
        self._supported = bool(counters.get("ptcache.supported"))

    @contextlib.contextmanager
    def reserved(self) -> Iterator[None]:
        with lock.exclusive(machine.Machine()) as self._locks:
            try:
                yield
            finally:
                self._locks = ()

    @contextlib.contextmanager
    def _target(self) -> Iterator[Target]:
        if self._options.guest_shell is None:
            yield self._local
            return
        try:
            shell = shlex.split(self._options.guest_shell)
        except ValueError as error:
            raise UsageError(f"cannot split --guest-shell into words: {error}") from error
        with contextlib.closing(GuestTarget(shell)) as guest:
            yield guest

    def _describe(self, target: Target) -> Setup:
        def text(path: str) -> str:
            return target.get(path).decode(errors="replace").strip()

        known = self._facts
        models = cpu_models(text("/proc/cpuinfo"))
        return Setup(
            emulated=machine.Machine().is_emulated(),
            machine=models[0] if models else "",
            cpus=len(models),
            xen_version=known.platform.xen_version or "",
            xen_cmdline=known.xen_command_line or "",
            linux_version=text("/proc/sys/kernel/osrelease"),
            linux_cmdline=text("/proc/cmdline"),
            iommu=_IOMMUS.get(known.firmware_iommu or "", ""),
            iommu_mode=known.dom0_iommu or "",
            details={"xen-build": known.xen or "unknown", "flushes-from": "Xen's counters"},
        )

    def refuses(self, boot: Boot, uses: Collection[str]) -> str | None:
        if "lab" in uses:
            return "it starts guests and resizes domains, which only the lab allows; run it with --on lab"
        if boot.platform.icount or boot.platform.adjust_lab:
            return "only the lab can count instructions; run it with --on lab"
        if boot.domain != self.domain:
            return f"this command measures {self.domain}; --guest chooses a DomU, from Dom0"
        if need := self.lacks(boot):
            return f"{boot.group} needs another boot ({need}); run it there, and join the runs with `compare`"
        if "disk" in uses and not self._options.disk_dir:
            return "needs --disk-dir"
        if "peer" in uses and not self._options.peer:
            return "needs --peer"
        return None

    def lacks(self, boot: Boot) -> str | None:
        """What a boot has that this one lacks."""
        group, known = GROUPS[boot.group], self._facts
        if not group.xen:
            # Without Xen the patches show nowhere but in the kernel's name.
            fits = not known.platform.role and ("pibooster" in known.platform.kernel) == group.patched
            return None if fits else group.summary
        if group.pvh != (self._guest_type == "PVH"):
            return f"a Xen {'PVH' if group.pvh else 'PV'} domain"
        if self._guest_type not in ("PV", "PVH") and not self._options.guest:
            return "a Xen PV domain"
        # From inside a DomU, Xen's build may be unknown.
        if self._patched != group.patched or (known.xen and (known.xen == "patched") != group.patched_xen):
            if group.patched:
                return "patched Xen and Linux"
            return f"stock Linux on {'the patched' if group.patched_xen else 'stock or counters-only'} Xen"
        linux_fast_paths = boot_options.linux_fast_paths(self._setup.linux_cmdline, self._setup.linux_version)
        if group.patched and (not group.fast_paths) in (known.xen_fast_paths, linux_fast_paths):
            return f"the fast paths {'on' if group.fast_paths else 'off'} in Xen and Linux"
        # As a group, PVH stands against either mode.
        mode = "strict" if group.pvh and self.pvh_dom0 else iommu_mode(boot.group, boot.scenario)
        if self.scenario and self.scenario != mode + "+mitigations" * has_mitigations(boot.scenario):
            return f"a {mode} Dom0, Xen's mitigations {'on' if has_mitigations(boot.scenario) else 'off'}"
        return None

    @contextlib.contextmanager
    def boot(self, boot: Boot) -> Iterator[System]:
        with self._target() as target, tempfile.TemporaryDirectory(prefix="pibooster-bench-") as host_dir:
            system = _HostSystem(
                target=target,
                setup=self._setup,
                dom0=self._local if self._facts.platform.role == "dom0" else None,
                domid=self._domid,
                host_dir=Path(host_dir),
                command=(sys.executable, "-m", "pibooster") if target is self._local else ("pibooster",),
                options=self._options,
            )
            was_on = target.counters().get("ptcache.enabled")
            with (
                contextlib.nullcontext()
                if was_on is None
                else _restoring_cache(system, bool(was_on), self._locks)
            ):
                yield system


@contextlib.contextmanager
def _restoring_cache(system: System, on: bool, locks: tuple[int, ...]) -> Iterator[None]:
    """Leave the cache switched `on`. If this process is killed, a shell that outlives it does that.

    The shell keeps the `locks` until then, or the next run would take our setting for the user's.
    """
    script = f"read -r _ || echo {on:d} >{shlex.quote(CACHE_SWITCH)}"
    argv = argv_of(script)
    if isinstance(system.target, GuestTarget):
        # The way into a guest may hang, or leave a daemon behind.
        argv, locks = system.target.wrap(script), ()
    with subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True, pass_fds=locks) as guard:
        try:
            yield
        finally:
            system.switch_cache(on)
            guard.communicate(b"restored\n")


class RebootedHost(HostMachine):
    """A host that its user boots into each group in turn, so a plan may hold those of other boots."""

    def refuses(self, boot: Boot, uses: Collection[str]) -> str | None:
        return None

    @contextlib.contextmanager
    def boot(self, boot: Boot) -> Iterator[System]:
        with super().boot(boot) as system:
            assert isinstance(system, _HostSystem)
            system.cache_optional = True
            yield system


class CacheSwitchingHost(HostMachine):
    """A patched host whose baseline is the same boot with the cache off."""

    def refuses(self, boot: Boot, uses: Collection[str]) -> str | None:
        if not self._facts.platform.role:
            return "this machine doesn't run on Xen"
        if not self._patched:
            return "this domain's kernel has no page-table cache to switch"
        if not self._supported:
            return "the cache saves nothing in this domain, and `pibooster doctor` says why"
        return None

    @contextlib.contextmanager
    def boot(self, boot: Boot) -> Iterator[System]:
        with super().boot(boot) as system:
            system.switch_cache(boot.group != Group.BASELINE)
            details = {**system.setup.details, BASELINE_DETAIL: CACHE_OFF}
            system.setup = replace(system.setup, details=details)
            yield system
