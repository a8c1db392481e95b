# SPDX-License-Identifier: GPL-2.0-only
"""Negative controls: with one of the batches' steps left out of Xen, test_batches.py fails."""

import pytest

from pibooster.lab import DMA_FAULT

from tests.dma import batch_checks as checks
from tests.dma.batches import GRANT_BATCH, BatchGuest, Flaw
from tests.support.frametest import LOST, OPEN, Guest, Mistake, set_xen_parameters, xen_with_mistakes

pytestmark = pytest.mark.slow

GRANTS, LEAVING = Mistake.GRANTS_WITHOUT_FLUSH, Mistake.LEAVING_WITHOUT_FLUSH


def alone(test, *arguments):
    return lambda guest, _peer: test(guest, *arguments)


def paired(test, *arguments):
    return lambda guest, peer: test(guest, peer, *arguments)


#: The mistake, the test, and what the test must say.
CONTROLS = {
    "unmap": (GRANTS, paired(checks.unmap, GRANT_BATCH, 1), OPEN),
    "unmap-and-replace": (GRANTS, paired(checks.unmap_and_replace, GRANT_BATCH, 1), OPEN),
    "twice": (GRANTS, checks.a_frame_that_is_mapped_twice_is_closed_by_its_last_unmap, OPEN),
    "downgrade": (GRANTS, checks.a_read_only_mapping_does_not_keep_a_frame_writable, OPEN),
    "upgrade": (GRANTS, checks.a_writable_mapping_replaces_a_read_only_translation, LOST),
    "bad-handle": (GRANTS, paired(checks.bad_handles_in_mid_batch_spoil_nothing, False), OPEN),
    "fault": (
        GRANTS,
        paired(checks.a_list_that_faults_is_flushed_as_far_as_it_got, Flaw.READ_ONLY, False),
        OPEN,
    ),
    "preempted-unmap": (GRANTS, checks.nothing_is_pending_while_an_unmap_is_preempted, OPEN),
    "two-vcpus": (GRANTS, paired(checks.two_vcpus_unmap_the_same_frames, "read-only"), OPEN),
    "balloon": (LEAVING, paired(checks.balloon, GRANT_BATCH, 1), OPEN),
    "exchange": (LEAVING, paired(checks.exchange, GRANT_BATCH, 1), OPEN),
    "bad-frame": (LEAVING, alone(checks.ballooning_closes_only_the_frames_before_a_bad_one), OPEN),
    "preempted-balloon": (LEAVING, alone(checks.nothing_is_pending_while_ballooning_is_preempted), OPEN),
    "narrow-flush": (Mistake.BATCH_FLUSHES_ONE_FRAME, paired(checks.unmap, GRANT_BATCH, 1), OPEN),
    "one-range": (Mistake.BATCH_FLUSHES_ONE_RANGE, alone(checks.frames_in_four_places_are_all_closed), OPEN),
    "failed-exchange": (
        Mistake.FAILED_EXCHANGE_STAYS_CLOSED,
        alone(checks.a_failed_exchange_leaves_its_frames_open, "EINVAL"),
        LOST,
    ),
}


@pytest.fixture(scope="module")
def guests(module_boot, xen_release: str) -> tuple[BatchGuest, BatchGuest]:
    lab = module_boot(xen=xen_with_mistakes(xen_release), cpus=2, devices=("edu",))
    lab.expect(DMA_FAULT)
    return BatchGuest.of(Guest.dom0(lab)), BatchGuest.granter(lab)


@pytest.mark.parametrize("case", CONTROLS)
def test_a_mistake_is_noticed(guests, iommu: str, case: str) -> None:
    """One attempt is enough, as the tests see for themselves whether another flush has interfered."""
    mistake, test, complaint = CONTROLS[case]
    if mistake in (Mistake.BATCH_FLUSHES_ONE_FRAME, Mistake.BATCH_FLUSHES_ONE_RANGE) and iommu == "amd":
        pytest.skip("QEMU's AMD-Vi drops all of a domain's entries, whatever the range")
    set_xen_parameters(guests[0].lab, {"mistake": mistake})

    with pytest.raises(AssertionError, match=complaint):
        test(*guests)
