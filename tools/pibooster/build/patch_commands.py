# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster patches tree` and `pibooster patches export`."""

import argparse
from pathlib import Path

from pibooster.build import gittree, releases, series, sources
from pibooster.errors import UsageError
from pibooster.paths import checkout_dir, series_dir

_RELEASES = {"xen": tuple(releases.XEN_SUITES), "linux": (releases.LINUX,)}
_DEFAULTS = {"xen": releases.DEFAULT_XEN, "linux": releases.LINUX}


def register(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    tree = actions.add_parser(
        "tree",
        help="make a git tree with a commit for each patch",
        description="Make a git tree: the source, tagged `base`, and a commit for each patch. If a patch "
        "doesn't apply, `git am` stops there; resolve it, continue, and export the series.",
    )
    tree.add_argument("project", choices=sources.NAMES)
    tree.add_argument("tree", type=Path, metavar="DIR", help="a new or empty folder")
    tree.add_argument("--release", help=f"default: that of --source, or Xen {releases.DEFAULT_XEN}")
    tree.add_argument(
        "--source", type=Path, metavar="DIR", help="start from a copy of this tree, not Debian's"
    )
    tree.add_argument(
        "--series", type=Path, metavar="DIR", help="the series to apply (default: the release's)"
    )
    tree.set_defaults(run=_tree)

    export = actions.add_parser(
        "export",
        help="write a git tree's commits as the series",
        description="Replace a series with the commits between the tag `base` and HEAD. The same commits "
        "always give the same files.",
    )
    export.add_argument("tree", type=Path, metavar="DIR", help="a Xen or Linux git tree")
    export.add_argument(
        "--series",
        type=Path,
        metavar="DIR",
        help="where to write (default: the series of the tree's release)",
    )
    export.set_defaults(run=_export)


def _tree(args: argparse.Namespace) -> int:
    own = sources.user_tree(args.project, args.source)
    release = args.release or (sources.identify(own)[1] if own else _DEFAULTS[args.project])
    if release not in _RELEASES[args.project] and not (own and args.series):
        raise UsageError(
            f"{sources.NAMES[args.project]} {release} is not supported; choose "
            f"{' or '.join(_RELEASES[args.project])}, or give both --source and --series to port to it"
        )
    gittree.require_unused(args.tree)
    patches = series.read(args.series or series_dir(args.project, release))
    source = sources.get(args.project, release, own)
    version = f"{sources.NAMES[args.project]} {source.version}"
    gittree.create(args.tree.resolve(), source.path, version, patches)
    print(f"{args.tree}: {version} and {len(patches)} patches")
    return 0


def _export(args: argparse.Namespace) -> int:
    project, release, _ = sources.identify(args.tree)
    if not args.series and not checkout_dir():
        raise UsageError("this pibooster is installed, not a checkout; say where to write with --series")
    folder = args.series or series_dir(project, release)
    for name in gittree.export(args.tree, folder):
        print(folder / name)
    return 0
