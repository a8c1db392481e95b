# SPDX-License-Identifier: GPL-2.0-only
"""Finds the differences between set-ups that would spoil a comparison."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from pibooster_bench.dataset import ANY, Experiment
from pibooster_bench.results import Group, Step

# Boot parameters that make a group what it is, or that change from boot to boot and affect nothing.
_IGNORED_PARAMETERS = {"xen_ptcache", "xen_pv_fastpath", "pv-fastpath", "BOOT_IMAGE", "placeholder"}
# Details that name the group's own binaries.
_PER_GROUP_DETAILS = {"xen", "linux", "qemu_cmdline"}


def differences(experiment: Experiment) -> list[str]:
    """One sentence for each fact in which the steps differ, apart from what their groups stand for."""
    found = list(_disagreements((step, _conditions(step)) for step in experiment.steps))
    for steps in experiment.groups.values():
        builds = (
            (s, {"Xen patches": s.setup.xen_patch_hash, "Linux patches": s.setup.linux_patch_hash})
            for s in steps
        )
        found += _disagreements(builds)
    if len({step.key.scenario == ANY for step in experiment.steps}) > 1:
        found.append("an imported file records too little of its set-up to be checked against a run's")
    return found


def _conditions(step: Step) -> dict[str, str]:
    setup = step.setup
    details = {name: value for name, value in setup.details.items() if name not in _PER_GROUP_DETAILS}
    facts = {
        "platform": "emulated" if setup.emulated else "not emulated",
        "machine": setup.machine,
        "number of CPUs": str(setup.cpus or ""),
        "Linux version": setup.linux_version,
    }
    if step.key.group == Group.NATIVE:  # it differs from the others in all that has to do with Xen
        return facts
    return {
        **facts,
        "domain": step.key.domain,
        "scenario": step.key.scenario,
        "Xen version": setup.xen_version,
        "IOMMU": setup.iommu,
        "IOMMU mode": setup.iommu_mode,
        "Xen command line": _parameters(setup.xen_cmdline),
        "Linux command line": _parameters(setup.linux_cmdline),
        **details,
    }


def _parameters(cmdline: str) -> str:
    return " ".join(
        sorted(word for word in cmdline.split() if word.partition("=")[0] not in _IGNORED_PARAMETERS)
    )


def _disagreements(facts: Iterable[tuple[Step, Mapping[str, str]]]) -> Iterator[str]:
    """An empty value is unknown, and disagrees with nothing."""
    holders: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for step, values in facts:
        for name, value in values.items():
            if value and step.key.group not in holders[name][value]:
                holders[name][value].append(step.key.group)
    for name, groups in holders.items():
        if len(groups) > 1:
            sides = "; ".join(f"{value!r} in {', '.join(names)}" for value, names in groups.items())
            yield f"unlike set-ups, {name}: {sides}"
