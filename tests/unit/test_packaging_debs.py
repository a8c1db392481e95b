# SPDX-License-Identifier: GPL-2.0-only
"""What goes into the packages, and what `pibooster deb` refuses."""

import gzip
import os
import platform
import re

import pytest

from pibooster import cli
from pibooster.build import XenBuild, files, kconfig
from pibooster.build.steps import capture
from pibooster.errors import PiBoosterError
from pibooster.host import installation
from pibooster.packaging import grub, hypervisor, kernel_config

XEN_CONFIG = "CONFIG_X86_64=y\nCONFIG_XEN_PV=y\nCONFIG_XEN_DOM0=y\n"


def xen_package(folder, newest="4.17.5-1"):
    files.write(folder / "xen", "image")
    built = XenBuild(folder / "xen", folder / "xen", "4.17.5-1", "abc", None, folder / "xen", newest)
    return hypervisor.package(built, built, "4.17", "1", folder)


def test_the_hypervisor_is_hidden_from_debians_grub_scripts_and_records_its_source(tmp_path):
    deb = xen_package(tmp_path).write(tmp_path)
    in_boot = re.findall(r"\./boot/(\S+)", capture(["dpkg-deb", "--contents", deb]))
    assert sorted(in_boot) == ["pibooster/", "pibooster/xen-counters.gz", "pibooster/xen.gz"]
    assert capture(["dpkg-deb", "--field", deb, "PiBooster-Source-Version"]) == "4.17.5-1\n"


@pytest.mark.parametrize(
    ("at_build", "installed", "candidate", "named"),
    [
        ("4.17.5-1", "4.17.5-1", "4.17.5-1", None),
        ("4.17.5-1", "(none)", "(none)", None),
        ("4.17.5-1", "4.17.4-1", "4.17.5-1+b2", None),
        ("4.17.7-1", "4.17.5-1", "4.17.5-1", "4.17.7-1"),
        ("4.17.5-1", "4.17.5-1+deb12u1", "(none)", "4.17.5-1+deb12u1"),
        ("4.17.6-1", "4.17.5-1", "4.17.10-1", "4.17.10-1"),
    ],
)
def test_the_warning_names_debians_newest_xen(tmp_path, at_build, installed, candidate, named):
    files.write(
        tmp_path / "apt-cache", f"#!/bin/sh\necho 'xen:\n  Installed: {installed}\n  Candidate: {candidate}'"
    )
    (tmp_path / "apt-cache").chmod(0o755)
    check = xen_package(tmp_path, at_build).root / installation.XEN_CHECK
    printed = capture([check], env={"PATH": f"{tmp_path}:{os.defpath}"})
    assert re.findall(r"Debian has (\S+)\. .*LACKS THE SECURITY FIXES", printed) == [named] * bool(named)


def test_a_new_package_replaces_only_its_own_older_versions(tmp_path):
    out = tmp_path / "out"
    for name in ("pibooster-grub_1_all.deb", "pibooster_1_all.deb", "other_1_all.deb"):
        files.write(out / name, "")
    grub.package("2", tmp_path).write(out)
    assert sorted(os.listdir(out)) == ["other_1_all.deb", "pibooster-grub_2_all.deb", "pibooster_1_all.deb"]


def test_files_are_roots_and_readable_whatever_the_umask(tmp_path):
    previous = os.umask(0o077)
    try:
        deb = grub.package("1", tmp_path).write(tmp_path)
    finally:
        os.umask(previous)
    listed = {line[:20] for line in capture(["dpkg-deb", "--contents", deb]).splitlines()}
    assert listed == {
        f"{mode} root/root" for mode in ("drwxr-xr-x", "-rw-r--r--", "-rwxr-xr-x", "lrwxrwxrwx")
    }
    assert capture(["dpkg-deb", "--info", deb, "conffiles"]) == "/etc/default/pibooster\n"


def test_the_running_kernels_configuration_is_found_or_asked_for(tmp_path):
    with pytest.raises(PiBoosterError, match="--kernel-config"):
        kernel_config.running(tmp_path, tmp_path)
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/config.gz").write_bytes(gzip.compress(b"packed"))
    assert kernel_config.running(tmp_path, tmp_path).read_text() == "packed"
    files.write(tmp_path / f"boot/config-{platform.release()}", "installed")
    assert kernel_config.running(tmp_path, tmp_path).read_text() == "installed"


def test_drivers_stay_and_the_distributions_keys_go(tmp_path):
    files.write(
        tmp_path / "config", f'{XEN_CONFIG}CONFIG_IGB=m\nCONFIG_SYSTEM_TRUSTED_KEYS="debian/ca.pem"\n'
    )
    options = kconfig.read(kernel_config.adapt(tmp_path / "config", tmp_path))
    assert (options["CONFIG_IGB"], options["CONFIG_SYSTEM_TRUSTED_KEYS"]) == ("m", '""')


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--kernel-config=missing"], 1, "is missing"),
        (["--kernel-config=no-xen"], 1, "CONFIG_XEN_PV"),
        (["--kernel-config=lab", "--baseline-kernel"], 2, "can't both be installed"),
        (["--only=xen", "--baseline-kernel"], 2, "--only linux"),
    ],
)
def test_bad_input_is_refused_before_any_build(tmp_path, monkeypatch, capsys, arguments, status, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIBOOSTER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIBOOSTER_NO_BUILD", "1")
    files.write(tmp_path / "no-xen", "CONFIG_X86_64=y\n")
    assert cli.main(["deb", "--out=out", *arguments]) == status
    assert words in capsys.readouterr().err
