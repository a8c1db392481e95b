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


def traced(target: Target, event: str, command: str) -> str:
    """Run a program that sets `tracing_on` around what matters, and return its own records of `event`."""
    prepare_tracing(target)
    switch = f"{TRACING}/events/{event}/enable"
    target.run(f"echo 0 > {TRACING}/tracing_on; : > {TRACING}/trace; echo 1 > {switch}")
    try:
        pid = int(target.run(f"echo $$; exec {command}").stdout)
    finally:
        target.run(f"echo 0 > {switch}; echo 1 > {TRACING}/tracing_on")
    records = target.get(f"{TRACING}/trace").decode().splitlines(keepends=True)
    return "".join(record for record in records if f"-{pid} " in record)
