# SPDX-License-Identifier: GPL-2.0-only
"""A series as a git tree, and back.

The tag `base` marks the source under the patches. A part opens with an empty commit, whose message is its
cover letter.
"""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from pibooster.build import files, parts, releases, series
from pibooster.build.parts import Letter, Part
from pibooster.build.series import Patch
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
    *("--encoding=UTF-8", "--encode-email-headers"),
)
_DATE = re.compile(rb"^Date: .*", re.MULTILINE)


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


def _as_mail(letter: Letter) -> bytes:
    headers = f"From: {releases.AUTHOR}\nDate: {releases.PATCH_DATE}\nContent-Type: text/plain; charset=UTF-8"
    return f"{headers}\nSubject: {letter.text}".encode()


def _mails(taken: Sequence[Part], scratch: Path) -> Iterator[Path]:
    for part in taken:
        if part.letter:
            (scratch / part.name).write_bytes(_as_mail(part.letter))
            yield scratch / part.name
        yield from (patch.path.resolve() for patch in part.patches)


def create(tree: Path, pristine: Path, version: str, taken: Sequence[Part]) -> None:
    """Make `tree` a repository with `pristine` as its base and a commit for each letter and patch."""
    series.touched(parts.patches_of(taken))  # Refuses a patch without a diff, which would pass for a letter.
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
        # One `git am` for everything, so that it can be continued to the end after a conflict.
        with tempfile.TemporaryDirectory() as scratch:
            git(tree, "am", "--empty=keep", "--keep-non-patch", *_mails(taken, Path(scratch)))
    except StepError as error:
        raise PiBoosterError(
            f"the series doesn't apply to {version}:\n{error.output}"
            f"In {tree}, run `git am --show-current-patch=diff | git apply --reject`, make the rejected "
            "changes by hand, `git add` them, and run `git am --continue --empty=keep`. "
            "`pibooster patches check` on the source lists every conflict at once."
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


def _entries(tree: Path) -> Iterator[Letter | Patch]:
    """The commits above `base`. The patches are numbered without gaps."""
    below = git(tree, "rev-parse", "refs/tags/base^{tree}").strip()
    log = ("log", "-z", "--reverse", "--no-show-signature", "--encoding=UTF-8", "--format=%H %T %B")
    number = 0
    for record in git(tree, *log, "refs/tags/base..HEAD").split("\0")[:-1]:
        commit, content, message = record.split(" ", 2)
        subject = message.partition("\n")[0]
        origin = f"commit {commit[:12]} ({subject})"
        is_empty, is_letter, below = content == below, subject.startswith("Part:"), content
        if is_letter and not is_empty:
            raise PiBoosterError(f"{origin} opens a part and changes files too; make the changes a patch")
        if is_empty and not is_letter:
            raise PiBoosterError(f"{origin} changes nothing; drop it, or begin it with `Part: NAME`")
        if is_letter:
            yield Letter.parse(message, origin)
            continue
        number += 1
        with tempfile.TemporaryDirectory() as scratch:
            git(tree, *_FORMAT, "--output-directory", scratch, f"--start-number={number}", "-1", commit)
            (path,) = Path(scratch).iterdir()
            date = f"Date: {releases.PATCH_DATE}".encode()
            yield Patch(Path(path.name), _DATE.sub(date, path.read_bytes(), count=1))


def export(tree: Path, folder: Path) -> list[str]:
    """Replace the series in `folder` with the commits above `base`, and return the patches' names."""
    _check_exportable(tree)
    exported = parts.divide(_entries(tree), tree)
    if not exported:
        raise PiBoosterError(f"{tree} has no commits above `base`; commit your changes first")
    if lost := [name for name in parts.names(folder) if name not in {part.name for part in exported}]:
        raise PiBoosterError(
            f"the series in {folder} has parts that {tree} lacks, and exporting would delete them: "
            f"{', '.join(lost)}. Export to another folder with --series, or take your commits to a tree that "
            "has every part. To drop or rename a part, first delete its letter and its line in `series`."
        )

    patches = parts.patches_of(exported)
    superseded = set(series.names(folder)) - {patch.path.name for patch in patches}
    contents = {folder / patch.path: patch.content for patch in patches}
    for part in exported:
        if part.letter:
            contents[parts.letter_path(folder, part.name)] = part.letter.text.encode()
    contents[folder / "series"] = parts.series_file(exported).encode()
    for path, content in contents.items():
        with files.replacing(path) as partial:
            partial.write_bytes(content)
    for path in folder.iterdir():
        if path.name in superseded:
            path.unlink()
    return [patch.path.name for patch in patches]
