# SPDX-License-Identifier: GPL-2.0-only
"""Source trees that the tests keep in the cache, so that each run compiles only what has changed."""

import contextlib
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pibooster.build import kconfig, kernel_make, releases, series, sources
from pibooster.build.builder import make_command, make_environment
from pibooster.build.worktree import WorkTree
from pibooster.paths import cache_dir, series_dir
from pibooster.resources import locked

ALL_SERIES = [(project, release) for project, all_ in releases.SERIES.items() for release in all_]
#: The least that a kernel of either width needs in order to have the files that the series touches.
SMALL_LINUX = {
    f"CONFIG_{name}": "y"
    for name in (
        *("SMP", "SYSFS", "TRANSPARENT_HUGEPAGE", "HYPERVISOR_GUEST", "PARAVIRT", "XEN", "XEN_BACKEND"),
        *("BLOCK", "BLK_DEV", "XEN_BLKDEV_BACKEND"),
        *("NET", "NETDEVICES", "XEN_NETDEV_BACKEND", "XEN_NETDEV_FRONTEND"),
    )
}


def source_of(project: str, release: str) -> sources.Source:
    return sources.get(project, release, sources.user_tree(project, None))


def linux_series(release: str) -> list[series.Patch]:
    return series.read(series_dir("linux", release))


@contextlib.contextmanager
def kept_tree(name: str, source: sources.Source, patches: Sequence[series.Patch]) -> Iterator[Path]:
    """The tree `name`, with just these patches, for the caller alone."""
    home = cache_dir() / "work" / name
    with locked(home / "lock"):
        tree = WorkTree(home, source.path)
        if not tree.is_based_on(source.key):
            tree.reset(source.key)
        tree.apply(patches)
        yield tree.path


def configure_linux(tree: Path, options: Mapping[str, str], *arguments: str) -> None:
    """Switch off all that `options` don't need."""
    (tree / ".fragment").write_text(kconfig.render(options))
    kernel_make(tree, *arguments, "KCONFIG_ALLCONFIG=.fragment", "allnoconfig")
    kconfig.check(tree / ".config", options)


def assert_silent_make(tree: Path, *arguments: str | Path) -> None:
    """Fail on an error or a warning."""
    done = subprocess.run(
        make_command("--silent", *arguments),
        cwd=tree,
        env=make_environment({}),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
