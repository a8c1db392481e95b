# SPDX-License-Identifier: GPL-2.0-only
"""The report's files: they regenerate exactly, keep text as text, and replace only their own kind."""

import csv
import io
import shutil
from html.parser import HTMLParser
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest

from pibooster.cli import main
from pibooster_bench.results import Kind, Sample, Setup, Step, StepKey

from tests.unit.bench.fake_runs import count, flush_rate, noisy, report, skip_drawing, step, write

TEXT = "<script>x</script> | [a](b) ![c](d) $\\frac$ {{7*7}} ../\"',\n# e\x00\ud800"


def rows(text):
    """Quoted fields are text, and the others must be numbers."""
    return list(csv.DictReader(io.StringIO(text), quoting=csv.QUOTE_NONNUMERIC))


def pair(suite="x", metric="cost"):
    return [
        step(suite, group, noisy(metric, value, "instructions", Kind.INSTRUCTIONS))
        for group, value in (("baseline", 12_345_678), ("patched", 4_115_226))
    ]


def test_regenerates_byte_for_byte_wherever_the_runs_are(tmp_path):
    runs = [write(tmp_path / "results" / group, [flush_rate(group)]) for group in ("baseline", "off")]
    first = report(*reversed(runs), "--csv", "--pdf", output=tmp_path / "first")
    moved = shutil.copytree(tmp_path / "results", tmp_path / "moved")
    assert first == report(moved, "--csv", "--pdf", output=tmp_path / "second")
    assert "IOTLB flushes for each process" in first["plots/flush-rate-dom0-strict.svg"]
    for name in (name for name in first if name.endswith(".svg")):
        assert "Measured in an emulator" in first[name]
        pdf = first[name.replace(".svg", ".pdf")]
        assert pdf.startswith("%PDF-") and "/FontFile2" in pdf and "/Type3" not in pdf


def test_tables_export_unrounded_numbers(tmp_path, monkeypatch):
    skip_drawing(monkeypatch)
    files = report(write(tmp_path / "run", pair()), "--csv", output=tmp_path / "out")
    name = "tables/x-dom0-strict-instruction-counts-emulated.csv"
    [row] = rows(files[name])
    assert (row["Measure"], row["Verdict"]) == ("cost", "better")
    assert (row["baseline"], row["patched / baseline"]) == pytest.approx((12_345_678, 1 / 3), rel=1e-12)
    assert row["baseline margin"] == pytest.approx(123_456.78 * 4.302653 / 3**0.5)
    assert row["patched / baseline low"] < 1 / 3 < row["patched / baseline high"]
    assert "emulated" in row["Table"]
    assert f'href="{name}"' in files["report.html"]
    assert [(each["group"], each["n"]) for each in rows(files["tables/measures.csv"])] == [
        ("baseline", 3),
        ("patched", 3),
    ]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " \r=1", "\uff1d1"])
def test_text_is_no_formula_in_a_spreadsheet(tmp_path, monkeypatch, text):
    skip_drawing(monkeypatch)
    sample = Sample(text, -5, text, Kind.EVENTS)
    steps = [Step(StepKey(text, g, text, 0, text), Setup(False, text), (sample,)) for g in ("baseline", text)]
    files = report(write(tmp_path / "=run", steps), "--csv", output=tmp_path / "out")
    tables = [rows(content) for name, content in files.items() if name.endswith(".csv")]
    cells = [cell for table in tables for row in table for item in row.items() for cell in item]
    assert not [c for c in cells if isinstance(c, str) and c.strip().startswith(tuple("=+-@\uff1d"))]
    assert -5 in cells and f"'{text.strip()}" in cells


@pytest.mark.parametrize(
    "suites", [(TEXT,), ("lmbench", "flush-rate", "forkcost", "measure")], ids=("own", "ours")
)
def test_text_stays_text(tmp_path, monkeypatch, suites):
    if len(suites) > 1:
        skip_drawing(monkeypatch)
    samples = [Sample(TEXT, 1, TEXT, Kind.EVENTS, time=1), Sample(TEXT, 1, TEXT, Kind.WALL_TIME)]
    setup = Setup(emulated=False, machine=TEXT, details={TEXT: TEXT, "settings": TEXT})
    steps = [
        Step(StepKey(suite, group, TEXT, 0, TEXT), setup, tuple(samples), (TEXT,))
        for suite in suites
        for group in ("baseline", TEXT)
    ]
    files = report(write(tmp_path / "<b>", steps), "--csv", output=tmp_path / "out")
    images = []

    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert tag not in ("script", "b")
            for name, value in attributes:
                if name in ("href", "src", "srcset"):
                    assert value.startswith(("#", "data:")) or value in files
                if name in ("src", "srcset"):
                    images.append(unquote(value.removeprefix("data:image/svg+xml,")))

    Page().feed(files["report.html"])
    escaped = (
        "&lt;script&gt;x&lt;/script&gt; \\| \\[a\\](b) !\\[c\\](d) \\$\\\\frac\\$ {{7\\*7}} ../\"', \\# e"
    )
    assert escaped in files["report.md"]
    assert "<script" not in files["report.md"] + files["tables/README.md"]
    assert rows(files["tables/samples.csv"])[0]["metric"] == TEXT.replace("\n", " ")[:-2] + "\ufffd" * 2
    assert images
    for svg in (*images, *(content for name, content in files.items() if name.endswith(".svg"))):
        assert not any(element.tag.endswith("script") for element in ElementTree.fromstring(svg).iter())


def test_names_that_differ_only_in_what_a_file_name_drops_keep_their_files(tmp_path, monkeypatch):
    skip_drawing(monkeypatch)
    files = report(write(tmp_path / "run", [*pair("读"), *pair("写")]), "--csv", output=tmp_path / "out")
    assert {"plots/dom0-strict.svg", "plots/dom0-strict--2.svg"} < files.keys()
    assert sum("instruction-counts" in name for name in files) == 2


def test_an_earlier_report_goes_and_a_users_files_stay(tmp_path):
    output = tmp_path / "out"
    run = write(tmp_path / "run", [step("x", "baseline", [count("a", 1)])])
    assert {"plots/headline.pdf", "tables/samples.csv"} < report(run, "--csv", "--pdf", output=output).keys()
    mine = ["plots/mine.pdf", "plots/mine.svg", "tables/mine.csv"]
    for name in mine:
        (output / name).write_text("mine")
    assert sorted(report(write(tmp_path / "empty", []), output=output)) == sorted(
        [*mine, "report.html", "report.md"]
    )


@pytest.mark.parametrize(
    "name", ["report.md", "plots/headline.pdf", "tables/samples.csv", "tables/README.md"]
)
def test_a_users_file_is_never_replaced(tmp_path, monkeypatch, capsys, name):
    skip_drawing(monkeypatch)
    mine = tmp_path / "out" / name
    mine.parent.mkdir(parents=True)
    mine.write_text("my notes")
    run = write(tmp_path / "run", pair())
    assert main(["bench", "report", str(run), "--csv", "--pdf", "-o", str(tmp_path / "out")]) == 1
    assert f"{mine} is not from an earlier report" in capsys.readouterr().err
    assert [path.read_text() for path in (tmp_path / "out").rglob("*.*")] == ["my notes"]
