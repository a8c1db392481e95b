# SPDX-License-Identifier: GPL-2.0-only
"""Every prefix of each series compiles without a warning and links, so that a series can be bisected.
So does every part with only the parts that it needs.

They follow each other in one tree, and Linux is as small as can hold the series' files. What has been built
from the same source, patches, options and tools is not built again, so a part that is a prefix costs nothing.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

import pytest

from pibooster.build import files, kconfig, kernel_make, parts, releases, series
from pibooster.build.builder import CCACHE
from pibooster.build.hypervisor import XenBuilder
from pibooster.build.kernel import SERIES_OPTIONS
from pibooster.build.steps import capture
from pibooster.paths import cache_dir, series_dir

from tests.series.trees import SMALL_LINUX, configure_linux, kept_tree, source_of

pytestmark = pytest.mark.slow

#: EXPERT lets allnoconfig switch off the most. With NET but no INET, stock Linux 6.12.122 doesn't link.
PV_LINUX = SMALL_LINUX | {
    f"CONFIG_{name}": "y"
    for name in ("EXPERT", "WERROR", "CC_OPTIMIZE_FOR_SIZE", "UNWINDER_GUESS", "64BIT", "XEN_PV", "INET")
}


def selections(project: str, release: str) -> list:
    whole = parts.read(series_dir(project, release))
    patches = parts.patches_of(whole)
    chosen = {f"{count:04}": patches[:count] for count in range(1, len(patches) + 1)}
    chosen |= {f"part-{part.name}": parts.patches_of(parts.with_needs(whole, [part.name])) for part in whole}
    return [pytest.param(release, some, id=f"{release}-{name}") for name, some in chosen.items()]


def build_once(
    project: str,
    release: str,
    patches: list[series.Patch],
    options: Mapping[str, str],
    link: Callable[[Path], Path],
) -> None:
    """`link(tree)` builds the patched tree and returns the linked file."""
    name, source = f"{project}-{release}-prefixes", source_of(project, release)
    tools = (capture([tool, "--version"]) for tool in ("gcc", "ld"))
    key = files.digest(source.key, series.patch_hash(patches), kconfig.render(options), *tools)
    passed = cache_dir() / "work" / name / "passed" / key
    if not passed.exists():
        with kept_tree(name, source, patches) as tree:
            assert link(tree).read_bytes().startswith(b"\x7fELF")
        files.write(passed, f"{patches[-1].path.name}\n")


@pytest.mark.parametrize(
    ("release", "patches"), [case for release in releases.XEN_SUITES for case in selections("xen", release)]
)
def test_xen_builds(release, patches):
    """With the options of the lab's builds, whose objects ccache then already has."""
    builder = XenBuilder("patched", release, None, "-prefixes")

    def link(tree: Path) -> Path:
        return builder.compile(tree, builder.options(), source_of("xen", release))["xen-syms"]

    build_once("xen", release, patches, builder.options(), link)


@pytest.mark.parametrize(
    ("release", "patches"),
    [case for release in releases.LINUX_SUITES for case in selections("linux", release)],
)
def test_linux_builds(release, patches):
    options = PV_LINUX | {
        name: value
        for name, value in SERIES_OPTIONS.items()
        if any(f"\n+config {name.removeprefix('CONFIG_')}\n".encode() in patch.content for patch in patches)
    }

    def link(tree: Path) -> Path:
        configure_linux(tree, options, CCACHE)
        kernel_make(tree, CCACHE, "vmlinux")
        code = [tree / name for name in series.touched(patches) if name.endswith((".c", ".S"))]
        left_out = [file for file in code if not file.with_suffix(".o").exists()]
        assert not left_out, "add these files' options to SMALL_LINUX"
        return tree / "vmlinux"

    build_once("linux", release, patches, options, link)
