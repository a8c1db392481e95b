# SPDX-License-Identifier: GPL-2.0-only
"""Flushes by cause, between two readings of Dom0's counters."""

from __future__ import annotations

from collections.abc import Mapping

from pibooster.host import causes, flushes


def flushes_by_cause(
    before: Mapping[str, int], after: Mapping[str, int], domid: int | None = None
) -> dict[str, int]:
    """One domain's, or the whole machine's. Each flush has one cause, and a stock Xen tells none."""
    prefix = "xen.total." if domid is None else f"xen.domain.{domid}."
    old, new = (
        {key.removeprefix(prefix): count for key, count in counters.items() if key.startswith(prefix)}
        for counters in (before, after)
    )
    if not new:
        return {}
    # A Xen that can't mark frames has no counter for that cause.
    return dict.fromkeys(causes.FIRST_CAUSES, 0) | causes.split(causes.find(new), flushes.growth(old, new))
