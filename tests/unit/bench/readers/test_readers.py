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

DATA = Path(__file__).parents[1] / "data"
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
    "terminal log": lambda text: f"\x1b]0;me@box\x07\x1b[01;32m{text}".replace("\n", "\x1b[0m\n").encode(),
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


def test_moved_columns_are_read_by_name_or_named_as_the_cause():
    def saved(order):
        rows = list(csv.reader(text_of("cpu2006.csv").splitlines()))
        tables = [[row[i] for i in order] if len(row) == len(order) else row for row in rows]
        return "\n".join(map(",".join, tables))

    assert reading(saved([0, *range(11, 0, -1)])) == CPU2006
    with pytest.raises(ReadError, match="line 5: the columns have been moved"):
        reading(saved(range(11, -1, -1)))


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
            imported = read_bytes(text[:length].encode(), "file")
        except ReadError as error:
            assert re.search("truncated|unknown format|empty", str(error)), length
        else:
            cut = any("may be cut short" in warning for warning in imported.warnings)
            samples = reading(text[:length])
            assert samples == READINGS[name][: len(samples) if cut else None], length


def test_output_of_one_lmbench_program():
    assert reading("Process fork+exit: 12.5 microseconds\n" * 2) == [("fork+exit", 12.5)] * 2
    with pytest.raises(ReadError, match="line 2 is truncated"):
        reading("Process fork+exit: 12.5 microseconds\nProcess fork+execve: 4")


PROGRAMS = {
    "lat_mmap 1m /tmp/f": ("0.524288 14\n1.048576 7.250", [("mmap-0.5m", 14), ("mmap-1m", 7.25)]),
    "lat_ctx -s 16 2 8": (
        '\n"size=16k ovr=0.80\n2 1.75\n8 2.50',
        [("context-switch-2p-16k", 1.75), ("context-switch-8p-16k", 2.5)],
    ),
    "lat_syscall read": ("Simple read: 0.1250 microseconds", [("simple-read", 0.125)]),
    "lat_sig catch": ("Signal handler overhead: 1.5000 microseconds", [("signal-handler-overhead", 1.5)]),
    "lat_unix_connect": ("UNIX connection cost : 9.5000 microseconds", [("unix-connection-cost", 9.5)]),
    "lat_ops": ("integer mul: 0.75 nanoseconds", [("integer-mul", 0.75)]),
    "par_ops": ("float add parallelism: 3.50", [("float-add-parallelism", 3.5)]),
    "bw_unix": ("AF_UNIX sock stream bandwidth: 900.50 MB/sec", [("af-unix-sock-stream-bandwidth", 900.5)]),
    "bw_tcp localhost": ("0.065536 800.25 MB/sec", [("socket-bandwidth-0.0625m", 800.25)]),
    "lat_mem_rd 1 64": ('"stride=64\n0.50000 4.125', [("memory-load-stride-64-0.5m", 4.125)]),
    "lat_fs": ("4k\t300\t5000\t9000", [("file-create-4k", 5000), ("file-delete-4k", 9000)]),
    "lat_http localhost": (
        "Avg xfer: 2.0KB, 20.0KB in 1.0000 millisecs, 20.48 MB/sec",
        [("http-bandwidth", 20.48)],
    ),
    "lmdd if=internal": ("8.0000 MB in 0.0100 secs, 800.0000 MB/sec", [("lmdd-bandwidth", 800)]),
    "tlb": ("tlb: 64 pages", [("tlb", 64)]),
    "mhz": ("2500 MHz, 0.4000 nanosec clock", [("clock", 2500)]),
    "cache": (
        "L1 cache: 32768 bytes 1.25 nanoseconds 64 linesize 4.00 parallelism",
        [("l1-cache-size", 32768), ("l1-cache-latency", 1.25)],
    ),
}


@pytest.mark.parametrize(
    "prompt", [None, "$ ", "root@box:~/lmbench# ./", "[me@box bin]$ /usr/lib/lmbench/bin/"]
)
@pytest.mark.parametrize("command", PROGRAMS)
def test_any_lmbench_program_with_or_without_its_prompt(command, prompt):
    output, expected = PROGRAMS[command]
    text = f"{prompt}{command}\n{output}\n{prompt.rstrip('./')}" if prompt else output
    assert reading(text) == expected
    assert not read_bytes(text.encode(), "file").warnings


@pytest.mark.parametrize(
    ("text", "metric", "value"),
    [
        ('"mappings\n0.524288 14', "mmap-0.5m", 14),
        ("$ bw_mem 256m rd\n268.44 9000.50", "bw-mem-rd-256m", 9000.5),
        ("$ bw_file_rd 512k open2close /tmp/rd\n0.524288 700.25", "bw-file-rd-open2close-0.5m", 700.25),
        ('"Mmap read bandwidth\n8.39 650.00', "mmap-read-bandwidth-8m", 650),
        ("$ par_mem -M 1m\n0.524288 5.50", "memory-load-parallelism-0.5m", 5.5),
        ('$ lat_mem_rd -t 1 16\n"stride=16\n1.00000 9.500', "random-load-stride-16-1m", 9.5),
        ("$ ./line\n64", "cache-line", 64),
    ],
)
def test_a_title_or_a_command_explains_bare_numbers(text, metric, value):
    assert reading(text) == [(metric, value)]


def test_bare_numbers_are_not_guessed_at_in_silence():
    imported = read_bytes(b"8.39 650.00\n", "file")
    assert [(sample.metric, sample.unit) for sample in imported.samples] == [("bandwidth-8m", "MB/s")]
    assert "paste the command too" in imported.warnings[0]
    with pytest.raises(ReadError, match="paste the command or the title"):
        reading("0.524288 5.50\n")
    assert "from line 2 on" in read_bytes(b"Pipe latency: 2 microseconds\n2 3.50\n", "file").warnings[0]


def test_lmbench_2s_wording():
    text = "[lmbench2.0 results for Linux old]\nPagefaults on /usr/tmp/XXX: 3 usecs\n"
    text += "File /usr/tmp/XXX write bandwidth:\t4000 KB/sec\n[Mon Jan 6 10:00:00 UTC 2003]\n"
    assert reading(text) == [("page-fault", 3), ("file-write-bandwidth", 4000)]
    assert read_bytes(text.encode(), "file").samples[0].unit == "us"


def test_a_run_without_its_closing_date_is_read_with_a_warning():
    text = text_of("lmbench.txt").rstrip().rpartition("\n")[0]
    assert reading(text) == LMBENCH
    [warning] = read_bytes(text.encode(), "file").warnings
    assert "may be cut short" in warning


@pytest.mark.parametrize("title", ["   L M B E N C H  2 . 0   S U M M A R Y\n", ""])
def test_lmbenchs_summary_names_the_files_to_use(title):
    table = "Processor, Processes - times in microseconds - smaller is better\nhost Linux 900 0.3 210. 700.\n"
    with pytest.raises(ReadError, match=r"`make summary`.*raw files"):
        reading(title + table)


@pytest.mark.parametrize("kind", ["csv", "rsf", "txt"])
@pytest.mark.parametrize(("known", "year"), [("2017", "2026"), ("2006", "2000")])
def test_another_spec_version_is_named(kind, known, year):
    with pytest.raises(ReadError, match=f"SPEC CPU{year} is not supported"):
        reading(text_of(f"cpu{known}.{kind}").replace(known, year))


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
