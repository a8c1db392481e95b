# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster doctor` gives the right verdict and next step for each kind of machine."""

import json

import pytest
from fake_host import FakeHost

from pibooster import cli
from pibooster.host import toolstack
from pibooster.host.hypfs import HypfsError

EFIVARS = "sys/firmware/efi/efivars"
SECURE_BOOT = "SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
SHIM_OFF = "MokSBStateRT-605dab50-e046-4300-abb6-3dd810dd8b23"


@pytest.fixture
def host(tmp_path):
    return FakeHost(tmp_path)


@pytest.fixture
def doctor(host, monkeypatch, capsys):
    """Run doctor in both formats, with an `xl` that describes the given hypervisor; return the JSON."""
    monkeypatch.setattr("pibooster.host.commands.doctor.Machine", lambda: host)

    def run(command_line="", iommu=True, guests=(), root=True, status=0):
        def xl(*arguments):
            if not root:
                raise toolstack.ToolstackError("needs root")
            if arguments == ("info",):
                return f"virt_caps   : pv{' pv_directio' * iommu}\nxen_commandline   : {command_line}\n"
            domains = [(0, "Domain-0", "pv", 0), *guests]
            return json.dumps(
                [
                    {
                        "domid": domid,
                        "config": {"c_info": {"name": name, "type": kind}, "pcidevs": [{}] * pci},
                    }
                    for domid, name, kind, pci in domains
                ]
            )

        def no_hypfs():
            raise HypfsError("no permission")

        monkeypatch.setattr(toolstack, "_xl", xl)
        if not root:
            monkeypatch.setattr(host, "hypfs", no_hypfs)
        assert cli.main(["doctor"]) == status
        text = " ".join(capsys.readouterr().out.split())
        assert cli.main(["doctor", "--json"]) == status
        report = json.loads(capsys.readouterr().out)
        for sentence in (report["reason"], *report["next_steps"], *report["warnings"]):
            assert sentence in text
        return report

    return run


def says(sentences, words):
    return any(words in sentence for sentence in sentences)


def test_without_xen(doctor):
    report = doctor()
    assert report["verdict"] == "no-gain"
    assert says(report["next_steps"], "./build.sh run")


@pytest.mark.parametrize(("role", "kind"), [("dom0", "PVH"), ("domu", "HVM"), ("domu", "PVH")])
def test_only_pv_gains(host, doctor, role, kind):
    host.under_xen(role, kind)
    assert doctor("dom0-iommu=strict")["verdict"] == "no-gain"


@pytest.mark.parametrize("xen", ["stock", "counters", "patched"])
@pytest.mark.parametrize("linux", ["stock", "patched"])
def test_strict_dom0_gains_once_both_halves_are_patched(host, doctor, xen, linux):
    complete = xen == linux == "patched"
    host.under_xen().with_counters(xen)
    if linux == "patched":
        host.with_cache(enabled=int(complete), supported=int(complete))
    report = doctor("dom0-iommu=strict")
    assert (report["facts"]["xen"], report["facts"]["linux"]) == (xen, linux)
    assert report["verdict"] == ("gaining" if complete else "would-gain")
    assert says(report["next_steps"], "./build.sh deb") != complete
    assert says(report["warnings"], "grant")


def test_once_the_packages_are_installed_the_next_step_is_their_entry(host, doctor):
    host.under_xen().write("boot/pibooster", {"xen.gz": "", "vmlinuz": ""})
    host.write("usr/lib/pibooster", {"check-xen": "#!/bin/sh\necho Debian has a newer Xen."})
    (host.root / "usr/lib/pibooster/check-xen").chmod(0o755)
    report = doctor()
    boot, go_strict = report["next_steps"]
    assert "grub-reboot pibooster" in boot
    assert "PIBOOSTER_CMDLINE_XEN in /etc/default/pibooster" in go_strict
    assert "Debian has a newer Xen." in report["warnings"]


def test_cache_switched_off(host, doctor):
    host.under_xen().with_counters().with_cache(enabled=0)
    report = doctor("dom0-iommu=strict")
    assert report["verdict"] == "would-gain"
    assert says(report["next_steps"], "pibooster on")


def test_relaxed_dom0_is_offered_strict_mode_with_its_price(host, doctor):
    host.under_xen().with_counters().with_cache(enabled=0, supported=0)
    report = doctor()
    assert report["verdict"] == "fast-paths-only"
    assert says(report["next_steps"], "dom0-iommu=strict")
    assert says(report["warnings"], "grant")


def test_strict_on_the_command_line_means_nothing_without_an_iommu(host, doctor):
    host.under_xen()
    report = doctor("dom0-iommu=strict", iommu=False)
    assert (report["verdict"], report["warnings"]) == ("fast-paths-only", [])
    assert says(report["next_steps"], "firmware's setup")
    host.write("sys/firmware/acpi/tables", {"DMAR": ""})
    assert says(doctor("iommu=no", iommu=False)["next_steps"], "offers VT-d")


def test_dom0_names_the_guests_that_would_gain(host, doctor):
    host.under_xen().with_counters().with_cache(enabled=0, supported=0)
    using, others = (3, "cached", "pv", 1), [(5, "windows", "hvm", 1), (6, "plain", "pv", 0)]
    assert doctor(guests=others)["verdict"] == "fast-paths-only"
    assert doctor(guests=[using, *others])["verdict"] == "gaining"
    report = doctor(guests=[using, (4, "router", "pv", 2), *others])
    assert report["verdict"] == "would-gain"
    named = [name for name in ("cached", "router", "windows", "plain") if says(report["next_steps"], name)]
    assert named == ["router"]


def test_domu(host, doctor):
    host.under_xen("domu")
    assert doctor()["verdict"] == "fast-paths-only"
    host.write("sys/bus/pci/devices/0000:00:00.0", {"class": "0x010802"})
    assert doctor()["verdict"] == "would-gain"
    host.with_cache(enabled=0, supported=0)
    assert says(doctor()["next_steps"], "in Dom0")
    host.with_cache()
    assert doctor()["verdict"] == "gaining"


def test_without_root_it_says_what_it_could_not_read(host, doctor):
    host.under_xen()
    report = doctor(root=False, status=1)
    assert (report["verdict"], report["facts"]["xen"]) == ("unknown", None)
    assert says(report["facts"]["unreadable"], "Xen's counters")
    assert says(report["facts"]["unreadable"], "IOMMU mode")
    host.with_cache()  # sysfs alone proves a patched Xen and a strict Dom0
    assert doctor(root=False)["verdict"] == "gaining"


def test_switched_off_fast_paths_and_a_forced_cache_are_pointed_out(host, doctor):
    host.under_xen().with_counters().with_cache(supported=0).write("proc", {"cmdline": "xen_pv_fastpath=off"})
    report = doctor("pv-fastpath=no")
    assert says(report["next_steps"], "pv-fastpath=no")
    assert says(report["next_steps"], "xen_pv_fastpath=off")
    assert says(report["warnings"], "forced on")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [({SECURE_BOOT: 1}, True), ({SECURE_BOOT: 0}, False), ({SECURE_BOOT: 1, SHIM_OFF: 1}, False), ({}, None)],
)
def test_secure_boot(host, doctor, variables, expected):
    (host.root / EFIVARS).mkdir(parents=True)
    for name, value in variables.items():
        (host.root / EFIVARS / name).write_bytes(bytes((6, 0, 0, 0, value)))
    report = doctor()
    assert report["facts"]["secure_boot"] is expected
    assert says(report["warnings"], "Secure Boot") == bool(expected)
    assert says(report["facts"]["unreadable"], "Secure Boot") == (expected is None)
