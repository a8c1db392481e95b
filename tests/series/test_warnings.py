# SPDX-License-Identifier: GPL-2.0-only
"""What the Linux series touches compiles without a warning, with its option on and off.

Xen needs no such test: it is always built with -Werror.
"""

from pathlib import Path

import pytest

from pibooster.build import linux, releases, series
from pibooster.build.builder import CCACHE
from pibooster.build.kernel import SERIES_OPTIONS, lab_options

from tests.series.trees import assert_silent_make, configure_linux, kept_tree, linux_series, source_of


def case(release: str, value: str):
    quick = value == "y" or release == releases.DEFAULT_LINUX
    return pytest.param(release, value, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize(
    ("release", "value"), [case(r, value) for r in releases.LINUX_SUITES for value in "yn"]
)
def test_touched_objects_have_no_warnings(release: str, value: str) -> None:
    source = source_of("linux", release)
    patches = linux_series(release)
    c_files = sorted(Path(name) for name in series.touched(patches) if name.endswith(".c"))
    stock = linux("stock").tree  # Of any release: it only says which files the lab's kernel has.
    old = [name.with_suffix(".o") for name in c_files if (stock / name.with_suffix(".o")).exists()]
    new = [name.with_suffix(".o") for name in c_files if not (source.path / name).exists()]
    objects = [*old, *new]
    # Naming an object builds it whatever the configuration. Naming its folder lets the makefile decide.
    folders = {f"{name.parent}/" for name in new}
    assert old, "the series touches no C file of the lab's kernel"

    with kept_tree(f"linux-{release}-warnings-test", source, patches) as tree:
        configure_linux(tree, lab_options(release) | dict.fromkeys(SERIES_OPTIONS, value), CCACHE)
        for name in objects:
            (tree / name).unlink(missing_ok=True)  # An object that is up to date would say nothing.

        targets = [*(name for name in old if f"{name.parent}/" not in folders), *sorted(folders)]
        assert_silent_make(tree, CCACHE, *targets)
        assert all((tree / name).exists() for name in (objects if value == "y" else old))
