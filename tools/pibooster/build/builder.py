# SPDX-License-Identifier: GPL-2.0-only
"""What building Xen and building Linux share: when to build, where, and how the result is published.

In the cache:

    sources/ORIGIN/VERSION/       pristine
    work/ORIGIN-VARIANT/tree/     built in place, and kept for the next build
    builds/ORIGIN-VARIANT/KEY/    finished files, which never change, and build.json
    builds/ORIGIN-VARIANT/current a link to the last of these

KEY is a digest of every input, so a cached build is used only if building would give the same again.
"""

import abc
import functools
import json
import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pibooster.build import files, kconfig, parts, series, sources
from pibooster.build.series import Patch
from pibooster.build.steps import capture, run_step
from pibooster.build.worktree import WorkTree
from pibooster.errors import PiBoosterError
from pibooster.paths import cache_dir, series_dir
from pibooster.resources import locked, require_space, require_tools

#: Superseded builds stay for a while, because a long benchmark may still be booting one.
_BUILDS_KEPT = 4
#: Only these reach make. Others, such as ARCH, KBUILD_OUTPUT or CFLAGS, would change the build unseen.
_INHERITED = ("PATH", "HOME", "TMPDIR", "CCACHE_DIR", "CCACHE_MAXSIZE")
_COMPILED = "compiled"
_TOOLS = {"gcc": "gcc", "ld": "binutils"} | {x: x for x in ("make", "patch", "flex", "bison")}
#: An argument for make.
CCACHE = "CC=ccache gcc"


@dataclass(frozen=True)
class Published:
    folder: Path
    tree: Path
    version: str
    newest_version: str
    patch_hash: str


def may_build() -> bool:
    return os.environ.get("PIBOOSTER_NO_BUILD") != "1"


def has_objects_of(tree: Path, folder: Path) -> bool:
    """Tell whether the build published in `folder` was the last to be compiled in `tree`."""
    return files.read_if_present(tree.parent / _COMPILED) == folder.name


def make_command(*arguments: str | Path) -> list[str | Path]:
    """A build yields to any lab beside it: emulated CPUs that wait for each other's core report stalls."""
    return ["nice", "make", f"-j{len(os.sched_getaffinity(0))}", *arguments]


def make_environment(extra: Mapping[str, str]) -> dict[str, str]:
    defaults = {"CCACHE_DIR": str(cache_dir() / "ccache"), "CCACHE_MAXSIZE": "10G", "LANG": "C.UTF-8"}
    return defaults | {name: os.environ[name] for name in _INHERITED if name in os.environ} | dict(extra)


@functools.cache
def toolchain() -> str:
    return capture(["gcc", "--version"]).splitlines()[0] + capture(["ld", "--version"]).splitlines()[0]


class Builder(abc.ABC):
    """One variant of one project."""

    project: ClassVar[str]
    #: Each variant, and the parts of the series that it takes, with those that they need. None is all.
    variants: ClassVar[Mapping[str, tuple[str, ...] | None]]
    tools: ClassVar[Mapping[str, str]]

    def __init__(self, variant: str, release: str, tree: Path | None, flavour: str = "") -> None:
        if variant not in self.variants:
            raise PiBoosterError(
                f"{self.project} has no variant {variant!r}; it has {', '.join(self.variants)}"
            )
        self.variant = variant
        self.release = release
        self.user_tree = sources.user_tree(self.project, tree)
        self.name = f"{sources.label(self.project, release, self.user_tree)}-{variant}{flavour}"
        self.home = cache_dir() / "work" / self.name

    @abc.abstractmethod
    def options(self) -> dict[str, str]:
        """The Kconfig options to start from."""

    @abc.abstractmethod
    def environment(self, source: sources.Source) -> dict[str, str]:
        """Variables for make."""

    @abc.abstractmethod
    def gib_needed(self) -> float:
        """The disk space for a build from nothing."""

    @abc.abstractmethod
    def compile(self, tree: Path, options: dict[str, str], source: sources.Source) -> dict[str, Path]:
        """Configure and build `tree`. Return the files to publish, by their published names."""

    def lab_patches(self, source: sources.Source) -> list[Patch]:
        """What this variant needs, beyond its parts of the series, to run in the lab at all."""
        return []

    def make(self, verb: str, source: sources.Source, folder: Path, *arguments: str) -> None:
        run_step(
            f"{verb} {sources.NAMES[self.project]} {source.version} ({self.variant})",
            make_command(*arguments),
            log=self.home / f"{verb.lower()}.log",
            cwd=folder,
            env=make_environment(self.environment(source)),
        )

    def build(self, extra_patches: Sequence[Path] = (), *, for_lab: bool = True) -> Published:
        extras = [Patch.read(Path(path)) for path in extra_patches]
        suffix = f"+{files.digest(*(patch.path.name for patch in extras))[:8]}" if extras else ""
        shelf = cache_dir() / "builds" / f"{self.name}{suffix}{'' if for_lab else '+host'}"
        if not may_build():
            if not (shelf / "current").is_dir():
                raise PiBoosterError(f"{shelf.name} has not been built; unset PIBOOSTER_NO_BUILD to build it")
            return self._published((shelf / "current").resolve())

        require_tools({**_TOOLS, **self.tools})
        patches = self._patches()
        options = self.options()
        source = sources.get(self.project, self.release, self.user_tree)
        base_key = files.digest(source.key, toolchain())
        settings = kconfig.render(options) + json.dumps(self.environment(source))
        usual = [*patches, *self.lab_patches(source)]
        tree_key = files.digest(base_key, series.patch_hash(usual), settings)
        folder = shelf / files.digest(tree_key, series.patch_hash(extras))
        record = self._record(source, [*patches, *extras])

        tree = WorkTree(self.home, source.path)
        # Says which inputs the tree stands for. Modules are built against it, so it must match the image.
        finished = self.home / "finished"
        with locked(self.home / "lock"):
            if not (
                folder.is_dir()
                and tree.is_based_on(base_key)
                and files.read_if_present(finished) == tree_key
                and (extras or has_objects_of(tree.path, folder))
            ):
                files.remove(finished)
                files.remove(self.home / _COMPILED)
                if not tree.is_based_on(base_key):
                    require_space(self.home, self.gib_needed())
                    tree.reset(base_key)
                # Extra patches borrow the variant's tree: only what they touch is compiled again.
                try:
                    tree.apply([*(usual if for_lab else patches), *extras])
                except series.MisfitError as error:
                    raise PiBoosterError(f"{error}\n{self._misfit_advice(source)}") from None
                outputs = self.compile(tree.path, options, source)
                if not folder.is_dir():
                    self._publish(folder, outputs, record)
                tree.apply(usual)
                files.write(self.home / _COMPILED, folder.name)
                files.write(finished, tree_key)
            # The key leaves out the patches' names, which follow their subjects.
            if files.read_if_present(folder / "build.json") != record:
                files.write(folder / "build.json", record)
            self._make_current(folder)
        return self._published(folder, source.newest_version)

    def _patches(self) -> list[Patch]:
        wanted = self.variants[self.variant]
        if wanted == ():
            return []
        return parts.patches_of(parts.read(series_dir(self.project, self.release), wanted))

    def _misfit_advice(self, source: sources.Source) -> str:
        tree = shlex.quote(str(self.user_tree or source.path))
        own = (
            "Give a tree of a supported release without these patches, or rebase"
            if self.user_tree
            else "Rebase"
        )
        return (
            f"To see every conflict, and which parts do apply, run:\n"
            f"    pibooster patches check {self.project} {tree} --release {self.release}\n"
            f"{own} the series: see `pibooster patches tree --help`."
        )

    def _record(self, source: sources.Source, patches: Sequence[Patch]) -> str:
        record = {
            "project": self.project,
            "variant": self.variant,
            "version": source.version,
            "newest_version": source.newest_version,
            "origin": str(self.user_tree or "debian"),
            "patches": [patch.path.name for patch in patches],
            "patch_hash": series.patch_hash(patches),
        }
        return json.dumps(record, indent=2) + "\n"

    @staticmethod
    def _publish(folder: Path, outputs: Mapping[str, Path], record: str) -> None:
        with files.replacing(folder) as partial:
            partial.mkdir()
            for name, path in outputs.items():
                shutil.copyfile(path, partial / name)
            (partial / "build.json").write_text(record)

    @staticmethod
    def _make_current(folder: Path) -> None:
        files.link(folder.parent / "current", Path(folder.name))
        os.utime(folder)
        builds = sorted(
            folder.parent.glob("[0-9a-f]" * len(folder.name)), key=lambda path: path.stat().st_mtime
        )
        for old in builds[:-_BUILDS_KEPT]:
            files.remove(old)

    def _published(self, folder: Path, newest_version: str | None = None) -> Published:
        record = json.loads((folder / "build.json").read_text())
        newest_version = newest_version or record["newest_version"]
        return Published(folder, self.home / "tree", record["version"], newest_version, record["patch_hash"])


def missing_fixes(name: str, version: str, newest_version: str) -> str | None:
    """A warning, if Debian has a newer version than the one built."""
    if version == newest_version:
        return None
    return (
        f"this {name} is built from {version}, but Debian has {newest_version}, whose source could not be "
        f"fetched. It LACKS THE SECURITY FIXES made between the two. Before installing it on a real host, "
        f"build again when the mirror has the newer source, or give that source with --{name.lower()}-src."
    )
