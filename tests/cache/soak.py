# SPDX-License-Identifier: GPL-2.0-only
"""The soak: one guest with two vCPUs forks without pause while everything in its life happens to it.

Where the machine can run one, a PVH guest beside it checks its own I/O, balloons and migrates.
Run it with ``./build.sh soak``. It ends when both the minutes and the processes are reached.
"""

from __future__ import annotations

import contextlib
import os
import random
import time
from collections import Counter

from tests.support import life_events as events
from tests.support import traffic
from tests.support.life import LINUX, MACHINE, Load, Subject

MINUTES = float(os.environ.get("PIBOOSTER_SOAK_MINUTES", "30"))
PROCESSES = int(os.environ.get("PIBOOSTER_SOAK_PROCESSES", "100000"))
SEED = int(os.environ.get("PIBOOSTER_SOAK_SEED", "1"))
XEN = os.environ.get("PIBOOSTER_SOAK_XEN", "patched")
CPUS = int(os.environ.get("PIBOOSTER_SOAK_CPUS", "2"))

#: Events cost far more than processes, so spread them thinly: each comes about four times.
PROCESSES_BETWEEN_EVENTS = max(PROCESSES // 44, 20)
FULL = 1024


class Neighbour:
    """A PVH guest under a light load."""

    def __init__(self, guest: Subject) -> None:
        self.guest = guest
        self.load = Load(guest, fork_pause_ms=500, disk_pause_ms=1000)
        self.traffic = traffic.start_load(guest, pause_ms=500)

    def balloon(self) -> None:
        with events.ballooned_out(self.guest, 16):
            self.load.advance()

    def deck(self):
        return {
            "PVH: balloon": self.balloon,
            "PVH: live migration": lambda: events.migrate(self.guest),
        }

    def advance(self) -> None:
        self.load.advance(1)
        self.traffic.advance()

    def finish(self) -> dict[str, str]:
        """Return its lines of the summary."""
        processes, disk_bytes = self.load.finish()
        return {
            "PVH: processes checked": f"{processes:,}",
            "PVH: MiB checked, disk": f"{disk_bytes >> 20:,}",
            "PVH: MiB checked, NIC": f"{int(self.traffic.finish()) >> 20:,}",
        }


class Soak:
    """The guest has its PCI devices except while it moves. Its virtual ones are checked throughout."""

    def __init__(self, guest: Subject, neighbour: Neighbour | None) -> None:
        self.guest, self.neighbour = guest, neighbour
        self.start = time.monotonic()
        self.events: Counter[str] = Counter()
        self.device_bytes = self.swept_bytes = self.nic_bytes = self.nic_swept_bytes = 0
        self.load = Load(guest, fork_pause_ms=0, disk_pause_ms=500)
        self.traffic = traffic.start_load(guest, pause_ms=200)
        self.attachment = contextlib.ExitStack()
        self.attach()

    def minutes(self) -> float:
        return (time.monotonic() - self.start) / 60

    def attach(self) -> None:
        self.nvme = self.attachment.enter_context(events.devices_attached(self.guest))
        self.device_load = self.guest.start_disk_load(self.nvme, pause_ms=200)
        self.start_nic_load()

    def start_nic_load(self) -> None:
        self.nic_load = self.guest.start_nic_load(pause_ms=100)

    def finish_nic_load(self) -> None:
        self.nic_load.advance()
        self.nic_bytes += int(self.nic_load.finish())

    def sweep(self) -> None:
        self.swept_bytes += self.guest.sweep_disk(self.nvme)
        self.finish_nic_load()
        self.nic_swept_bytes += self.guest.sweep_nic()
        self.start_nic_load()

    def detach(self) -> None:
        self.device_load.advance()
        self.device_bytes += int(self.device_load.finish())
        self.finish_nic_load()
        self.attachment.close()

    def without_device(self, event) -> None:
        self.detach()
        event(self.guest)
        self.attach()

    def during(self, state) -> None:
        with state:
            self.load.advance(50)

    def deck(self):
        guest = self.guest
        return {
            "switch off and on 25 times": lambda: events.toggle(guest, 25),
            "shrink": lambda: guest.set_cache("cached_pages", 0),
            "out of memory": lambda: events.exhaust_memory(guest),
            "memcg limit": lambda: events.exceed_memcg_limit(guest),
            "compaction": lambda: events.compact(guest),
            "balloon": lambda: self.during(events.ballooned_out(guest, 32)),
            "vCPU unplug": lambda: self.during(events.second_cpu_unplugged(guest)),
            "PCI detach and attach": lambda: self.without_device(lambda _: self.load.advance(50)),
            "save and restore": lambda: self.without_device(events.save_and_restore),
            "cancelled suspend": lambda: self.without_device(events.checkpoint),
            "live migration": lambda: self.without_device(events.migrate),
            **(self.neighbour.deck() if self.neighbour else {}),
        }

    def play(self, name: str) -> None:
        self.guest.fill_cache(FULL)
        self.deck()[name]()
        self.events[name] += 1
        self.sweep()
        self.traffic.advance()
        if self.neighbour:
            self.neighbour.advance()
        self.load.assert_saving()
        self.guest.assert_healthy()

    def done(self) -> bool:
        enough = self.minutes() >= MINUTES and self.load.forks.count() >= PROCESSES
        return enough and len(self.events) == len(self.deck())


def test_soak(boot):
    lab = boot(**MACHINE | {"xen": XEN, "cpus": CPUS})
    # Without persistent grants, the virtual disk's data takes blkback's copy path.
    lab.dom0.put("/sys/module/xen_blkback/parameters/feature_persistent", b"0")
    traffic.serve(traffic.install(lab.dom0))
    guest = events.start_movable_guest(lab)
    neighbour = Neighbour(events.start_translated_guest(lab, "pvh")) if lab.config.model.runs_hvm else None
    soak = Soak(guest, neighbour)
    shuffler = random.Random(SEED)
    waiting: list[str] = []
    print(f"\nSoaking for at least {MINUTES:g} minutes and {PROCESSES:,} processes, seed {SEED}")

    while not soak.done():
        waiting = waiting or shuffler.sample(list(soak.deck()), k=len(soak.deck()))
        name = waiting.pop()
        next_event = soak.load.forks.count() + PROCESSES_BETWEEN_EVENTS
        print(f"{soak.minutes():6.1f} min {soak.load.forks.count():9,} processes  {name}", flush=True)
        soak.play(name)
        while soak.load.forks.count() < next_event:
            soak.load.advance(1)
            time.sleep(1)

    processes, virtual_bytes = soak.load.finish()
    traffic_bytes = int(soak.traffic.finish())
    pvh = neighbour.finish() if neighbour else {"PVH guest": "none; it needs --iommu amd"}
    soak.detach()
    soak.guest.assert_healthy()

    summary = {
        "Xen": f"{lab.xen.version}, {XEN}, patches {lab.xen.patch_hash}",
        "Linux": f"{lab.linux.version}, {LINUX}, patches {lab.linux.patch_hash}",
        "emulator": lab.qemu.version,
        "machine": f"{lab.config.model.cpu} with {lab.config.iommu}",
        "emulated CPUs": CPUS,
        "minutes": f"{soak.minutes():.1f}",
        "processes checked": f"{processes:,}",
        "MiB checked, NVMe load": f"{soak.device_bytes >> 20:,}",
        "MiB checked, NVMe sweeps": f"{soak.swept_bytes >> 20:,}",
        "MiB checked, NIC load": f"{soak.nic_bytes >> 20:,}",
        "MiB checked, NIC sweeps": f"{soak.nic_swept_bytes >> 20:,}",
        "MiB checked, virtual disk": f"{virtual_bytes >> 20:,}",
        "MiB checked, virtual NIC": f"{traffic_bytes >> 20:,}",
        **pvh,
        **dict(sorted(soak.events.items())),
    }
    print("\nNo lost byte, IOMMU fault or warning, in an emulated PV guest with two vCPUs:")
    for name, value in summary.items():
        print(f"  {name:28}{value}")
