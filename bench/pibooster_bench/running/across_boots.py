# SPDX-License-Identifier: GPL-2.0-only
"""One measurement whose groups each need a boot of the host. Each adds to the same folder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pibooster.errors import PiBoosterError
from pibooster_bench.results import Group, Run, StepKey
from pibooster_bench.results.folder import is_run, load_run

#: In such a run's plan: all that each boot must do alike.
TASK = "across-boots"
_HOW_TO_BOOT: Mapping[str, str] = {
    Group.BASELINE: "the baseline entry: `sudo grub-reboot pibooster-baseline && sudo reboot`",
    Group.PATCHED: "PiBooster's entry: `sudo grub-reboot pibooster && sudo reboot`",
    Group.PVH: "the baseline entry, with dom0=pvh among Xen's options",
    Group.NATIVE: "Debian's kernel, without Xen",
}
_HOW_TO_BOOT_A_GUEST: Mapping[str, str] = {
    Group.BASELINE: "the guest with a stock kernel, on the baseline entry's Xen",
    Group.PATCHED: "the guest with PiBooster's kernel, on PiBooster's Xen",
    Group.PVH: 'the guest with type = "pvh" and a stock kernel, on the baseline entry\'s Xen',
}


def begun(folder: Path, task: Mapping[str, Any]) -> Run | None:
    """The run in `folder` that an earlier boot began, if there is one. It must be of the same task."""
    if not is_run(folder):
        return None
    run = load_run(folder)
    stored = run.plan.get(TASK)
    if not isinstance(stored, dict) or not isinstance(run.plan.get("scenario"), str):
        raise PiBoosterError(f"{folder} holds a run that doesn't span boots; choose another folder")
    for name, value in task.items():
        if stored.get(name) != value:
            raise PiBoosterError(
                f"the measurement in {folder} began with {name} {stored.get(name)!r}, not {value!r}; "
                "its sides must do the same work, so repeat its command, or choose another folder"
            )
    return run


def next_boot(left: Sequence[StepKey], from_pvh: bool) -> str:
    key = left[0]
    if key.domain != "dom0":
        return _HOW_TO_BOOT_A_GUEST[key.group]
    # The entries keep Xen's options.
    needs_pv = from_pvh and key.group in (Group.BASELINE, Group.PATCHED)
    return "without dom0=pvh among Xen's options, " * needs_pv + _HOW_TO_BOOT[key.group]
