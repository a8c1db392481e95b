# SPDX-License-Identifier: GPL-2.0-only
"""Sort hypfs's counters by cause, so that each flush is counted once.

Xen may be newer than these tools. A leaf that they don't know is either a cause beside the others,
or a part of one, which still includes it.
"""

import itertools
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
    # A name like cause-balloon doesn't tell. The causes that are no parts add up to all flushes,
    # though not exactly: the leaves are read one at a time.
    missing = total.get("flushes", 0) - sum(total[cause.leaf] for cause in first)
    beside = min(
        (some for size in range(len(further) + 1) for some in itertools.combinations(further, size)),
        key=lambda some: abs(missing - sum(total[cause.leaf] for cause in some)),
    )
    parts += [cause._replace(within="other") for cause in further if cause not in beside]
    return [*first, *beside, *parts]


def split(causes: list[Cause], values: Mapping[str, int]) -> dict[str, int]:
    """Return the flushes of each cause. One that has parts keeps only what none of them explains."""
    counts = {cause.name: values.get(cause.leaf, 0) for cause in causes}
    for cause in causes:
        if cause.within:
            counts[cause.within] -= values.get(cause.leaf, 0)
    return {name: max(count, 0) for name, count in counts.items()}
