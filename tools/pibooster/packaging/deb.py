# SPDX-License-Identifier: GPL-2.0-only
"""A source package of files that are already built, which debhelper turns into .debs."""

import email.utils
import hashlib
import os
import re
import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from pibooster import __version__
from pibooster.build import files, releases
from pibooster.build.steps import run_step
from pibooster.resources import require_tools

#: The source's own files. KIND/ has a package's files for debhelper, and KIND/shipped/ what it installs.
TEMPLATES = Path(__file__).parent / "debian"

_SOURCE_FILES = ("control", "rules", "changelog", "copyright", "functions.sh")
_TOOLS = {"dpkg-buildpackage": "dpkg-dev", "dh": "debhelper", "dh_python3": "dh-python", "make": "make"}


def template(name: str, values: Mapping[str, str]) -> str:
    """A file from TEMPLATES, with each @NAME@ replaced."""
    return re.sub(r"@([A-Z_]+)@", lambda match: values[match[1]], (TEMPLATES / name).read_text())


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Package:
    """The files of a binary package, under `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def add(self, path: str, content: str | bytes, mode: int = 0o644) -> None:
        file = self._place(path)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        file.chmod(mode)

    def link(self, path: str, target: str) -> None:
        self._place(path).symlink_to(target)

    def _place(self, path: str) -> Path:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        return self.root / path


class SourcePackage:
    """Call package() for each binary package and fill it, then call build(). All work is in `scratch`."""

    def __init__(self, scratch: Path) -> None:
        require_tools(_TOOLS)
        epoch = os.environ.get("SOURCE_DATE_EPOCH", "")
        now = int(epoch) if epoch.isdecimal() else time.time()
        #: Rises with every build, so that apt takes a new build for an upgrade whatever has changed.
        self.version = f"{__version__}+{time.strftime('%Y%m%d.%H%M%S', time.gmtime(now))}"
        self._top = scratch / "pibooster"
        self._debian = self._top / "debian"
        self._names: list[str] = []
        values = {"VERSION": self.version, "AUTHOR": releases.AUTHOR, "DATE": email.utils.formatdate(now)}
        for name in _SOURCE_FILES:
            files.write(self._debian / name, template(name, values))
        files.write(self._debian / "source/format", "3.0 (native)\n")
        (self._debian / "rules").chmod(0o755)

    def package(self, name: str, kind: str, **values: str) -> Package:
        """Start a package, with the control paragraph, scripts and units that TEMPLATES has for `kind`."""
        for path in filter(Path.is_file, (TEMPLATES / kind).iterdir()):
            text = template(f"{kind}/{path.name}", {"PACKAGE": name, **values})
            if path.name == "control":
                with (self._debian / "control").open("a") as control:
                    control.write(f"\n{text}")
            else:
                files.write(self._debian / f"{name}.{path.name}", text)
        files.write(self._debian / f"{name}.install", f"files/{name}/* /\n")
        self._names.append(name)
        return Package(self._top / "files" / name)

    def build(self, out: Path) -> list[Path]:
        """Make the .debs in `out`. Each replaces its older versions, so `*.deb` stays installable."""
        # Debian's own Perl and Python, and none of the caller's DEB_BUILD_OPTIONS.
        env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8", "HOME": str(self._top.parent)}
        argv = ["dpkg-buildpackage", "--build=binary", "--no-sign", "--no-pre-clean", "--check-builddeps"]
        log = out / "packaging.log"
        run_step(f"Packing {', '.join(self._names)}", argv, log=log, cwd=self._top, env=env)
        log.unlink()
        made = []
        for name in self._names:
            (deb,) = self._top.parent.glob(f"{name}_*.deb")
            with files.replacing(out / deb.name) as partial:
                shutil.move(deb, partial)
            for older in set(out.glob(f"{name}_*_*.deb")) - {out / deb.name}:
                older.unlink()
            made.append(out / deb.name)
        return made
