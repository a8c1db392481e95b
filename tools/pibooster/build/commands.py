# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster build`."""

import argparse
import shlex
from pathlib import Path

from pibooster.build import files, releases, sources
from pibooster.build.hypervisor import XenBuild, XenBuilder, xen
from pibooster.build.kernel import LinuxBuild, LinuxBuilder, linux
from pibooster.console import warn
from pibooster.errors import UsageError
from pibooster.paths import output_dir

_DESCRIPTION = """\
Build Xen and Linux from the newest source that Debian's mirrors give, and link the results as
OUT/VARIANT/xen and OUT/VARIANT/bzImage, with their versions in xen.json and linux.json. Only what has
changed is built again, and an interrupted build resumes. Nothing is installed on this machine."""
_EPILOG = """\
PIBOOSTER_CACHE holds sources and build trees (default: ~/.cache/pibooster). PIBOOSTER_XEN_SRC,
PIBOOSTER_LINUX_SRC and PIBOOSTER_LINUX_RELEASE act as those options do, for every command."""


def register(parser: argparse.ArgumentParser) -> None:
    parser.description, parser.epilog = _DESCRIPTION, _EPILOG
    parser.add_argument("--only", choices=sources.NAMES, help="build one half")
    parser.add_argument(
        "--variant",
        action="append",
        choices={**XenBuilder.variants, **LinuxBuilder.variants},
        help="may be repeated (default: stock and patched); counters and cache are Xen with that part of "
        "the series and what it needs, debug is patched with run-time checks, and distro is patched Linux "
        "with more of the options that distributions choose",
    )
    add_source_options(parser, releases.DEFAULT_XEN)
    parser.add_argument("--out", type=Path, metavar="DIR", help="where the links go (default: build/out)")
    parser.set_defaults(run=_run)


def add_source_options(parser: argparse.ArgumentParser, default_release: str) -> None:
    parser.add_argument(
        "--xen-release",
        choices=releases.XEN_SUITES,
        help=f"the Xen release (default: that of --xen-src, or {default_release})",
    )
    parser.add_argument(
        "--linux-release",
        choices=releases.LINUX_SUITES,
        help=f"the Linux release (default: that of --linux-src, or {releases.DEFAULT_LINUX})",
    )
    for project, name in sources.NAMES.items():
        parser.add_argument(
            f"--{project}-src", type=Path, metavar="DIR", help=f"build a copy of this unpatched {name} tree"
        )


def user_trees(args: argparse.Namespace) -> dict[str, Path | None]:
    return {name: sources.user_tree(name, getattr(args, f"{name}_src")) for name in sources.NAMES}


def source_warning(tree: Path | None, built: XenBuild | LinuxBuild) -> str | None:
    """Why a build may lack security fixes, if it may."""
    if tree:
        return f"{tree} is your own tree, so it was not compared with Debian's security updates"
    return built.security_warning


def choose_xen_release(chosen: str | None, tree: Path | None, default: str = releases.DEFAULT_XEN) -> str:
    if chosen or not tree:
        return chosen or default
    release = sources.identify(tree)[1]
    if release not in releases.XEN_SUITES:
        raise UsageError(
            f"there is no series for Xen {release}; choose one to try with --xen-release. To see first "
            f"which parts apply, run: pibooster patches check xen {shlex.quote(str(tree))}"
        )
    return release


def _run(args: argparse.Namespace) -> int:
    trees = user_trees(args)
    release = {
        "xen": choose_xen_release(args.xen_release, trees["xen"]),
        "linux": sources.linux_release(args.linux_release, trees["linux"]),
    }
    wanted = [
        (builder.project, variant)
        for builder in (XenBuilder, LinuxBuilder)
        for variant in dict.fromkeys(args.variant or ("stock", "patched"))
        if args.only in (None, builder.project) and variant in builder.variants
    ]
    if not wanted:
        other = "Xen" if args.only == "linux" else "Linux"
        raise UsageError(f"only {other} has the {args.variant[0]} variant; leave out --only {args.only}")
    out = args.out or output_dir("out")

    for project in dict(wanted):
        if not trees[project]:
            sources.refresh(project, release[project])
    warnings = []
    for project, variant in wanted:
        tree = trees[project]
        built = (xen if project == "xen" else linux)(variant, release=release[project], source=tree)
        current = built.image.parent.with_name("current")
        files.link(out / variant / built.image.name, current / built.image.name)
        files.link(out / variant / f"{project}.json", current / "build.json")
        print(f"{out / variant / built.image.name}: {built.version}, patches {built.patch_hash}", flush=True)
        warnings.append(source_warning(tree, built))
    for message in dict.fromkeys(filter(None, warnings)):
        warn(message)
    return 0
