# SPDX-License-Identifier: GPL-2.0-only
"""Where figures were measured: a few words for a plot, and a few sentences for the first screen."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from pibooster_bench.analysis.compare import Comparison
from pibooster_bench.report.sections.common.data import is_imported
from pibooster_bench.results import Step

_IOMMUS = {"vtd": "VT-d", "amd": "AMD-Vi"}
_EMULATED = "Counts carry over to hardware, instructions roughly; emulated time is not hardware time."


def in_brief(*comparisons: Comparison) -> str:
    steps = [step for comparison in comparisons for step in comparison.experiment.steps]
    conditions = _distinct(c.experiment.conditions for c in comparisons)
    return "; ".join([*_sites(steps), *(conditions if len(conditions) < 3 else ())])


def in_full(*comparisons: Comparison) -> str:
    steps = [step for comparison in comparisons for step in comparison.experiment.steps]
    own = [step for step in steps if not is_imported(step)]
    setups = [step.setup for step in own]
    cpus = _either(str(count) for count in sorted({setup.cpus for setup in setups}) if count)
    days = sorted({step.finished[:10] for step in own if step.finished})
    counts = sorted({len(group) for c in comparisons for group in c.experiment.groups.values()})
    facts = [
        cpus and f"{cpus} CPU{'' if cpus == '1' else 's'}",
        _either(_IOMMUS.get(setup.iommu, setup.iommu) for setup in setups),
        _either(f"Xen {_release(setup.xen_version)}" for setup in setups if setup.xen_version),
        _either(f"Linux {_release(setup.linux_version)}" for setup in setups if setup.linux_version),
    ]
    conditions = _distinct(c.experiment.conditions for c in comparisons)
    times = " to ".join(_distinct(map(str, (counts[0], counts[-1]))))
    parts = [
        ", ".join(filter(None, ["; ".join(_sites(steps)), *facts])),
        " and ".join(conditions) if len(conditions) < 3 else f"{len(conditions)} set-ups of Dom0 and DomU",
        f"{times} {'run' if own else 'file'}{'' if times == '1' else 's'} a group",
        " to ".join(_distinct(days[:1] + days[-1:])),
    ]
    text = f"{'; '.join(filter(None, parts))}."
    if any(setup.emulated for setup in setups):
        text += f" {_EMULATED}"
    if len(own) < len(steps):
        text += " An imported file doesn't say whether its machine was emulated, or which patches ran."
    return text


def _sites(steps: Sequence[Step]) -> list[str]:
    return _distinct(map(_site, steps))


def _site(step: Step) -> str:
    setup, details = step.setup, step.setup.details
    if is_imported(step):
        processors = details.get("processors")
        facts = (
            details.get("cpu") or details.get("machine"),
            processors and f"{processors} CPU{'' if processors == '1' else 's'}",
            "release" in details and f"kernel {details['release']}",
        )
        said = ", ".join(fact for fact in facts if fact)
        return f"Imported, measured on {said or 'a machine that the file does not name'}"
    machine = re.sub(r"^QEMU emulator version (\S+).*", r"QEMU \1", setup.machine)
    if setup.emulated:
        return f"Measured in an emulator ({machine})" if machine else "Measured in an emulator"
    return f"Measured on {machine or 'an unnamed machine'}"


def _release(version: str) -> str:
    """Without the distribution's revision, which the set-up's table has."""
    return re.split("[-+~ ]", version)[0] or version


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, texts)))


def _either(texts: Iterable[str]) -> str:
    return " or ".join(_distinct(texts))
