# SPDX-License-Identifier: GPL-2.0-only
"""The report leads with the answer for any input, and shows what has data: no more, and no less."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from pibooster.cli import main
from pibooster_bench.analysis.dataset import load_folders
from pibooster_bench.analysis.tables import Table
from pibooster_bench.report.document.blocks import Figure, Notice, Paragraph
from pibooster_bench.report.sections.common.data import Data
from pibooster_bench.report.sections.outline import build_report
from pibooster_bench.results import Better, Kind, Run, Sample, Setup
from pibooster_bench.results.groups import BASELINE_DETAIL, CACHE_OFF
from pibooster_bench.suites.catalog import CATALOG

from tests.unit.bench.fake_runs import (
    SETUP,
    count,
    flush_rate,
    good_steps,
    noisy,
    report,
    skip_drawing,
    step,
    write,
)

ROOT = Path(__file__).parents[4]
DATA = Path(__file__).parents[1] / "data"
HOST = Setup(emulated=False, machine="Xeon", cpus=8, xen_version="4.20.1-2")


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    skip_drawing(monkeypatch)


def document(steps):
    return build_report(Data([Run("run", steps=tuple(steps))]))


def blocks(steps, kind):
    return [block for block in document(steps).blocks() if isinstance(block, kind)]


def figures(steps):
    return {figure.name.strip(): figure.panels for figure in blocks(steps, Figure)}


def costs(suite, kind=Kind.INSTRUCTIONS, unit="instructions", setup=SETUP, **groups):
    """Each group's values are those of the measures a, b and so on."""
    return [
        replace(
            step(
                suite,
                group,
                [s for m, v in zip("abc", values, strict=False) for s in noisy(m, v, unit, kind)],
            ),
            setup=setup,
        )
        for group, values in groups.items()
    ]


def once(steps):
    return [replace(each, samples=each.samples[1::3]) for each in steps]


def sweep(group, cost):
    points = (noisy("alloc", cost * cpus, "ns", Kind.INSTRUCTIONS) for cpus in (32, 1, 8))
    samples = [replace(s, load=cpus) for cpus, each in zip((32, 1, 8), points, strict=True) for s in each]
    return step("scaling", group, samples)


def command(group, flushes, settings="command='make -j2' warmups=1", **details):
    setup = replace(SETUP, details={"settings": settings, **details})
    return replace(step("measure", group, noisy("flushes", flushes, "flushes", Kind.EVENTS)), setup=setup)


LEADS = {
    "Under Firefox, IOTLB flushes go from 9,000 a minute on stock Xen and Linux to 0 with PiBooster, "
    "once warm: 100 % fewer.": good_steps(),
    "With PiBooster, “make -j2” causes 99 % fewer IOTLB flushes (10 against 1,000).": [
        *good_steps(),
        command("baseline", 1000),
        command("patched", 10),
    ],
    "In the suite x, PiBooster runs 50 % fewer instructions than stock (geometric mean of 2 measures), "
    "but is significantly worse in “b”, by 100 %.": costs("x", baseline=(80, 10), patched=(10, 20)),
    "In the suite x, PiBooster runs 100 % more instructions than stock (geometric mean of 2 measures); "
    "there are too few samples for a significance test.": once(costs("x", baseline=(1, 2), patched=(2, 4))),
    "In the suite x, “new” does not differ significantly from “old” in time "
    "(geometric mean of 2 measures).": costs("x", Kind.WALL_TIME, "s", HOST, old=(100, 200), new=(99.9, 199)),
    "In the suite x, “a” is 1 s in emulated time with PiBooster, against 2 with stock: 50 % lower, "
    "which is better.": costs("x", Kind.WALL_TIME, "s", baseline=(2,), patched=(1,)),
    "In the suite x, PiBooster is lower than stock in 2 of 3 flush counts and higher in 1; the largest "
    "relative change is in “b”, from 50 to 0 flushes.": [
        *costs("x", Kind.EVENTS, "flushes", baseline=(10, 50, 3), patched=(5, 0, 6)),
        *costs("a larger gain in emulated time", Kind.WALL_TIME, "s", baseline=(900,), patched=(1,)),
    ],
    "In the suite scaling, “alloc” at load 32 is 32 ns with PiBooster, against 128 with stock: 75 % lower, "
    "which is better.": [sweep("baseline", 4), sweep("patched", 1)],
    "In 2 of 3 experiments, PiBooster runs 10 % to 50 % fewer instructions than stock, and in 1 it runs "
    "20 % more.": [
        each
        for suite, cost in (("x", 50), ("y", 90), ("z", 120))
        for each in costs(suite, baseline=(100,), patched=(cost,))
    ],
    "In the suite x, “a” is 7 instructions with stock, and no other group has it to compare with.": costs(
        "x", baseline=(7,)
    ),
}


@pytest.mark.parametrize("sentence", LEADS, ids=range(len(LEADS)))
def test_leads_with_a_sentence_a_chart_and_the_place(sentence):
    lead = document(LEADS[sentence]).lead
    assert lead.sentence == sentence
    [chart] = lead.blocks
    assert chart.name == "headline" and all(panel.labels for panel in chart.panels)
    place = "Measured in an emulator" if LEADS[sentence][0].setup.emulated else "Measured on Xeon"
    assert lead.where.startswith(place) and chart.where.startswith(place)


def test_the_first_screen_warns_of_unlike_set_ups():
    stock, patched = costs("x", setup=HOST, baseline=(2,), patched=(1,))
    lead = document([stock, replace(patched, setup=replace(HOST, machine="Atom"))]).lead
    assert "unlike set-ups, machine" in lead.blocks[1].text
    assert "Xeon" in lead.where and "Atom" in lead.where


def test_the_page_opens_with_the_answer_and_then_the_paper(tmp_path):
    files = report(write(tmp_path / "run", good_steps()), output=tmp_path / "out")
    page, summary = files["report.html"], files["report.md"]
    order = ["<body>", "Under Firefox", "Measured in", "<img", "<h2>Beside the paper", "<table", "<h2>IOTLB"]
    assert [page.index(text) for text in order] == sorted(page.index(text) for text in order)
    assert "target" not in summary.lower()
    assert "| lmbench fork+exit | 0.889× | - | 0.500× " in summary
    assert "| 388 | 345 | us | 400 | 200 | emulated us |" in summary
    plots = [name for name in files if name.startswith("plots/")]
    assert len(plots) == summary.count("](plots/") == page.count("<img ") == page.count("<source ") > 5


def test_sections_without_data_are_left_out():
    steps = costs("fio-instructions", baseline=(2,), patched=(1,))
    assert [section.title for section in document(steps).sections] == ["Network and disk", "Method", "Runs"]
    assert not blocks(steps, Notice)
    assert document([]).lead.sentence == "No step has finished, so there is no result yet."


@pytest.mark.parametrize("suite", [*CATALOG, "measure", "main", "mine", "mine-instructions"])
def test_every_suite_shows_measures_that_the_report_does_not_know(suite):
    steps = costs(suite, baseline=(1234, 20), patched=(617, 10))
    assert len(figures(steps)) >= 1 + (suite != "measure")  # the headline, and the suite's own if it differs
    assert any("1,234" in cell for table in blocks(steps, Table) for row in table.rows for cell in row)


def test_an_unknown_suite_gets_a_plot_for_each_shape_of_its_samples():
    def mixed(group, cost):
        series = [count("faults", cost, time=time) for time in (10, 30)]
        plain = [s for name in "ab" for s in noisy(name, cost, "instructions", Kind.INSTRUCTIONS)]
        swept = sweep(group, cost)
        return replace(swept, samples=(*swept.samples, *series, *plain, count("flushes", cost - 1)))

    steps = [mixed("native", 0.5), mixed("baseline", 4), mixed("patched", 1)]
    found = {
        name.removeprefix("scaling (Dom0, strict)"): panels[0] for name, panels in figures(steps).items()
    }
    assert found[""].ratios and found[""].bars["patched"]["a"].value == 0.25
    assert {group: bars["flushes"].value for group, bars in found[" events"].bars.items()}["patched"] == 0
    assert found[" sweep 1"].curves["baseline"] == [(1, 4), (8, 32), (32, 128)]
    assert found[" 1"].curves["baseline"] == [(10, 24), (30, 12)]  # a minute, as in the table
    assert any("patched / native" in table.header for table in blocks(steps, Table))
    assert any("100 % more instructions than native Linux" in each.text for each in blocks(steps, Paragraph))


def test_measures_of_very_unlike_sizes_get_axes_of_their_own():
    sizes = {"a.cache": 90, "b.cache": 95, "a.machine": 9000, "b.machine": 9900}
    panels = figures([step("x", "patched", [count(*size) for size in sizes.items()])])["x (Dom0, strict)"]
    assert [panel.categories for panel in panels] == [["a.cache", "b.cache"], ["a.machine", "b.machine"]]


def test_a_series_is_drawn_from_a_run_that_has_it():
    steps = [
        step("x", "patched", [count(name, 1, time=end)], repeat=end) for name, end in (("a", 60), ("b", 120))
    ]
    assert figures(steps)["x (Dom0, strict) 1"][0].curves == {"patched": [(60, 1)]}


def test_a_chart_of_many_measures_keeps_those_that_moved_most_either_way():
    def many(group, changes):
        return step(
            "x", group, [Sample(f"m{n}", changes.get(n, 100), "s", Kind.WALL_TIME) for n in range(60)]
        )

    [chart] = document([many("baseline", {}), many("patched", {50: 10, 55: 300})]).lead.blocks
    assert {"m50", "m55"} < set(chart.panels[0].categories)
    assert "of 60 measures that differ most" in chart.caption


def test_a_chart_of_many_measures_shows_totals_before_their_parts():
    def many(group, total, part):
        samples = [Sample(f"m{n}.flushes.cause", part, "flushes", Kind.EVENTS) for n in range(20)]
        samples += [Sample(f"m{n}.flushes", total, "flushes", Kind.EVENTS) for n in range(20)]
        return step("x", group, samples)

    [panel] = figures([many("baseline", 100, 1), many("patched", 50, 0)])["x (Dom0, strict)"]
    assert list(panel.categories) == [f"m{n}.flushes" for n in range(20)]


def test_flushes_are_plotted_for_each_process_so_a_slow_host_is_no_gain():
    stock, off = flush_rate("baseline"), flush_rate("off")
    halved = (replace(s, value=s.value / 2) if s.time else s for s in off.samples)
    steps = [stock, replace(off, samples=tuple(halved))]
    minute, process = figures(steps)["flush-rate (Dom0, strict)"]
    assert (minute.curves["baseline"][-1], minute.curves["off"][-1]) == ((30, 9000), (30, 4500))
    assert process.curves["baseline"] == process.curves["off"] == [(n, 18) for n in range(1, 31)]
    assert blocks(steps, Table)[0].rows[0] == ("baseline", "30", "500", "0", "9,000", "9,000", "18", "9,050")


def test_the_paper_is_set_beside_the_figures_that_say_most_of_hardware():
    def netperf(suite, unit, kind, better, setup, ours):
        return [
            replace(step(suite, group, noisy("tcp-stream", value, unit, kind, better)), setup=setup)
            for group, value in (("baseline", 100), ("patched", ours))
        ]

    counted = netperf("netperf-instructions", "instructions", Kind.INSTRUCTIONS, Better.LOWER, SETUP, 90)
    for setup, ours in ((SETUP, ("100", "90", "instructions")), (HOST, ("100", "200", "Mbit/s"))):
        timed = netperf("netperf", "Mbit/s", Kind.WALL_TIME, Better.HIGHER, setup, 200)
        [row] = blocks([*counted, *timed], Table)[0].rows
        assert row[4:] == ("87.91", "87.93", "Mbit/s", *ours)


@pytest.fixture(scope="module")
def recorded():
    """The tables of the release's own report."""
    found = build_report(Data(load_folders([ROOT / "results"]))).blocks()
    return {block.caption: block for block in found if isinstance(block, Table)}


def test_the_papers_cache_is_set_beside_the_cache_alone():
    steps = [
        *good_steps(),
        *(
            step(suite, group, noisy(metric, cost, "instructions", Kind.INSTRUCTIONS), repeat=1)
            for suite, metric, groups in (
                ("alloc-instructions", "pte.free", {"baseline": 400, "off": 300, "patched": 260}),
                ("lmbench-instructions", "fork+exec", {"baseline": 400, "patched": 100}),
            )
            for group, cost in groups.items()
        ),
    ]
    table = blocks(steps, Table)[0]
    assert table.header[1:4] == ("Paper: cache alone", "Here: cache alone", "Here: whole series")
    ratios = {row[0]: [cell.split()[0] for cell in row[1:4]] for row in table.rows}
    assert ratios["Flushes a minute, warm"] == ["0.000×"] * 3
    assert ratios["Table: pte.free"] == ["0.346×", "0.900×", "0.650×"]
    assert ratios["lmbench fork+exec"] == ["0.790×", "0.980×", "0.250×"]  # forkcost's 16 and 14 of 100
    [panel] = figures(steps)["beside the paper"]
    assert panel.labels == ["the paper", "here, cache alone", "here, whole series"]


@pytest.mark.parametrize(
    ("rows", "claim"),
    [("lmbench", "The cache alone saves {} to {} % of"), ("Table", "the cache on saves {} to {} % of")],
)
def test_the_manual_says_what_the_report_does_of_the_cache_alone(recorded, rows, claim):
    table = recorded["The paper, and these results, emulated"]
    saved = [round(100 * (1 - row[2].value)) for row in table.rows if row[0].startswith(rows)]
    assert claim.format(min(saved), max(saved)) in (ROOT / "docs/results.md").read_text()


def test_the_report_has_one_figure_for_the_cache_alone(recorded):
    beside = {row[0]: row[2].value for row in recorded["The paper, and these results, emulated"].rows}
    for operation, _, share, _ in recorded["forkcost (Dom0, strict). Instructions saved, emulated"].rows[:3]:
        assert 100 * (1 - beside[f"lmbench {operation}"]) == pytest.approx(share.value)


def test_another_group_is_not_called_the_whole_series():
    sides = (("baseline", 400), ("xen-only", 390))
    steps = [step("lmbench", group, noisy("fork+exit", cost, "us", Kind.WALL_TIME)) for group, cost in sides]
    assert blocks(steps, Table)[0].header[3] == "Here: ratio"


def test_the_flush_rate_of_several_boots_has_an_interval():
    def boot(group, factor, repeat):
        plain = flush_rate(group)
        samples = (replace(s, value=s.value * factor) if s.metric == "flushes" else s for s in plain.samples)
        return step("flush-rate", group, samples, repeat=repeat)

    steps = [boot("baseline", factor, n) for n, factor in enumerate((0.9, 1, 1.1))] + [boot("off", 1, 0)]
    (table,) = (each for each in blocks(steps, Table) if "Warm" in each.header)
    warm = {row[0]: row[table.header.index("Warm")] for row in table.rows}
    assert warm == {"baseline": "9,000 ± 2,236", "off": "9,000"}


def test_the_caches_size_is_the_mean_of_several_boots():
    def boot(peak, repeat):
        plain = flush_rate("pre").samples
        samples = (replace(s, value=peak) if s.metric == "peak-cached-pages" else s for s in plain)
        return step("flush-rate", "pre", samples, repeat=repeat)

    steps = [flush_rate("baseline"), boot(1000, 0), boot(2000, 1)]
    (table,) = (each for each in blocks(steps, Table) if "The cache under load" in each.caption)
    assert {row[0]: row[1] for row in table.rows}["Cached pages, peak"] == "1,500"


def test_the_idle_cache_is_the_mean_of_several_boots():
    def boot(mib, repeat):
        sizes = ((0, mib * 2**20), (720, mib * 2**19))
        samples = (Sample("cached-bytes", size, "bytes", Kind.BYTES, time=time) for time, size in sizes)
        return step("idle-shrink", "pre", samples, repeat=repeat)

    texts = [each.text for each in blocks([boot(4, 0), boot(8, 1)], Paragraph)]
    assert "In 12 idle minutes, the cache (pre) goes from 6 to 3 MiB." in texts


def test_a_commands_chart_is_shown_once():
    assert list(figures([command("baseline", 1000), command("patched", 10)])) == ["headline"]


@pytest.fixture
def two_runs(tmp_path):
    """Runs of `measure` on a host, with these settings. The second has ten times the flushes."""

    def make(*settings):
        switched = {BASELINE_DETAIL: CACHE_OFF}
        return [
            write(
                tmp_path / f"run-{scale}",
                [
                    command(group, n * scale, each, **switched)
                    for group, n in (("baseline", 50), ("patched", 5))
                ],
            )
            for scale, each in zip((1, 10), settings, strict=True)
        ]

    return make


@pytest.mark.parametrize("names", [("", ""), ("a=", "b=")], ids=["plain", "named"])
def test_each_command_gets_its_own_section(tmp_path, two_runs, names):
    runs = two_runs("command=make warmups=1", "command='git gc' copy=it's warmups=1")
    files = report(*map("{}{}".format, names, runs), "--csv", output=tmp_path / "out")
    commands = [line.rpartition(",")[2] for line in files["tables/measures.csv"].splitlines()]
    assert commands == ['"command"', *['"make"'] * 2, *['"git gc"'] * 2]
    summary = files["report.md"]
    first, make, git = summary.split("\n### ")
    assert "“make” causes 90 % fewer IOTLB flushes (5 against 50)." in first
    assert "“git gc” causes 90 % fewer IOTLB flushes (50 against 500)." in first
    assert make.startswith("measure “make”") and "(5 against 50)" in make
    assert git.startswith("measure “git gc”") and "(50 against 500)" in git
    assert "unlike set-ups" not in summary and summary.count("](plots/") == 2


def test_two_named_runs_of_one_command_keep_their_names(tmp_path, two_runs):
    old, new = two_runs(*["command=make warmups=1"] * 2)
    first = report(f"a={old}", f"b={new}", output=tmp_path / "out")["report.md"].split("\n## ")[0]
    assert "with “b/patched”, against 50 with “a/baseline”" in first


@pytest.mark.parametrize(
    ("other", "names", "means"),
    [
        ("command=make copy=a warmups=2", ("", ""), [275]),
        ("command=make copy=b warmups=1", ("", ""), [50, 500]),
        ("command=cc copy=a warmups=1", ("", ""), [50, 500]),
        ("command=cc copy=a warmups=1", ("a=", "b="), [50]),
    ],
    ids=["the same work", "other files", "another command", "set against each other"],
)
def test_compare_pools_only_the_same_work(capsys, two_runs, other, names, means):
    runs = two_runs("command=make copy=a warmups=1", other)
    assert main(["bench", "compare", "--json", *map("{}{}".format, names, runs)]) == 0
    found = json.loads(capsys.readouterr().out)["comparisons"]
    assert [round(each["measures"][0]["groups"][each["baseline"]]["mean"]) for each in found] == means


def test_the_shares_are_apart():
    shares = [table.rows[0][-2:] for table in blocks(good_steps(), Table) if "saved" in table.caption]
    assert shares == [("2.0", "84.0"), ("-", "86.0")]  # strict, relaxed


def test_failures_are_on_the_first_screen(tmp_path):
    first, rest = report(DATA / "format-1", output=tmp_path)["report.md"].split("\n## ", 1)
    assert "Steps that failed, and are listed under Runs: 1." in first
    assert "repeat 2 failed: the guest hung" in rest
    assert "| cost | instructions | 100 | 50 | 0.500× |" in rest


@pytest.mark.parametrize(
    ("name", "topic"), [("lmbench.txt", "lmbench's process creation"), ("cpu2006.csv", "SPEC CPU2006")]
)
def test_foreign_files_get_a_report(tmp_path, name, topic):
    inputs = f"old={DATA / name}", f"new={DATA / name}"
    summary = report(*inputs, output=tmp_path)["report.md"]
    first = summary.split("\n## ")[0]
    assert f"**In {topic}, “new” does not differ" in first
    assert "Imported, measured on" in first and "plots/headline.svg" in first
    assert "## Beside the paper" in summary and "| new / old |" in summary
    assert "| old / new |" in report(*inputs, "--baseline", "new", output=tmp_path)["report.md"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([DATA / "lmbench.txt"], "a report of a file needs a place of its own"),
        ([DATA / "format-1", DATA / "format-1"], "several inputs needs a place of its own"),
        ([DATA / "format-1", "--baseline", "x"], "no group is called 'x'; there are: baseline, patched"),
    ],
)
def test_bad_usage_is_named(capsys, arguments, message):
    assert main(["bench", "report", *map(str, arguments)]) == 2
    assert message in capsys.readouterr().err


def test_markers_are_not_compared():
    [comparison] = Data([Run("run", steps=(flush_rate("baseline"), flush_rate("dyn")))]).comparisons
    assert comparison.row("flushes")
    assert not comparison.rows_of(Kind.WALL_TIME)
