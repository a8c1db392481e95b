# SPDX-License-Identifier: GPL-2.0-only
"""The readers give back whatever figures were written, and meet damage with a result or their own error."""

import contextlib
import re
from pathlib import Path
from statistics import geometric_mean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pibooster_bench.readers import ReadError, read_bytes

DATA = Path(__file__).parents[1] / "data"
LABELS = {
    "Process fork+exit": "fork+exit",
    "Process fork+execve": "fork+exec",
    "Process fork+/bin/sh -c": "fork+sh",
    "Simple syscall": "syscall",
    "Select on 100 tcp fd's": "select-on-100-tcp-fds",
    "TCP latency using 127.0.0.1": "tcp-latency-using-127-0-0-1",
    "Pagefaults on /tmp/a:1": "page-fault",
}
BENCHMARKS = ("500.perlbench_r", "502.gcc_r", "505.mcf_r", "557.xz_r")

figures = st.integers(1, 10**9).map(lambda n: n / 10**4)
results = st.lists(st.tuples(st.sampled_from(list(LABELS)), figures), min_size=1, max_size=8)
times = st.integers(100, 99999).map(lambda n: n / 10)
#: Each benchmark's three runs. The first is the selected one.
runs = st.dictionaries(st.sampled_from(BENCHMARKS), st.tuples(times, times, times), min_size=1)
damage = st.text("0123456789 .,:;-+eE*=\"'>[]\n\t\0\b\x1bSNRk", max_size=6) | st.sampled_from(
    ["1e308", "1e-320", "9" * 400, "nan", "-1", "0", "²", "٣"]
)


@st.composite
def savers(draw):
    """A way to pass a file on that must change none of its figures."""
    margin = draw(st.sampled_from(["", "> ", ">> ", "[   3.141592] ", "\x1b[0m"]))
    ending = draw(st.sampled_from(["\n", "\r\n", "\r", "  \n", "\r\r\n", "\n\n"]))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "latin-1"]))
    return lambda lines: "".join(margin + line + ending for line in lines).encode(encoding)


def samples(data):
    return [(sample.metric, sample.value) for sample in read_bytes(data, "file").samples]


def as_csv(runs, score):
    header = 'Benchmark,"Base # Copies","Base Run Time","Base Rate","Base Selected","Base Status"'
    rows = [
        (i, f"{name},1,{t},{1000 / t:.6f},{int(not i)},S") for name in runs for i, t in enumerate(runs[name])
    ]
    yield from ('"Full Results Table"', header, *(row for _, row in rows))
    yield from ('"Selected Results Table"', header, *(row for i, row in rows if not i))
    yield from (f"SPECrate2017_int_base,{score}", 'SPECrate2017_int_peak,"Not Run"')


def as_txt(runs, score):
    rows = [
        f"{name:16}{1:7}{t:11}{1000 / t:11.3f}  {'*SS'[i]}" for name in runs for i, t in enumerate(runs[name])
    ]
    yield from ("SPEC CPU(R)2017 Integer Rate Result", "Benchmarks       Copies  Run Time     Rate", *rows)
    yield from ("=" * 80, *(row for row in rows if row.endswith("*")))
    yield from (f" SPECrate(R)2017_int_base   {score}", " SPECrate(R)2017_int_peak   Not Run")


def as_rsf(runs, score):
    fields = {"basemean": score, "metric": "CINT2017", "runmode": "rate"}
    for name in runs:
        for i, t in enumerate(runs[name]):
            own = {"ratio": f"{1000 / t:.6f}", "reported_time": t, "selected": int(not i), "valid": "S"}
            fields |= {f"results.{name.replace('.', '_')}.base.00{i}.{key}": own[key] for key in own}
    return (f"spec.cpu2017.{key}: {value}" for key, value in fields.items())


@given(results, st.sampled_from(".,"), savers())
def test_lmbench_figures_come_back(results, mark, save):
    lines = [f"{label}: {f'{value:.4f}'.replace('.', mark)} microseconds" for label, value in results]
    assert samples(save(lines)) == [(LABELS[label], value) for label, value in results]


@pytest.mark.parametrize("write", [as_csv, as_txt, as_rsf])
@given(runs, savers())
def test_spec_figures_come_back(write, runs, save):
    score = round(geometric_mean(1000 / each[0] for each in runs.values()), 6)
    data = save(write(runs, score))
    expected = [(name, time) for name in runs for time in runs[name]]
    assert samples(data) == [*expected, ("SPECrate2017_int_base", score)]
    assert read_bytes(data, "file").selected == set(range(0, len(expected), 3))


@given(results, st.data())
def test_a_damaged_lmbench_line_is_read_or_named(results, data):
    lines = [f"{label}: {value:.4f} microseconds" for label, value in results]
    index = data.draw(st.integers(0, len(lines) - 1))
    at = data.draw(st.integers(0, len(lines[index])))
    junk = data.draw(st.text("0123456789 .,:;/|-xé", max_size=3))
    lines[index] = lines[index][:at] + junk + lines[index][at + data.draw(st.integers(0, 3)) :]
    with contextlib.suppress(ReadError):
        imported = read_bytes("\n".join(lines).encode(), "file")
        named = any(warning.startswith(f"line {index + 1}") for warning in imported.warnings)
        assert named or len(imported.samples) == len(lines)


@pytest.mark.parametrize("path", sorted(DATA.glob("[cl]*.*")), ids=lambda path: path.name)
@given(st.lists(st.tuples(st.integers(0, 10**6), damage), min_size=1, max_size=4))
def test_damage_gives_usable_samples_or_an_error_that_names_the_file(path, edits):
    words = re.split(r"([\s,]+)", path.read_text())
    for position, text in edits:
        words[position % len(words)] = text
    try:
        imported = read_bytes("".join(words).encode(), "file")
    except ReadError as error:
        assert str(error).startswith("file: ")
    else:
        assert imported.samples and all(sample.value > 0 for sample in imported.samples)
        assert all(index < len(imported.samples) for index in imported.selected)


@given(st.binary(max_size=200))
def test_arbitrary_bytes_are_refused(data):
    with pytest.raises(ReadError):
        read_bytes(data, "file")
