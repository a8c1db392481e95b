# SPDX-License-Identifier: GPL-2.0-only
"""What the Linux series touches compiles without a warning, with its option on and off.

Xen needs no such test: it is always built with -Werror.
"""

import subprocess
from pathlib import Path

import pytest

from pibooster.build import kconfig, kernel_make, linux, releases, series, sources
from pibooster.build.builder import CCACHE, make_command, make_environment
from pibooster.build.kernel import LAB_CONFIG, SERIES_OPTIONS
from pibooster.build.steps import locked
from pibooster.build.worktree import WorkTree
from pibooster.paths import cache_dir, series_dir


@pytest.mark.parametrize("value", ["y", "n"])
def test_touched_objects_have_no_warnings(value: str) -> None:
    source = sources.get("linux", releases.LINUX, sources.user_tree("linux", None))
    patches = series.read(series_dir("linux", releases.LINUX))
    c_files = sorted(Path(name) for name in series.touched(patches) if name.endswith(".c"))
    stock = linux("stock").tree
    old = [name.with_suffix(".o") for name in c_files if (stock / name.with_suffix(".o")).exists()]
    new = [name.with_suffix(".o") for name in c_files if not (source.path / name).exists()]
    objects = [*old, *new]
    # Naming an object builds it whatever the configuration. Naming its folder lets the makefile decide.
    folders = {f"{name.parent}/" for name in new}
    assert old, "the series touches no C file of the lab's kernel"

    home = cache_dir() / "work" / "linux-warnings-test"
    with locked(home / "lock"):
        tree = WorkTree(home, source.path)
        if not tree.is_based_on(source.key):
            tree.reset(source.key)
        tree.apply(patches)
        options = kconfig.read(LAB_CONFIG) | dict.fromkeys(SERIES_OPTIONS, value)
        (tree.path / ".fragment").write_text(kconfig.render(options))
        kernel_make(tree.path, CCACHE, "KCONFIG_ALLCONFIG=.fragment", "allnoconfig")
        kconfig.check(tree.path / ".config", options)
        for name in objects:
            (tree.path / name).unlink(missing_ok=True)  # An object that is up to date would say nothing.

        targets = [*(name for name in old if f"{name.parent}/" not in folders), *sorted(folders)]
        done = subprocess.run(
            make_command(CCACHE, "--silent", *targets),
            cwd=tree.path,
            env=make_environment({}),
            capture_output=True,
            text=True,
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        assert all((tree.path / name).exists() for name in (objects if value == "y" else old))
