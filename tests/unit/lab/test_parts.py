# SPDX-License-Identifier: GPL-2.0-only
"""The lab's pieces that need no machine."""

import itertools
import subprocess

import pytest

from pibooster import cli
from pibooster.errors import PiBoosterError
from pibooster.lab import DomuConfig, LabConfig, LabEnvironmentError, guest_program, image, logs, machine
from pibooster.lab.binaries import resolve_xen
from pibooster.lab.commands import configs
from pibooster.lab.hosttools import host_tool
from pibooster.lab.initramfs import cpio, initramfs
from pibooster.lab.trace import IommuTrace


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PIBOOSTER_CACHE", str(tmp_path / "cache"))


def test_trace_counts_by_domain_and_waits_for_whole_lines(tmp_path):
    path = tmp_path / "trace"
    trace = IommuTrace(path)
    assert trace.flushes() == 0
    with path.open("w", buffering=1) as file:
        file.write(
            "vtd_inv_desc_iotlb_global iotlb invalidate global\n"
            "vtd_inv_desc_iotlb_pages iotlb invalidate domain 0x0 addr 0x1000 mask 0x0\n"
            "7@1.5:vtd_inv_desc_iotlb_domain iotlb invalidate whole domain 0x1a\n"
            "vtd_inv_desc_cc_domain context invalidate domain 0x0\n"
            "vtd_dmar_fault sid 0x58 fault 5 addr 0x2000 write 1\n"
            "amdvi_pages_inval AMD-Vi pages for domain 0x1"
        )
        assert (trace.flushes(), trace.flushes(0), trace.flushes(1), trace.flushes(26)) == (3, 1, 0, 1)
        file.write("a invalidated\n")
    assert (trace.flushes(), trace.flushes(1), trace.flushes(26)) == (4, 0, 2)
    assert trace.faults() == ["vtd_dmar_fault sid 0x58 fault 5 addr 0x2000 write 1"]


@pytest.mark.parametrize(
    ("flush", "wait", "miss"),
    [
        (
            "vtd_inv_desc_iotlb_pages iotlb invalidate domain 0x{:x} addr 0x1000 mask 0x0\n",
            "vtd_inv_desc_wait_sw wait invalidate status write addr 0x1000 data 0x1\n",
            "vtd_iotlb_page_update IOTLB page update sid 0x50 iova 0x1000 slpte 0x1003 domain 0x{:x}\n",
        ),
        (
            "amdvi_pages_inval AMD-Vi pages for domain 0x{:x} invalidated\n",
            "amdvi_completion_wait completion wait requested with store address 0x8 and store data 0x1\n",
            "amdvi_cache_update  update iotlb domid 0x{:x} devid: 00:0a.0 gpa 0x1000 hpa 0x1000\n",
        ),
    ],
    ids=["vtd", "amd"],
)
def test_trace_counts_misses_and_only_the_waits_that_follow_flushes(tmp_path, flush, wait, miss):
    path = tmp_path / "trace"
    trace = IommuTrace(path)
    with path.open("w", buffering=1) as file:
        file.write(wait + 3 * flush.format(0) + 2 * miss.format(26))
        assert (trace.flushes(), trace.waits()) == (3, 0)
        file.write(2 * wait + flush.format(26) + miss.format(0) + wait)
    assert (trace.waits(), trace.waits(0), trace.waits(26)) == (2, 1, 1)
    assert (trace.misses(), trace.misses(0), trace.misses(26)) == (3, 1, 2)


def test_trace_in_caching_mode(tmp_path):
    (tmp_path / "trace").write_text("vtd_inv_desc_iotlb_domain iotlb invalidate whole domain 0xfffe\n")
    assert IommuTrace(tmp_path / "trace", caching_mode=True).flushes(1) == 1


@pytest.mark.parametrize(
    "line",
    [
        "[    3.1] WARNING: CPU: 0 PID: 1 at arch/x86/xen/multicalls.c:102 xen_mc_flush+0x1/0x2",
        "[    3.1] BUG: Bad page state in process sh  pfn:1234",
        "[    3.1] kernel BUG at arch/x86/xen/mmu_pv.c:1!",
        "[    3.1] Oops: general protection fault, probably for non-canonical address 0xc2: 0000 [#1]",
        "[    3.1] I/O error, dev nvme0n1, sector 8 op 0x0:(READ)",
        "(XEN) Xen WARN at arch/x86/mm.c:1",
        "(XEN) Assertion '!rc' failed at arch/x86/mm.c:1",
        "(XEN) [VT-D]DMAR:[DMA Write] Request device [0000:00:0b.0] fault addr 6bef8000",
        "(XEN) AMD-Vi: IO_PAGE_FAULT: 0000:00:0b.0 d0 addr 0000000000001000 flags 0",
    ],
)
def test_problem_is_found(line):
    assert logs.problem_lines(f"fine\n{line}\nfine\n") == [line]


@pytest.mark.parametrize(("function", "problems"), [("check_new_xstate", 0), ("xrstor", 1)])
def test_only_xens_warning_about_qemus_cpuid_is_no_problem(function, problems):
    warning = (
        "(XEN) Xen WARN at arch/x86/xstate.c:769\n"
        "(XEN) ----[ Xen-4.20.5-pre  x86_64  debug=y  Not tainted ]----\n"
        "(XEN) CPU:    0\n"
        f"(XEN) RIP:    e008:[<ffff82d040463a2e>] arch/x86/xstate.c#{function}+0x1c9/0x1d7\n"
    )
    assert len(logs.problem_lines(warning)) == problems


def test_ordinary_boot_has_no_problem():
    assert not logs.problem_lines(
        "(XEN) ACPI: DMAR 6FFE226A, 0070 (r1 BOCHS  BXPC            1 BXPC        1)\n"
        "(XEN) CONFIG_DEBUG is on\n"
        "[    2.5] Warning: Processor Platform Limit event detected, but not handled.\n"
    )


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (LabConfig, {"xen": "pached"}, "unknown Xen variant 'pached'; choose from stock"),
        (LabConfig, {"xen_release": "4.2"}, "unknown Xen release"),
        (LabConfig, {"devices": ("gpu",)}, "unknown device"),
        (LabConfig, {"cpus": 0}, "1 to 64 CPUs"),
        (LabConfig, {"memory_mb": 800}, "give it 896 or more"),
        (LabConfig, {"memory_mb": 1024, "iommu": "amd"}, "give it 1088 or more"),
        (LabConfig, {"iommu": "amd", "caching_mode": True}, "feature of VT-d"),
        (DomuConfig, {"memory_mb": 16}, "at least 128"),
        (DomuConfig, {"name": "a b"}, "bad domain name"),
    ],
)
def test_bad_configuration(kind, settings, message):
    with pytest.raises(PiBoosterError, match=message):
        kind(**settings)


def test_commas_in_kernel_parameters_do_not_split_the_module_list():
    args = machine.qemu_arguments(LabConfig(linux_args=("a=b,c",)), agent_fd=3, monitor_fd=4)
    kernel, archive = args[args.index("-initrd") + 1].replace(",,", "\0").split(",")
    assert (kernel.split()[-1], archive) == ("a=b\0c", machine.INITRAMFS)


def test_machine_has_no_way_out():
    args = machine.qemu_arguments(LabConfig(devices=("nic",)), agent_fd=3, monitor_fd=4)
    backends = [value for option, value in itertools.pairwise(args) if option == "-netdev"]
    assert "-nodefaults" in args
    assert [backend.split(",")[0] for backend in backends] == ["hubport", "hubport"]


def parse(*words):
    return configs(cli.make_parser("lab").parse_args(["lab", "run", *words, "--", "true"]))


def test_default_is_patched_and_strict():
    lab, domu = parse()
    assert (lab.xen, lab.linux, lab.dom0_iommu, lab.iommu, domu) == (
        "patched",
        "patched",
        "strict",
        "vtd",
        [],
    )


def test_domu_gets_the_devices_and_room():
    lab, (domu,) = parse("--domu", "--device", "edu", "--cpus", "2", "--domu-memory", "2048")
    assert (domu.pci, domu.vcpus) == (("edu",), 2)
    assert lab.machine_mb > lab.dom0_memory_mb + 2048


@pytest.mark.parametrize("words", [("--domu", "--xen", "none"), ("--domu-memory", "512"), ("--cpus", "99")])
def test_bad_usage(words, capsys):
    assert cli.main(["lab", "run", *words, "--", "true"]) == 2
    assert "error" in capsys.readouterr().err


@pytest.mark.parametrize("words", [("--dom0-type", "pvh", "--domu"), ("--domu-type", "pvh")])
def test_pvh_takes_the_amd_machine_and_passes_no_device(words):
    lab, (domu,) = parse(*words)
    assert (lab.iommu, domu.pci) == ("amd", ())


@pytest.mark.parametrize(
    ("kind", "pci", "disk"), [("pv", ("nvme",), "/dev/scratch"), ("pvh", (), "/dev/xvdb")]
)
def test_one_option_gives_a_driver_domain(kind, pci, disk):
    _, (server, domu) = parse("--driver-domain", kind)
    assert (server.type, server.pci) == (kind, pci)
    assert (domu.network_from, domu.disks_from, domu.disks, domu.pci) == (
        server.name,
        server.name,
        (disk,),
        (),
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--dom0-type pvh --iommu vtd", "only for AMD"),
        ("--domu-type hvm --iommu vtd", "only for AMD"),
        ("--driver-domain pvh --iommu vtd", "only for AMD"),
        ("--dom0-type pvh --xen none", "without Xen"),
        ("--domu-type pvh --device nic", "to a PVH guest"),
        ("--dom0-type pvh --domu --device nic", "from a PVH Dom0"),
    ],
)
def test_what_a_machine_cannot_run_is_refused_before_it_boots(words, cause, capsys):
    assert cli.main(["lab", "run", *words.split(), "--", "true"]) == 2
    assert cause in capsys.readouterr().err


def test_compressed_xen_is_refused(tmp_path):
    (tmp_path / "xen.gz").write_bytes(b"\x1f\x8b\x08")
    with pytest.raises(PiBoosterError, match="gunzip"):
        resolve_xen(tmp_path / "xen.gz", "4.17")


def test_missing_tool_names_its_package(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    with pytest.raises(LabEnvironmentError, match="install e2fsprogs"):
        host_tool("mke2fs")


def test_image_follows_the_packages_and_not_the_comments(tmp_path, monkeypatch):
    def path_for(text):
        (tmp_path / "list").write_text(text)
        return image.image_path("4.17")

    monkeypatch.setattr(image, "PACKAGE_LIST", tmp_path / "list")
    assert path_for("fio\nmake\n") == path_for("# Tools\nmake\nfio\n") != path_for("fio\n")


def test_cpio_reads_our_archive(tmp_path):
    archive = cpio([("/a/b/c", 0o750, b"12345"), ("/a/empty", 0o644, b"")])
    subprocess.run(["cpio", "-i", "--quiet"], input=archive, cwd=tmp_path, check=True)
    assert (tmp_path / "a/b/c").read_bytes() == b"12345"
    assert (tmp_path / "a/b/c").stat().st_mode & 0o777 == 0o750
    assert (tmp_path / "a/empty").read_bytes() == b""


def test_initramfs_has_the_whole_project():
    listing = subprocess.run(["cpio", "-t", "--quiet"], input=initramfs(), capture_output=True, check=True)
    names = set(listing.stdout.decode().split())
    assert {"init", "opt/pibooster/lab/agent", "opt/pibooster/bin/pibooster"} <= names
    for package in ("pibooster", "pibooster_stress", "pibooster_bench"):
        assert f"opt/pibooster/python/{package}/__init__.py" in names


def test_program_is_rebuilt_when_a_header_changes(tmp_path):
    (tmp_path / "main.c").write_text('#include "status.h"\nint main(void) { return STATUS; }\n')
    for status in (3, 4):
        (tmp_path / "status.h").write_text(f"#define STATUS {status}\n")
        assert subprocess.run([guest_program(tmp_path / "main.c")]).returncode == status
    (tmp_path / "status.h").write_text("")
    with pytest.raises(PiBoosterError, match=r"(?s)cannot compile.*STATUS"):
        guest_program(tmp_path / "main.c")
