# SPDX-License-Identifier: GPL-2.0-only
"""Two vCPUs race mark and unmark against pin, unpin, map, grant, exchange and balloon.

A debug Xen asserts at every promotion that the frame has no IOMMU mapping, and crashes if it has.
"""

import pytest

from tests.support.frametest import TWO_DEVICES, Domains

#: So few that the vCPUs often meet on one.
FRAMES = 4


@pytest.fixture(scope="module", params=["debug", pytest.param("patched", marks=pytest.mark.slow)])
def domains(request, module_boot) -> Domains:
    # A debug Xen would log each of the thousands of refusals.
    lab = module_boot(xen=request.param, cpus=2, devices=TWO_DEVICES, xen_args=("guest_loglvl=none",))
    return Domains(lab, domu_vcpus=2)


@pytest.mark.parametrize("domain", ["dom0", pytest.param("domu", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("seed", "steps"),
    [(1, 2_000), *(pytest.param(seed, 20_000, marks=pytest.mark.slow) for seed in (2, 3, 4))],
)
def test_random_calls_on_two_vcpus(domains, domain: str, seed: int, steps: int) -> None:
    """Invariant 1 holds against any guest, and no order of calls leaks a reference or loses a frame."""
    with domains[domain].checked_for_leaks() as guest:
        tallies, frames = guest.race(seed, steps, guest.alloc(FRAMES))

        print(tallies)
        assert not any(tally.wrong for tally in tallies.values()), (
            tallies,
            guest.target.kernel_log()[-2000:],
        )
        assert all(tally.accepted for tally in tallies.values()), tallies
        assert all(tallies[step].refused for step in ("mark", "unmark", "pin", "exchange")), tallies

        # Whatever state the race left a frame in, promotion closes it and unmark opens it.
        guest.device_reaches(*frames)
        for frame in frames:
            guest.promote(frame)
        assert guest.device_reaches(*frames) == []
        for frame in frames:
            guest.demote(frame)
        guest.unmark(*frames)
        assert guest.device_reaches(*frames) == frames
