# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster patches`."""

import argparse
import textwrap
from pathlib import Path

from pibooster.build import check, gittree, parts, releases, sources
from pibooster.errors import UsageError
from pibooster.paths import checkout_dir, series_dir


def register(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    listing = actions.add_parser(
        "list",
        help="show a series' parts and patches",
        description="Show each part of a series: its title, the parts that it needs, and its patches. "
        "A part named with --part is shown with its whole cover letter.",
    )
    _add_series_options(listing, f"Xen {releases.DEFAULT_XEN}, Linux {releases.DEFAULT_LINUX}")
    listing.add_argument("--paths", action="store_true", help="print only the patches' paths, for `git am`")
    listing.set_defaults(run=_list)

    checking = actions.add_parser(
        "check",
        help="say which parts and patches apply to a tree of yours",
        description="Say of each patch whether it applies to TREE, applies only with fuzz, conflicts or is "
        "there already, and look for what the series assumes of the code around it. Each part is tried with "
        "only the parts that it needs. Nothing is changed or built.",
        epilog="exit status: 0 if there is no conflict, no fuzz and no assumption in doubt, otherwise 1",
    )
    _add_series_options(checking, "the one nearest to TREE's")
    checking.add_argument("tree", type=Path, metavar="TREE", help="the top folder of a Xen or Linux source")
    checking.set_defaults(run=_check)

    tree = actions.add_parser(
        "tree",
        help="make a git tree with a commit for each patch",
        description="Make a git tree: the source, tagged `base`, an empty commit with each part's cover "
        "letter, and a commit for each patch. If a patch doesn't apply, `git am` stops there; resolve it, "
        "continue, and export the series.",
    )
    _add_series_options(
        tree, f"that of --source, or Xen {releases.DEFAULT_XEN}, Linux {releases.DEFAULT_LINUX}"
    )
    tree.add_argument("tree", type=Path, metavar="DIR", help="a new or empty folder")
    tree.add_argument(
        "--source", type=Path, metavar="DIR", help="start from a copy of this tree, not Debian's"
    )
    tree.set_defaults(run=_tree)

    export = actions.add_parser(
        "export",
        help="write a git tree's commits as the series",
        description="Replace a series with the commits between the tag `base` and HEAD. The same commits "
        "always give the same files. A tree that lacks one of the series' parts is refused.",
    )
    export.add_argument("tree", type=Path, metavar="DIR", help="a Xen or Linux git tree")
    export.add_argument(
        "--series",
        type=Path,
        metavar="DIR",
        help="where to write (default: the series of the tree's release)",
    )
    export.set_defaults(run=_export)


def _add_series_options(parser: argparse.ArgumentParser, default_release: str) -> None:
    parser.add_argument("project", choices=sources.NAMES)
    parser.add_argument(
        "--part",
        action="append",
        metavar="NAME",
        help="only this part and those that it needs; may be repeated",
    )
    parser.add_argument("--release", help=f"default: {default_release}")
    parser.add_argument("--series", type=Path, metavar="DIR", help="a series other than the release's")


def _unsupported(project: str, release: str) -> str:
    return (
        f"{sources.NAMES[project]} {release} is not supported; choose {' or '.join(releases.SERIES[project])}"
    )


def _folder(args: argparse.Namespace, default_release: str) -> Path:
    release = args.release or default_release
    if release not in releases.SERIES[args.project] and not args.series:
        raise UsageError(_unsupported(args.project, release))
    return Path(args.series or series_dir(args.project, release))


def _list(args: argparse.Namespace) -> int:
    taken = parts.read(_folder(args, releases.DEFAULTS[args.project]), args.part)
    if args.paths:
        print(*(patch.path.absolute() for patch in parts.patches_of(taken)), sep="\n")
        return 0
    blocks = []
    for part in taken:
        lines = [patch.label for patch in part.patches]
        if part.letter:
            about = f"Needs: {', '.join(part.needs) or 'none'}"
            if part.name in (args.part or ()):
                about = part.letter.text.partition(f"\n\n{part.letter.title}\n")[2].strip("\n")
            body = textwrap.indent("\n".join([about, *lines]), "    ")
            lines = [f"{part.name}: {part.letter.title}", body]
        blocks.append("\n".join(lines))
    print(*blocks, sep="\n\n")
    return 0


def _check(args: argparse.Namespace) -> int:
    tree = args.tree.expanduser()
    _, release, version = sources.identify(tree, args.project)
    folder = _folder(args, releases.nearest(args.project, release))
    # A series of the user's is taken to assume what the nearest of ours does.
    ours = releases.nearest(args.project, args.release or release)
    results = check.examine(args.project, ours, tree, parts.read(folder), parts.read(folder, args.part))
    print(f"{tree} is {sources.NAMES[args.project]} {version}. The series is {folder}.\n")
    print(check.describe(results))
    return 0 if all(result.is_clean for result in results) else 1


def _tree(args: argparse.Namespace) -> int:
    own = sources.user_tree(args.project, args.source)
    release = args.release or (sources.identify(own)[1] if own else releases.DEFAULTS[args.project])
    if release not in releases.SERIES[args.project] and not (own and args.series):
        raise UsageError(
            f"{_unsupported(args.project, release)}, or give both --source and --series to port to it"
        )
    gittree.require_unused(args.tree)
    taken = parts.read(args.series or series_dir(args.project, release), args.part)
    source = sources.get(args.project, release, own)
    version = f"{sources.NAMES[args.project]} {source.version}"
    gittree.create(args.tree.resolve(), source.path, version, taken)
    names = f" ({', '.join(part.name for part in taken)})" if taken[0].letter else ""
    print(f"{args.tree}: {version} and {len(parts.patches_of(taken))} patches{names}")
    return 0


def _export(args: argparse.Namespace) -> int:
    project, release, _ = sources.identify(args.tree)
    if not args.series and not checkout_dir():
        raise UsageError("this pibooster is installed, not a checkout; say where to write with --series")
    folder = args.series or series_dir(project, release)
    for name in gittree.export(args.tree, folder):
        print(folder / name)
    return 0
