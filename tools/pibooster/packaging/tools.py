# SPDX-License-Identifier: GPL-2.0-only
"""pibooster: the command, with the stress tool and the benchmarks, for Debian's own Python."""

import argparse
import importlib.resources
import shutil

from pibooster.packaging.deb import SourcePackage, template
from pibooster.paths import patches_dir

_MODULES = ("pibooster", "pibooster_stress", "pibooster_bench")


def add(source: SourcePackage, parser: argparse.ArgumentParser) -> None:
    """`parser` knows the arguments of every command."""
    from pibooster.packaging import manual  # the other packages can be made without its libraries

    deb = source.package("pibooster", "tools")
    library = deb.root / "usr/lib/python3/dist-packages"
    for module in _MODULES:
        folder = str(importlib.resources.files(module))
        shutil.copytree(folder, library / module, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for series in map(patches_dir, ("xen", "linux")):
        shutil.copytree(series, library / "pibooster" / series.name, dirs_exist_ok=True)
    deb.add("usr/bin/pibooster", template("tools/shipped/pibooster", {}), 0o755)
    deb.add("usr/share/man/man1/pibooster.1", manual.page(parser))
    deb.add("usr/share/bash-completion/completions/pibooster", manual.completion(parser))
