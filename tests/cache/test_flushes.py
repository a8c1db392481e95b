# SPDX-License-Identifier: GPL-2.0-only
"""The cache removes the IOTLB flushes.

The judge is QEMU's trace of the emulated IOMMU, which our patches can't influence, and the
baseline is the same work on stock Xen and Linux.
"""

from pathlib import Path

import pytest

from pibooster.build import releases
from pibooster.lab import Domain, Lab, guest_program

from tests.support.frametest import SYSFS

PROGRAM = "/usr/local/bin/table_loads"
#: Steps of each load, enough for MANY flushes on stock.
LOADS = {"fork": 160, "exec": 60, "burst": 4, "mmap": 60}
MANY = 1000
DOMAINS = ("dom0", "domu")


def with_loads(domain: Domain) -> Domain:
    program = guest_program(Path(__file__).with_name("guest") / "table_loads.c", "-static")
    domain.put(PROGRAM, program.read_bytes(), 0o755)
    return domain


def ready_domain(lab: Lab, name: str) -> Domain:
    return with_loads(lab.dom0 if name == "dom0" else lab.start_domu())


def flushes(lab: Lab, domain: Domain, load: str) -> int:
    before = lab.traced_flushes(domain)
    domain.run([PROGRAM, load, str(LOADS[load])])
    return lab.traced_flushes(domain) - before


def warm_flushes(lab: Lab, domain: Domain, load: str) -> int:
    flushes(lab, domain, load)
    return flushes(lab, domain, load)


def switch(domain: Domain, on: bool) -> None:
    domain.put(f"{SYSFS}/enabled", b"1" if on else b"0")


def settled_counters(lab: Lab, domain: Domain) -> dict[str, int]:
    """Read hypfs and the trace with no flush between the two.

    This asks Dom0 alone, because a DomU's answer would cause a grant flush on its way.
    """
    for _ in range(20):
        before = lab.traced_flushes()
        counters = lab.dom0.counters() | lab.traced_counters(domain)
        if counters["qemu.total.flushes"] == before:
            return counters
    pytest.fail("an idle machine keeps flushing its IOTLB")


def assert_hypfs_agrees(lab: Lab, domain: Domain) -> int:
    """Run a load, compare Xen's counters with the trace, and return the domain's flushes."""
    before = settled_counters(lab, domain)
    flushes(lab, domain, "fork")
    change = {key: value - before[key] for key, value in settled_counters(lab, domain).items()}

    own = f"xen.domain.{domain.domid}"
    assert change["qemu.flushes"] >= MANY
    assert change["xen.total.flushes"] == change["qemu.total.flushes"]
    assert change[f"{own}.flushes"] == change["qemu.flushes"]
    assert sum(n for key, n in change.items() if key.startswith(f"{own}.cause-")) == change["qemu.flushes"]
    assert change[f"{own}.cause-type"] >= MANY
    assert change[f"{own}.flush-ns"] > 0
    return change["qemu.flushes"]


@pytest.fixture(scope="module")
def stock(module_boot):
    """Flushes by domain and load, with no patch in either half."""
    lab = module_boot(xen="stock", linux="stock")
    counts = {}
    for name in DOMAINS:
        domain = ready_domain(lab, name)
        counts |= {(name, load): flushes(lab, domain, load) for load in LOADS}
    lab.close()
    assert min(counts.values()) >= MANY, counts
    return counts


@pytest.fixture(scope="module", params=DOMAINS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def lab(module_boot, name):
    """A machine for each domain: a guest's I/O makes Dom0 flush, for grants and the pages behind them."""
    return module_boot()


@pytest.fixture(scope="module")
def measured(lab, name):
    return ready_domain(lab, name)


@pytest.fixture
def domain(measured):
    yield measured
    switch(measured, True)


@pytest.mark.parametrize("load", LOADS)
def test_warm_cache_removes_the_flushes(stock, lab, domain, name, load):
    """At least 99.5 % of them, however the tables are made and freed."""
    patched = warm_flushes(lab, domain, load)
    print(f"{name} {load}: {stock[name, load]} flushes on stock, {patched} patched")
    assert patched <= 0.005 * stock[name, load]


@pytest.mark.parametrize("load", ["burst", "mmap"])
def test_cold_cache_marks_32_pages_for_each_flush(lab, domain, load):
    """Filling the cache page by page would cost as many flushes as it saves at first.

    A batch has one wait, and an invalidation for each of up to four places. Emptying the cache isn't
    counted: it flushes for the superpages that it completes.
    """
    domain.put(f"{SYSFS}/cached_pages", b"0")
    before = domain.counters()
    flushes(lab, domain, load)
    after = domain.counters()

    key = f"xen.domain.{domain.domid}.marks"
    marked, traced = after[key] - before[key], after["qemu.waits"] - before["qemu.waits"]
    print(f"{marked} pages marked with {traced} waits")
    assert 0 < traced <= marked / 32


def test_switching_off_brings_the_flushes_back(stock, lab, domain, name):
    """So it is the cache that removes them, and the switch works both ways."""
    domain.run(["pibooster", "off"])
    assert flushes(lab, domain, "fork") >= 0.8 * stock[name, "fork"]
    domain.run(["pibooster", "on"])
    assert warm_flushes(lab, domain, "fork") <= 0.005 * stock[name, "fork"]


def test_hypfs_agrees_with_the_trace(lab, domain):
    """On hardware there is no trace, so Xen's counters must be exact."""
    switch(domain, False)
    assert_hypfs_agrees(lab, domain)


def test_amd_vi(boot):
    """AMD-Vi has flush code of its own, to count in and to spare."""
    lab = boot(iommu="amd")
    dom0 = with_loads(lab.dom0)
    switch(dom0, False)
    uncached = assert_hypfs_agrees(lab, dom0)
    switch(dom0, True)
    assert warm_flushes(lab, dom0, "fork") <= 0.005 * uncached


@pytest.mark.slow
@pytest.mark.parametrize(
    "machine", [{"iommu": "vtd"}, {"iommu": "vtd", "caching_mode": True}, {"iommu": "amd"}], ids=str
)
def test_counters_stand_alone(boot, machine):
    """The first patch by itself is the baseline on hardware."""
    lab = boot(xen="counters", linux="stock", **machine)
    for domain in [ready_domain(lab, name) for name in DOMAINS]:
        assert_hypfs_agrees(lab, domain)


@pytest.mark.slow
def test_two_cpus(boot):
    """Tables are freed on one CPU and wanted on another."""
    lab = boot(cpus=2)
    dom0 = with_loads(lab.dom0)
    switch(dom0, False)
    uncached = flushes(lab, dom0, "burst")
    assert uncached >= MANY
    switch(dom0, True)
    assert warm_flushes(lab, dom0, "burst") <= 0.005 * uncached


@pytest.mark.slow
@pytest.mark.parametrize("release", [one for one in releases.LINUX_SUITES if one != releases.DEFAULT_LINUX])
def test_another_linux_release(boot, release, name):
    """`--linux-release` runs every test on it. This one is there without."""
    lab = boot(linux_release=release, cpus=2)
    domain = ready_domain(lab, name)
    assert domain.run(["uname", "-r"]).stdout.startswith(f"{release}.")
    switch(domain, False)
    uncached = {load: flushes(lab, domain, load) for load in LOADS}
    switch(domain, True)
    warm = {load: warm_flushes(lab, domain, load) for load in LOADS}
    print(f"{name}: {uncached} flushes with the cache off, {warm} with it on")
    assert all(uncached[load] >= MANY and warm[load] <= 0.005 * uncached[load] for load in LOADS)
