# SPDX-License-Identifier: GPL-2.0-only
"""pibooster: the command, with the stress tool and the benchmarks, for Debian's own Python."""

import argparse
import importlib.resources
import shutil

from pibooster.host.installation import DOCUMENTS
from pibooster.packaging.deb import SourcePackage, template
from pibooster.paths import CHANGELOG, GUIDE, MANUAL, patches_dir, shipped_dir

_MODULES = ("pibooster", "pibooster_stress", "pibooster_bench")
_LIBRARY = "usr/lib/python3/dist-packages"


def add(source: SourcePackage, parser: argparse.ArgumentParser) -> None:
    """`parser` knows the arguments of every command."""
    from pibooster.packaging import manual  # the other packages can be made without its libraries

    deb = source.package("pibooster", "tools")
    library = deb.root / _LIBRARY
    for module in _MODULES:
        folder = str(importlib.resources.files(module))
        shutil.copytree(folder, library / module, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for tree in (*map(patches_dir, ("xen", "linux")), shipped_dir() / MANUAL):
        shutil.copytree(tree, library / "pibooster" / tree.name, dirs_exist_ok=True)
    shutil.copy(shipped_dir() / CHANGELOG, library / "pibooster")
    # Only links: the installed command packs these too, and a host may leave /usr/share/doc out.
    for name, place in (("guide", GUIDE), (CHANGELOG, CHANGELOG)):
        deb.link(f"{DOCUMENTS}/{name}", f"/{_LIBRARY}/pibooster/{place}")
    deb.add("usr/bin/pibooster", template("tools/shipped/pibooster", {}), 0o755)
    deb.add("usr/share/man/man1/pibooster.1", manual.page(parser))
    deb.add("usr/share/bash-completion/completions/pibooster", manual.completion(parser))
