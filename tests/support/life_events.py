# SPDX-License-Identifier: GPL-2.0-only
"""Things that happen to a domain. Each one checks that it did happen."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator

from pibooster.lab import SCRATCH_DISK, DomuConfig, Lab

from tests.support.life import HOG, LINUX, PCI, SYSFS, WORK, Subject
from tests.support.waiting import wait_until

BALLOON = "/sys/devices/system/xen_memory/xen_memory0"
CGROUP = f"{WORK}/cgroup/limited"
#: What the debug kernel and its checks take from a guest's free memory.
_DEBUG_MB = 16 if LINUX == "debug" else 0
GUEST_MB, TRANSLATED_GUEST_MB = 128 + _DEBUG_MB, 160 + _DEBUG_MB
KILLED = 128 + signal.SIGKILL
#: In Dom0: the file behind a movable guest's virtual disk, and its loop device.
DISK_FILE, DISK_LOOP = f"{WORK}/disk", "/dev/loop0"
DISK_BYTES = 5 << 20
#: Stock Linux shuts down the vCPUs' timers in xen_arch_suspend(), while they still run. One that goes idle
#: with nothing to wait for, before they are resumed, tries to stop its timer again, and warns once.
#: tests/cache/test_suspend_warning.py shows it on stock.
SUSPEND_WARNING = r"WARNING: .*kernel/time/clockevents\.c:\d+ (?:at )?clockevents_switch_state"
#: Memory can be compact already, so leave holes in 8 MiB of it first.
_COMPACT = """
import mmap, pathlib
memory = mmap.mmap(-1, 8 << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
for offset in range(0, len(memory), 2 * mmap.PAGESIZE):
    memory.madvise(mmap.MADV_DONTNEED, offset, mmap.PAGESIZE)
pathlib.Path("/proc/sys/vm/compact_memory").write_text("1")
"""


def toggle(domain: Subject, times: int) -> None:
    """Switch the cache off and on, with a new process made in each state."""
    domain.target.run(
        f"""set -e
        for i in $(seq {times}); do
            for state in 0 1; do
                echo $state > {SYSFS}/enabled
                (read now < {SYSFS}/enabled; test $now = $state)
            done
        done""",
        timeout=900,
    )


def exhaust_memory(domain: Subject) -> None:
    """Allocate until the OOM killer steps in."""
    kills = domain.table("/proc/vmstat")["oom_kill"]
    result = domain.target.run([HOG, "memory", "1000000"], check=False)
    assert result.status == KILLED, result.tail()
    assert domain.table("/proc/vmstat")["oom_kill"] == kills + 1


@contextlib.contextmanager
def memory_cgroup(domain: Subject) -> Iterator[str]:
    """Make CGROUP, and yield the start of a shell command that runs a program in it."""
    domain.target.run(
        f"""set -e
        mkdir -p {WORK}/cgroup
        cd {WORK}
        test -e cgroup/cgroup.procs || mount -t cgroup2 none cgroup
        echo +memory > cgroup/cgroup.subtree_control
        mkdir {CGROUP}"""
    )
    try:
        yield f"echo $$ > {CGROUP}/cgroup.procs && exec"
    finally:
        domain.target.run(["rmdir", CGROUP], check=False)


def exceed_memcg_limit(domain: Subject) -> None:
    """Ask for 4 MiB of page tables, and nothing else, under a limit of 2 MiB."""
    with memory_cgroup(domain) as inside:
        domain.write(f"{CGROUP}/memory.max", "2M")
        result = domain.target.run(f"{inside} {HOG} tables 1024", check=False)
        assert result.status == KILLED, result.tail()
        assert domain.table(f"{CGROUP}/memory.events")["oom_kill"] == 1


def compact(domain: Subject) -> int:
    """Compact all memory, and return the number of pages that moved."""
    moved = domain.table("/proc/vmstat")["pgmigrate_success"]
    domain.target.run(["python3", "-c", _COMPACT])
    return domain.table("/proc/vmstat")["pgmigrate_success"] - moved


def balloon_by(domain: Subject, mib: int) -> None:
    """Take memory from Xen, or give it back if `mib` is negative."""
    goal = int(domain.read(f"{BALLOON}/info/current_kb")) + mib * 1024
    domain.write(f"{BALLOON}/target_kb", goal)
    wait_until(f"the domain has {goal} kB", lambda: int(domain.read(f"{BALLOON}/info/current_kb")) == goal)


@contextlib.contextmanager
def ballooned_out(domain: Subject, mib: int) -> Iterator[None]:
    balloon_by(domain, -mib)
    try:
        yield
    finally:
        balloon_by(domain, mib)


@contextlib.contextmanager
def second_cpu_unplugged(domain: Subject) -> Iterator[None]:
    if LINUX == "debug":
        # Stock's xen_pv_cpu_disable() loads swapper_pg_dir directly, which DEBUG_VM notices.
        domain.lab.expect(r"WARNING: CPU: 1 PID: 0 at arch/x86/mm/tlb\.c:\d+ switch_mm_irqs_off")
        domain.lab.expect(r"WARNING: arch/x86/mm/tlb\.c:\d+ at switch_mm_irqs_off.* CPU#1: swapper")
    domain.write("/sys/devices/system/cpu/cpu1/online", 0)
    try:
        assert domain.read("/sys/devices/system/cpu/online") == "0"
        yield
    finally:
        domain.write("/sys/devices/system/cpu/cpu1/online", 1)
    assert domain.read("/sys/devices/system/cpu/online") == "0-1"


def provide_virtual_disk(lab: Lab, content: bytes = bytes(DISK_BYTES)) -> None:
    lab.dom0.put(DISK_FILE, content)
    lab.dom0.run(["losetup", DISK_LOOP, DISK_FILE])


def start_guest(lab: Lab, **settings) -> Subject:
    """Start a DomU that has two vCPUs, the disk and the NICs."""
    return Subject(lab, lab.start_domu(DomuConfig(vcpus=2, memory_mb=GUEST_MB, pci=PCI, **settings)))


def start_movable_guest(lab: Lab, vcpus: int = 2, **settings) -> Subject:
    """Start a DomU that has an IOMMU context but no device, and whose load uses a virtual disk."""
    if vcpus > 1:
        lab.expect(SUSPEND_WARNING)
    provide_virtual_disk(lab)
    config = DomuConfig(
        vcpus=vcpus,
        memory_mb=GUEST_MB,
        pci=(),
        disks=(DISK_LOOP,),
        movable=True,
        xl_config=("e820_host = 1",),
        **settings,
    )
    return Subject(lab, lab.start_domu(config), disk="/dev/xvdb")


def start_translated_guest(lab: Lab, kind: str) -> Subject:
    """Start a "pvh" or "hvm" guest that has two vCPUs, and a virtual disk of its own for its load."""
    file = f"{DISK_FILE}-{kind}"
    lab.dom0.put(file, bytes(DISK_BYTES))
    disk = lab.dom0.run(["losetup", "--find", "--show", file]).stdout.strip()
    config = DomuConfig(type=kind, name=kind, vcpus=2, memory_mb=TRANSLATED_GUEST_MB, pci=(), disks=(disk,))
    guest = Subject(lab, lab.start_domu(config), disk="/dev/xvdb")
    assert guest.read("/sys/hypervisor/guest_type") == kind.upper()
    return guest


@contextlib.contextmanager
def devices_attached(guest: Subject) -> Iterator[str]:
    """Pass the NVMe device and the NICs through, and yield the disk's name in the guest."""
    with contextlib.ExitStack() as stack:
        for device in PCI:
            guest.target.attach(device)
            stack.callback(guest.target.detach, device)
        guest.start_nics()
        try:
            yield SCRATCH_DISK
        finally:
            guest.has_nics = False


def save_and_restore(guest: Subject) -> None:
    domid = guest.target.domid
    guest.target.restore(guest.target.save())
    assert guest.target.domid != domid


def migrate(guest: Subject) -> None:
    domid = guest.target.domid
    guest.target.migrate()
    assert guest.target.domid != domid


def checkpoint(guest: Subject) -> None:
    """Save the guest and let it run on. To Linux, that is a suspend that was cancelled."""
    domid = guest.target.domid
    guest.lab.dom0.run(["xl", "save", "-c", guest.target.name, "/dev/null"], timeout=900)
    assert guest.target.find_domid() == domid
