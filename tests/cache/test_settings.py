# SPDX-License-Identifier: GPL-2.0-only
"""The cache's controls refuse bad values and other users, and its tracepoints tell the truth."""

from __future__ import annotations

import errno
import os
import re

import pytest

from pibooster.errors import PiBoosterError

from tests.support.life import AS_NOBODY, MACHINE, SYSFS, Subject, busy
from tests.support.tracefs import TRACING, prepare_tracing

BAD_PARAMETERS = ("xen_ptcache=offf", "xen_ptcache=", "xen_ptcache")
WRITABLE = ("cached_pages", "enabled", "max_pages")
NOT_NUMBERS = ("", "-1", "x", "1x", "1 0", "0.5", "9" * 30)
FULL = 512


@pytest.fixture(scope="module")
def domain(module_boot):
    lab = module_boot(**MACHINE, linux_args=BAD_PARAMETERS, dom0_memory_mb=256)
    return Subject(lab, lab.dom0)


def settings(domain):
    return domain.cache("enabled"), domain.cache("max_pages")


def test_bad_boot_parameters_are_reported_and_ignored(domain):
    log = domain.target.kernel_log().splitlines()
    complaints = [line for line in log if "xen_ptcache" in line and re.search("(?i)malformed|invalid", line)]
    assert len(complaints) >= len(BAD_PARAMETERS)
    with busy(domain, sweep=False) as load:
        load.assert_saving()


@pytest.mark.parametrize(
    ("name", "too_large"), [("enabled", 2), ("max_pages", 1000000), ("cached_pages", 1000000)]
)
def test_bad_values_are_refused_and_change_nothing(domain, name, too_large):
    refusal = f"{os.strerror(errno.EINVAL)}|{os.strerror(errno.ERANGE)}"
    domain.fill_cache(FULL)
    before = settings(domain)
    for value in (*NOT_NUMBERS, too_large):
        with pytest.raises(PiBoosterError, match=refusal):
            domain.write(f"{SYSFS}/{name}", value)
            pytest.fail(f"{name} accepted {value!r}")
        assert settings(domain) == before
        assert domain.cache("cached_pages") > FULL * 3 // 4


def test_anyone_can_read_and_only_root_can_write(domain):
    nobody = AS_NOBODY.split()
    writable = domain.target.run(["find", SYSFS, "-type", "f", "-perm", "/222", "-printf", "%P %m %u\\n"])
    assert sorted(writable.stdout.splitlines()) == [f"{name} 644 root" for name in WRITABLE]
    values = domain.target.run([*nobody, "find", SYSFS, "-type", "f", "-exec", "cat", "{}", "+"])
    assert re.fullmatch(r"(\d+\n)+", values.stdout)

    before = settings(domain)
    for name in WRITABLE:
        result = domain.target.run([*nobody, "sh", "-c", f"echo 0 > {SYSFS}/{name}"], check=False)
        assert os.strerror(errno.EACCES) in result.stderr
    assert settings(domain) == before


def test_tracepoints_follow_a_page_in_and_out(domain):
    prepare_tracing(domain.target)
    domain.set_cache("cached_pages", 0)
    domain.write(f"{TRACING}/events/xen_ptcache/enable", 1)
    domain.fill_cache(FULL)
    domain.set_cache("cached_pages", 0)
    domain.write(f"{TRACING}/events/xen_ptcache/enable", 0)

    seen = re.findall(r": xen_ptcache_(\w+):", domain.read(f"{TRACING}/trace"))
    assert set(seen) == {"alloc", "free", "mark", "unmark"}
    assert seen.count("alloc") >= FULL
    assert seen.count("free") >= FULL * 3 // 4
    assert seen.count("mark") <= seen.count("alloc") // 32, "marks are not batched"
