# SPDX-License-Identifier: GPL-2.0-only
"""The `pibooster` command, on what it takes for a patched, strict Dom0.

In the folder $HOST, `enabled` is the cache's switch, and each line of `flushes` is a flush.
As on a bare host, the optional libraries are missing, unless $LIBRARIES is set.
$BOOT is another boot of it: baseline, pvh or native. $MODE is Dom0's, if that isn't strict.
$XEN_OPTIONS are those of the PVH boot.
"""

import os
import signal
import sys
from pathlib import Path

from pibooster.cli import main
from pibooster.host import facts, lock, machine, ptcache
from pibooster.target import LocalTarget
from pibooster_bench.machines import host, system

FOLDER = Path(os.environ["HOST"])
BOOT = os.environ.get("BOOT", "patched")


def counters(_target: LocalTarget) -> dict[str, int]:
    flushes = len((FOLDER / "flushes").read_text().splitlines())
    cache = {
        "ptcache.enabled": int((FOLDER / "enabled").read_text()),
        "ptcache.supported": int(os.environ.get("SUPPORTED", 1)),
        "ptcache.cached_pages": 64 * int((FOLDER / "enabled").read_text()),
    }
    xen = {
        "xen.domain.0.flushes": flushes,
        "xen.domain.0.cause-type": flushes,
        "xen.domain.0.flush-ns": 2000 * flushes,
    }
    return {"patched": cache | xen, "baseline": xen, "pvh": xen, "native": {}}[BOOT]


if __name__ == "__main__":
    if "LIBRARIES" not in os.environ:
        sys.modules.update(dict.fromkeys(["jinja2", "matplotlib", "scipy", "tqdm"]))
    # A shell starts its background jobs with these ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    platform = machine.Identity("6.12", "4.17", "dom0", "PV")
    xen = "patched" if BOOT == "patched" else "counters"
    known = facts.Facts(platform, xen=xen, xen_command_line="", dom0_iommu=os.environ.get("MODE", "strict"))
    if BOOT == "pvh":
        platform = machine.Identity("6.12", "4.17", "dom0", "PVH")
        known = facts.Facts(platform, xen=xen, xen_command_line=os.environ.get("XEN_OPTIONS", "dom0=pvh"))
    if BOOT == "native":
        platform = machine.Identity("6.12", None, None, None)
        known = facts.Facts(platform)
    machine.Machine.platform = lambda _machine: platform
    facts.gather = lambda _machine: known
    os.geteuid = lambda: 0
    LocalTarget.counters = counters
    host.CACHE_SWITCH = system.CACHE_SWITCH = str(FOLDER / "enabled")
    lock.PATH = str(FOLDER / "lock")
    ptcache.SYSFS = str(FOLDER)
    sys.exit(main())
