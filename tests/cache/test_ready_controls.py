# SPDX-License-Identifier: GPL-2.0-only
"""Negative controls: with a mistake in the ready lists, a check of test_ready.py fails."""

from __future__ import annotations

import pytest

from pibooster.lab import LabCrashError
from pibooster.target import CommandError

from tests.cache import mistakes, ready
from tests.support import life_events as events
from tests.support.life import MACHINE, Subject

pytestmark = pytest.mark.slow

#: The mistake, whether the cache is on, the check, and what it must say.
CONTROLS = [
    ("unbounded", 0, ready.they_are_bounded, "beyond their bounds"),
    ("uncounted", 0, ready.they_count_as_available, "count as reclaimable"),
    ("undrained", 0, ready.the_shrinker_takes_them, "pages stay"),
    ("undrained", 0, ready.an_unplugged_cpu_gives_them_up, "pages stay"),
    ("undrained", 0, ready.the_switch_empties_the_lists, "pages stay"),
    ("uncharged", 0, ready.they_are_charged_when_handed_out, "not charged"),
    ("unmarked", 1, ready.they_are_marked_if_the_cache_is_on, "marks are"),
]


def start(lab) -> Subject:
    return ready.install(events.start_guest(lab, linux=mistakes.kernel()))


@pytest.fixture(scope="module")
def guest(module_boot) -> Subject:
    return start(module_boot(**MACHINE))


def set_mistake(guest: Subject, mistake: str, value: int) -> None:
    with ready.switched_off(guest):
        guest.write(f"{ready.PARAMETERS}/{mistake}", value)


@pytest.mark.parametrize("control", CONTROLS, ids=lambda control: f"{control[0]}-{control[2].__name__}")
def test_a_mistake_is_noticed(guest: Subject, control) -> None:
    mistake, cache, check, complaint = control
    guest.set_cache("enabled", cache)
    set_mistake(guest, mistake, 1)
    try:
        with pytest.raises(AssertionError, match=complaint):
            check(guest)
    finally:
        set_mistake(guest, mistake, 0)


def test_a_page_that_is_freed_read_only_is_noticed(guest: Subject) -> None:
    """This ends the guest, so it comes last."""
    guest.lab.expect(".")
    guest.set_cache("enabled", 0)
    with pytest.raises((LabCrashError, CommandError)):
        guest.write(f"{ready.PARAMETERS}/left_readonly", 1)
        ready.tables_are_right_and_freed_pages_writable(guest)
    assert "permissions violation" in guest.target.console_path.read_text(errors="replace")
