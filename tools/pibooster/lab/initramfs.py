# SPDX-License-Identifier: GPL-2.0-only
"""The initramfs: everything of PiBooster's that a guest has, packed afresh for each boot."""

import contextlib
import importlib.util
import marshal
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from pibooster.lab.programs import guest_program
from pibooster.paths import CHANGELOG, MANUAL

GUEST_DIR = Path(__file__).parent / "guest"
#: Where the files of `GUEST_DIR` are in a guest.
GUEST_LAB_DIR = "/opt/pibooster/lab"

_PYTHON_DIR = "/opt/pibooster/python"
_PACKAGES = ("pibooster", "pibooster_stress", "pibooster_bench")
_HOST_ONLY = {"__pycache__", "xen-patches", "linux-patches", MANUAL, CHANGELOG}
_COMMAND = b"#!/usr/bin/python3\nimport sys\nfrom pibooster.cli import main\nsys.exit(main())\n"
_CHECKED_HASH_PYC = (0b11).to_bytes(4, "little")

File = tuple[str, int, bytes]  # absolute path, permissions, content


def cpio(files: Iterable[File]) -> bytes:
    """Return a "newc" archive of the files and their directories, all owned by root."""
    entries: dict[str, tuple[int, bytes]] = {}
    for path, permissions, data in files:
        name = PurePosixPath(path).relative_to("/")
        for parent in reversed(name.parents[:-1]):
            entries.setdefault(str(parent), (stat.S_IFDIR | 0o755, b""))
        entries[str(name)] = (stat.S_IFREG | permissions, data)
    entries["TRAILER!!!"] = (0, b"")

    archive = bytearray()
    for inode, (path, (mode, data)) in enumerate(entries.items(), 1):
        label = path.encode() + b"\0"
        fields = (inode, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(label), 0)
        for part in (b"070701" + b"".join(b"%08x" % field for field in fields) + label, data):
            archive += part
            archive += bytes(-len(archive) % 4)
    return bytes(archive)


def _with_bytecode(path: str, source: bytes) -> Iterator[File]:
    """Compiling takes seconds in a guest. One with another Python version ignores our bytecode."""
    yield path, 0o644, source
    with contextlib.suppress(SyntaxError):  # the guest reports it, if it needs that module
        code = marshal.dumps(compile(source, path, "exec", dont_inherit=True, optimize=0))
        header = importlib.util.MAGIC_NUMBER + _CHECKED_HASH_PYC + importlib.util.source_hash(source)
        name = PurePosixPath(path)
        yield (
            f"{name.parent}/__pycache__/{name.stem}.{sys.implementation.cache_tag}.pyc",
            0o644,
            header + code,
        )


def _python_files() -> Iterator[File]:
    for package in _PACKAGES:
        spec = importlib.util.find_spec(package)
        for root in map(Path, (spec and spec.submodule_search_locations) or ()):
            for file in sorted(root.rglob("*")):
                relative = file.relative_to(root)
                if not file.is_file() or _HOST_ONLY.intersection(relative.parts):
                    continue
                path = f"{_PYTHON_DIR}/{package}/{relative}"
                if file.suffix == ".py":
                    yield from _with_bytecode(path, file.read_bytes())
                else:
                    yield path, stat.S_IMODE(file.stat().st_mode), file.read_bytes()


def _lab_files() -> Iterator[File]:
    for name, path in (("init", "/init"), ("agent", f"{GUEST_LAB_DIR}/agent")):
        yield path, 0o755, guest_program(GUEST_DIR / f"{name}.c", "-static", "-s").read_bytes()
    for script in sorted(GUEST_DIR.glob("*.sh")) + sorted(GUEST_DIR.glob("*.py")):
        yield f"{GUEST_LAB_DIR}/{script.name}", 0o755, script.read_bytes()
    yield "/opt/pibooster/bin/pibooster", 0o755, _COMMAND


def initramfs() -> bytes:
    """Return the archive that Dom0 and every DomU boot with."""
    return cpio([*_lab_files(), *_python_files()])
