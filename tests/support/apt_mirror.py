# SPDX-License-Identifier: GPL-2.0-only
"""A Debian mirror in a temporary folder, for the real apt."""

import hashlib
import tarfile
from dataclasses import dataclass
from pathlib import Path

SUITES = {"bookworm": "archive", "bookworm-updates": "archive", "bookworm-security": "security"}


def checksums(path: Path, name: str) -> str:
    return f" {hashlib.sha256(path.read_bytes()).hexdigest()} {path.stat().st_size} {name}\n"


@dataclass
class Mirror:
    root: Path

    def offer(self, suite: str, version: str | None, *, lost: bool = False) -> None:
        """Make `version` the suite's only Xen. If it is `lost`, it is listed and its files are missing."""
        top = self.root / SUITES[suite]
        index = top / "dists" / suite / "main/source/Sources"
        index.parent.mkdir(parents=True, exist_ok=True)
        stanza = ""
        if version:
            tarball, dsc = top / f"xen_{version}.tar.xz", top / f"xen_{version}.dsc"
            (self.root / "version").write_text(version)
            with tarfile.open(tarball, "w:xz") as archive:
                archive.add(self.root / "version", "xen/debian/version")
            fields = f"Format: 3.0 (native)\nBinary: xen\nVersion: {version}\nChecksums-Sha256:\n"
            fields += checksums(tarball, tarball.name)
            md5 = hashlib.md5(tarball.read_bytes(), usedforsecurity=False).hexdigest()
            dsc.write_text(f"Source: xen\n{fields}Files:\n {md5} {tarball.stat().st_size} {tarball.name}\n")
            stanza = f"Package: xen\nDirectory: .\n{fields}{checksums(dsc, dsc.name)}\n"
            if lost:
                tarball.unlink()
        index.write_text(stanza)
        release = f"Codename: {suite}\nDate: Thu, 01 Jan 2015 00:00:00 UTC\nComponents: main\nSHA256:\n"
        (top / "dists" / suite / "Release").write_text(release + checksums(index, "main/source/Sources"))
