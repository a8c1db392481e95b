# SPDX-License-Identifier: GPL-2.0-only
"""Linux's event tracing, which the lab's init mounts, for the tests that watch the kernel through it."""

from pibooster.target import Target

TRACING = "/sys/kernel/tracing"


def prepare_tracing(target: Target) -> None:
    """Switch task names off.

    To record them, enabling any event patches the scheduler while the other CPU runs it. QEMU may
    then keep the breakpoint that Linux puts there for a moment, and Linux panics.
    """
    target.run(f"echo 0 > {TRACING}/options/record-cmd")
