# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster doctor` gives the right verdict and next step for each kind of machine."""

import gzip

import pytest

from pibooster import cli

from tests.unit.host.fake_host import FakeHost, doctor_on, says

EFIVARS = "sys/firmware/efi/efivars"
SECURE_BOOT = "SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
SHIM_OFF = "MokSBStateRT-605dab50-e046-4300-abb6-3dd810dd8b23"


@pytest.fixture
def host(tmp_path):
    return FakeHost(tmp_path)


@pytest.fixture
def doctor(host, monkeypatch, capsys):
    return doctor_on(host, monkeypatch, capsys)


def test_without_xen(doctor):
    report = doctor()
    assert report["verdict"] == "no-gain"
    assert says(report["next_steps"], "./build.sh run")


@pytest.mark.parametrize("kind", ["HVM", "PVH"])
def test_a_translated_guest_that_serves_nobody_does_not_gain(host, doctor, kind):
    host.under_xen("domu", kind)
    assert doctor()["verdict"] == "no-gain"
    host.with_backends(costly=1)
    assert doctor()["verdict"] == "no-gain"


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
    host.under_xen().with_counters(strict=False).with_cache(enabled=0, supported=0)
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
    host.under_xen().with_counters(strict=False).with_cache(enabled=0, supported=0)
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
    host.under_xen().with_counters(strict=False).with_cache(supported=0).write(
        "proc", {"cmdline": "xen_pv_fastpath=off"}
    )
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


@pytest.mark.parametrize(
    ("command_line", "verdict"),
    [("dom0_iommu=strict", "fast-paths-only"), ("dom0-iommu=none dom0-iommu=strict", "would-gain")],
)
def test_the_command_line_decides_if_nothing_else_tells(host, doctor, command_line, verdict):
    host.under_xen()
    assert doctor(command_line)["verdict"] == verdict


def test_the_running_xen_overrules_its_command_line(host, doctor):
    host.under_xen()
    assert doctor("", log="(XEN)  - Dom0 mode: Strict\n")["facts"]["dom0_iommu"] == "strict"
    log = "(XEN) [    0.512345]  - Dom0 mode: Relaxed\n"
    assert doctor("dom0-iommu=passthrough", log=log)["facts"]["dom0_iommu"] == "relaxed"
    host.with_counters().fast_paths_answer = False
    facts = doctor("")["facts"]
    assert (facts["dom0_iommu"], facts["xen_fast_paths"]) == ("strict", False)
    host.fast_paths_answer = True
    assert doctor("pv-fastpath=no")["facts"]["xen_fast_paths"] is True


def vtd_fault(address, device="0000:00:1d.0"):
    return (
        f"(XEN) [VT-D]DMAR:[DMA Write] Request device [{device}] fault addr {address:x}\n"
        "(XEN) [VT-D]DMAR: reason 05 - PTE Write access is not set\n"
    )


@pytest.mark.parametrize(
    ("log", "found", "option"),
    [
        (vtd_fault(0xD5D45010), "an IOMMU fault of device 0000:00:1d.0", "rmrr=0xd5d45=0000:00:1d.0"),
        (vtd_fault(0xAF000) + vtd_fault(0xA0000), "2 IOMMU faults", "rmrr=0xa0-0xaf=0000:00:1d.0"),
        (vtd_fault(0xB0000) + vtd_fault(0xA0000), "from 0xa0000 to 0xb0000", "rmrr=FIRST_PAGE-LAST_PAGE="),
        (
            "(XEN) [2026-01-02 03:04:05] AMD-Vi: IO_PAGE_FAULT: 0000:03:00.1 d0 addr 00000000bf000040",
            "at 0xbf000040",
            "ivmd=0xbf000=0000:03:00.1",
        ),
    ],
    ids=["one", "sixteen-pages", "too-wide", "amd"],
)
def test_iommu_faults_come_with_their_remedy(host, doctor, log, found, option):
    host.under_xen()
    [warning] = [text for text in doctor("dom0-iommu=strict", log=log)["warnings"] if "xl dmesg" in text]
    assert found in warning
    assert option in warning
    assert "without dom0-iommu=strict" in warning
    assert not says(doctor(log=log)["warnings"], "without dom0-iommu=strict")


def vtd(unit, place, reason):
    return (
        f"(XEN) [VT-D]{unit} Request device [0000:03:00.0] fault {place}\n"
        f"(XEN) [VT-D]{unit.partition(':')[0]}: reason {reason}\n"
    )


def amd(address, flags):
    return f"(XEN) AMD-Vi: IO_PAGE_FAULT: 0000:03:00.0 d0 addr {address:016x} flags {flags}\n"


@pytest.mark.parametrize(
    ("log", "kind", "words"),
    [
        (amd(0xFD_F800_0000, "0x8 I"), "interrupt", "interrupt remapping refused"),
        (amd(0xFD_F802_0100, "0x28 RW I"), "interrupt", "interrupt remapping refused"),
        (
            vtd("INTR-REMAP:", "index 1a", "22 - Present field in the IRTE"),
            "interrupt",
            "refused its interrupt",
        ),
        (vtd("DMAR:[DMA Read]", "addr 5000", "02 - Present bit in context entry"), "other", "pci-phantom="),
        (vtd("UNKNOWN:", "addr 5000", "71 - Unknown"), "other", "no reserved region helps"),
        (amd(0x5000, "0x90 RZ PR"), "other", "no reserved region helps"),
    ],
)
def test_a_fault_that_no_mapping_would_end_opens_no_page(host, doctor, log, kind, words):
    host.under_xen()
    report = doctor("dom0-iommu=strict", log=log)
    [warning] = [text for text in report["warnings"] if "xl dmesg" in text]
    assert [advice for advice in ("ivmd=", "rmrr=", "without dom0-iommu=strict") if advice in warning] == []
    assert words in warning
    assert [faults["kind"] for faults in report["facts"]["iommu_faults"]] == [kind]


def test_an_interrupt_does_not_widen_the_range_of_refused_dma(host, doctor):
    host.under_xen()
    warnings = doctor(log=amd(0xFD_F800_0000, "0x8 I") + amd(0x5000, "0x20 RW") + amd(0x6000, "0"))[
        "warnings"
    ]
    assert says(warnings, "ivmd=0x5-0x6=0000:03:00.0")


def test_the_faults_of_a_guests_device_are_not_the_firmwares(host, doctor):
    host.under_xen().write("sys/bus/pci/drivers/pciback/0000:05:00.0", {"class": "0x020000"})
    report = doctor(log=vtd_fault(0x1000, "0000:05:00.0") + vtd_fault(0x2000).replace("(XEN)", "(d4)"))
    assert [faults["device"] for faults in report["facts"]["iommu_faults"]] == ["0000:05:00.0"]
    assert says(report["warnings"], "iommu=soft")
    assert not says(report["warnings"], "rmrr")


def debian(host, installed, offered):
    """Give the real dpkg and apt a database, and the list of a repository that is never read."""

    def stanzas(packages, more):
        fields = "Architecture: all\nMaintainer: none\nDescription: none"
        return "".join(
            f"Package: {name}\nVersion: {v}\n{fields}\n{more(v)}\n\n" for name, v in packages.items()
        )

    status = stanzas(installed, lambda v: f"Status: install ok installed\nPiBooster-Source-Version: {v}")
    host.write("var/lib/dpkg", {"status": status})
    host.write("etc/apt", {"sources.list": "deb [trusted=yes] file:/repository ./"})
    host.write(
        "var/lib/apt/lists", {"_repository_._Packages": stanzas(offered, lambda _: "Filename: x\nSize: 1")}
    )
    if "pibooster-linux" in installed:
        host.write("boot/pibooster", {"vmlinuz": ""})


@pytest.mark.parametrize(
    ("built", "package", "offered", "newer"),
    [
        ("6.12.9-1", "linux-source-6.12", "6.12.10-1", True),
        ("6.12.9-1~deb12u1", "linux-source-6.12", "6.12.9-1~deb12u2", True),
        ("6.12.9-1", "linux-image-amd64", "6.12.9-2", True),
        ("6.12.9-1", "linux-image-amd64", "6.12.9-1+b1", False),
        ("6.12.9-1~deb12u1", "linux-source-6.12", "6.12.9-1", False),
        ("6.12.9", "linux-source-6.12", "6.12.9-1", False),
        ("6.12.10-1", "linux-source-6.12", "6.12.9-1", False),
        ("6.12.9-1", "linux-image-amd64", "6.1.195-1", False),
        ("6.12.9-1", "linux-image-amd64", "6.16.3-1", False),
    ],
)
def test_a_newer_kernel_in_debian(host, doctor, built, package, offered, newer):
    debian(host, {"pibooster-linux": built}, {package: offered})
    warnings = doctor()["warnings"]
    assert len(warnings) == newer
    assert says(warnings, f"built from {built}, but Debian has {offered}.") == newer


def test_the_running_kernel_counts_too(host, doctor):
    host.under_xen("domu").write("proc", {"sys/kernel/osrelease": "6.12.9-pibooster"})
    debian(host, {"base-files": "12"}, {"linux-source-6.12": "6.12.10-1"})
    assert doctor()["warnings"] == []  # not patched, so Debian's to update
    host.with_cache()
    assert says(doctor()["warnings"], "./build.sh deb --only linux")
    debian(host, {"pibooster-linux": "6.12.10-1"}, {"linux-source-6.12": "6.12.10-1"})
    assert says(doctor()["warnings"], "Reboot into the one that is installed, 6.12.10-1")


def running_ours(host, kernel="6.12.10-pibooster-aaaa", build_id=b"\0new"):
    host.under_xen().with_counters().with_cache()
    host.write("proc", {"sys/kernel/osrelease": kernel, "version": "Linux version (pibooster@pibooster)"})
    host.write("sys/hypervisor", {"compilation/compiled_by": "pibooster"})
    (host.root / "sys/hypervisor/properties/buildid").write_bytes(build_id)


@pytest.mark.parametrize(
    ("running", "stale"),
    [
        ({}, None),
        ({"build_id": b"\0counters", "kernel": "6.12.10-baseline-cccc"}, None),
        ({"build_id": b"\0old"}, "xen"),
        ({"kernel": "6.12.10-pibooster-bbbb"}, "linux"),  # of 6.12.10-1, say
        ({"kernel": "6.12.10-baseline-dddd"}, "linux"),
    ],
)
def test_new_packages_do_not_count_until_they_run(host, doctor, monkeypatch, capsys, running, stale):
    running_ours(host, **running)
    versions = {"pibooster-linux": "6.12.10-2", "pibooster-xen": "4.17.7-1"}
    debian(host, versions, {"linux-source-6.12": "6.12.10-2", "xen-utils-4.17": "4.17.7-1"})
    releases = {"linux.release": "6.12.10-pibooster-aaaa", "linux-baseline.release": "6.12.10-baseline-cccc"}
    host.write("usr/share/pibooster", releases)
    for name, build_id in (("xen.gz", b"\0new"), ("xen-counters.gz", b"\0counters")):
        (host.root / "boot/pibooster" / name).write_bytes(gzip.compress(b"ELF" + build_id + b"code"))

    reboots = [text.rpartition(", ")[2] for text in doctor()["warnings"] if "Reboot into" in text]
    assert reboots == ([f"{versions[f'pibooster-{stale}']}."] if stale else [])
    monkeypatch.setattr("pibooster.host.commands.status.Machine", lambda: host)
    assert cli.main(["status", "--prometheus"]) == 0
    metrics = capsys.readouterr().out.splitlines()
    for component in ("xen", "linux"):
        assert f'pibooster_reboot_required{{component="{component}"}} {component == stale:d}' in metrics


@pytest.mark.parametrize(("offered", "stale"), [("4.17.5+72-g0114-1", False), ("4.17.6-1", True)])
def test_a_running_xen_that_no_package_holds_is_compared_too(host, doctor, offered, stale):
    running_ours(host)
    host.write("sys/hypervisor", {"version/extra": ".6-pre"})
    debian(host, {"base-files": "12"}, {"xen-utils-4.17": offered})
    assert says(doctor()["warnings"], f"Xen runs as 4.17.6~pre, but Debian has {offered}.") == stale
