# SPDX-License-Identifier: GPL-2.0-only
"""Foreign result files give the right samples however they were saved, or an error that says why not."""

import csv
import io
import json
import re
from pathlib import Path

import pytest

from pibooster.cli import main
from pibooster_bench.readers import MAX_BYTES, ReadError, read_bytes, read_file

DATA = Path(__file__).parent / "data" / "bench"
CPU2006 = [
    *(("400.perlbench", seconds) for seconds in (99.5, 100.2, 101.5)),
    *(("401.bzip2", seconds) for seconds in (50.5, 50.1, 51.2)),
    ("SPECint_base2006", 20.0),
]
CPU2017 = [
    ("500.perlbench_r", 1200.5),
    ("500.perlbench_r.peak", 1100.5),
    ("502.gcc_r", 300.5),
    ("SPECrate2017_int_base", 4.0),
]
LMBENCH = [
    ("syscall", 0.25),
    ("select-on-10-fds", 0.5),
    ("protection-fault", 0.75),
    ("pipe", 20.125),
    ("fork+exit", 400.5),
    ("fork+exec", 900.25),
    ("fork+sh", 2000.75),
    ("page-fault", 3.5),
    ("mmap-0.5m", 18),
    ("mmap-8m", 210),
    ("pipe-bandwidth", 512.5),
    ("context-switch-2p-0k", 5.25),
    ("context-switch-4p-0k", 5.5),
]
READINGS = {
    "lmbench.txt": LMBENCH,
    **{f"cpu2006.{kind}": CPU2006 for kind in ("csv", "rsf", "txt")},
    **{f"cpu2017.{kind}": CPU2017 for kind in ("csv", "rsf", "txt")},
}


def text_of(name):
    return (DATA / name).read_text()


def reading(content):
    data = content.encode() if isinstance(content, str) else content
    return [(sample.metric, sample.value) for sample in read_bytes(data, "file").samples]


def decimal_commas(text):
    return re.sub(r"(?<=\d)\.(?=\d+(?![\w.]))", ",", text)


RESAVES = {
    "unchanged": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "latin-1": lambda text: f"Größe\n{text}".encode("latin-1"),
    "no final newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("resave", RESAVES)
@pytest.mark.parametrize("name", READINGS)
def test_reads_the_same_however_it_was_saved(name, resave):
    assert reading(RESAVES[resave](text_of(name))) == READINGS[name]


@pytest.mark.parametrize("name", [name for name in READINGS if not name.endswith(".csv")])
def test_decimal_commas(name):
    assert reading(decimal_commas(text_of(name))) == READINGS[name]


@pytest.mark.parametrize("delimiter", [";", "\t", ","])
@pytest.mark.parametrize("name", ["cpu2006.csv", "cpu2017.csv"])
def test_spreadsheet_with_decimal_commas(name, delimiter):
    saved = io.StringIO()
    for row in csv.reader(text_of(name).splitlines()):
        padded = row + [""] * (12 - len(row))
        csv.writer(saved, delimiter=delimiter).writerow(map(decimal_commas, padded))
    assert reading(saved.getvalue()) == READINGS[name]


def test_decimal_commas_between_commas_are_refused():
    with pytest.raises(ReadError, match=r"line 6.*columns have shifted"):
        reading(decimal_commas(text_of("cpu2006.csv")))


def test_thousands_need_a_decimal_mark_beside_them():
    text = text_of("cpu2017.csv")
    assert reading(text.replace("1200.5", '"1,200.5"')) == CPU2017
    with pytest.raises(ReadError, match="line 8: '1,200' is not a number"):
        reading(text.replace("1200.5", '"1,200"'))


@pytest.mark.parametrize("kind", ["csv", "rsf", "txt"])
def test_selected_runs(kind):
    imported = read_file(DATA / f"cpu2006.{kind}")
    assert [imported.samples[index].value for index in sorted(imported.selected)] == [100.2, 50.5]
    assert (imported.suite, imported.details["cpu"]) == ("spec-cpu2006", "Example CPU")


@pytest.mark.parametrize("kind", ["csv", "rsf", "txt"])
def test_a_failed_run_is_named(kind):
    assert "502.gcc_r (peak): status RE (run error); left out" in read_file(DATA / f"cpu2017.{kind}").warnings


@pytest.mark.parametrize("kind", ["csv", "rsf", "txt"])
def test_a_file_of_failed_runs_gives_no_time(kind):
    text = re.sub(r"(?m)(?<=[, ])[S*](?=[, ]|$)", "VE", text_of(f"cpu2006.{kind}"))
    with pytest.raises(ReadError, match=r"no valid run \(6 with status VE"):
        reading(text)


def test_peak_alone_in_a_text_report():
    text = re.sub(r"(?m)^(\d{3}\.\S+ +)(.{29})", lambda m: m[1] + " " * 31 + m[2], text_of("cpu2006.txt"))
    assert reading(text) == [(f"{name}.peak", value) for name, value in CPU2006[:-1]]


@pytest.mark.parametrize("name", ["lmbench.txt", "cpu2006.csv", "cpu2006.rsf", "cpu2006.txt", "cpu2017.csv"])
def test_no_truncation_is_misread(name):
    text = text_of(name)
    for length in range(len(text)):
        try:
            samples = reading(text[:length])
        except ReadError as error:
            assert re.search("truncated|unknown format|empty", str(error)), length
        else:
            assert samples == READINGS[name], length


def test_output_of_one_lmbench_program():
    assert reading("Process fork+exit: 12.5 microseconds\n" * 2) == [("fork+exit", 12.5)] * 2
    with pytest.raises(ReadError, match="line 2 is truncated"):
        reading("Process fork+exit: 12.5 microseconds\nProcess fork+execve: 4")


def test_lat_proc_without_its_child_warns():
    text = text_of("lmbench.txt").replace("integer add", "sh: 1: /var/tmp/lmbench/hello: not found\n")
    assert "falsely short" in read_bytes(text.encode(), "file").warnings[0]
    assert not read_file(DATA / "lmbench.txt").warnings


@pytest.mark.parametrize("value", ["0.0000", "-0.1000", "nan", "inf"])
def test_lmbench_non_measurements_are_left_out(value):
    assert reading(text_of("lmbench.txt").replace("0.2500 micro", f"{value} micro", 1)) == LMBENCH[1:]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\n", "empty"),
        (b"name,value\na,1\n", "unknown format"),
        (b"PK\x03\x04\0\0", "not a text file"),
        (b"a" * (MAX_BYTES + 1), "too large"),
    ],
    ids=["empty", "foreign", "binary", "oversized"],
)
def test_errors_name_the_file_and_the_cause(data, cause):
    with pytest.raises(ReadError, match=f"^file: .*{cause}"):
        reading(data)


def test_an_endless_file_is_not_read_to_its_end():
    with pytest.raises(ReadError, match="too large"):
        read_file(Path("/dev/zero"))


def test_import_command(tmp_path, capsys):
    misnamed = tmp_path / "lmbench.txt"
    misnamed.write_text(text_of("cpu2006.rsf"))
    assert main(["bench", "import", str(misnamed), "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document["format"] == "spec-rsf"
    assert document["samples"][1] == {
        "metric": "400.perlbench",
        "value": 100.2,
        "unit": "s",
        "kind": "wall-time",
        "better": "lower",
        "selected": True,
    }
    assert main(["bench", "import", str(tmp_path / "absent")]) == 1
    assert "No such file" in capsys.readouterr().err
