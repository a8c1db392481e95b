# SPDX-License-Identifier: GPL-2.0-only
"""This domain's network and disk back ends: whether they copy, and how much. Nothing here forks."""

import contextlib
import os
from dataclasses import dataclass, field

from pibooster.host import ptcache
from pibooster.host.machine import Machine

DEVICES = "sys/bus/xen-backend/devices"
UNMAP_IS_COSTLY = "sys/module/grant_copy/parameters/unmap_is_costly"
#: The switches of each kind of back end, as they are written on Linux's command line.
SWITCHES = {
    "network": ("xen_netback.tx_copy",),
    "disk": ("xen_blkback.copy_data", "xen_blkback.copy_descriptors"),
}
UNITS = {"network": "packets", "disk": "requests"}
_KINDS = {"vif": "network", "vbd": "disk"}
_HOW = ("copied", "mapped")

#: For each kind of back end, how much was "copied" and "mapped". None where the kernel doesn't count.
Traffic = dict[str, dict[str, int | None]]


@dataclass
class Connection:
    """A guest's interface or disk. Its counts start again whenever the guest connects."""

    device: str  # such as vif-3-0
    kind: str  # network or disk
    frontend: int  # the guest's id
    copied: int | None = None
    mapped: int | None = None

    def counts(self) -> dict[str, int]:
        counts = {"copied": self.copied, "mapped": self.mapped}
        return {how: count for how, count in counts.items() if count is not None}


@dataclass
class Backends:
    unmap_is_costly: bool | None = None  # the kernel's own judgement, if it shows one
    switches: dict[str, int] = field(default_factory=dict)  # of the patched modules that are loaded
    copying: dict[str, bool] = field(default_factory=dict)  # by kind
    connections: list[Connection] = field(default_factory=list)

    def patched(self) -> bool:
        return self.unmap_is_costly is not None or bool(self.switches)

    def kinds(self) -> list[str]:
        """Return the kinds that serve a guest now."""
        return [kind for kind in SWITCHES if any(each.kind == kind for each in self.connections)]


def switch_file(switch: str) -> str:
    return "sys/module/{}/parameters/{}".format(*switch.split("."))


def read(machine: Machine) -> Backends:
    costly = machine.text(UNMAP_IS_COSTLY)
    settings = {name: machine.text(switch_file(name)) for names in SWITCHES.values() for name in names}
    found = Backends(
        unmap_is_costly=costly == "1" if costly else None,
        switches={name: int(text) for name, text in settings.items() if text},
        connections=_connections(machine),
    )
    # A kernel that shows no judgement copies by default where Xen offers it the cache.
    default = found.patched() and (costly or machine.text(f"{ptcache.SYSFS}/supported")) == "1"
    for kind, names in SWITCHES.items():
        values = (found.switches.get(name, -1) for name in names)
        found.copying[kind] = all(default if value < 0 else value for value in values)
    return found


def _connections(machine: Machine) -> list[Connection]:
    connections = []
    for path in machine.root.glob(f"{DEVICES}/v[ib][fd]-*-*"):
        prefix, frontend, _ = path.name.split("-", 2)
        connection = Connection(path.name, _KINDS[prefix], int(frontend))
        # The guest may go at any moment, and its files with it.
        with contextlib.suppress(OSError):
            if prefix == "vbd":
                texts = (machine.text(f"{DEVICES}/{path.name}/statistics/{how}_req") for how in _HOW)
                connection.copied, connection.mapped = (int(text) if text else None for text in texts)
            else:
                for interface in os.listdir(path / "net"):  # one, which `vifname` may have renamed
                    counts = machine.interface_statistics(interface)
                    connection.copied = counts.get("tx_copy_sent")
                    connection.mapped = counts.get("tx_zerocopy_sent")
        connections.append(connection)
    return sorted(connections, key=lambda each: (each.frontend, each.device))


def growth(before: Backends, after: Backends) -> Traffic | None:
    """Return the traffic between two readings, of the connections that are there at the second."""
    earlier = {each.device: each.counts() for each in before.connections}
    traffic: Traffic = {kind: dict.fromkeys(_HOW) for kind in SWITCHES}
    for connection in after.connections:
        old, new = earlier.get(connection.device, {}), connection.counts()
        if any(count < old.get(how, 0) for how, count in new.items()):
            old = {}  # the guest has connected again
        sums = traffic[connection.kind]
        for how, count in new.items():
            sums[how] = (sums[how] or 0) + count - old.get(how, 0)
    return traffic if after.connections else None
