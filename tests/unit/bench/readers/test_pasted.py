# SPDX-License-Identifier: GPL-2.0-only
"""Results as people pass them on: quoted, logged, cut out or run together. None is lost in silence."""

import io
import json
import re
import tarfile
from pathlib import Path

import pytest

from pibooster.cli import main
from pibooster_bench.readers import ReadError, read_bytes

DATA = Path(__file__).parents[1] / "data"
LMBENCH = [
    "Process fork+exit: 320.0000 microseconds",
    "Process fork+execve: 960.0000 microseconds",
    "Simple read: 0.1250 microseconds",
    "Pagefaults on /srv/x: 2.5000 microseconds",
]
FIGURES = [("fork+exit", 320), ("fork+exec", 960), ("simple-read", 0.125), ("page-fault", 2.5)]
HEADER = "Benchmarks       Copies  Run Time     Rate        Copies  Run Time     Rate\n"
RULE = "=" * 81 + "\n"
ROWS = "502.gcc_r             2        350       8.00  *\n541.leela_r           2        820       4.50  *\n"
BASE = " Est. SPECrate(R)2017_int_base           6.00\n"
PEAK = " Est. SPECrate(R)2017_int_peak                                         Not Run\n"
TIMES, SCORE = [("502.gcc_r", 350), ("541.leela_r", 820)], [("SPECrate2017_int_base", 6)]


def read(text):
    imported = read_bytes(text.encode(), "file")
    return [(sample.metric, sample.value) for sample in imported.samples], " ".join(imported.warnings)


def processes(**times):
    labels = {"exit": "exit", "exec": "execve", "sh": "/bin/sh -c"}
    return "".join(
        f"Process fork+{labels[case]}: {time} microseconds\n" for case, each in times.items() for time in each
    )


MARGINS = [
    "> ",
    ">> ",
    " > > ",
    "[  12.345678] ",
    "2025-03-04T05:06:07.89Z ",
    "[05:06:07] ",
    "Mar 04 05:06:07 ",
]


@pytest.mark.parametrize("margin", MARGINS)
@pytest.mark.parametrize("name", sorted(path.name for path in DATA.glob("[cl]*.*")))
def test_a_quoted_or_logged_file_reads_as_the_file(name, margin):
    text = (DATA / name).read_text()
    assert read(re.sub("(?m)^", margin, text)) == read(text)


@pytest.mark.parametrize(
    "prefix", ["> ", "JD> ", "| ", "- ", "+", "# ", "box: ", "out.txt:12:", "$ lat_proc x "]
)
def test_what_stands_before_a_label_renames_nothing(prefix):
    assert read("".join(f"{prefix}{line}\n" for line in LMBENCH)) == (FIGURES, "")


def test_a_quoted_result_compares_with_a_plain_one(tmp_path, capsys):
    (tmp_path / "old").write_text("".join(f"> {line}\n" for line in LMBENCH))
    (tmp_path / "new").write_text(re.sub(r"\d+\.\d+", lambda m: str(float(m[0]) / 2), "\n".join(LMBENCH)))
    assert main(["bench", "compare", "--json", str(tmp_path / "old"), str(tmp_path / "new")]) == 0
    [comparison] = json.loads(capsys.readouterr().out)["comparisons"]
    assert [measure["ratios"]["new"]["value"] for measure in comparison["measures"]] == [0.5] * 4


def test_a_statically_linked_child_keeps_a_metric_of_its_own():
    assert read("Static Process fork+exit: 90 microseconds")[0] == [("static-process-fork-exit", 90)]


@pytest.mark.parametrize(
    "line",
    [
        "File /srv/x write bandwidth:64000 KB/sec",
        "File /srv/x write bandwidth: 64000KB/sec",
        "File  /srv/x  write bandwidth :\t64000  KB/sec",
        "File /srv/x write bandwidth: 64000 KB/sec   <- slow?",
        '"File /srv/x write bandwidth: 64000 KB/sec",,',
    ],
)
def test_spacing_and_remarks_change_nothing(line):
    assert read("\n".join([*LMBENCH, line])) == ([*FIGURES, ("file-write-bandwidth", 64000)], "")


@pytest.mark.parametrize(
    "line",
    [
        "Pipe latency: 9.5000",
        "Pipe latency 9.5000 microseconds",
        "Pipe latency: 9.5 us",
        "9.5000 microseconds",
        "My own test: 9.5 / 4.5 microseconds",
        "0.524288 14 12",
        "| 2 5.25",
        "2 5.25 (after)",
    ],
)
def test_a_line_that_cannot_be_read_is_named(line):
    samples, warnings = read("\n".join([*LMBENCH, line]))
    assert samples == FIGURES and "line 5 is left out" in warnings and line in warnings


@pytest.mark.parametrize(
    "log",
    [
        "$ tr a b </proc/1/cmdline\r\n/sbin/init\0splash\0\r\n$ lat_proc fork\r\n{}\r\n",
        "login: root\r\0\n{}\r\0\n",
        "\x1b]7;box\x1b\\\x1b[?2004h$ lat_proc fork\r\n\x1b(B\x1b[38:5:2m{}\x1b[ q\x1b=\r\n",
        "$ lat_proc frok\b \b\b \b\b \bork\n\x07{}\x07\n",
    ],
    ids=["nul", "serial line", "escapes", "typing"],
)
def test_a_terminals_log(log):
    assert read(log.format(LMBENCH[0])) == (FIGURES[:1], "")


def test_an_archive_is_not_read_as_one_result():
    archive, text = io.BytesIO(), "\n".join(["", *LMBENCH, ""]).encode()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        entry = tarfile.TarInfo("results")
        entry.size = len(text)
        tar.addfile(entry, io.BytesIO(text))
    with pytest.raises(ReadError, match="unpack an archive"):
        read_bytes(archive.getvalue(), "file")


@pytest.mark.parametrize(
    ("times", "warning"),
    [
        ({"exit": [250], "exec": [800], "sh": [260]}, "fork+sh can't be faster than fork+exec"),
        ({"exit": [250], "sh": [240]}, "fork+sh can't be faster than fork+exit"),
        (
            {"exit": [250, 252], "exec": [256, 259]},
            "fork+exec is within 3 % of fork+exit, so the exec probably",
        ),
        ({"exit": [250], "exec": [240]}, "fork+exec can't be faster than fork+exit"),
        ({"exit": [250], "exec": [800, 251, 810]}, "fork+exec is within 1 % of fork+exit"),
    ],
)
def test_figures_that_show_a_failed_child_are_kept_with_a_warning(times, warning):
    samples, warnings = read(processes(**times))
    assert len(samples) == sum(map(len, times.values())) and warning in warnings


def test_sound_process_figures_get_no_warning():
    assert read(processes(exit=[250, 120], exec=[800, 255], sh=[2400, 790]))[1] == ""


OLD, NEW = processes(exit=[320]), processes(exit=[160])


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (f"Stock:\n{OLD}\nPatched:\n{NEW}", "'Stock:' (line 2) and 'Patched:' (line 5)"),
        (
            f"A\n$ uname\nLinux\n$ lat_proc fork\n{OLD}B\n$ uname\nLinux\n$ lat_proc fork\n{NEW}",
            "'A' (line 5) and 'B'",
        ),
        (f"{OLD}# pibooster on\n{NEW}", "no heading (line 1) and '# pibooster on'"),
        (
            f"a# lat_proc fork\n{OLD}b# lat_proc fork\n{NEW}",
            "'a# lat_proc fork' (line 2) and 'b# lat_proc fork'",
        ),
        (f"> {OLD}{NEW}", "'>' (line 1) and no heading"),
        (f"-{OLD}+{NEW}", "'-' (line 1) and '+'"),
    ],
    ids=["headings", "long headings", "a switch", "prompts", "a reply", "a diff"],
)
def test_two_set_ups_in_one_file_are_named(text, names):
    samples, warnings = read(text)
    assert (
        samples == [("fork+exit", 320), ("fork+exit", 160)] and f"fork+exit stands under {names}" in warnings
    )


def test_repeats_under_one_heading_are_just_repeats():
    round_ = f'$ lat_proc fork\n{OLD}$ lat_ctx -s 0 2\n\n"size=0k ovr=1.25\n2 3.50\n'
    samples, warnings = read("Results:\n" + round_ * 3)
    assert len(samples) == 6 and not warnings


def test_a_file_that_cannot_be_compared_with_itself_says_why(tmp_path, capsys):
    (tmp_path / "both").write_text(f"Stock:\n{OLD}\nPatched:\n{NEW}")
    assert main(["bench", "compare", str(tmp_path / "both")]) == 1
    assert "'Stock:' (line 2) and 'Patched:'" in capsys.readouterr().err


@pytest.mark.parametrize(
    "line",
    [
        "> Process fork+exit: 320.5 / 160.5 microseconds",
        "Process fork+exit: 320.5\t160.5 microseconds",
        "Pipe latency: 320.5 microseconds -> 160.5 microseconds",
        "Pipe latency: 320.5 microseconds   |   Pipe latency: 160.5 microseconds",
    ],
)
def test_two_columns_are_refused_by_name(line):
    with pytest.raises(ReadError, match=r"line 3 has two columns, 320\.5 and 160\.5"):
        read(f"Hello,\n\n{line}\n")


def test_what_a_whole_run_skips_is_counted(capsys):
    assert main(["bench", "import", str(DATA / "lmbench.txt")]) == 0
    assert "Skipped: 3 figures" in capsys.readouterr().out


def test_a_number_that_no_benchmark_prints_is_refused():
    with pytest.raises(ReadError, match="line 1: 1e308 is out of"):
        read(processes(exit=["1e308"]))


@pytest.mark.parametrize(
    ("text", "expected", "cut"),
    [
        (HEADER + RULE + ROWS + BASE + PEAK, TIMES + SCORE, False),
        (RULE + ROWS + BASE + PEAK, TIMES + SCORE, False),
        (ROWS + ROWS + BASE + PEAK, TIMES + SCORE, False),
        (ROWS.splitlines(True)[1] + RULE + ROWS + BASE + PEAK, TIMES[::-1] + SCORE, False),
        (re.sub(" +", " ", ROWS + BASE + PEAK), TIMES + SCORE, False),
        (ROWS + BASE, TIMES + SCORE, True),
        (HEADER + ROWS, TIMES, True),
        (ROWS, TIMES, True),
    ],
    ids=["selected", "no header", "no rule", "the tail", "spaces lost", "base alone", "no score", "rows"],
)
def test_an_excerpt_of_specs_text_report(text, expected, cut):
    samples, warnings = read(text)
    assert samples == expected and ("may be cut short" in warnings) == cut
    imported = read_bytes(text.encode(), "file")
    assert (imported.suite, imported.details) == ("spec-cpu2017", {"copies": "2"})


def test_an_excerpt_of_specs_csv_report():
    text = (DATA / "cpu2006.csv").read_text()
    tail = text[text.index('"Selected Results Table"') :]
    assert read(tail) == ([("400.perlbench", 100.2), ("401.bzip2", 50.5), ("SPECint_base2006", 20)], "")
    with pytest.raises(ReadError, match="the rows have no header"):
        read(re.sub("(?m)^Benchmark.*", "", tail))
    samples, warnings = read(text[text.index("401.bzip2") :])
    assert len(samples) == 3 and "left out, 3 from line 1 on" in warnings


def test_specs_statuses_in_lower_case():
    text = (DATA / "cpu2006.csv").read_text()
    assert read(text.replace(",S,", ",s,").replace(",NR", ",nr")) == read(text)


@pytest.mark.parametrize("kind", ["csv", "rsf", "txt"])
def test_two_spec_results_in_one_file_are_refused(kind):
    text = (DATA / f"cpu2006.{kind}").read_text()
    with pytest.raises(ReadError, match=r"line \d+ belongs to a second result"):
        read(text + text.replace("100.2", "90.2"))


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (f"{ROWS}| 557.xz_r   2   400   5.40  *\n{BASE}{PEAK}", "left out, 1 from line 3 on"),
        (ROWS + BASE + PEAK.replace("Not Run", "7.00"), "line 4: SPECrate2017_int_peak has no peak runs"),
        (ROWS + BASE + PEAK + OLD, "lmbench's results from line 5 on are left out"),
    ],
    ids=["a row", "a score", "lmbench"],
)
def test_what_an_excerpt_leaves_out_is_named(text, warning):
    samples, warnings = read(text)
    assert samples == TIMES + SCORE and warning in warnings
