# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster deb` refuses, before it compiles anything, a source that is older than Debian's."""

import pytest

from pibooster import build, cli
from pibooster.build import files, sources
from pibooster.build.sources import Source

ALLOW = "--allow-missing-fixes"
XEN = ["--only=xen", "--xen-release=4.17"]
BOTH = [*XEN, "--only=linux", "--kernel-config=lab"]


class CompilingError(Exception):
    """The first build has begun."""


@pytest.fixture
def deb(tmp_path, mirror, monkeypatch, capsys):
    """Returns the refusal, or None if the command goes on to compile. `binaries` are this machine's apt's."""

    def compile_(*_arguments, **_options):
        raise CompilingError

    def run(*arguments, binaries=()):
        monkeypatch.setattr("pibooster.host.updates.offered", lambda *_: binaries)
        try:
            assert cli.main(["deb", f"--out={tmp_path / 'out'}", *arguments]) == 1
        except CompilingError:
            return None
        return capsys.readouterr().err

    monkeypatch.delenv("PIBOOSTER_NO_BUILD", raising=False)
    monkeypatch.setattr(build, "xen", compile_)
    monkeypatch.setattr(build, "linux", compile_)
    return run


def test_a_xen_whose_newest_source_cannot_be_fetched(deb, mirror):
    mirror.offer("bookworm", "4.17.5")
    assert deb(*XEN) is None
    mirror.offer("bookworm-security", "4.17.7", lost=True)
    refusal = deb(*XEN)
    assert "Xen 4.17.5, but Debian has 4.17.7" in refusal
    assert ALLOW in refusal
    assert deb(*XEN, ALLOW) is None


@pytest.mark.parametrize(("binary", "refused"), [("4.17.5+b1", False), ("4.17.6", True)])
def test_a_binary_that_is_ahead_of_its_source_counts(deb, mirror, binary, refused):
    mirror.offer("bookworm", "4.17.5")
    assert bool(deb(*XEN, binaries=[binary])) == refused


def test_an_old_linux_is_refused_before_xen_is_compiled(deb, monkeypatch, tmp_path):
    monkeypatch.setenv("PIBOOSTER_LINUX_RELEASE", "6.12")
    versions = {"xen": ("4.17.5-1", "4.17.5-1"), "linux": ("6.12.9-1", "6.12.9-2")}
    monkeypatch.setattr(sources, "refresh", lambda name, _: Source(tmp_path, *versions[name], ""))
    assert "Linux 6.12.9-1, but Debian has 6.12.9-2" in (deb(*BOTH) or "")
    assert deb(*BOTH, ALLOW) is deb(*XEN) is None


@pytest.mark.parametrize(("newest", "refused"), [("7.3.8-1~bpo13+1", False), ("7.4.2-1~bpo13+1", True)])
def test_a_linux_that_the_backports_have_left_behind(deb, monkeypatch, tmp_path, newest, refused):
    monkeypatch.setattr(sources, "refresh", lambda *_: Source(tmp_path, *["7.3.8-1~bpo13+1"] * 2, ""))
    monkeypatch.setattr("pibooster.build.apt.Apt.newest", lambda *_, source: newest)
    refusal = deb("--only=linux", "--kernel-config=lab", "--linux-release=7.3")
    assert (f"Debian has {newest}" in refusal) if refused else refusal is None


@pytest.mark.parametrize(
    ("extra", "changelog", "refused"),
    [
        (".6", None, True),
        (".7-pre", None, True),
        (".7", None, True),
        (".8-pre", None, False),
        (".8-pre", "4.17.7+2", True),
        (".8-pre", "4.17.7+13", False),
    ],
)
def test_a_tree_of_ones_own_is_compared_too(deb, mirror, tmp_path, extra, changelog, refused):
    mirror.offer("bookworm-security", "4.17.7+13", lost=True)
    tree = tmp_path / "my xen"
    files.write(tree / "xen/Makefile", f"XEN_VERSION = 4\nXEN_SUBVERSION = 17\nXEN_EXTRAVERSION ?= {extra}\n")
    if changelog:
        files.write(tree / "debian/changelog", f"xen ({changelog}) bookworm; urgency=medium\n")
    assert ("but Debian has 4.17.7+13" in (deb(*XEN, f"--xen-src={tree}") or "")) == refused


@pytest.mark.parametrize(("changelog", "recorded"), [("", "4.17.8~pre"), ("xen (4.17.7+13) x", "4.17.7+13")])
def test_a_trees_package_records_a_version_that_debians_next_exceeds(
    deb, tmp_path, monkeypatch, changelog, recorded
):
    def add(_source, patched, *_others):
        versions.update((patched.version, patched.newest_version))
        raise CompilingError

    tree, versions = tmp_path / "xen", set()
    files.write(tree / "xen/Makefile", "XEN_VERSION = 4\nXEN_SUBVERSION = 17\nXEN_EXTRAVERSION ?= .8-pre\n")
    files.write(tree / "debian/changelog", changelog)
    built = build.XenBuild(tree, tree, "4.17.8-pre", "", None, tree, "4.17.8-pre")
    monkeypatch.setattr(build, "xen", lambda *_, **__: built)
    monkeypatch.setattr("pibooster.packaging.hypervisor.add", add)
    deb(*XEN, f"--xen-src={tree}")
    assert versions == {recorded}
