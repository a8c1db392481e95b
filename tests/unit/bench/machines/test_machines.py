# SPDX-License-Identifier: GPL-2.0-only
"""Each group must get the software that its name promises, in the lab and on a host."""

import contextlib
import os
import sys
import time
from pathlib import Path

import pytest

from pibooster.errors import PiBoosterError
from pibooster.host import machine as host
from pibooster.host.facts import Facts
from pibooster.lab.machine import xen_command_line
from pibooster.target import LocalTarget
from pibooster_bench.machines.guest import GuestTarget
from pibooster_bench.machines.host import HostMachine, HostOptions
from pibooster_bench.machines.lab import LabMachine
from pibooster_bench.machines.system import Boot
from pibooster_bench.results.groups import GROUPS, SCENARIOS
from pibooster_bench.running.plan import Selection, make_plan
from pibooster_bench.suite import Platform
from pibooster_bench.suites.catalog import CATALOG

from tests.unit.host.fake_host import FakeHost

PCI = "bus/pci/devices/0000:00"


@pytest.mark.parametrize(
    ("group", "xen", "linux", "mode", "arguments"),
    [
        ("native", "none", "stock", "strict", ()),
        ("native-patched", "none", "patched", "strict", ()),
        ("relaxed", "stock", "stock", "relaxed", ()),
        ("baseline", "stock", "stock", "strict", ()),
        ("patched-relaxed", "patched", "patched", "relaxed", ()),
        ("xen-only", "patched", "stock", "strict", ()),
        ("off", "patched", "patched", "strict", ("xen_ptcache=off",)),
        ("dyn", "patched", "patched", "strict", ("xen_ptcache=off",)),
        ("pre", "patched", "patched", "strict", ()),
        ("cache", "cache", "patched", "strict", ("xen_pv_fastpath=off",)),
    ],
)
def test_what_the_lab_boots(group, xen, linux, mode, arguments):
    config, _ = LabMachine().configure(Boot(group, "dom0", "strict", Platform()))
    assert (config.xen, config.linux, config.dom0_iommu) == (xen, linux, mode)
    assert config.xen_args + config.linux_args == arguments


def test_a_guest_has_real_devices_or_virtual_ones():
    _, real = LabMachine().configure(Boot("off", "domu", "strict", Platform()))
    _, virtual = LabMachine().configure(Boot("off", "domu", "strict", Platform(virtual_io=True)))
    assert real.pci and not real.disks and real.linux_args == ("xen_ptcache=off",)
    assert virtual.disks and not virtual.pci


@pytest.mark.parametrize("domain", ["dom0", "domu"])
def test_the_amd_machine_gets_more_than_a_gib(domain):
    config, _ = LabMachine(iommu="amd").configure(Boot("baseline", domain, "strict", Platform()))
    assert config.machine_mb > 1024


def test_pvh_is_the_measured_domain_and_only_it_and_native_lose_huge_pages():
    machine, platform = LabMachine(iommu="amd"), CATALOG["shootdowns"].platform
    for group, never in {"pvh": True, "native": True, "baseline": False, "patched": False}.items():
        config, _ = machine.configure(Boot(group, "dom0", "strict", platform))
        assert (config.dom0_type == "pvh", config.cpus, config.icount) == (group == "pvh", 2, True)
        assert ("transparent_hugepage=never" in config.linux_args) == never
    config, guest = machine.configure(Boot("pvh", "domu", "strict", platform))
    assert (config.dom0_type, config.xen, config.linux) == ("pv", "stock", "stock")
    assert (guest.type, guest.vcpus, guest.linux_args) == ("pvh", 2, ("transparent_hugepage=never",))


@pytest.mark.parametrize(
    ("iommu", "suite", "reason"),
    [("vtd", "programs", "--iommu amd"), ("amd", "lmbench-instructions", "at each page fault")],
)
def test_pvh_is_left_out_where_its_figures_would_mislead(iommu, suite, reason):
    plan, left_out = make_plan(Selection(suites=[suite], groups=["pvh"]), CATALOG, LabMachine(iommu=iommu))
    assert not plan.steps and reason in left_out[0]


@pytest.mark.parametrize(
    ("group", "domain", "scenario", "reason"),
    [
        ("patched", "dom0", "strict", None),
        ("patched", "dom0", "relaxed", "a PVH Dom0 is always strict"),
        ("relaxed", "dom0", "strict", "a PVH Dom0 is always strict"),
        ("patched", "domu", "strict", "Xen can't pass a device through from a PVH Dom0"),
    ],
)
def test_what_a_pvh_dom0_cannot_be_is_left_out(group, domain, scenario, reason):
    machine = LabMachine(iommu="amd", dom0_type="pvh")
    assert machine.refuses(Boot(group, domain, scenario, Platform()), ()) == reason


def dom0(
    monkeypatch, xen: str, *, cache: bool, mode: str = "strict", more: str = "", **options: str
) -> HostMachine:
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(LocalTarget, "counters", lambda self: {"ptcache.enabled": 1} if cache else {})
    platform = host.Identity("6.12", "4.17", "dom0", "PV")
    facts = Facts(platform, xen=xen, xen_command_line=f"dom0-iommu={mode} {more}", dom0_iommu=mode)
    return HostMachine(HostOptions(**options), facts)


@pytest.mark.parametrize(
    ("xen", "cache", "mode", "groups"),
    [
        ("counters", False, "strict", {"baseline"}),
        ("stock", False, "relaxed", {"baseline", "relaxed"}),
        ("patched", True, "strict", {"off", "pre", "dyn", "fastpaths", "patched"}),
        ("patched", True, "relaxed", {"off", "pre", "dyn", "fastpaths", "patched", "patched-relaxed"}),
        ("patched", False, "strict", {"xen-only"}),
        ("stock", True, "strict", {"linux-only"}),
    ],
)
def test_a_host_offers_only_the_groups_of_its_boot(monkeypatch, xen, cache, mode, groups):
    machine = dom0(monkeypatch, xen, cache=cache, mode=mode)
    plan, left_out = make_plan(Selection(suites=["lmbench"], groups=list(GROUPS)), CATALOG, machine)
    assert {key.group for key in plan.steps} == groups
    assert len(left_out) == len(GROUPS) - len(groups)
    assert all(key.scenario == f"{mode}+mitigations" for key in plan.steps if not GROUPS[key.group].relaxed)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_host_booted_as_the_lab_boots_is_in_the_labs_scenario(monkeypatch, scenario):
    config, _ = LabMachine().configure(Boot("baseline", "dom0", scenario, Platform()))
    machine = dom0(monkeypatch, "stock", cache=False, mode=config.dom0_iommu, more=xen_command_line(config))
    assert machine.scenario == scenario


def test_a_host_reads_its_options_in_any_spelling(monkeypatch):
    get = LocalTarget.get
    monkeypatch.setattr(
        LocalTarget,
        "get",
        lambda self, path: b"xen_pv_fastpath=0" if path == "/proc/cmdline" else get(self, path),
    )
    machine = dom0(monkeypatch, "patched", cache=True, more="spec-ctrl=disable")
    plan, _ = make_plan(Selection(suites=["lmbench"], groups=["cache", "patched"]), CATALOG, machine)
    assert [(key.group, key.scenario) for key in plan.steps] == [("cache", "strict")]


def test_a_host_touches_no_disk_or_network_that_it_was_not_given(monkeypatch):
    plan, left_out = make_plan(Selection(), CATALOG, dom0(monkeypatch, "counters", cache=False))
    assert not any(CATALOG[key.suite].uses or CATALOG[key.suite].platform.icount for key in plan.steps)
    assert {"fio: needs --disk-dir", "netperf: needs --peer"} <= set(left_out)


def test_a_hosts_disk_is_a_new_file_that_is_removed(monkeypatch, tmp_path):
    (tmp_path / "data").write_text("precious")
    machine = dom0(monkeypatch, "counters", cache=False, disk_dir=str(tmp_path))
    with machine.boot(Boot("baseline", "dom0", "strict", Platform())) as system, system.disk() as disk:
        assert Path(disk).is_relative_to(tmp_path)
        Path(disk).write_text("overwritten")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


@pytest.fixture
def guest(tmp_path, monkeypatch):
    """A local shell takes a script as ssh does."""
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    with contextlib.closing(GuestTarget(["sh", "-c"])) as target:
        yield target


def test_a_guest_runs_commands_and_keeps_bytes_as_they_are(guest, tmp_path):
    assert guest.run(["printf", "%s", "it's $HOME"]).stdout == "it's $HOME"
    assert guest.run("cat; exit 3", stdin=b"input", check=False).status == 3
    assert not any(tmp_path.iterdir())
    path = tmp_path / "new folder" / "file"
    guest.put(str(path), bytes(range(256)), 0o755)
    assert guest.get(str(path)) == bytes(range(256))
    assert os.access(path, os.X_OK)
    with pytest.raises(PiBoosterError, match="cannot read"):
        guest.get(str(tmp_path / "absent"))
    assert guest.counters().keys() == guest.counters().keys() >= {"linux.tasks_created"}


def test_a_guests_job_can_be_stopped(guest):
    job = guest.start("trap 'echo stopped; exit 7' TERM; echo ready; while sleep 0.05; do :; done")
    while "ready" not in job.output() and job.running():
        time.sleep(0.01)
    result = job.stop()
    assert (result.status, result.stdout) == (7, "ready\nstopped\n")


@pytest.mark.parametrize(
    ("files", "emulated"),
    [
        ({"class/dmi/id/sys_vendor": "Dell Inc.", f"{PCI}:00.0/subsystem_vendor": "0x1028"}, False),
        ({"class/dmi/id/sys_vendor": "QEMU"}, True),
        ({f"{PCI}:00.0/subsystem_vendor": "0x1af4", f"{PCI}:00.0/subsystem_device": "0x1100"}, True),
        ({f"{PCI}:08.0/subsystem_vendor": "0x1af4", f"{PCI}:08.0/subsystem_device": "0x1100"}, True),
    ],
    ids=["hardware", "firmware", "no-dmi", "guest-with-a-device"],
)
def test_a_run_is_stored_as_emulated_where_doctor_says_so(monkeypatch, tmp_path, files, emulated):
    seen = FakeHost(tmp_path).write("sys", files)
    monkeypatch.setattr(host, "Machine", lambda: seen)
    with dom0(monkeypatch, "stock", cache=False).boot(
        Boot("baseline", "dom0", "strict", Platform())
    ) as system:
        assert system.setup.emulated is seen.is_emulated() is emulated
