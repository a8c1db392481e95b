# SPDX-License-Identifier: GPL-2.0-only
"""Ready pages are bounded, accounted and given back as cached ones are, and never freed read-only.

The guest has init_on_free=1, so the kernel writes to each page as it is freed. test_memory.py has the quick
test, and test_offlining.py takes such pages offline.
"""

from __future__ import annotations

import pytest

from tests.cache import ready
from tests.support import life_events as events
from tests.support.life import HOG, MACHINE, Subject, busy

pytestmark = pytest.mark.slow

TABLES = 40


@pytest.fixture(scope="module")
def started(module_boot) -> Subject:
    guest = events.start_movable_guest(module_boot(**MACHINE), linux_args=("init_on_free=1",))
    assert "heap free:on" in guest.target.kernel_log()
    return ready.install(guest)


@pytest.fixture(params=[1, 0], ids=["cache-on", "cache-off"])
def guest(started: Subject, request) -> Subject:
    """With the cache off, it is like a default Dom0."""
    started.set_cache("enabled", request.param)
    return started


@pytest.mark.parametrize(
    "check",
    [
        ready.tables_are_right_and_freed_pages_writable,
        ready.they_are_bounded,
        ready.they_count_as_available,
        ready.the_shrinker_takes_them,
        ready.an_unplugged_cpu_gives_them_up,
        ready.the_switch_empties_the_lists,
        ready.they_are_charged_when_handed_out,
        ready.they_are_marked_if_the_cache_is_on,
    ],
    ids=lambda check: check.__name__,
)
def test_ready_pages(guest: Subject, check) -> None:
    check(guest)
    guest.assert_healthy()


def test_switched_off_there_are_none_and_a_removed_table_is_writable_at_once(guest: Subject) -> None:
    assert ready.made_writable_by_munmap(guest, TABLES) == 0
    with ready.switched_off(guest):
        assert int(ready.run(guest, "peak", 4)) == 0
        assert ready.made_writable_by_munmap(guest, TABLES) >= TABLES - 1


def test_a_page_whose_charge_fails_is_freed_writable(guest: Subject) -> None:
    events.exceed_memcg_limit(guest)
    ready.tables_are_right_and_freed_pages_writable(guest)


def test_switching_and_draining_while_two_cpus_make_tables(started: Subject) -> None:
    """Pages that were read-only under one setting are used or freed under another."""
    switches = (f"{ready.PARAMETERS}/enabled", f"{events.SYSFS}/enabled")
    with busy(started, sweep=False):
        race = started.target.start([ready.PROGRAM, "race", "50"])
        while race.running():
            for switch in switches:
                for state in (0, 1):
                    started.write(switch, state)
                    started.set_cache("cached_pages", 0)
        result = race.wait()
        assert result.status == 0, result.tail()
    with events.devices_attached(started) as nvme:
        started.set_cache("cached_pages", 0)
        started.sweep_disk(nvme)
    started.assert_healthy()


def test_save_and_restore_with_pages_on_the_lists(guest: Subject) -> None:
    """They come back on other frames, read-only and without marks, and the kernel frees them."""
    ready.fill(guest)
    assert guest.cache("ready_pages") >= ready.BATCH // 2
    events.save_and_restore(guest)

    ready.tables_are_right_and_freed_pages_writable(guest)
    ready.they_are_marked_if_the_cache_is_on(guest)
    ready.they_count_as_available(guest)
    guest.set_cache("cached_pages", 0)
    guest.target.run([HOG, "memory", str(guest.table("/proc/meminfo")["MemFree"] // 1024 - 8)])
    guest.assert_healthy()
