# SPDX-License-Identifier: GPL-2.0-only
"""A person sees how far a Firefox round is, however slow or fast it goes."""

import pytest

from pibooster_stress.events import Printer
from pibooster_stress.run import StressRun


def test_tabs_are_shown_but_do_not_flood(capsys):
    printer = Printer(as_json=False)
    for second in range(1, 26):
        printer.event("tab", second, {"round": 2, "tab": second})
    lines = [line.split(maxsplit=2)[2] for line in capsys.readouterr().out.splitlines()]
    assert lines == ["round 2: tab 10 has loaded", "round 2: tab 20 has loaded"]


@pytest.mark.parametrize(
    ("event", "fields", "as_json", "lines"),
    [
        ("round_start", {"round": 1}, False, 4),
        ("round_start", {"round": 1}, True, 1),
        ("start", {"load": "fork"}, False, 1),
    ],
    ids=["firefox", "json", "browserless"],
)
def test_only_a_slow_firefox_repeats_its_state(capsys, event, fields, as_json, lines):
    run = StressRun(None, as_json=as_json)
    run.elapsed = lambda: 0
    run.emit(event, **fields)
    for second in range(100):
        run.elapsed = lambda second=second: second
        run.wait(0)
    assert len(capsys.readouterr().out.splitlines()) == lines
