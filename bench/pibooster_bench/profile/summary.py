# SPDX-License-Identifier: GPL-2.0-only
"""A profile per operation, as data and as text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from pibooster_bench.profile.counts import Counts

LAYERS = ("xen", "linux", "user")
_CALLERS_SHOWN = 3


@dataclass(frozen=True)
class FunctionCost:
    name: str  # as in "xen:do_mmu_update"
    instructions: float  # its own, without its callees'
    calls: float
    callers: Mapping[str, float]  # direct calls only, the most frequent first


@dataclass(frozen=True)
class Profile:
    """One workload. Every figure is per operation."""

    workload: str
    operations: int
    instructions: float
    layers: Mapping[str, float] = field(default_factory=dict)
    events: Mapping[str, float] = field(default_factory=dict)
    handlers: Mapping[str, float] = field(default_factory=dict)
    functions: Sequence[FunctionCost] = ()
    #: The event `xen_entries`, by kind.
    entries: Mapping[str, float] = field(default_factory=dict)
    resident_kib: int | None = None

    @classmethod
    def of(cls, workload: str, operations: int, instructions: float, counts: Counts) -> Self:
        return cls(
            workload,
            operations,
            instructions,
            {layer: counts.layer(layer) / operations for layer in LAYERS},
            {name: n / operations for name, n in counts.events().items()},
            {name: n / operations for name, n in counts.handlers().items()},
            [
                FunctionCost(
                    str(function),
                    own / operations,
                    counts.calls[function] / operations,
                    {
                        caller.name: n / operations
                        for caller, n in counts.callers.get(function, Counter()).most_common()
                    },
                )
                for function, own in counts.instructions.most_common()
            ],
            {name: n / operations for name, n in counts.entries().items()},
        )


def overview(summaries: Sequence[Profile]) -> Iterator[str]:
    """The workloads side by side."""
    first = summaries[0]
    rows = [("per operation", [s.workload for s in summaries])]
    rows += [("instructions", [f"{s.instructions:,.0f}" for s in summaries])]
    rows += [(f"  {name}", [f"{s.layers[name]:,.0f}" for s in summaries]) for name in first.layers]
    if any(s.resident_kib for s in summaries):
        rows += [("resident_kib", [f"{s.resident_kib:,}" if s.resident_kib else "-" for s in summaries])]
    for name in first.events:
        rows += [(name, [f"{s.events[name]:,.1f}" for s in summaries])]
        for kind in first.entries if name == "xen_entries" else ():
            if any(s.entries[kind] for s in summaries):
                rows += [(f"  {kind}", [f"{s.entries[kind]:,.1f}" for s in summaries])]
    for name in dict.fromkeys(name for s in summaries for name in s.handlers):
        rows += [(f"do_{name}", [f"{s.handlers.get(name, 0):,.1f}" for s in summaries])]
    for label, cells in rows:
        yield f"{label:<22}" + "".join(f"{cell:>14}" for cell in cells)


def functions(summary: Profile, top: int, named: Sequence[str]) -> Iterator[str]:
    """The `top` costliest functions with their chief callers, then the `named` ones with all of them."""
    total = sum(summary.layers.values())
    yield f"{summary.workload}: {summary.operations} operations"
    yield f"{'instructions':>12} {'share':>6} {'calls':>9}  function <- direct callers"
    for rank, function in enumerate(summary.functions):
        is_named = function.name in named or function.name.partition(":")[2] in named
        if rank < top or is_named:
            callers = list(function.callers.items())[: None if is_named else _CALLERS_SHOWN]
            chain = ", ".join(f"{name} {calls:,.1f}" for name, calls in callers)
            yield (
                f"{function.instructions:>12,.0f} {function.instructions / total:>6.1%} "
                f"{function.calls:>9,.1f}  {function.name}{' <- ' if chain else ''}{chain}"
            )
