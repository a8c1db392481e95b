# SPDX-License-Identifier: GPL-2.0-only
"""Debian's packages, fetched from this machine's mirrors without touching its apt state."""

import functools
import os
import platform
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pibooster.build import files, releases
from pibooster.build.steps import StepError, capture, run_step
from pibooster.console import warn
from pibooster.errors import PiBoosterError
from pibooster.paths import cache_dir
from pibooster.resources import locked, require_tools

_SUITE_NAMES = (*releases.SUITES, "oldoldstable", "oldstable", "stable", "testing", "unstable", "sid")
_UNKNOWN_PACKAGE = re.compile(r"^E: Unable to locate package (\S+)", re.MULTILINE)

# Read after the machine's own configuration, whose proxies and keys therefore still apply.
_CONFIG = """\
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Architectures;
APT::Architecture "amd64";
APT::Default-Release "";
APT::Update::Error-Mode "any";
Acquire::Retries "2";
Dir::Cache "{state}/cache";
Dir::Etc::SourceParts "{state}/empty";
Dir::State "{state}";
Dir::State::Lists "{state}/lists";
Dir::State::Status "{state}/status";
"""


@dataclass(frozen=True)
class Mirrors:
    archive: str
    security: str | None


@dataclass(frozen=True)
class Download:
    path: Path  #: the .deb, or the .dsc beside its tarballs
    version: str
    newest: str  #: the newest version listed, which is not `version` if it couldn't be fetched


class UnavailableError(PiBoosterError):
    """No version of a package could be fetched."""


def host_suite() -> str:
    """This machine's Debian suite, or the oldest supported one if it runs something else."""
    suite = platform.freedesktop_os_release().get("VERSION_CODENAME", "")
    return suite if suite in releases.SUITES else releases.SUITES[0]


def _stanzas(text: str) -> list[dict[str, str]]:
    return [
        {name: value.strip() for name, _, value in (line.partition(":") for line in block.splitlines())}
        for block in text.split("\n\n")
        if block.strip()
    ]


@functools.cache
def mirrors() -> Mirrors:
    """The Debian mirrors in this machine's apt configuration."""
    require_tools({"apt-get": "apt"})
    # A Release file says whose repository it is. Before the first update there are only the suites' names.
    known = _stanzas(capture(["apt-get", "indextargets"]))
    foreign = {target["Repo-URI"] for target in known if target.get("Origin") != "Debian"}
    targets = [
        target
        for target in known + _stanzas(capture(["apt-get", "indextargets", "--no-release-info"]))
        if target.get("Component") == "main"
        and target["Repo-URI"] not in foreign
        and not target["Repo-URI"].startswith("cdrom:")
    ]

    def first(suffix: str) -> str | None:
        names = {name + suffix for name in _SUITE_NAMES}
        return next((t["Repo-URI"].rstrip("/") for t in targets if t["Release"] in names), None)

    archive, security = first(""), first("-security")
    if not archive:
        raise PiBoosterError(
            "apt's configuration names no Debian mirror. Add one (see sources.list(5)), "
            "or give your own trees with --xen-src and --linux-src"
        )
    if not security:
        warn("apt's configuration has no Debian security archive, so its fixes will be missed; add it")
    return Mirrors(archive, security)


def _archives(suite: str, components: Sequence[str]) -> list[str]:
    found = mirrors()
    places: list[tuple[str | None, str]] = [(found.archive, suite)]
    if not suite.endswith("-backports"):  # Their fixes come as new versions in the same archive.
        places += [(found.archive, f"{suite}-updates"), (found.security, f"{suite}-security")]
    return [f"{uri} {name} {' '.join(components)}" for uri, name in places if uri]


def debian_sources(suite: str, components: Sequence[str] = ("main",)) -> list[str]:
    """sources.list lines for a suite, its updates and its security fixes, on this machine's mirrors."""
    return [f"deb {archive}" for archive in _archives(suite, components)]


def compare_versions(left: str, right: str) -> int:
    if left == right:
        return 0
    return -1 if subprocess.run(["dpkg", "--compare-versions", left, "lt", right]).returncode == 0 else 1


class Apt:
    """A private apt state for one suite. apt checks signatures and hashes as it does for the machine."""

    def __init__(self, suite: str, components: Sequence[str] = ("main",)) -> None:
        self._suite = suite
        self._components = components

    def download_binary(self, name: str) -> Download:
        """The newest version of a binary package that can be fetched."""
        return self._download(name, source=False)

    def download_source(self, name: str) -> Download:
        """The newest version of a source package that can be fetched."""
        return self._download(name, source=True)

    def newest(self, name: str, *, source: bool) -> str:
        """The newest version that is listed. Only the lists are fetched."""
        state, entries = self._state(source=source)
        with locked(state / "lock"):
            problems = self._update(state, entries)
            versions = [version for entry in entries for version in self._versions(state, entry, name)]
        if not versions:
            raise _unavailable(name, self._suite, problems)
        return max(versions, key=functools.cmp_to_key(compare_versions))

    def unpack_backport(self, name: str, folder: Path) -> None:
        """Unpack a package of the suite's backports, and all that it depends on. No script of theirs runs."""
        backports = f"{self._suite}-backports"
        state = cache_dir() / "apt" / backports
        archives = _archives(self._suite, self._components) + _archives(backports, self._components)
        with tempfile.TemporaryDirectory(dir=cache_dir()) as downloads:
            self._resolve(state, backports, archives, [name], Path(downloads), "--target-release", backports)
            for package in sorted(Path(downloads).glob("*.deb")):
                capture(["dpkg-deb", "--extract", package, folder])

    def download_missing(self, names: Sequence[str], status: Path, folder: Path) -> None:
        """Fill `folder` with what a system needs in order to install `names`. `status` is its dpkg's."""
        state = cache_dir() / "apt" / "-".join([self._suite, *self._components, "binary"])
        archives = _archives(self._suite, self._components)
        options = ("-o", f"Dir::State::Status={status}", "--no-upgrade", "--no-remove")
        self._resolve(state, self._suite, archives, names, folder, *options)

    def _resolve(
        self, state: Path, suite: str, archives: list[str], names: Sequence[str], folder: Path, *options: str
    ) -> None:
        """Download packages with their dependencies."""
        entries = [f"deb [target=Packages] {archive}" for archive in archives]
        what = ", ".join(names)
        with locked(state / "lock"):
            problems = self._update(state, entries)
            argv = ["apt-get", *_options(state, entries), "-o", f"Dir::Cache::Archives={folder}"]
            argv += ["-o", "Debug::NoLocking=1", "--yes", "--download-only", "--no-install-recommends"]
            argv += [*options, "install", *names]
            try:
                run_step(f"Fetching {what} from {suite}", argv, log=state / "fetch.log", env=_env())
            except StepError as error:
                if not problems and (unknown := _UNKNOWN_PACKAGE.findall(error.output)):
                    raise UnavailableError(f"Debian {suite} has no package {', '.join(unknown)}") from error
                raise _unavailable(what, suite, [*problems, _apt_errors(error)]) from error

    def _state(self, *, source: bool) -> tuple[Path, list[str]]:
        """The folder for the lists of source or of binary packages, and their sources.list entries."""
        kind = "deb-src [target=Sources]" if source else "deb [target=Packages]"
        label = "-".join([self._suite, *self._components, "source" if source else "binary"])
        entries = [f"{kind} {archive}" for archive in _archives(self._suite, self._components)]
        return cache_dir() / "apt" / label, entries

    def _download(self, name: str, *, source: bool) -> Download:
        state, entries = self._state(source=source)
        store = state / "downloads" / name
        with locked(state / "lock"):
            problems = self._update(state, entries)
            # One archive at a time: apt tries only the first that lists a version, even after a 404.
            offers = [
                (version, entry)
                for entry in reversed(entries)
                for version in self._versions(state, entry, name)
            ]
            # What was fetched before still counts, so that a version's removal never causes a downgrade.
            offers += [(folder.name, "") for folder in store.glob("[0-9]*")]
            by_version = functools.cmp_to_key(compare_versions)
            offers.sort(key=lambda offer: by_version(offer[0]), reverse=True)
            for version, entry in offers:
                if not (store / version).is_dir():
                    try:
                        self._fetch(state, entry, f"{name}={version}", store / version, source=source)
                    except StepError as error:
                        problems.append(_apt_errors(error))
                        continue
                for other in set(store.iterdir()) - {store / version}:
                    files.remove(other)
                path = next((store / version).glob("*.dsc" if source else "*.deb"))
                return Download(path, version, newest=offers[0][0])
        raise _unavailable(name, self._suite, problems)

    def _update(self, state: Path, entries: list[str]) -> list[str]:
        for folder in ("lists/partial", "cache/archives/partial", "empty"):
            (state / folder).mkdir(parents=True, exist_ok=True)
        (state / "status").touch()
        files.write(state / "apt.conf", _CONFIG.format(state=state))
        argv = ["apt-get", *_options(state, entries), "update"]
        try:
            run_step(
                f"Reading Debian {self._suite}'s package lists", argv, log=state / "update.log", env=_env()
            )
        except StepError as error:
            warn(f"the lists may be out of date, so a newer version may exist:\n{_apt_errors(error)}")
            return [_apt_errors(error)]
        return []

    @staticmethod
    def _versions(state: Path, entry: str, name: str) -> list[str]:
        try:
            listing = capture(["apt-cache", *_options(state, [entry]), "madison", name], env=_env())
        except StepError:
            return []  # This archive's list was never fetched, which _update() has reported.
        rows = [[cell.strip() for cell in line.split("|")] for line in listing.splitlines()]
        return [row[1] for row in rows if row[0] == name]

    @staticmethod
    def _fetch(state: Path, entry: str, package: str, folder: Path, *, source: bool) -> None:
        action = ["source", "--download-only", "--only-source"] if source else ["download"]
        with files.replacing(folder) as partial:
            partial.mkdir()
            argv = ["apt-get", *_options(state, [entry]), *action, package]
            run_step(f"Fetching {package}", argv, log=state / "fetch.log", cwd=partial, env=_env())


def _unavailable(name: str, suite: str, problems: list[str]) -> UnavailableError:
    reasons = "\n".join(problems) or "    apt lists no such package"
    return UnavailableError(
        f"can't fetch {name} from Debian {suite}:\n{reasons}\n"
        "Check the network and the mirrors in apt's configuration, and try again."
    )


def _options(state: Path, entries: list[str]) -> list[str]:
    """apt's options for seeing `entries` and nothing else."""
    name = files.digest(*entries)
    files.write(state / f"{name}.list", "".join(f"{entry}\n" for entry in entries))
    return ["-c", f"{state}/apt.conf", "-o", f"Dir::Etc::SourceList={state}/{name}.list"]


def _env() -> dict[str, str]:
    return {**os.environ, "LC_ALL": "C"}


def _apt_errors(error: StepError) -> str:
    lines = error.output.splitlines()
    return "\n".join(f"    {line}" for line in [x for x in lines if x.startswith("E: ")][:3] or lines[-3:])
