# SPDX-License-Identifier: GPL-2.0-only
"""A machine made of plain files, for testing the host commands without Xen."""

import os
from pathlib import Path

from pibooster.host import ptcache
from pibooster.host.machine import Machine

COUNTER_LEAVES = {
    "flush-global": 1,
    "flush-domain": 20,
    "flush-page": 300,
    "flush-ns": 2_500_000,
    "cause-type": 310,
    "cause-grant": 7,
    "cause-other": 4,
}
MARK_LEAVES = {"cause-mark": 0, "marks": 128, "unmarks": 64, "maps-saved": 999}


class FolderHypfs:
    def __init__(self, root: Path) -> None:
        self._root = root

    def read(self, path: str) -> str:
        return (self._root / path.lstrip("/")).read_text()

    def names(self, path: str) -> list[str]:
        return os.listdir(self._root / path.lstrip("/"))


class FakeHost(Machine):
    """Bare Linux, until the methods below add to it."""

    def __init__(self, root: Path) -> None:
        super().__init__(root, lambda: FolderHypfs(root / "hypfs"))
        self.write("proc", {"sys/kernel/osrelease": "6.12.0", "stat": "cpu 1 2 3\nprocesses 77"})

    def write(self, folder: str, files: dict) -> "FakeHost":
        for name, value in files.items():
            path = self.root / folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")
        return self

    def under_xen(self, role: str = "dom0", guest_type: str = "PV") -> "FakeHost":
        version = {"version/major": 4, "version/minor": 17, "version/extra": ".5"}
        features = "000028f0" if role == "dom0" else "000020f0"
        return self.write(
            "sys/hypervisor",
            {"type": "xen", "guest_type": guest_type, "properties/features": features, **version},
        )

    def with_counters(self, build: str = "patched") -> "FakeHost":
        leaves = COUNTER_LEAVES | (MARK_LEAVES if build == "patched" else {})
        if build != "stock":
            self.write("hypfs/iommu/total", {name: 2 * value for name, value in leaves.items()})
            self.write("hypfs/iommu/domain/0", leaves)
            self.write("hypfs/iommu/domain/3", leaves | {"flush-page": 9})
        return self

    def with_cache(self, enabled: int = 1, supported: int = 1) -> "FakeHost":
        self.write(ptcache.SYSFS, dict.fromkeys(ptcache.ATTRIBUTES, 0))
        self.write(ptcache.SYSFS, {"enabled": enabled, "supported": supported, "cached_pages": 256})
        for weight, level in enumerate(ptcache.LEVELS, start=1):
            self.write(f"{ptcache.SYSFS}/{level}", {"in_use": weight, "hits": 99 * weight, "misses": weight})
        return self
