# SPDX-License-Identifier: GPL-2.0-only
"""A binary package, from a staged tree to its .deb."""

import hashlib
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path

from pibooster.build import files, releases
from pibooster.build.steps import run_step

#: Maintainer scripts as KIND.SCRIPT, and the packages' other fixed files.
TEMPLATES = Path(__file__).parent / "debian"

_CONTROL_FILES = {"postinst": 0o755, "prerm": 0o755, "postrm": 0o755, "triggers": 0o644}
_COPYRIGHT = """\
PiBooster is free software under the GNU General Public License, version 2, as are
Xen and Linux, which keep their authors' copyright. The licence is in
/usr/share/common-licenses/GPL-2.
"""


def template(name: str, values: Mapping[str, str]) -> str:
    """A file from TEMPLATES, with each @NAME@ replaced."""
    return re.sub(r"@([A-Z_]+)@", lambda match: values[match[1]], (TEMPLATES / name).read_text())


class Package:
    """Put files under `root`, then call write()."""

    def __init__(self, name: str, version: str, stage: Path, *, architecture: str = "amd64") -> None:
        self.name = name
        self.version = version
        self.root = stage / name
        self._fields = {
            "Package": name,
            "Source": "pibooster",
            "Version": version,
            "Architecture": architecture,
            "Maintainer": releases.AUTHOR,
            "Section": "kernel",
            "Priority": "optional",
        }
        self.add(f"usr/share/doc/{name}/copyright", _COPYRIGHT)

    def describe(self, summary: str, details: str, **fields: str) -> None:
        """Set the description and further control fields, with "_" for "-" in their names."""
        self._fields |= {name.replace("_", "-"): value for name, value in fields.items()}
        self._fields["Description"] = "\n ".join([summary, *textwrap.wrap(details, 78)])

    def add(self, path: str, content: str | bytes, mode: int = 0o644) -> None:
        file = self._place(path)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        file.chmod(mode)

    def link(self, path: str, target: str) -> None:
        self._place(path).symlink_to(target)

    def add_scripts(self, kind: str, **values: str) -> None:
        """Add the maintainer scripts and triggers that TEMPLATES has for this kind of package."""
        for name, mode in _CONTROL_FILES.items():
            if (TEMPLATES / f"{kind}.{name}").exists():
                self.add(f"DEBIAN/{name}", template(f"{kind}.{name}", values), mode)

    def _place(self, path: str) -> Path:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        return self.root / path

    def write(self, out: Path) -> Path:
        """Make the .deb in `out`. It replaces the package's older ones, so `*.deb` stays installable."""
        self._add_control()
        for path in (self.root, *self.root.rglob("*")):  # whatever the builder's umask was
            if not path.is_symlink():
                path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
        deb = out / f"{self.name}_{self.version}_{self._fields['Architecture']}.deb"
        with files.replacing(deb) as partial:
            argv = ["dpkg-deb", "--root-owner-group", "-Zzstd", "-z9", "--build", str(self.root)]
            run_step(f"Packing {self.name}", [*argv, partial], log=self.root.parent / "pack.log")
        for older in set(out.glob(f"{self.name}_*_*.deb")) - {deb}:
            older.unlink()
        return deb

    def _add_control(self) -> None:
        shipped = {
            path.relative_to(self.root): path
            for path in sorted(self.root.rglob("*"))
            if path.is_file() and not path.is_symlink() and path.parent != self.root / "DEBIAN"
        }
        sums = (
            f"{hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()}  {name}\n"
            for name, path in shipped.items()
        )
        self.add("DEBIAN/md5sums", "".join(sums))
        if settings := [f"/{name}\n" for name in shipped if name.parts[0] == "etc"]:
            self.add("DEBIAN/conffiles", "".join(settings))
        kib = sum(-(-path.stat().st_size // 1024) for path in shipped.values())
        fields = self._fields | {"Installed-Size": str(kib)}
        self.add("DEBIAN/control", "".join(f"{name}: {value}\n" for name, value in fields.items()))
