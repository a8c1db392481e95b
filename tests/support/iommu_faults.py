# SPDX-License-Identifier: GPL-2.0-only
"""A Xen whose IOMMU operations fail on request."""

import contextlib
from collections.abc import Iterator

from pibooster import build

from tests.support.frametest import PATCHES, Guest, set_xen_parameters

#: Bit N of a fault mask fails the Nth call from now.
ALWAYS = (1 << 32) - 1
FIRST, SECOND = 0b01, 0b10


def xen_with_faults(release: str) -> build.XenBuild:
    """The build whose IOMMU operations fail on request."""
    return build.xen("patched", release, extra_patches=(PATCHES / "xen-iommu-faults.patch",))


@contextlib.contextmanager
def failing(guest: Guest, **masks: int) -> Iterator[None]:
    """Fail the calls of mark and unmark, and with `frame=` those for that frame's type and ownership."""
    parameters = {f"iommu-fail-{call}": mask for call, mask in masks.items()}
    set_xen_parameters(guest.lab, parameters)
    try:
        yield
    finally:
        set_xen_parameters(guest.lab, dict.fromkeys(parameters, 0))
