# SPDX-License-Identifier: GPL-2.0-only
"""Fetching the lab's QEMU, with the real apt and a mirror of made-up packages in a temporary folder."""

import shutil
import subprocess

import pytest

from pibooster.lab import LabEnvironmentError
from pibooster.lab.emulator import emulator

from tests.support.apt_mirror import checksums

pytestmark = pytest.mark.usefixtures("mirror")

LIB = "usr/lib/x86_64-linux-gnu"
#: Stands in for the dynamic loader: drops --library-path and its value.
LOADER = '#!/bin/sh\nshift 2\nexec "$@"\n'


def package(top, name, version, path, script, depends=""):
    """Build a package that holds one script, and return its stanza."""
    tree, deb = top / f"{name}_{version}", top / f"{name}_{version}_amd64.deb"
    control = f"Package: {name}\nVersion: {version}\nArchitecture: amd64\n{depends}"
    postinst = f"#!/bin/sh\ntouch {top}/script-ran\n"
    for file, text in {"DEBIAN/control": control, "DEBIAN/postinst": postinst, path: script}.items():
        (tree / file).parent.mkdir(parents=True, exist_ok=True)
        (tree / file).write_text(text)
        (tree / file).chmod(0o755)
    subprocess.run(["dpkg-deb", "--nocheck", "--build", tree, deb], check=True, capture_output=True)
    digest, size, _ = checksums(deb, deb.name).split()
    return f"{control}Filename: {deb.name}\nSize: {size}\nSHA256: {digest}\n\n"


def qemu(top, version):
    script = f"#!/bin/sh\necho QEMU emulator version {version}\necho Copyright\n"
    return package(top, "qemu-system-x86", version, "usr/bin/qemu-system-x86_64", script, "Depends: libc6\n")


def offer(root, backport):
    """Debian 13 with its QEMU 10.0, and backports with that version of QEMU unless it is None."""
    top = root / "archive"
    libc = package(top, "libc6", "2.41", f"{LIB}/ld-linux-x86-64.so.2", LOADER)
    suites = {
        top / "dists/trixie": libc + qemu(top, "10.0.3"),
        top / "dists/trixie-updates": "",
        root / "security/dists/trixie-security": "",
    }
    if backport:
        suites[top / "dists/trixie-backports"] = qemu(top, backport)
    for folder, stanzas in suites.items():
        index = folder / "main/binary-amd64/Packages"
        index.parent.mkdir(parents=True, exist_ok=True)
        index.write_text(stanzas)
        release = f"Codename: {folder.name}\nDate: Thu, 01 Jan 2015 00:00:00 UTC\nComponents: main\n"
        release += "NotAutomatic: yes\n" if "backports" in folder.name else ""
        (folder / "Release").write_text(f"{release}SHA256:\n{checksums(index, 'main/binary-amd64/Packages')}")


def test_the_backport_is_fetched_once_and_nothing_is_installed(tmp_path):
    offer(tmp_path, "11.1.4")
    fetched = emulator()
    assert fetched.version == "QEMU emulator version 11.1.4"
    assert fetched.program.is_relative_to(tmp_path / "cache")
    assert not (tmp_path / "archive/script-ran").exists()
    assert not (tmp_path / "state/hook-ran").exists()

    shutil.rmtree(tmp_path / "archive")
    assert emulator() == fetched


def test_an_old_backport_is_refused_until_the_mirror_has_a_newer_one(tmp_path):
    offer(tmp_path, "10.1.2")
    with pytest.raises(LabEnvironmentError, match=r"no QEMU.*11\.1 or later.*10\.1\.2"):
        emulator()
    offer(tmp_path, "12.0.0")
    assert emulator().version.endswith("12.0.0")


def test_a_mirror_without_backports_is_named(tmp_path):
    offer(tmp_path, None)
    with pytest.raises(LabEnvironmentError, match=r"(?s)no QEMU.*trixie-backports.*mirrors in apt's"):
        emulator()
