# SPDX-License-Identifier: GPL-2.0-only
"""A series as a git tree, and back. The tag `base` marks the source under the patches."""

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pibooster.build import files, releases, series
from pibooster.build.steps import StepError, capture
from pibooster.console import note, warn
from pibooster.errors import PiBoosterError

# Everything that a repository's own configuration could otherwise change in the output.
_FORMAT = (
    *("-c", "diff.suppressBlankEmpty=false", "-c", "core.quotePath=true"),
    *("-c", "format.signOff=false", "format-patch"),
    *("--zero-commit", "--no-signature", "--no-numbered", "--no-cover-letter", "--no-thread", "--no-notes"),
    *("--no-base", "--no-attach", "--no-to", "--no-cc", "--no-add-header", "--no-from", "--no-renames"),
    *("--subject-prefix=PATCH", "--suffix=.patch", "--filename-max-length=64", "--abbrev=12"),
    *("--diff-algorithm=myers", "--indent-heuristic", "--unified=3", "--inter-hunk-context=0"),
    *("--src-prefix=a/", "--dst-prefix=b/", "-O/dev/null", "--stat=72", "--summary"),
)
_AUTHORSHIP = re.compile(rb"^From: .*\n(?: .*\n)*Date: .*\n", re.MULTILINE)


def git(tree: Path, *arguments: str | Path) -> str:
    """Run git in `tree` and no repository above it, without the user's configuration, identity or clock."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_OPTIONAL_LOCKS": "0"}
    env["GIT_CEILING_DIRECTORIES"] = str(tree.resolve().parent)
    for role in ("AUTHOR", "COMMITTER"):
        env[f"GIT_{role}_NAME"] = releases.AUTHOR_NAME
        env[f"GIT_{role}_EMAIL"] = releases.AUTHOR_EMAIL
        env[f"GIT_{role}_DATE"] = releases.PATCH_DATE
    return capture(["git", "-c", "gc.auto=0", *arguments], cwd=tree, env=env)


def require_unused(tree: Path) -> None:
    if tree.exists() and (not tree.is_dir() or any(tree.iterdir())):
        raise PiBoosterError(f"{tree} already exists and is not an empty folder; choose another name")


def create(tree: Path, pristine: Path, version: str, patches: Sequence[series.Patch]) -> None:
    """Make `tree` a repository with `pristine` as its base and a commit for each patch."""
    require_unused(tree)
    note(f"Committing {version} in {tree}")
    with files.replacing(tree) as partial:
        # A real copy: editors write in place.
        capture(["cp", "--archive", "--reflink=auto", pristine, partial])
        git(partial, "init", "--quiet", "--initial-branch=pibooster")
        git(partial, "-c", "core.looseCompression=1", "add", "--all", "--force")
        git(partial, "commit", "--quiet", "--message", f"Import {version}")
        git(partial, "tag", "base")
    try:
        git(tree, "am", *(patch.path.resolve() for patch in patches))
    except StepError as error:
        raise PiBoosterError(
            f"the series doesn't apply to {version}:\n{error.output}"
            f"In {tree}, run `git am --show-current-patch=diff | git apply --reject`, make the rejected "
            "changes by hand, `git add` them, and run `git am --continue`."
        ) from None


def _check_exportable(tree: Path) -> None:
    try:
        git(tree, "merge-base", "--is-ancestor", "refs/tags/base", "HEAD")
    except StepError as error:
        raise PiBoosterError(
            f"{tree} is not a git tree with a tag `base` below HEAD; tag the commit under the first patch\n"
            f"{error.output}".rstrip()
        ) from None
    git_dir = Path(git(tree, "rev-parse", "--absolute-git-dir").strip())
    if (git_dir / "rebase-apply").exists() or (git_dir / "rebase-merge").exists():
        raise PiBoosterError(f"{tree} is in the middle of `git am` or `git rebase`; finish that first")
    if git(tree, "rev-list", "--merges", "refs/tags/base..HEAD"):
        raise PiBoosterError(f"{tree} has a merge above `base`; flatten it with `git rebase base`")
    if git(tree, "status", "--porcelain", "--untracked-files=no"):
        warn(f"{tree} has uncommitted changes, which are not exported")


def export(tree: Path, folder: Path) -> list[str]:
    """Replace the series in `folder` with the commits above `base`, and return the patches' names."""
    _check_exportable(tree)
    with tempfile.TemporaryDirectory() as scratch:
        git(tree, *_FORMAT, "--output-directory", scratch, "refs/tags/base..HEAD")
        exported = {path.name: path.read_bytes() for path in sorted(Path(scratch).iterdir())}
    if not exported:
        raise PiBoosterError(f"{tree} has no commits above `base`; commit your changes first")
    authorship = f"From: {releases.AUTHOR}\nDate: {releases.PATCH_DATE}\n".encode()
    superseded = set(series.names(folder)) - exported.keys()
    for name, content in exported.items():
        with files.replacing(folder / name) as partial:
            partial.write_bytes(_AUTHORSHIP.sub(authorship, content, count=1))
    files.write(folder / "series", "".join(f"{name}\n" for name in exported))
    for path in folder.iterdir():
        if path.name in superseded:
            path.unlink()
    return list(exported)
