# SPDX-License-Identifier: GPL-2.0-only
"""What a SPEC CPU2006 or CPU2017 result says, whichever of its three files it came from."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from pibooster_bench.readers.base import Imported, Numbers, ReadError, truncated
from pibooster_bench.results import Better, Kind, Sample

BENCHMARK = re.compile(r"\d{3}\.[A-Za-z]\w*")
#: How a row of a report begins: with a benchmark of CPU2006 (4xx) or CPU2017, and then a figure.
ROW = re.compile(r"""[\s"']*[456]\d\d\.[A-Za-z]\w*["']?[\s,;|]+["']?\d""")
TUNINGS = ("base", "peak")
SUCCESS = "S"
NOT_RUN = "NR"
_FAILURES = {"CE": "compile error", "RE": "run error", "VE": "validation error", "TE": "time error"}
_FIGURES = re.compile(rf"""{BENCHMARK.pattern}(?:["'\s,;|]+\d[\d.]*){{2}}""")
_LONGEST_ROW = 200
_SCORE = re.compile(r"(?:Est\. )?(SPEC(?:int|fp|rate|speed)\w*20(?:06|17)\w*)")
_YEAR = re.compile(r"(?:spec\.cpu|SPEC(?:int|fp|rate|speed)\S*?|SPEC\S* C(?:PU|INT|FP)\D{0,4})(20\d\d)")


@dataclass(frozen=True)
class Iteration:
    """One run of one benchmark. `seconds` is left as text: beside a failure it means nothing."""

    line: int
    benchmark: str
    tuning: str
    status: str
    seconds: str
    selected: bool
    #: How many ran at once, where the file says. CPU2006's speed runs have one of each.
    copies: str = ""
    threads: str = ""


@dataclass(frozen=True)
class Score:
    line: int
    name: str
    value: str

    @property
    def tuning(self) -> str:
        return "base" if "_base" in self.name else "peak"


def score_name(label: str) -> str | None:
    """The metric that a summary line's label names, without "Est." and trademark signs."""
    match = _SCORE.fullmatch(re.sub(r"\(R\)|®", "", label))
    return match[1] if match else None


def missing_scores(scores: Sequence[Score], *, titled: bool) -> list[str]:
    """A report has the base and then the peak score after its tables, run or not. An excerpt needn't."""
    missing = [tuning for tuning in TUNINGS if all(score.tuning != tuning for score in scores)]
    if missing and titled:
        raise truncated("it ends before the base and peak scores that follow SPEC's tables")
    return [f"there is no {' or '.join(missing)} score, so this excerpt may be cut short"] if missing else []


def second_result(line: int) -> ReadError:
    return ReadError(f"line {line} belongs to a second result; put each in a file of its own")


def merge(every: Sequence[Iteration], selected: Sequence[Iteration]) -> list[Iteration]:
    """A report's first table has every run, and its second the selected ones again. An excerpt has parts."""
    known = {(run.benchmark, run.tuning) for run in every}
    chosen: dict[tuple[str, str], str] = {}
    merged = []
    for index, run in enumerate((*every, *selected)):
        key = run.benchmark, run.tuning
        if not run.selected or run.status != SUCCESS:
            merged += [run] if index < len(every) or key not in known else []
        elif key not in chosen:
            chosen[key] = run.seconds
            merged.append(run)
        elif chosen[key] != run.seconds:
            raise second_result(run.line)
    return merged


def unread_rows(lines: Sequence[str], read: Collection[int]) -> list[str]:
    """A warning if a line that isn't among those `read` has a benchmark's name and figures."""
    rows = [n for n, line in enumerate(lines, 1) if n not in read and _FIGURES.search(line, 0, _LONGEST_ROW)]
    return [f"rows outside SPEC's tables are left out, {len(rows)} from line {rows[0]} on"] if rows else []


def assemble(
    file_format: str,
    iterations: Sequence[Iteration],
    scores: Sequence[Score],
    details: Mapping[str, str],
    remarks: Sequence[str] = (),
) -> Imported:
    """Keep the successful iterations, and the scores that rest on nothing else."""
    valid = [run for run in iterations if run.status == SUCCESS]
    failed = [run for run in iterations if run.status not in (SUCCESS, NOT_RUN)]
    if not valid:
        counts = Counter(run.status for run in failed)
        causes = ", ".join(f"{n} with {_describe(status)}" for status, n in counts.items())
        raise ReadError(
            f"no valid run ({causes or 'nothing was run'}); the times beside failed runs are not results. "
            "SPEC's log says why they failed"
        )
    scored = {run.tuning for run in valid} - {run.tuning for run in failed}
    stated = [score for score in scores if score.tuning in scored and score.value[:1].isdigit()]
    numbers = Numbers([*(run.seconds for run in valid), *(score.value for score in stated)])

    samples = []
    for run in valid:
        if (seconds := numbers.parse(run.seconds, run.line)) <= 0:
            raise ReadError(
                f"line {run.line}: a successful run cannot take {run.seconds} s; the file is damaged"
            )
        metric = run.benchmark if run.tuning == "base" else f"{run.benchmark}.peak"
        samples.append(Sample(metric, seconds, "s", Kind.WALL_TIME))
    for score in stated:
        if value := numbers.parse(score.value, score.line):  # SPEC writes 0 for "no score"
            samples.append(Sample(score.name, value, "score", Kind.WALL_TIME, Better.HIGHER))

    warnings = [f"{run.benchmark} ({run.tuning}): {_describe(run.status)}; left out" for run in failed]
    run_tunings = {run.tuning for run in (*valid, *failed)}
    warnings += [
        f"line {score.line}: {score.name} has no {score.tuning} runs beside it; left out"
        for score in scores
        if score.tuning not in run_tunings and re.match(r"[0.,]*[1-9]", score.value)
    ]
    details = {**details, **_widths(valid)}
    # The formats spell it ref, refrate, refspeed and refrate(ref).
    details["workload"] = re.sub(r"^ref.*", "ref", details.get("workload", ""))
    if details["workload"] not in ("ref", ""):
        warnings.append(f"the workload is {details['workload']!r}, not SPEC's reference workload")
    of_2017 = any("2017" in score.name for score in scores) or any(run.benchmark[0] in "56" for run in valid)
    return Imported(
        file_format,
        "spec-cpu2017" if of_2017 else "spec-cpu2006",
        tuple(samples),
        tuple(dict.fromkeys([*warnings, *remarks])),
        {name: value for name, value in details.items() if value},
        frozenset(index for index, run in enumerate(valid) if run.selected),
    )


def _widths(runs: Sequence[Iteration]) -> dict[str, str]:
    """The numbers of copies and threads. Times that differ in these can't be compared."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for run in runs:
        for name, count in (("copies", run.copies), ("threads", run.threads)):
            if count:
                found[name if run.tuning == "base" else f"peak {name}"][count] = None
    return {name: ", ".join(counts) for name, counts in found.items()}


def unsupported_version(lines: Sequence[str]) -> str | None:
    """The year of a SPEC CPU result that names none of those which can be read."""
    years = [match[1] for line in lines if (match := _YEAR.search(line[:200]))]
    return years[0] if years and not {"2006", "2017"} & set(years) else None


def _describe(status: str) -> str:
    return f"status {status} ({_FAILURES[status]})" if status in _FAILURES else f"status {status[:20]}"
