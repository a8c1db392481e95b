# SPDX-License-Identifier: GPL-2.0-only
"""Which steps a run has, with which settings, and in which order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from pibooster.errors import PiBoosterError, UsageError
from pibooster_bench.machines.load import BUSY_STATES, BusyState
from pibooster_bench.machines.system import Boot, Provider
from pibooster_bench.results import StepKey
from pibooster_bench.results.groups import GROUPS, RELAXED
from pibooster_bench.suite import Load, Setting, Suite, Value

BUSY = "busy"  # the busy state's settings are named like a suite's
BUSY_SETTINGS = {
    "state": Setting("process", "firefox", "the background load", choices=BUSY_STATES),
    "process-rate": Setting(9, 9, "processes a second in the browserless load; the paper's Firefox made 9"),
    "round-seconds": Setting(60, 300, "from one start of Firefox to the next"),
    "lead-in": Setting(2, 300, "seconds of load before a benchmark starts and dyn switches", minimum=0),
}
DURATION = "seconds"  # the setting that --duration overrides, in each suite that has it


@dataclass(frozen=True)
class Selection:
    """What the user asked for. Whatever is empty takes each suite's default."""

    profile: str = "quick"
    suites: Sequence[str] = ()
    groups: Sequence[str] = ()
    domains: Sequence[str] = ()
    scenarios: Sequence[str] = ()
    repeats: int | None = None
    duration: int | None = None
    #: From "SUITE.NAME" to the value as it was typed.
    overrides: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """Stored with the run, so that resuming does exactly what was first asked."""

    steps: tuple[StepKey, ...]
    settings: Mapping[str, Mapping[str, Value]]

    @property
    def busy(self) -> BusyState:
        return BusyState.from_settings(self.settings[BUSY])

    def to_json(self) -> dict[str, Any]:
        return {"settings": self.settings, "steps": [asdict(key) for key in self.steps]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], catalog: Mapping[str, Suite]) -> Plan:
        try:
            plan = cls(tuple(StepKey(**key) for key in stored["steps"]), stored["settings"])
            known = plan.settings[BUSY].keys() == BUSY_SETTINGS.keys() and all(
                key.group in GROUPS and plan.settings[key.suite].keys() == catalog[key.suite].settings.keys()
                for key in plan.steps
            )
        except (KeyError, TypeError, AttributeError):
            known = False
        if not known:
            raise PiBoosterError(
                "the run's plan is damaged, or is from another release of PiBooster; "
                "its finished steps are still readable, so start a new run for the rest"
            )
        return plan

    def boots(self, catalog: Mapping[str, Suite]) -> list[tuple[Boot, list[StepKey]]]:
        """The steps, gathered by the boot that they share.

        Each repeat boots every group before the next begins, and every other repeat goes
        through the groups backwards, so that drift falls on all of them alike.
        """
        loaded = {catalog[k.suite].platform for k in self.steps if catalog[k.suite].load is not Load.NONE}
        batches: dict[tuple[int, Boot], list[StepKey]] = {}
        for key in self.steps:
            platform = catalog[key.suite].platform
            browser = self.busy.state == "firefox" and platform in loaded
            boot = Boot(key.group, key.domain, key.scenario, platform, browser)
            batches.setdefault((key.repeat, boot), []).append(key)
        conditions = list(dict.fromkeys((b.platform, b.domain, b.scenario) for _, b in batches))

        def order(batch: tuple[int, Boot]) -> tuple[int, int, int]:
            repeat, boot = batch
            condition = conditions.index((boot.platform, boot.domain, boot.scenario))
            return repeat, condition, list(GROUPS).index(boot.group) * (-1 if repeat % 2 else 1)

        return [(batch[1], batches[batch]) for batch in sorted(batches, key=order)]


def make_plan(
    selection: Selection, catalog: Mapping[str, Suite], machine: Provider
) -> tuple[Plan, list[str]]:
    """The plan, and a line for each thing that was left out of it."""
    settings = _settings(selection, catalog)
    steps: list[StepKey] = []
    left_out: list[str] = []
    for suite in catalog.values():
        if selection.suites and suite.name not in selection.suites:
            continue
        repeats = int(suite.repeats.value(selection.profile))
        if repeats == 0 and not selection.suites:
            left_out.append(f"{suite.name}: too long for this profile; name it with --suite to run it")
            continue
        if unset := [name for name, value in settings[suite.name].items() if value == ""]:
            left_out.append(f"{suite.name}: needs --set {suite.name}.{unset[0]}=...")
            continue
        for key in _variants(suite, selection, machine):
            boot = Boot(key.group, key.domain, key.scenario, suite.platform)
            if reason := suite.excludes(key) or machine.refuses(boot, suite.uses):
                left_out.append(f"{suite.name}: {reason}")
                continue
            steps += (
                StepKey(suite.name, key.group, key.domain, repeat, key.scenario)
                for repeat in range(selection.repeats or repeats or 1)
            )
    used = {BUSY} | {key.suite for key in steps}
    plan = Plan(tuple(steps), {name: values for name, values in settings.items() if name in used})
    return plan, list(dict.fromkeys(left_out))


def plan_for(suite: Suite, machine: Provider) -> Plan:
    """Every step of one suite, with its own groups, repeats and settings."""
    plan, left_out = make_plan(Selection(), {suite.name: suite}, machine)
    if left_out:
        raise PiBoosterError(left_out[0].removeprefix(f"{suite.name}: "))
    return plan


def _variants(suite: Suite, selection: Selection, machine: Provider) -> Iterator[StepKey]:
    domains = selection.domains or ((machine.domain,) if machine.domain else suite.domains)
    scenarios = selection.scenarios or ((machine.scenario,) if machine.scenario else suite.scenarios)
    keys = (
        # A relaxed group is there to be compared with strict ones.
        StepKey(suite.name, group, domain, 0, s.replace(RELAXED, "strict") if GROUPS[group].relaxed else s)
        for domain in domains
        for s in scenarios
        for group in selection.groups or suite.groups
    )
    return iter(dict.fromkeys(keys))


def all_settings(catalog: Mapping[str, Suite]) -> dict[str, Mapping[str, Setting]]:
    return {BUSY: BUSY_SETTINGS, **{suite.name: suite.settings for suite in catalog.values()}}


def _settings(selection: Selection, catalog: Mapping[str, Suite]) -> dict[str, dict[str, Value]]:
    declared = all_settings(catalog)
    values = {
        owner: {name: setting.value(selection.profile) for name, setting in settings.items()}
        for owner, settings in declared.items()
    }
    if selection.duration is not None:
        for chosen in values.values():
            if DURATION in chosen:
                chosen[DURATION] = selection.duration
    for path, text in selection.overrides.items():
        pattern, _, name = path.partition(".")
        owners = [owner for owner in declared if pattern in (owner, "all") and name in declared[owner]]
        if not owners:
            raise UsageError(f"there is no setting {path}; `pibooster bench run --list` shows them all")
        for owner in owners:
            values[owner][name] = _parse(path, text, declared[owner][name])
    return values


def _parse(path: str, text: str, setting: Setting) -> Value:
    if isinstance(setting.quick, str):
        if setting.choices and text not in setting.choices:
            raise UsageError(f"{path} is one of {', '.join(setting.choices)}, not {text!r}")
        return text
    if not (text.isascii() and text.isdigit() and len(text) < 16) or int(text) < setting.minimum:
        raise UsageError(f"{path} takes a whole number from {setting.minimum} up, not {text!r}")
    return int(text)
