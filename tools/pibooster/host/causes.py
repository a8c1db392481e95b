# SPDX-License-Identifier: GPL-2.0-only
"""Sort hypfs's counters by cause, so that each flush is counted once.

Xen may be newer than these tools. A leaf's name tells whether it is a cause beside the others,
or a part of one, which still includes it.
"""

from collections.abc import Mapping
from typing import NamedTuple

#: Every flush has had one of these causes since the first release.
FIRST_CAUSES = ("type", "grant", "mark", "other")


class Cause(NamedTuple):
    name: str
    leaf: str
    within: str | None = None  # the cause whose leaf counts these flushes too


def find(total: Mapping[str, int]) -> list[Cause]:
    """Return the causes that the host's counters tell apart."""
    first = [Cause(name, f"cause-{name}") for name in FIRST_CAUSES if f"cause-{name}" in total]
    parts, further = [], []
    for leaf in sorted(total.keys() - {cause.leaf for cause in first}):
        name = leaf.removeprefix("cause-")
        whole, _, part = name.partition("-")
        if part and f"cause-{whole}" in total:  # cause-other-balloon, or other-balloon
            parts.append(Cause(part if whole == "other" else name, leaf, whole))
        elif name != leaf:
            further.append(Cause(name, leaf))
    return [*first, *further, *parts]


def split(causes: list[Cause], values: Mapping[str, int]) -> dict[str, int]:
    """Return the flushes of each cause. One that has parts keeps only what none of them explains.

    The leaves are read one at a time, so a part may be ahead of its whole, and the causes ahead of the sum
    over the granularities. A total to show beside these counts is their own sum.
    """
    counts = {cause.name: values.get(cause.leaf, 0) for cause in causes}
    for cause in causes:
        if cause.within:
            counts[cause.name] = min(counts[cause.name], counts[cause.within])
            counts[cause.within] -= counts[cause.name]
    return counts
