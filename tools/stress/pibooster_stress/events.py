# SPDX-License-Identifier: GPL-2.0-only
"""Print a run's events, as JSON lines or for a person."""

import json
import time
from typing import Any


def print_event(event: str, elapsed: float, fields: dict[str, Any], *, as_json: bool) -> None:
    if as_json:
        stamp = {"event": event, "time": round(time.time(), 3), "elapsed": round(elapsed, 3)}
        print(json.dumps(stamp | fields), flush=True)
    elif event == "summary":
        print(_summary(elapsed, fields), flush=True)
    elif line := _progress(event, fields):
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
