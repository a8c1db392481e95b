# SPDX-License-Identifier: GPL-2.0-only
"""Negative controls: with a mistake in one of Xen's fast paths, a test of test_fastpaths.py fails."""

import pytest

from tests.fastpaths import programs, pvkernel
from tests.support.frametest import Guest, Mistake, set_xen_parameters, xen_with_mistakes

pytestmark = pytest.mark.slow

ENTRIES = programs.validation_skips_no_entry
WRPROTECT = programs.write_protecting_keeps_to_its_range_and_refuses_bad_ones
RUNS = programs.a_run_of_updates_stops_at_a_forbidden_one
RANGES = programs.a_range_call_keeps_references_right_and_refuses_bad_input

#: Those tests allocate a frame for a table, and then the ones that its entries point to.
TABLE, TARGET = 0, 1

#: The mistake, the frame that it is made for, the test and its arguments, and what the test must say.
CONTROLS = [
    *(
        (Mistake.VALIDATION_SKIPS_AN_ENTRY, TABLE, ENTRIES, (level,), rf"L{level} entry \d+ was skipped")
        for level in programs.LEVELS
    ),
    *(
        (Mistake.DEVALIDATION_SKIPS_AN_ENTRY, TABLE, ENTRIES, (level,), rf"L{level} .* not released")
        for level in programs.LEVELS[1:]
    ),
    (Mistake.WRPROTECT_KEEPS_THE_TYPE, TABLE, WRPROTECT, (), "is still writable"),
    (Mistake.RUN_IGNORES_A_REFUSAL, TABLE, RUNS, (), "a table's entry became writable"),
    (Mistake.INLINE_GET_OMITS_THE_TYPE, TARGET, ENTRIES, (1,), "L1 entry 0 was skipped"),
    (Mistake.INLINE_PUT_KEEPS_THE_TYPE, TARGET, ENTRIES, (1,), "L1 entry 0 was not released"),
    (Mistake.WRITE_ACCESS_WITHOUT_THE_TYPE, TARGET, RUNS, (), "writable without a reference"),
    (Mistake.TAKE_KEEPS_THE_REFERENCES, TABLE, RANGES, ("take",), "was not released"),
    (Mistake.MOVE_COPIES, TABLE, RANGES, ("move",), "an entry was copied"),
    (Mistake.FAILED_TAKE_KEEPS_ENTRIES_CLEAR, TABLE, RANGES, ("take",), "a failed take changed an entry"),
    (Mistake.MOVE_DOES_NOT_HOLD_THE_DESTINATION, TABLE, RANGES, ("move-race",), "a failed move changed"),
]


@pytest.fixture(scope="module")
def guest(module_boot, xen_release: str) -> Guest:
    lab = module_boot(xen=xen_with_mistakes(xen_release), cpus=2)
    programs.install(lab.dom0)
    return Guest.dom0(lab)


@pytest.mark.parametrize(
    "control",
    CONTROLS,
    ids=lambda control: "-".join([control[0].name.lower(), *map(str, control[3])]),
)
def test_a_mistake_is_noticed(guest: Guest, monkeypatch: pytest.MonkeyPatch, control) -> None:
    """The frames are never released: their references are wrong, and dropping those would crash Xen."""
    mistake, which, test, arguments, complaint = control
    alloc = Guest.alloc

    def alloc_and_aim(self: Guest, count: int) -> list[int]:
        frames = alloc(self, count)
        set_xen_parameters(self.lab, {"mistake": mistake, "mistake-frame": frames[which]})
        return frames

    monkeypatch.setattr(Guest, "alloc", alloc_and_aim)
    with pytest.raises(AssertionError, match=complaint):
        test(guest, *arguments)


def each_level(*cases: str) -> set[str]:
    return {f"{case} {level}" for case in cases for level in pvkernel.UPPER_LEVELS}


#: The mistake, and the cases of upper.c that must go wrong.
UPPER_CONTROLS = [
    (Mistake.NO_FLUSH_FOR_A_PRESENT_ENTRY, each_level("replace", "relink", "overtake", "present")),
    (Mistake.OWED_FLUSH_IGNORED, each_level("overtake")),
    (Mistake.SHARED_L3_KEEPS_THE_TYPE, {"shared unpinned", "shared pinned", "refused writable"}),
    (Mistake.SHARED_L3_KEEPS_THE_REFERENCE, {"end"}),
    (Mistake.SHARED_L3_WITH_ANY_FLAGS, {"refused large"}),
    (Mistake.WRONG_GS_BASE, {"gs"}),
]


def wrong_upper_cases(lab, mistake: Mistake) -> set[str]:
    set_xen_parameters(lab, {"mistake": mistake})
    return set(pvkernel.wrong_upper_answers(pvkernel.run_upper(lab)))


@pytest.mark.parametrize(
    ("mistake", "cases"), UPPER_CONTROLS, ids=[mistake.name.lower() for mistake, _ in UPPER_CONTROLS]
)
def test_the_small_kernel_notices_a_mistake(guest: Guest, mistake: Mistake, cases: set[str]) -> None:
    assert wrong_upper_cases(guest.lab, mistake) >= cases


def test_with_xpti_a_root_that_is_not_copied_is_noticed(boot, xen_release: str) -> None:
    lab = boot(**pvkernel.MACHINE, xen=xen_with_mistakes(xen_release), xen_args=(pvkernel.XPTI,))
    assert "add l4" in wrong_upper_cases(lab, Mistake.NEW_ROOT_ENTRY_NOT_COPIED)
