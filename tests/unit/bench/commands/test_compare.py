# SPDX-License-Identifier: GPL-2.0-only
"""`bench compare` joins runs and foreign files, and says when their set-ups are unlike."""

import json
import shutil
from pathlib import Path

import pytest

from pibooster.cli import main
from pibooster_bench.results import Better, Kind, Sample, Setup, StepKey
from pibooster_bench.results.folder import RunWriter

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture
def make_run(tmp_path):
    """A run of one group. Each element of `steps` is a step's value, or a list of them."""

    def make(name, group, steps, *, scenario="strict", kind=Kind.WALL_TIME, **setup):
        with RunWriter.create(tmp_path / name, profile="quick") as writer:
            for repeat, values in enumerate(steps):
                values = values if isinstance(values, list) else [values]
                writer.add(
                    StepKey("lmbench", group, repeat=repeat, scenario=scenario),
                    Setup(**{"emulated": False, **setup}),
                    [Sample("fork+exit", value, "us", kind) for value in values],
                )
        return writer.path

    return make


@pytest.fixture
def compare(capsys):
    def run(*arguments):
        assert main(["bench", "compare", "--json", *map(str, arguments)]) == 0
        return json.loads(capsys.readouterr().out)["comparisons"]

    return run


def test_joins_the_boots_of_a_host(make_run, compare):
    stock = make_run("a", "baseline", [99, 100, 101], linux_patch_hash="none", linux_cmdline="ro quiet")
    patched = make_run(
        "b", "patched", [49, 50, 51], linux_patch_hash="1", linux_cmdline="quiet xen_ptcache=on ro"
    )
    [result] = compare(patched, stock)
    ratio = result["measures"][0]["ratios"]["patched"]
    assert (ratio["value"], ratio["verdict"], result["warnings"]) == (0.5, "better", [])


@pytest.mark.parametrize(
    ("first", "second", "fact"),
    [
        ({"emulated": True}, {}, "platform"),
        ({"iommu_mode": "strict"}, {"iommu_mode": "relaxed"}, "IOMMU mode"),
        ({"xen_cmdline": "xpti=no"}, {"xen_cmdline": "xpti=yes"}, "Xen command line"),
        ({"xen_cmdline": "xpti=no xpti=yes"}, {"xen_cmdline": "xpti=yes xpti=no"}, "Xen command line"),
        (
            {"xen_cmdline": "spec-ctrl=no,eager-fpu"},
            {"xen_cmdline": "spec-ctrl=eager-fpu"},
            "Xen command line",
        ),
        (
            {"xen_cmdline": "iommu=dom0-strict,no-qinval"},
            {"xen_cmdline": "iommu=dom0-strict"},
            "Xen command line",
        ),
        ({"linux_version": "6.12.1"}, {"linux_version": "6.12.2"}, "Linux version"),
        ({"scenario": "relaxed"}, {}, "scenario"),
        ({"details": {"settings": "rounds=1"}}, {"details": {"settings": "rounds=3"}}, "settings"),
    ],
)
def test_unlike_set_ups_warn(make_run, compare, first, second, fact):
    results = compare(make_run("a", "baseline", [1, 2], **first), make_run("b", "patched", [1, 2], **second))
    [warning] = [warning for result in results for warning in result["warnings"]]
    assert warning.startswith(f"unlike set-ups, {fact}:")


@pytest.mark.parametrize(
    ("line", "first", "second"),
    [
        ("xen_cmdline", "spec-ctrl=no xpti=no", "spec-ctrl=no xpti=no spec-ctrl=eager-fpu"),
        ("xen_cmdline", "spec-ctrl=disable,eager-fpu", "no-spec-ctrl"),
        ("xen_cmdline", "iommu=verbose,dom0-strict", "dom0-iommu=strict=1 iommu=verbose no-pv-fastpath"),
        ("linux_cmdline", 'nvme-core.io_timeout="9" ro', "ro nvme_core.io_timeout=9 xen-pv-fastpath=0 ro"),
    ],
)
def test_one_set_up_in_two_spellings_is_alike(make_run, compare, line, first, second):
    runs = (
        make_run("a", "baseline", [1, 2], **{line: first}),
        make_run("b", "patched", [1, 2], **{line: second}),
    )
    assert [result["warnings"] for result in compare(*runs)] == [[]]


@pytest.mark.parametrize("control", ["relaxed", "patched-relaxed"])
def test_a_relaxed_control_is_alike(make_run, compare, control):
    strict = make_run("a", "baseline", [1, 2], iommu_mode="strict", xen_cmdline="dom0-iommu=strict xpti=no")
    relaxed = make_run("b", control, [1, 2], iommu_mode="relaxed", xen_cmdline="xpti=no")
    assert [result["warnings"] for result in compare(strict, relaxed)] == [[]]


def test_pooling_two_builds_in_one_group_warns(make_run, compare, tmp_path):
    make_run("a", "baseline", [1, 2])
    make_run("b", "patched", [1], xen_patch_hash="old")
    make_run("c", "patched", [2], xen_patch_hash="new")
    [result] = compare(tmp_path)
    assert result["measures"][0]["groups"]["patched"]["n"] == 2
    assert "Xen patches" in result["warnings"][0]


def test_a_step_is_one_sample_and_a_copy_is_none(make_run, compare, tmp_path):
    stock = make_run("a", "baseline", [[10, 11, 12], [20, 21, 22]])
    shutil.copytree(stock, tmp_path / "copy")
    make_run("b", "patched", [[1, 2, 3]])
    groups = compare(tmp_path, stock)[0]["measures"][0]["groups"]
    assert (groups["baseline"]["n"], groups["patched"]["n"]) == (2, 3)


@pytest.mark.parametrize(
    ("kind", "verdict"), [(Kind.WALL_TIME, "too few samples to tell"), (Kind.EVENTS, "worse")]
)
def test_rounded_times_claim_nothing(make_run, compare, kind, verdict):
    [result] = compare(
        make_run("a", "baseline", [366] * 3, kind=kind), make_run("b", "pre", [367] * 3, kind=kind)
    )
    assert result["measures"][0]["ratios"]["pre"]["verdict"] == verdict


def test_kinds_stay_apart(make_run, capsys):
    runs = [make_run("a", "baseline", [1, 2]), make_run("b", "patched", [1, 2], kind=Kind.INSTRUCTIONS)]
    assert main(["bench", "compare", *map(str, runs)]) == 1
    assert "nothing to compare" in capsys.readouterr().err


def test_two_runs_of_one_group_are_compared_with_each_other(make_run, compare):
    before, after = make_run("a", "patched", [4, 4.1]), make_run("b", "patched", [2, 2.1])
    [result] = compare(before, after)
    assert (result["baseline"], list(result["measures"][0]["ratios"])) == (str(before), [str(after)])


def test_foreign_files_of_one_name(compare):
    [result] = compare(DATA / "cpu2006.csv", DATA / "cpu2006.rsf")
    [mean] = result["geometric_means"]
    assert (mean["value"], mean["verdict"]) == (1, "no significant difference")


def test_a_time_series_stays_out_of_the_geometric_mean(compare, tmp_path):
    with RunWriter.create(tmp_path / "run", profile="quick") as writer:
        for group, rate in (("baseline", 1000), ("patched", 1)):
            samples = [Sample(case, 10, "us", Kind.WALL_TIME) for case in ("fork+exit", "fork+exec")]
            samples.append(Sample("flush rate", rate, "flushes/s", Kind.WALL_TIME, time=1))
            writer.add(StepKey("main", group), Setup(emulated=False), samples)
    [result] = compare(writer.path)
    assert [mean["value"] for mean in result["geometric_means"]] == [1]


def test_labels_pool_foreign_files(compare, tmp_path):
    arguments = []
    for index, (group, value) in enumerate([("new", 5), ("new", 5.1), ("old", 10), ("old", 10.2)]):
        (tmp_path / str(index)).write_text(f"Process fork+exit: {value} microseconds\n")
        arguments.append(f"{group}={tmp_path / str(index)}")
    ratio = compare(*arguments, "--baseline", "old")[0]["measures"][0]["ratios"]["new"]
    assert (ratio["value"], ratio["verdict"]) == (pytest.approx(0.5), "better")


def test_a_foreign_file_against_an_emulated_run(make_run, capsys):
    stock = make_run("a", "baseline", [800, 802], emulated=True)
    assert main(["bench", "compare", str(stock), str(DATA / "lmbench.txt")]) == 0
    out, err = capsys.readouterr()
    assert "0.500×" in out
    assert "too few samples to tell" in out
    assert "emulated: not hardware time" in out
    assert "unlike set-ups, platform" in err


def test_terminal_escapes_stay_text(make_run, capsys):
    runs = [make_run("a", "baseline", [1], machine="a"), make_run("b", "\x1b[2Jx", [1], machine="b")]
    assert main(["bench", "compare", *map(str, runs)]) == 0
    assert "\x1b" not in "".join(capsys.readouterr())


def test_an_unknown_baseline_lists_the_groups(make_run, capsys):
    assert main(["bench", "compare", str(make_run("a", "pre", [1])), "--baseline", "stock"]) == 2
    assert "there are: pre" in capsys.readouterr().err


def fixture_text(name):
    return (DATA / name).read_text()


RSF_COPIES = "spec.cpu2017.results.502_gcc_r.base.000.copies: {}\n"
OTHER_WORKLOAD = "# Input set must be 'refrate' for a valid run (set to   #\n# 'train' for this run) #\n"
CSV, RSF, TXT = (fixture_text(f"cpu2017.{kind}") for kind in ("csv", "rsf", "txt"))
THREADED = CSV.replace("Copies", "Threads")
FORK = "Process fork+exit: 12.5 microseconds\n"


@pytest.mark.parametrize(
    ("first", "second", "difference"),
    [
        (CSV, CSV.replace("_r,4,", "_r,32,"), "copies: '4' in a; '32' in b"),
        (
            TXT,
            TXT.replace("_r       4", "_r      32").replace("  4      300", " 32      300"),
            "copies: '4' in",
        ),
        (CSV, RSF + RSF_COPIES.format(32), "copies: '4' in a; '32' in b"),
        (THREADED, THREADED.replace("_r,4,", "_r,8,"), "threads: '4' in a; '8' in b"),
        (TXT, OTHER_WORKLOAD + TXT, "workload: 'ref' in a; 'train' in b"),
        (RSF, CSV.replace("refrate", "test"), "workload: 'ref' in a; 'test' in b"),
        (f"$ lat_proc fork\n{FORK}", f"$ lat_proc -P 8 fork\n{FORK}", "copies: '1' in a; '8' in b"),
        (f"[SYNC_MAX: 1]\n{FORK}", f"[SYNC_MAX: 2]\n{FORK}", "copies: '1' in a; '2' in b"),
        (*(f"[lmbench{n}.0 results for x]\n{FORK}" for n in (2, 3)), "lmbench version: '2' in a; '3' in b"),
        (CSV.replace("refrate", "refrate(ref)"), RSF + RSF_COPIES.format(4), None),
        (TXT, CSV, None),
    ],
    ids=range(11),
)
def test_files_of_unlike_settings_warn(compare, tmp_path, first, second, difference):
    (tmp_path / "a").write_text(first)
    (tmp_path / "b").write_text(second)
    [result] = compare(tmp_path / "a", tmp_path / "b")
    unlike = [warning for warning in result["warnings"] if warning.startswith("unlike")]
    assert [difference in warning for warning in unlike] == ([True] if difference else [])


@pytest.mark.parametrize(
    ("forks", "adds", "value", "verdict"),
    [
        ((800, 200), (0.35, 0.35), 0.5, "better"),
        # The whole difference is one step of the rounded measure's last digit.
        ((800, 800), (0.35, 0.36), 1.014, "no significant difference"),
    ],
)
def test_a_rounded_measure_leaves_the_geometric_mean_its_verdict(
    compare, tmp_path, forks, adds, value, verdict
):
    arguments = []
    for group, fork, add in zip("ab", forks, adds, strict=True):
        for noise in (-0.1, 0, 0.1):
            path = tmp_path / f"{group}{noise}"
            path.write_text(
                f"Process fork+exit: {fork + noise} microseconds\ninteger add: {add} nanoseconds\n"
            )
            arguments.append(f"{group}={path}")
    [mean] = compare(*arguments)[0]["geometric_means"]
    assert (mean["value"], mean["verdict"]) == (pytest.approx(value, abs=0.001), verdict)
    assert mean["interval"][0] < mean["value"] < mean["interval"][1]


def test_compare_and_report_give_one_rate(compare, tmp_path):
    """An idle interval, then two of unequal length; and two repeats that differ."""
    with RunWriter.create(tmp_path / "run", profile="quick") as writer:
        for group, repeat, scale in (("baseline", 0, 10), ("baseline", 1, 20), ("pre", 0, 1)):
            samples = [Sample("load-start", 3, "s", Kind.WALL_TIME, Better.NEITHER)]
            for time, count in ((3, 0), (6, 10), (15, 14)):
                samples.append(Sample("flushes", count * scale, "flushes", Kind.EVENTS, time=time))
            writer.add(StepKey("flush-rate", group, repeat=repeat), Setup(emulated=True), samples)
    [flushes] = compare(writer.path)[0]["measures"]
    assert flushes["unit"] == "flushes/min"
    assert {group: figures["mean"] for group, figures in flushes["groups"].items()} == {
        "baseline": 1800,
        "pre": 120,
    }
    assert main(["bench", "report", str(writer.path)]) == 0
    report = (writer.path / "report.md").read_text()
    assert "| baseline | 0.2000 | - | 0 | 1,800 ± 7,624 |" in report
    assert "| pre | 0.2000 | - | 0 | 120 |" in report


def test_back_ends_in_unlike_domains_are_not_averaged(tmp_path, compare):
    servers = {
        "PV Dom0": ("dom0", "yes", ""),
        "PVH Dom0": ("dom0", "yes", "dom0=pvh"),
        "PV driver domain with a device, PV Dom0": ("pv", "yes", ""),
        "PV driver domain, PV Dom0": ("pv", "no", ""),
        "PVH driver domain, PV Dom0": ("pvh", "yes", ""),
    }
    for flushes, (server, devices, cmdline) in enumerate(servers.values(), 1):
        details = {"settings": f"server={server} devices={devices} mib=8"}
        setup = Setup(emulated=True, xen_cmdline=f"console=com1 {cmdline}", details=details)
        with RunWriter.create(tmp_path / str(flushes), profile="quick") as writer:
            for group in ("baseline", "patched"):
                writer.add(StepKey("back-ends", group), setup, [Sample("bulk", flushes, "n", Kind.EVENTS)])
    found = {each["server"]: each["measures"][0]["groups"]["baseline"]["mean"] for each in compare(tmp_path)}
    assert found == {name: flushes for flushes, name in enumerate(servers, 1)}
    (named,) = compare(f"a={tmp_path / '1'}", f"b={tmp_path / '2'}")
    assert list(named["measures"][0]["groups"]) == ["a/baseline", "a/patched", "b/baseline", "b/patched"]
