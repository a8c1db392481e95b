# SPDX-License-Identifier: GPL-2.0-only
"""Print a run's events, as JSON lines or for a person."""

import json
import time
from typing import Any

#: How long after the last line a tab gets one of its own, and when the last state is repeated.
_TAB_SECONDS, _SILENT_SECONDS = 10, 30


class Printer:
    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        self._printed = 0.0
        #: What a Firefox round is doing.
        self._state = ""

    def event(self, event: str, elapsed: float, fields: dict[str, Any]) -> None:
        if self._as_json:
            stamp = {"event": event, "time": round(time.time(), 3), "elapsed": round(elapsed, 3)}
            print(json.dumps(stamp | fields), flush=True)
        elif event == "summary":
            print(_summary(elapsed, fields), flush=True)
        elif line := _progress(event, fields):
            self._state = line if "round" in fields else ""
            if event != "tab" or elapsed - self._printed >= _TAB_SECONDS:
                self._print(elapsed, line)

    def waiting(self, elapsed: float) -> None:
        """On a slow machine a start or a tab takes minutes."""
        if self._state and elapsed - self._printed >= _SILENT_SECONDS:
            self._print(elapsed, self._state)

    def _print(self, elapsed: float, line: str) -> None:
        self._printed = elapsed
        print(f"{elapsed:8.1f} s  {line}", flush=True)


def _mib(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"


def _progress(event: str, fields: dict[str, Any]) -> str | None:
    match event:
        case "start":
            return f"{fields['load']} load started; Ctrl-C stops it"
        case "round_start":
            return f"round {fields['round']}: starting Firefox"
        case "browser_ready":
            return f"round {fields['round']}: Firefox {fields['version']} is up, opening tabs"
        case "tab":
            return f"round {fields['round']}: tab {fields['tab']} has loaded"
        case "round_end":
            return (
                f"round {fields['round']}: closed after {fields['tabs']} tabs, "
                f"{fields['processes_created']} processes, peak {_mib(fields['memory_peak_bytes'])}"
            )
    return None


def _summary(elapsed: float, fields: dict[str, Any]) -> str:
    work = (
        f"{fields['rounds']:,} whole rounds, {fields['tabs']:,} tabs"
        if "rounds" in fields
        else f"{fields['operations']:,} operations, {fields['operations_per_second']:,.1f} a second"
    )
    ending = {"limit": "finished", "signal": "interrupted", "error": "failed"}[fields["stopped_by"]]
    lines = [f"\n{fields['load']} load {ending} after {elapsed:,.1f} s: {work}"]
    for kind in ("created", "exited"):
        count, rate = fields[f"processes_{kind}"], fields[f"{kind}_per_minute"]
        lines.append(f"  processes {kind:<8} {count:,} ({rate:,.1f} a minute)")
    peak, mean = _mib(fields["memory_peak_bytes"]), _mib(fields["memory_mean_bytes"])
    return "\n".join((*lines, f"  memory             peak {peak}, mean {mean}"))
