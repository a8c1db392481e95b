# SPDX-License-Identifier: GPL-2.0-only
"""SPEC CPU's raw result file, `.rsf`: one `spec.cpuYEAR.KEY: value` a line."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from pibooster_bench.readers import spec
from pibooster_bench.readers.base import Imported, Numbers, truncated

_LINE = re.compile(r"spec\.cpu(2006|2017)\.([\w.]+):\s*(.*)")
_RESULT_KEY = re.compile(r"results\.(\d{3})_(\w+)\.(base|peak)\.(\d+)\.(\w+)")
_SCORE_TOLERANCE = 1e-4  # the file's ratios and scores have six decimals


class _Value(NamedTuple):
    line: int = 0
    text: str = ""


_Fields = defaultdict[str, _Value]
_Records = Mapping[tuple[str, str, str], _Fields]  # by benchmark, tuning and iteration


def recognises(lines: Sequence[str]) -> bool:
    return any(_LINE.match(line.strip()) for line in lines)


def read(lines: Sequence[str]) -> Imported:
    year = ""
    top: _Fields = defaultdict(_Value)
    records: dict[tuple[str, str, str], _Fields] = defaultdict(lambda: defaultdict(_Value))
    for number, line in enumerate(lines, 1):
        if match := _LINE.fullmatch(line.strip()):
            year, key, text = match.groups()
            if result := _RESULT_KEY.fullmatch(key):
                record = records[f"{result[1]}.{result[2]}", result[3], result[4]]
                if result[5] == "reported_time" and record.get(result[5], _Value(text=text)).text != text:
                    raise spec.second_result(number)
                record[result[5]] = _Value(number, text)
            else:
                top[key] = _Value(number, text)
    if not records:
        raise truncated("it ends before SPEC's first result")

    iterations = []
    for (benchmark, tuning, _), record in records.items():
        if not record["valid"].text:
            raise truncated(f"a run of {benchmark} has no status")
        line_number, seconds = record["reported_time"]
        status, selected = record["valid"].text, record["selected"].text == "1"
        # As in the reports, a rate run has copies, and CPU2017's speed run has threads.
        rate = "rate" in top["runmode"].text or top["rate"].text == "1"
        copies = record["copies"].text if rate else "1" if year == "2006" else ""
        threads = "" if rate or year == "2006" else record["threads"].text
        iterations.append(
            spec.Iteration(line_number, benchmark, tuning, status, seconds, selected, copies, threads)
        )
    scores = [
        spec.Score(top[f"{tuning}mean"].line, _score_name(year, tuning, top), top[f"{tuning}mean"].text)
        for tuning in spec.TUNINGS
    ]
    if all(run.status == spec.SUCCESS for run in iterations):
        _check_whole(records, scores)
    details = {"workload": top["size"].text or "ref", "cpu": top["hw_cpu_name"].text}
    return spec.assemble("spec-rsf", iterations, scores, details)


def _score_name(year: str, tuning: str, top: _Fields) -> str:
    """The name that the other two formats print, such as SPECint_base2006 or SPECrate2017_fp_peak."""
    family = "fp" if "FP" in top["metric"].text.upper() else "int"
    if year == "2017":
        return f"SPEC{'rate' if 'rate' in top['runmode'].text else 'speed'}2017_{family}_{tuning}"
    rate = "_rate" if top["rate"].text == "1" else ""
    return f"SPEC{family}{rate}{'_base' if tuning == 'base' else ''}2006"


def _check_whole(records: _Records, scores: Sequence[spec.Score]) -> None:
    """The format has no end mark, but the scores come first, and the runs must add up to them."""
    counts = Counter((benchmark, tuning) for benchmark, tuning, _ in records)
    (benchmark, tuning), last = list(counts.items())[-1]
    if last < max(count for (_, other), count in counts.items() if other == tuning):
        raise truncated(f"{benchmark} has fewer iterations than the benchmarks before it")
    for score in scores:
        ratios = [
            record["ratio"]
            for (_, tuning, _), record in records.items()
            if tuning == score.tuning and record["selected"].text == "1"
        ]
        if not score.value[:1].isdigit() or not all(ratio.text[:1].isdigit() for ratio in ratios):
            continue
        numbers = Numbers([score.value, *(ratio.text for ratio in ratios)])
        stated = numbers.parse(score.value, score.line)
        values = [numbers.parse(ratio.text, ratio.line) for ratio in ratios]
        found = geometric_mean(values) if values and min(values) > 0 else 0
        if stated and (values or score.tuning == "base") and abs(found / stated - 1) > _SCORE_TOLERANCE:
            raise truncated(f"its runs do not add up to its {score.tuning} score of {score.value}")
