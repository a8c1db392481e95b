# SPDX-License-Identifier: GPL-2.0-only
"""What a test's outcome depends on, as a digest."""

import functools
import importlib.metadata
import itertools
import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from pibooster.build import files, releases, sources
from pibooster.build.builder import toolchain
from pibooster.lab.emulator import emulator

_FOR_ALL = ("xen-patches", "linux-patches", "tools", "pyproject.toml", "tests/support")
#: The benchmarks go into every guest, but only these subjects run them. The user's guide goes into the
#: packages, and some tests read the manual or the stored results.
FOR_SUBJECT = {
    "installing": ("bench", "docs/guide", "CHANGELOG.md", "LICENSE"),
    "tools": ("bench",),
    "unit": ("bench", "docs", "*.md", "results"),
}


class Inputs:
    def __init__(self, checkout: Path, lab_subjects: Collection[str], xen_release: str, iommu: str) -> None:
        self._checkout, self._lab_subjects = checkout, lab_subjects
        self._xen_release, self._iommu = xen_release, iommu

    def digest(self, test_file: str) -> str:
        """For the tests in a file, named from the top of the checkout. Files are read again each time."""
        subject = Path(test_file).parts[1]
        parts: list[str | bytes] = [self._xen_release, self._iommu, *_variables(), *_python()]
        if subject in self._lab_subjects:
            parts += [emulator().version, *_upstream(self._xen_release, sources.linux_release())]
        elif subject == "series":
            pairs = itertools.product(releases.XEN_SUITES, releases.LINUX_SUITES)
            parts += [part for pair in pairs for part in _upstream(*pair)]
        for path in sorted({self._checkout / test_file, *self._files(subject)}):
            parts += [str(path.relative_to(self._checkout)), path.read_bytes()]
        return files.digest(*parts)

    def _files(self, subject: str) -> Iterator[Path]:
        """Other subjects and other tests are left out: test_layout.py sees that no test imports them."""
        for pattern in (*_FOR_ALL, *FOR_SUBJECT.get(subject, ()), "tests/conftest.py", f"tests/{subject}"):
            for top in self._checkout.glob(pattern):
                for path in (top, *top.rglob("*")):
                    if path.is_file() and path.parent.name != "__pycache__" and not path.match("test_*.py"):
                        yield path


def _variables() -> list[str]:
    return sorted(f"{name}={value}" for name, value in os.environ.items() if name.startswith("PIBOOSTER_"))


@functools.cache
def _python() -> list[str]:
    return [sys.version, *sorted({f"{d.name} {d.version}" for d in importlib.metadata.distributions()})]


def _upstream(xen_release: str, linux_release: str) -> list[str]:
    """The sources that the series go onto, and the compiler."""
    projects = (("xen", xen_release), ("linux", linux_release))
    keys = [sources.get(name, release, sources.user_tree(name, None)).key for name, release in projects]
    return [*keys, toolchain()]
