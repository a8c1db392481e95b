# SPDX-License-Identifier: GPL-2.0-only
"""pibooster: the command, with the stress tool and the benchmarks, for Debian's own Python."""

import importlib.resources
import shutil
from pathlib import Path

from pibooster.packaging.deb import Package, template
from pibooster.paths import patches_dir

_MODULES = ("pibooster", "pibooster_stress", "pibooster_bench")


def package(version: str, stage: Path) -> Package:
    deb = Package("pibooster", version, stage, architecture="all")
    deb.describe(
        "control, stress and benchmark tools for PiBooster",
        "The pibooster command: it says whether a Xen host would gain from PiBooster, shows IOTLB flushes "
        "and the page-table cache, and runs the stress tool and the benchmarks.",
        Section="admin",
        Depends="python3 (>= 3.11), python3-tqdm, python3-websocket, libxenhypfs1",
        Recommends="python3-jinja2, python3-matplotlib, python3-scipy",
        # Not recommended, because lighttpd and netperf start servers.
        Suggests="firefox-esr, lmbench, netperf, fio, lighttpd, apache2-utils, gcc, make, gnugo, hmmer",
    )
    library = deb.root / "usr/lib/python3/dist-packages"
    for module in _MODULES:
        source = str(importlib.resources.files(module))
        shutil.copytree(source, library / module, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for series in map(patches_dir, ("xen", "linux")):
        shutil.copytree(series, library / "pibooster" / series.name, dirs_exist_ok=True)
    deb.add("usr/bin/pibooster", template("pibooster", {}), 0o755)
    deb.add_scripts("tools")
    return deb
