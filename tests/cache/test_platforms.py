# SPDX-License-Identifier: GPL-2.0-only
"""Each half works without the other, and the cache is on only where it helps or was asked for."""

from __future__ import annotations

import errno
import os

import pytest

from pibooster.errors import PiBoosterError

from tests.support import life_events as events
from tests.support.life import MACHINE, SYSFS, Subject, busy

slow = pytest.mark.slow


@pytest.fixture
def dom0(boot):
    def start(**config):
        lab = boot(**MACHINE | {"dom0_memory_mb": 256} | config)
        return Subject(lab, lab.dom0)

    return start


def assert_cannot_enable(domain):
    assert domain.cache("supported") == 0
    with pytest.raises(PiBoosterError, match=os.strerror(errno.EOPNOTSUPP)):
        domain.set_cache("enabled", 1)
    assert [domain.cache(name) for name in ("enabled", "cached_pages", "pte/hits")] == [0, 0, 0]


@pytest.mark.parametrize(
    "config",
    [
        pytest.param({"iommu": "vtd"}, id="vtd", marks=slow),
        pytest.param({"iommu": "vtd", "caching_mode": True}, id="vtd-caching-mode", marks=slow),
        pytest.param({"iommu": "amd"}, id="amd-vi"),
    ],
)
def test_both_patched(dom0, config):
    domain = dom0(xen="patched", **config)
    with busy(domain) as load:
        load.assert_saving()
        domain.fill_cache(512)
        events.toggle(domain, 5)
        load.assert_saving()
        domain.set_cache("enabled", 0)
        load.assert_saving(False)


@pytest.mark.parametrize("xen", [pytest.param("stock", marks=slow), "patched"])
def test_stock_linux(dom0, xen):
    """A guest that never marks keeps every flush, and with it its protection."""
    domain = dom0(xen=xen, linux="stock")
    with busy(domain) as load:
        load.assert_saving(False)
    assert not domain.exists(SYSFS)
    assert domain.target.counters().get("xen.total.marks", 0) == 0


def test_patched_linux_on_stock_xen(dom0):
    domain = dom0(xen="stock")
    with busy(domain) as load:
        assert_cannot_enable(domain)
        load.assert_saving(False)


def test_relaxed_dom0(dom0):
    """There are no flushes to save, so the cache stays off."""
    domain = dom0(xen="patched", dom0_iommu="relaxed")
    with busy(domain) as load:
        assert_cannot_enable(domain)
        assert load.flushes_per_process() == 0


def test_without_xen(dom0):
    domain = dom0(xen="none", linux_args=("xen_ptcache=on",))
    with busy(domain):
        assert not domain.exists(SYSFS)


@slow
def test_boot_parameter_on_caches_without_marks(dom0):
    domain = dom0(xen="stock", linux_args=("xen_ptcache=on",))
    with busy(domain) as load:
        assert (domain.cache("supported"), domain.cache("enabled")) == (0, 1)
        domain.fill_cache(512)
        events.toggle(domain, 5)
        load.assert_saving(False)


@slow
def test_boot_parameter_off_can_be_overruled_later(dom0):
    domain = dom0(xen="patched", linux_args=("xen_ptcache=off",))
    with busy(domain) as load:
        load.assert_saving(False)
        assert domain.target.counters()["xen.total.marks"] == 0
        domain.set_cache("enabled", 1)
        load.assert_saving()
