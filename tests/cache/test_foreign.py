# SPDX-License-Identifier: GPL-2.0-only
"""Other people's tests pass on patched Xen and Linux wherever they pass on stock.

Stock is the yardstick because some of them fail there too: PV and the emulator both differ from a
real machine. A test of which nothing passes on stock is reported as skipped.
"""

from __future__ import annotations

import re
from collections import defaultdict

import pytest

from pibooster import build

from tests.support.life import AS_NOBODY, LINUX, MACHINE, WORK, Subject
from tests.support.selftests import SELFTESTS, passed_cases

pytestmark = pytest.mark.slow

#: Fixed amounts of work, so that a slow host checks as much as a fast one.
STRESSORS = {
    "fork": "--fork 2 --fork-ops 100",
    "vfork": "--vfork 2 --vfork-ops 100",
    "exec": "--exec 2 --exec-ops 16 --exec-max 4",
    "mmap": "--mmap 2 --mmap-ops 4 --mmap-bytes 2M --mmap-mprotect",
    "mremap": "--mremap 2 --mremap-ops 20 --mremap-bytes 2M",
    "vm": "--vm 2 --vm-ops 2000 --vm-bytes 4M --vm-method all",
}


@pytest.fixture(scope="module")
def machines(module_boot):
    """A strict Dom0 on stock Xen and Linux, and one on patched."""
    labs = [
        module_boot(**MACHINE | {"linux": linux}, xen=xen, dom0_memory_mb=512)
        for xen, linux in (("stock", "stock"), ("patched", LINUX))
    ]
    return [Subject(lab, lab.dom0) for lab in labs]


@pytest.fixture(scope="module")
def stress_machines(machines, module_boot):
    """On PV, PAGE_TABLE_CHECK miscounts mprotect(PROT_NONE) without our code's help. stress-ng does that."""
    if LINUX != "debug":
        return machines
    lab = module_boot(**MACHINE, linux_args=("page_table_check=off",), dom0_memory_mb=512)
    return [machines[0], Subject(lab, lab.dom0)]


#: The commands that each machine has run.
_ran: dict[Subject, set[str]] = defaultdict(set)


def run(domain: Subject, command: str):
    _ran[domain].add(command)
    return domain.target.run(f"cd /tmp && exec {command}", check=False, timeout=900)


def install(selftest, *domains: Subject) -> str:
    """Return its command."""
    program = selftest.build(build.linux("stock")).read_bytes()
    path = f"{WORK}/{selftest.name}"
    for domain in domains:
        domain.target.put(path, program, 0o755)
    return " ".join((path, *selftest.args))


def stress_ng(stressor: str) -> str:
    """The exec stressor refuses to run as root."""
    return f"{AS_NOBODY} stress-ng --verify --metrics-brief {STRESSORS[stressor]}"


@pytest.mark.parametrize("selftest", SELFTESTS, ids=str)
def test_selftest(machines, selftest):
    stock, patched = machines
    command = install(selftest, *machines)

    yardstick = run(stock, command)
    expected = passed_cases(yardstick)
    print(f"on stock: status {yardstick.status}, {len(expected)} passed\n{yardstick.tail()}")
    hits = patched.cache("pte/hits")
    result = run(patched, command)
    patched.assert_healthy()
    assert patched.cache("pte/hits") > hits, "the cache took no part"
    if not expected:
        pytest.skip("nothing of it passes on stock")
    assert expected - passed_cases(result) == set(), result.tail()


@pytest.mark.parametrize("stressor", STRESSORS)
def test_stress_ng(stress_machines, stressor):
    for domain in stress_machines:
        result = run(domain, stress_ng(stressor))
        assert result.status == 0, result.tail()
        assert re.search(rf"\] {stressor} +[1-9]", result.stdout + result.stderr), result.tail()
        domain.assert_healthy()


def test_no_free_page_is_left_closed_to_devices(machines):
    """After tables have been freed in every way that these programs know. None is run a second time."""
    _, patched = machines
    commands = [install(selftest, patched) for selftest in SELFTESTS]
    if LINUX != "debug":
        commands += map(stress_ng, STRESSORS)
    for command in commands:
        if command not in _ran[patched]:
            run(patched, command)
    patched.set_cache("cached_pages", 0)
    patched.sweep()
    patched.assert_healthy()
