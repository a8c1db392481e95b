# SPDX-License-Identifier: GPL-2.0-only
"""A machine made of plain files, for testing the host commands without Xen."""

import errno
import json
import os
import time
from pathlib import Path

from pibooster import cli
from pibooster.host import backends, ptcache, toolstack
from pibooster.host.libraries.hypfs import HypfsError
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
        self.names = {}
        self.interfaces = {}
        self.fast_paths_answer = None
        #: What happens during each of the next sleeps, once the clock is fake.
        self.events = []

    def domain_names(self, domids):
        return {domid: self.names[domid] for domid in domids if domid in self.names}

    def interface_statistics(self, interface):
        if interface not in self.interfaces:
            raise OSError(errno.ENODEV, "No such device")
        return self.interfaces[interface]

    def xen_fast_paths(self):
        return self.fast_paths_answer

    def fake_clock(self, monkeypatch) -> None:
        clock = [0.0]

        def sleep(seconds):
            clock[0] += seconds
            if self.events:
                self.events.pop(0)()

        monkeypatch.setattr(time, "sleep", sleep)
        monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def count(self, domid: int | None, leaves: dict) -> None:
        """Add to the host's counters, and to a domain's."""
        for folder in ("hypfs/iommu/total", *([] if domid is None else [f"hypfs/iommu/domain/{domid}"])):
            for leaf, more in leaves.items():
                self.write(folder, {leaf: int(self.text(f"{folder}/{leaf}") or 0) + more})

    def flush(self, domid: int | None, number: int, *leaves: str) -> None:
        """Count flushes of 2 µs each, in each of these leaves."""
        self.count(domid, dict.fromkeys(("flush-page", *leaves), number) | {"flush-ns": 2000 * number})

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

    def with_counters(self, build: str = "patched", *, strict: bool = True) -> "FakeHost":
        leaves = COUNTER_LEAVES | (MARK_LEAVES if build == "patched" else {})
        if build != "stock":
            self.write("hypfs/iommu/total", {name: 2 * value for name, value in leaves.items()})
            self.write("hypfs/iommu/domain/0", leaves if strict else dict.fromkeys(leaves, 0))
            self.write("hypfs/iommu/domain/3", leaves | {"flush-page": 9})
        return self

    def with_backends(self, costly: int | None, **switches: int) -> "FakeHost":
        """Load the patched modules. The kernel of 0.2.0 doesn't say whether unmapping is costly."""
        for module, name in (("net", "tx_copy"), ("blk", "copy_data"), ("blk", "copy_descriptors")):
            self.write(f"sys/module/xen_{module}back/parameters", {name: switches.get(name, -1)})
        return self.write(
            "sys/module/grant_copy/parameters", {} if costly is None else {"unmap_is_costly": costly}
        )

    def with_vif(self, domid: int, name: str = "", **counts: int) -> "FakeHost":
        name = name or f"vif{domid}.0"
        self.interfaces[name] = counts
        return self.write(f"{backends.DEVICES}/vif-{domid}-0/net/{name}", {"mtu": 1500})

    def with_vbd(self, domid: int, **counts: int) -> "FakeHost":
        return self.write(f"{backends.DEVICES}/vbd-{domid}-768/statistics", {"rd_req": 0} | counts)

    def with_cache(self, enabled: int = 1, supported: int = 1) -> "FakeHost":
        self.write(ptcache.SYSFS, dict.fromkeys(ptcache.ATTRIBUTES, 0))
        self.write(ptcache.SYSFS, {"enabled": enabled, "supported": supported, "cached_pages": 256})
        for weight, level in enumerate(ptcache.LEVELS, start=1):
            self.write(f"{ptcache.SYSFS}/{level}", {"in_use": weight, "hits": 99 * weight, "misses": weight})
        return self


def doctor_on(host, monkeypatch, capsys):
    """Return a function that runs doctor in both formats, with an `xl` that describes the given hypervisor.

    It returns the JSON, and the text under "text". `busy` is what happens while doctor measures.
    """
    monkeypatch.setattr("pibooster.host.commands.doctor.Machine", lambda: host)
    host.fake_clock(monkeypatch)

    def run(command_line="", iommu=True, guests=(), root=True, status=0, log="", busy=None, options=()):
        def xl(*arguments):
            if not root:
                raise toolstack.ToolstackError("needs root")
            if arguments == ("info",):
                return f"virt_caps   : pv{' pv_directio' * iommu}\nxen_commandline   : {command_line}\n"
            if arguments == ("dmesg",):
                return log
            domains = [(0, "Domain-0", "pv", 0), *guests]
            return json.dumps(
                [
                    {
                        "domid": domid,
                        "config": {"c_info": {"name": name, "type": kind}, "pcidevs": [{}] * pci}
                        | dict(*devices),
                    }
                    for domid, name, kind, pci, *devices in domains
                ]
            )

        def no_hypfs():
            raise HypfsError("no permission")

        monkeypatch.setattr(toolstack, "_xl", xl)
        if not root:
            monkeypatch.setattr(host, "hypfs", no_hypfs)
        host.events = [busy] * 2 if busy else []
        assert cli.main(["doctor", *options]) == status
        text = " ".join(capsys.readouterr().out.split())
        assert cli.main(["doctor", "--json", *options]) == status
        report = json.loads(capsys.readouterr().out)
        for sentence in (report["reason"], *report["next_steps"], *report["warnings"]):
            assert sentence in text
        return report | {"text": text}

    return run


def says(sentences, words):
    return any(words in sentence for sentence in sentences)
