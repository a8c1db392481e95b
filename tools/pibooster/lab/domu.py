# SPDX-License-Identifier: GPL-2.0-only
"""A guest, run by the real xl.

Its agent listens on the virtual NIC, and a socat in Dom0 relays the connection. TCP carries the
link through a migration; for a save, the agent is paused and later reached over a new connection.
"""

from __future__ import annotations

import contextlib
import ipaddress
import json
import re
import signal
import string
from dataclasses import replace
from pathlib import Path
from typing import Protocol, Self

from pibooster.build import LinuxBuild
from pibooster.errors import PiBoosterError
from pibooster.lab import logs
from pibooster.lab.binaries import OwnImage, resolve_linux
from pibooster.lab.channel import Message
from pibooster.lab.config import BRIDGE, DEVICE_MODEL, DOM0_ADDRESS, DomuConfig, LabConfig
from pibooster.lab.domain import Domain, LabJob
from pibooster.lab.initramfs import GUEST_LAB_DIR
from pibooster.lab.machine import READ_ONLY_NAMESPACE, linux_command_line
from pibooster.lab.toolstack import CONSOLE_DIR, FILES_DIR, INITRAMFS, SlottedDomain, Toolstack

_AGENT_PORT = 77
_HOTPLUG = f"{GUEST_LAB_DIR}/hotplug.sh"
_XL_SECONDS = 900.0
_PCIFRONT_WORKAROUNDS = (
    # Linux 6.12 asks pciback to disable MSI where it means MSI-X, so NVMe can't enable it again.
    "pci=nomsi",
    # This races with pcifront's scan to make a device's resourceN files. The loser frees what the
    # winner uses, and detaching the device then oopses.
    "initcall_blacklist=pci_sysfs_init",
)
# With proxy ARP, every domain is reached as if it were on Dom0's bridge.
_SERVE = """
cd /proc/sys/net/ipv4
echo 1 | tee ip_forward >conf/all/proxy_arp
echo 0 >neigh/eth0/proxy_delay
mkdir -p /var/log/xen /run/xen
xl devd
"""
# Linux 6.12 copies the pages that netback has mapped before it routes them. Linux 7.3 hands them to
# netfront, which grants pages that aren't its own, so the packets are lost. It still copies them
# while a packet socket is open. Nothing reads this one, and it drops what it gets.
_COPY_BEFORE_ROUTING = """
import os, platform, signal, socket
if not platform.release().startswith("6.12."):
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(0x0800))
    tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 0)
    if not os.fork():
        os.setsid()
        os.closerange(0, 3)
        signal.pause()
"""
_LAST_WORDS = re.compile(r"Kernel panic|reboot: (Power down|System halted|Restarting system)")


def address_of(slot: int) -> str:
    """Return a guest's address on the bridge."""
    return str(ipaddress.IPv4Address(DOM0_ADDRESS) + slot)


def root_disk(config: DomuConfig, slot: int) -> str:
    """Return the name of the device in Dom0 that a guest's root is on."""
    return f"root{READ_ONLY_NAMESPACE + (0 if config.movable else slot)}"


def xl_config(
    lab: LabConfig, config: DomuConfig, *, name: str, slot: int, kernel: str, pci: list[str]
) -> str:
    """Return a guest's configuration file."""
    more = ["iommu=soft", "swiotlb=8192", *_PCIFRONT_WORKAROUNDS] if config.type == "pv" else []
    more += ["lab_root=/dev/xvda"]
    more += ["lab_read_only=1"] if config.movable else []
    more += [f"lab_address={address_of(slot)}", f"lab_port={_AGENT_PORT}", *config.linux_args]
    disks = [(f"/dev/{root_disk(config, slot)}", "access=ro" if config.movable else "access=rw")]
    served = f",backend={config.disks_from}" if config.disks_from else ""
    disks += [(disk, f"access=rw{served}") for disk in config.disks]
    link = (
        f"backend={config.network_from},ip={address_of(slot)}" if config.network_from else f"bridge={BRIDGE}"
    )
    settings = {
        "name": name,
        "type": config.type,
        "kernel": kernel,
        "ramdisk": INITRAMFS,
        # A passed-through NIC may have taken the name eth0, so the virtual one is named last.
        "cmdline": linux_command_line(lab, name, [*config.pci, "vif"], more),
        "memory": config.memory_mb,
        "vcpus": config.vcpus,
        **({"cpus": "all,^0"} if config.type != "pv" and lab.parallel else {}),
        "disk": [
            f"vdev=xvd{letter},{options},format=raw,backendtype=phy,script={_HOTPLUG},target={disk}"
            for letter, (disk, options) in zip(string.ascii_lowercase, disks, strict=False)
        ],
        "vif": [f"mac=00:16:3e:77:00:{slot:02x},type=vif,{link},script={_HOTPLUG}"],
        "passthrough": "disabled" if config.type == "pvh" else "enabled",
        "pci": pci,
        "on_reboot": "destroy",
        "driver_domain": 1,
        **({"vga": "none", "vnc": 0} if config.type == "hvm" else {}),
    }
    lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
    return "\n".join([*lines, *config.xl_config, ""])


class DomuHost(Protocol):
    """What a guest needs of the lab that it runs in."""

    config: LabConfig
    directory: Path
    serial_log: Path
    toolstack: Toolstack[Domu]

    @property
    def dom0(self) -> Domain: ...

    @property
    def linux(self) -> LinuxBuild | OwnImage: ...

    def check_running(self) -> None: ...

    def pci_address(self, device: str) -> str: ...

    def traced_counters(self, domain: Domain) -> dict[str, int]: ...


class Domu(SlottedDomain):
    """A running guest. As a context manager it is destroyed at the end of the block."""

    def __init__(self, lab: DomuHost, config: DomuConfig, slot: int) -> None:
        super().__init__()
        self.config = config
        self.slot = slot
        self.name = config.name or f"domu{slot}"
        self.address = address_of(slot)
        release = lab.config.linux_release
        self.linux = lab.linux if config.linux is None else resolve_linux(config.linux, release)
        self._lab = lab
        self._domids: list[int] = []
        self._relay: LabJob | None = None
        self._console: LabJob | None = None
        self._console_text = ""
        self._destroyed = False
        self._serving = False

    @classmethod
    def create(cls, lab: DomuHost, config: DomuConfig) -> Self:
        """Boot a guest. Nothing of it is left if that fails."""
        lab.config.require_room_for(config)
        for device in config.pci:
            lab.pci_address(device)
        if config.type == "hvm" and lab.dom0.run(["dpkg", "-s", *DEVICE_MODEL], check=False).status:
            raise PiBoosterError(
                "an HVM guest needs a device model in Dom0; boot the lab with "
                f"root_overlay=pibooster.lab.packages.installed({DEVICE_MODEL}, config)"
            )
        for name in filter(None, (config.network_from, config.disks_from)):
            lab.toolstack.named(name)._serve()
        domu = cls(lab, config, lab.toolstack.free_slot())
        domu._move_to(lab)
        try:
            domu._boot()
        except PiBoosterError:
            with contextlib.suppress(PiBoosterError):
                domu.destroy()
            raise
        return domu

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.destroy()
        elif issubclass(kind, Exception):  # after an interrupt, the whole machine is about to go
            with contextlib.suppress(PiBoosterError):
                self.destroy()

    def _serve(self) -> None:
        """Become a driver domain."""
        if not self._serving:
            self.run(["sh", "-ec", _SERVE])
            self.run(["python3", "-Sc", _COPY_BEFORE_ROUTING])
            self._serving = True

    def _route_to(self, address: str) -> None:
        """Have the guests between this one and Dom0 send packets for `address` this way."""
        if self.config.network_from:
            router = self._lab.toolstack.named(self.config.network_from)
            router.run(["ip", "route", "replace", address, "dev", f"vif{self.domid}.0"])
            router._route_to(address)

    def _xl(self, *args: str, check: bool = True) -> str:
        return self._lab.dom0.run(["xl", *args], timeout=_XL_SECONDS, check=check).stdout

    def _move_to(self, lab: DomuHost) -> None:
        """Make `lab` ready for this guest, and copy the guest's console to a log on the host."""
        lab.toolstack.prepare()
        lab.toolstack.add(self)
        self._lab, self._domids = lab, []
        lab.dom0.name_device(root_disk(self.config, self.slot))
        self.console_path = lab.directory / f"console-{self.name}.log"
        # While it migrates, a guest has another name, and xenconsoled keeps to that one.
        sources = [f"{CONSOLE_DIR}/guest-{self.name}{suffix}.log" for suffix in ("", "--incoming")]
        for source in sources:
            lab.dom0.put(source, b"")
        self._console = lab.dom0.spawn(["tail", "-qf", "-c+1", *sources], sink=self._record_console)

    def _record_console(self, _stream: int, data: bytes) -> None:
        self._console_text += data.decode(errors="replace").replace("\r", "")
        with self.console_path.open("ab") as log:
            log.write(data)

    def _boot(self) -> None:
        toolstack = self._lab.toolstack
        text = xl_config(
            self._lab.config,
            self.config,
            name=self.name,
            slot=self.slot,
            kernel=toolstack.kernel(self.linux.image),
            pci=[toolstack.assignable(device) for device in self.config.pci],
        )
        path = f"{FILES_DIR}/{self.name}.cfg"
        self._lab.dom0.put(path, text.encode())
        self._xl("create", "-q", path)
        self._connect()

    def _connect(self) -> None:
        self.find_domid()
        if self.config.network_from:  # its hotplug script adds its own route
            self._lab.toolstack.named(self.config.network_from)._route_to(self.address)
        peer = f"TCP:{self.address}:{_AGENT_PORT},nodelay,forever,interval=0.2"
        relay = self._lab.dom0.spawn(["socat", "-b131072", "STDIO", peer], sink=self._relay_output)
        self._relay = relay
        self.channel.connect(relay.write)
        if not self.channel.wait_ready(self._lab.config.boot_timeout):
            raise self.crash(f"did not come up within {self._lab.config.boot_timeout:g} s")
        self.call(Message.PING)

    def _relay_output(self, stream: int, data: bytes) -> None:
        if stream == 1:
            self.channel.receive(data)

    def _disconnect(self) -> None:
        relay, self._relay = self._relay, None
        self.channel.disconnect()
        if relay:
            relay.signal(signal.SIGKILL)

    def _leave(self) -> None:
        self._disconnect()
        if self._console:
            self._console.signal(signal.SIGKILL)
        self._lab.toolstack.domus.remove(self)

    @property
    def domids(self) -> list[int]:
        return self._domids

    def find_domid(self) -> int:
        """Ask xl for the guest's number. Call this after migrating it by other means than ours."""
        domid = int(self._xl("domid", self.name))
        if domid not in self._domids:
            self._domids.append(domid)
        return domid

    def check_alive(self) -> None:
        if self._destroyed:
            raise PiBoosterError(f"{self.name} has been destroyed")
        relay = self._relay
        if relay is None:  # saved, and perhaps on its way to another machine
            return
        self._lab.check_running()
        if _LAST_WORDS.search(self._console_text):
            raise self.crash("crashed or powered off")
        if re.search(rf"Domain {self.domid} .*crashed", logs.read_log(self._lab.serial_log)):
            raise self.crash("was crashed by Xen")
        if not relay.running() and relay is self._relay:
            raise self.crash("is out of reach: its relay in Dom0 has ended")

    def console_log(self) -> str:
        """Return what the guest has printed on its console."""
        return self._console_text

    def console_tail(self) -> str:
        return f"{self._lab.dom0.console_tail()}\n{logs.log_tail('Guest console', self.console_path)}"

    def _outside_counters(self) -> dict[str, int]:
        # Only Dom0 can read hypfs.
        xen = {key: n for key, n in self._lab.dom0.own_counters().items() if key.startswith("xen.")}
        return xen | self._lab.traced_counters(self)

    def attach(self, device: str) -> None:
        """Pass one of the lab's devices through, and wait until the guest has it."""
        self._lab.config.require_room_for(replace(self.config, pci=(device,)))
        self._xl("pci-attach", self.name, self._lab.toolstack.assignable(device))
        self.name_device(device)

    def detach(self, device: str) -> None:
        """Take a device away. It stays assignable, and doesn't return to Dom0's driver."""
        self._xl("pci-detach", self.name, self._lab.pci_address(device))

    def _save_file(self, path: str | None) -> str:
        return path or f"{FILES_DIR}/{self.name}.save"

    def save(self, path: str | None = None) -> str:
        """Save the guest to a file in Dom0 and return its path. Jobs carry on after `restore`."""
        path = self._save_file(path)
        self._require_running()
        self.call(Message.PAUSE)
        self._disconnect()
        try:
            self._xl("save", self.name, path)
        except PiBoosterError:
            with contextlib.suppress(PiBoosterError):
                self._connect()
            raise
        return path

    def restore(self, path: str | None = None, *, lab: DomuHost | None = None) -> None:
        """Restore the saved guest. A movable one can go to another `lab` that has the file."""
        if self._relay or self._destroyed:
            raise PiBoosterError(f"{self.name} is not saved; call save() first")
        if lab and lab is not self._lab:
            if not self.config.movable:
                raise PiBoosterError(
                    f"{self.name}'s root disk is in its first lab; start it with movable=True"
                )
            if self in self._lab.toolstack.domus:
                self._leave()
            self._move_to(lab)
        self._xl("restore", self._save_file(path))
        self._connect()

    def migrate(self) -> None:
        """Migrate the guest live, from this machine to itself. Xen refuses while it has a device."""
        self._require_running()
        self._xl("migrate", "-s", "", self.name, "xl migrate-receive")
        self.find_domid()
        self.call(Message.PING)

    def _require_running(self) -> None:
        self.check_alive()
        if self._relay is None:
            raise PiBoosterError(f"{self.name} is saved; call restore() first")

    def shutdown(self) -> None:
        """Write the guest's caches to its disks, and then destroy it."""
        self._require_running()
        self.run(["sync"])
        self.destroy()

    def destroy(self) -> None:
        """End the guest at once. Doing so again, or to a guest that has gone, is harmless."""
        if self._destroyed:
            return
        self._destroyed = True
        try:
            if self._xl("domid", self.name, check=False):
                self._xl("destroy", self.name)
        finally:
            self._leave()
