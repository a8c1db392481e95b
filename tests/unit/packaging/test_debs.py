# SPDX-License-Identifier: GPL-2.0-only
"""What goes into the packages, and what `pibooster deb` refuses."""

import gzip
import os
import platform
import re

import pytest

from pibooster import cli
from pibooster.build import XenBuild, files, kconfig
from pibooster.build.kernel import LinuxBuilder
from pibooster.build.sources import Source
from pibooster.build.steps import capture
from pibooster.errors import PiBoosterError
from pibooster.host import installation
from pibooster.packaging import grub, hypervisor, kernel_config, manual
from pibooster.packaging.deb import SourcePackage

XEN_CONFIG = "CONFIG_X86_64=y\nCONFIG_XEN_PV=y\nCONFIG_XEN_DOM0=y\n"


OLDER = ("pibooster-grub_0_all.deb", "pibooster-linux_0_amd64.deb", "other_1_all.deb")


def add_xen(source, folder, newest="4.17.5-1"):
    files.write(folder / "xen", "image")
    built = XenBuild(folder / "xen", folder / "xen", "4.17.5-1", "abc", None, folder / "xen", newest)
    hypervisor.add(source, built, built, "4.17")


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """A folder of older packages, after a build of Xen's and GRUB's under a strict umask."""
    folder = tmp_path_factory.mktemp("debs")
    for name in OLDER:
        files.write(folder / "out" / name, "")
    previous = os.umask(0o077)
    try:
        source = SourcePackage(folder)
        add_xen(source, folder)
        grub.add(source)
        source.build(folder / "out")
    finally:
        os.umask(previous)
    return folder / "out"


def test_the_hypervisor_is_hidden_from_debians_grub_scripts_and_records_its_source(out):
    (deb,) = out.glob("pibooster-xen_*")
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
    add_xen(SourcePackage(tmp_path), tmp_path, at_build)
    (check,) = tmp_path.glob(f"**/{installation.XEN_CHECK}")
    printed = capture([check], env={"PATH": f"{tmp_path}:{os.defpath}"})
    assert re.findall(r"Debian has (\S+)\. .*LACKS THE SECURITY FIXES", printed) == [named] * bool(named)


def test_a_new_package_replaces_only_its_own_older_versions(out):
    assert [(out / name).exists() for name in OLDER] == [False, True, True]
    assert len(os.listdir(out)) == 4


def test_files_are_roots_and_readable_whatever_the_umask(out):
    (deb,) = out.glob("pibooster-grub_*")
    listed = {line[:20] for line in capture(["dpkg-deb", "--contents", deb]).splitlines()}
    assert listed == {
        f"{mode} root/root" for mode in ("drwxr-xr-x", "-rw-r--r--", "-rwxr-xr-x", "lrwxrwxrwx")
    }


def test_the_trials_timer_is_shipped_and_no_script_starts_it(out):
    (deb,) = out.glob("pibooster-grub_*")
    units = re.findall(r"lib/systemd/system/(\S+)", capture(["dpkg-deb", "--contents", deb]))
    assert units == ["pibooster-trial.service", "pibooster-trial.timer"]
    assert "systemd" not in capture(["dpkg-deb", "--info", deb, "postinst"])


def test_the_manual_and_the_completion_know_every_commands_options():
    parser = cli.make_parser(*cli.COMMANDS)
    page = manual.page(parser).replace("\\-", "-")
    assert [word for word in (*cli.COMMANDS, "--local-modules", "--repeats") if word not in page] == []
    script = "COMP_WORDS=(pibooster bench run --repe); COMP_CWORD=3; _shtab_pibooster; echo ${COMPREPLY[*]}"
    assert capture(["bash", "-c", f"{manual.completion(parser)}\n{script}"]) == "--repeats\n"


def test_the_running_kernels_configuration_is_found_or_asked_for(tmp_path):
    with pytest.raises(PiBoosterError, match="--kernel-config"):
        kernel_config.running(tmp_path, tmp_path)
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/config.gz").write_bytes(gzip.compress(b"packed"))
    assert kernel_config.running(tmp_path, tmp_path).read_text() == "packed"
    files.write(tmp_path / "boot/pibooster/previous/linux.release", f"{platform.release()}\n")
    files.write(tmp_path / "boot/pibooster/previous/linux.config", "previous")
    assert kernel_config.running(tmp_path, tmp_path).read_text() == "previous"
    files.write(tmp_path / f"boot/config-{platform.release()}", "installed")
    assert kernel_config.running(tmp_path, tmp_path).read_text() == "installed"


def test_drivers_stay_and_the_distributions_keys_go(tmp_path):
    files.write(
        tmp_path / "config", f'{XEN_CONFIG}CONFIG_IGB=m\nCONFIG_SYSTEM_TRUSTED_KEYS="debian/ca.pem"\n'
    )
    options = kconfig.read(kernel_config.adapt(tmp_path / "config", tmp_path))
    assert (options["CONFIG_IGB"], options["CONFIG_SYSTEM_TRUSTED_KEYS"]) == ("m", '""')


def test_the_kernel_can_be_a_pvh_dom0(tmp_path):
    files.write(tmp_path / "config", f"{XEN_CONFIG}# CONFIG_XEN_PVH is not set\n")
    assert kconfig.read(kernel_config.adapt(tmp_path / "config", tmp_path))["CONFIG_XEN_PVH"] == "y"


@pytest.mark.parametrize("btf", [False, True])
def test_the_kernel_is_xz_for_pv_grub_and_has_btf_on_request(tmp_path, btf):
    files.write(tmp_path / "config", f"{XEN_CONFIG}CONFIG_KERNEL_ZSTD=y\nCONFIG_DEBUG_INFO_BTF=y\n")
    options = kconfig.read(kernel_config.adapt(tmp_path / "config", tmp_path, btf=btf))
    assert [name for name in options if "_KERNEL_" in name and options[name] == "y"] == ["CONFIG_KERNEL_XZ"]
    assert (options["CONFIG_DEBUG_INFO_BTF"] == "y") == btf == (options["CONFIG_DEBUG_INFO_NONE"] == "n")


@pytest.mark.parametrize(
    "listing",
    [
        "Module                  Size  Used by\nigb   270336  0\ndm_mod   184320  3 dm_crypt\n",
        "\ufeffModule  Size  Used by\r\n  igb 270336 0\r\n\r\nModule  Size  Used by\r\ndm_mod 1 0",
        "igb 270336 0 - Live 0x0000000000000000\ndm_mod 184320 3 dm_crypt, Live 0x0000000000000000\n",
        "igb\ndm-mod\n",
    ],
)
def test_modules_are_read_as_people_save_them(tmp_path, listing):
    (tmp_path / "lsmod").write_text(listing)
    assert kernel_config.loaded_modules(tmp_path / "lsmod") == {"igb", "dm_mod"}


def test_each_kernel_for_a_host_has_a_release_of_its_own(tmp_path):
    def ending(config="", version="1", unique=True):
        files.write(tmp_path / "config", XEN_CONFIG + config)
        builder = LinuxBuilder("patched", None, tmp_path / "config", "-pibooster", unique)
        return builder.environment(Source(tmp_path, version, version, version)).get("LOCALVERSION")

    assert len({ending(), ending(), ending("CONFIG_IGB=m"), ending(version="2")}) == 3
    assert ending(unique=False) is None


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--kernel-config=missing"], 1, "is missing"),
        (["--kernel-config=no-xen"], 1, "CONFIG_XEN_PV"),
        (["--kernel-config=lab", "--baseline-kernel"], 2, "can't both be installed"),
        (["--only=xen", "--baseline-kernel"], 2, "--only linux"),
        (["--only=tools", "--btf"], 2, "--only linux"),
        (["--kernel-config=lab", "--local-modules"], 2, "can't change the lab's kernel"),
        (["--kernel-config=xen", "--local-modules=missing"], 1, "can't read missing"),
        (["--kernel-config=xen", "--local-modules=xen"], 1, "line 1 of xen names no module"),
        (["--kernel-config=xen", "--local-modules=/dev/null"], 1, "lists no module"),
    ],
)
def test_bad_input_is_refused_before_any_build(tmp_path, monkeypatch, capsys, arguments, status, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIBOOSTER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIBOOSTER_NO_BUILD", "1")
    files.write(tmp_path / "no-xen", "CONFIG_X86_64=y\n")
    files.write(tmp_path / "xen", XEN_CONFIG)
    assert cli.main(["deb", "--out=out", *arguments]) == status
    assert words in capsys.readouterr().err
