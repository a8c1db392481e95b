# SPDX-License-Identifier: GPL-2.0-only
"""The counters snapshot, status, watch, on and off, on a machine made of files."""

import errno
import itertools
import json
import os
import shutil
import stat
import threading
import time

import pytest

from pibooster import cli
from pibooster.host import counters, ptcache
from pibooster.host.libraries import xenstore
from pibooster.host.libraries.hypfs import HypfsError, LibraryHypfs

from tests.unit.host.fake_host import FakeHost, FolderHypfs


@pytest.fixture
def host(tmp_path):
    return FakeHost(tmp_path / "root")


@pytest.fixture
def dom0(host):
    return host.under_xen().with_counters().with_cache()


@pytest.fixture
def pibooster(host, monkeypatch, capsys):
    """Run a command on `host`; return its output, or its error message if it is to fail."""
    for command in ("status", "watch", "on", "off"):
        monkeypatch.setattr(f"pibooster.host.commands.{command}.Machine", lambda: host)

    def run(*arguments, status=0):
        assert cli.main(list(map(str, arguments))) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return run


def test_snapshot_is_flat_and_adds_the_sums(dom0):
    snapshot = counters.snapshot(dom0)
    assert snapshot["xen.total.flushes"] == 642
    assert snapshot["xen.domain.3.flushes"] == 30
    assert snapshot["xen.domain.0.flush-page"] == 300
    assert snapshot["ptcache.pmd.hits"] == 198
    assert snapshot["ptcache.hits"] == 990
    assert snapshot["linux.tasks_created"] == 77


def test_snapshot_leaves_out_missing_sources(host):
    assert counters.snapshot(host) == {"linux.tasks_created": 77}
    assert counters.snapshot(host.under_xen()) == {"linux.tasks_created": 77}


def test_domain_destroyed_while_reading_is_skipped(dom0, monkeypatch):
    names = FolderHypfs.names
    monkeypatch.setattr(
        FolderHypfs, "names", lambda self, path: names(self, path) + ["8"] * (path == "/iommu/domain")
    )
    assert {key.split(".")[2] for key in counters.snapshot(dom0) if "domain." in key} == {"0", "3"}


def test_missing_library_names_its_package():
    with pytest.raises(HypfsError, match="install the package libxenhypfs1"):
        LibraryHypfs("libmissing.so.1")


def test_status_text(dom0, pibooster):
    lines = [" ".join(line.split()) for line in pibooster("status").splitlines()]
    assert lines[0] == "Linux 6.12.0, PV Dom0 on Xen 4.17.5"
    assert "Page-table cache: on" in lines
    assert "all 10 990 10 99.00%" in lines
    assert "0 321 310 7 0 4 999 2.5" in lines


@pytest.mark.parametrize("build", ["stock", "counters", "patched"])
def test_status_tells_the_xen_builds_apart(host, pibooster, build):
    host.under_xen().with_counters(build)
    state = json.loads(pibooster("status", "--json"))
    assert state["xen"]["build"] == build
    assert (state["cache"], state["cache_unavailable"]) == (None, "this kernel is not patched")
    assert ("stock Xen has none" in pibooster("status")) == (build == "stock")
    assert ("semiwr_marks_total" in pibooster("status", "--prometheus")) == (build == "patched")


def test_status_of_a_guest_shows_neither_dom0_nor_its_cache(dom0, pibooster):
    state = json.loads(pibooster("status", "--json", "--domain", 3))
    assert list(state["xen"]["domains"]) == ["3"]
    assert state["xen"]["total"] is state["cache"] is None
    assert "domains with one: 0, 3" in pibooster("status", "--domain", 4, status=1)


def test_garbled_attribute_is_named(dom0, pibooster):
    dom0.write(ptcache.SYSFS, {"pte/hits": "many"})
    assert "xen_ptcache/pte/hits" in pibooster("status", status=1)


def test_prometheus_declares_each_family_once_before_its_samples(dom0, pibooster):
    dom0.write("proc", {"sys/kernel/osrelease": '6.12-"odd"'})
    text = pibooster("status", "--prometheus")
    declared, samples = [], {}
    for line in text.splitlines():
        if line.startswith("# TYPE"):
            declared.append(line.split()[2])
        elif not line.startswith("# HELP"):
            series, value = line.rsplit(" ", 1)
            assert series.partition("{")[0] == declared[-1]
            assert series not in samples
            samples[series] = float(value)
    assert len(declared) == len(set(declared))
    assert samples['pibooster_iotlb_flushes_total{granularity="page"}'] == 600
    assert samples['pibooster_domain_iotlb_flush_wait_seconds_total{domid="3"}'] == 0.0025
    assert samples["pibooster_ptcache_cached_bytes"] == 2**20
    assert r'kernel="6.12-\"odd\""' in text


def test_waits_are_exported_if_xen_counts_them_and_are_no_flushes(dom0, pibooster):
    before = pibooster("status", "--prometheus").splitlines()
    dom0.count(0, {"flush-waits": 5})
    added = [line for line in pibooster("status", "--prometheus").splitlines() if line not in before]
    assert [line for line in added if not line.startswith("#")] == [
        "pibooster_iotlb_flush_waits_total 5",
        'pibooster_domain_iotlb_flush_waits_total{domid="0"} 5',
    ]


def test_prometheus_names_the_domains_that_have_a_name(dom0, pibooster):
    dom0.names = {3: 'a "b"\\\né'}
    lines = pibooster("status", "--prometheus").splitlines()
    metric = "pibooster_domain_iotlb_flush_causes_total"
    assert metric + r'{domid="3",name="a \"b\"\\\né",cause="grant"} 7' in lines
    assert metric + '{domid="0",cause="grant"} 7' in lines
    assert all("name=" in line for line in lines if 'domid="3"' in line)
    assert json.loads(pibooster("status", "--json"))["xen"]["names"] == {"3": dom0.names[3]}


def test_a_stuck_xenstore_costs_only_the_names(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(xenstore, "_read", lambda *_: released.wait())
    monkeypatch.setattr(xenstore, "_TIMEOUT_SECONDS", 0)
    assert xenstore.domain_names([0]) == {}
    released.set()


@pytest.mark.parametrize("part", ["cause-other-balloon", "other-balloon"])
def test_a_newer_xens_causes_are_counted_once(dom0, pibooster, monkeypatch, part):
    """One leaf splits cause-other, which still includes it, and one is a cause of its own."""

    def busy():
        dom0.flush(0, 600, "cause-other", part)
        dom0.flush(0, 30, "cause-other")
        dom0.flush(0, 1000, "cause-copy")

    dom0.count(3, {part: 0, "cause-copy": 0})
    busy()
    rows = [" ".join(line.split()) for line in pibooster("status").splitlines()]
    assert "domain flushes by type by grant by mark by other by copy by balloon maps saved waited ms" in rows
    assert "0 1,951 310 7 0 34 1,000 600 999 5.8" in rows

    lines = pibooster("status", "--prometheus").splitlines()

    def metric(name):
        return sum(int(line.split()[1]) for line in lines if line.startswith(f"pibooster_{name}{{"))

    assert metric("iotlb_flush_causes_total") == metric("iotlb_flushes_total") == 2272
    assert 'pibooster_iotlb_flush_causes_total{cause="other"} 638' in lines
    assert 'pibooster_iotlb_flush_cause_parts_total{cause="other",part="balloon"} 600' in lines

    dom0.fake_clock(monkeypatch)
    dom0.events = [busy, busy]
    interval = json.loads(pibooster("watch", "--json", "--count", 1))
    assert interval["causes"] == {"type": 0, "grant": 0, "mark": 0, "other": 30, "copy": 1000, "balloon": 600}
    text = pibooster("watch", "--count", 1, "--interval", 2, "--domain", 0)
    assert text.endswith("  copy 500.0, balloon 300.0, other 15.0\n")


@pytest.mark.parametrize(
    "order",
    list(itertools.permutations(["flush-page", "cause-other", "other-balloon"])),
    ids=">".join,
)
def test_no_cause_is_larger_than_its_total_and_no_flush_counts_twice(dom0, pibooster, monkeypatch, order):
    """The leaves are read one at a time, so a burst of flushes can reach each in another interval."""
    dom0.count(0, {"other-balloon": 0})
    dom0.fake_clock(monkeypatch)
    dom0.events = [lambda leaf=leaf: dom0.count(0, {leaf: 500}) for leaf in order]
    intervals = list(map(json.loads, pibooster("watch", "--json", "--count", 3).splitlines()))
    assert [sum(each["causes"].values()) for each in intervals] == [each["flushes"] for each in intervals]
    assert sum(each["flushes"] for each in intervals) == 500

    dom0.count(0, {order[0]: 500})
    [row] = (line for line in pibooster("status").replace(",", "").splitlines() if line.startswith("  0 "))
    total, *by_cause = map(int, row.split()[1:-2])
    assert sum(by_cause) == total


def test_a_cause_and_its_total_are_rounded_alike(dom0, pibooster, monkeypatch):
    dom0.fake_clock(monkeypatch)
    dom0.events = [lambda: dom0.flush(0, 1, "cause-type")]
    row = pibooster("watch", "--count", 1, "--interval", 6.66).splitlines()[1].split()
    assert row[1] == row[-1] == "0.2"


def test_output_replaces_the_file_and_lets_others_read_it(dom0, pibooster, tmp_path):
    path = tmp_path / "pibooster.prom"
    path.write_text("old")
    with path.open() as reader:
        assert pibooster("status", "--prometheus", "--output", path) == ""
        assert reader.read() == "old"
    assert path.read_text() == pibooster("status", "--prometheus")
    assert stat.S_IMODE(path.stat().st_mode) == 0o644


def test_failed_output_keeps_the_old_file_and_leaves_no_other(dom0, pibooster, tmp_path, monkeypatch):
    def fail(*_arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "pibooster.prom"
    path.write_text("old")
    monkeypatch.setattr(os, "fchmod", fail)
    assert "No space left" in pibooster("status", "--output", path, status=1)
    assert path.read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["pibooster.prom", "root"]


def test_output_never_replaces_a_special_file(pibooster, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    assert "not a regular file" in pibooster("status", "--output", tmp_path / "fifo", status=1)
    assert (tmp_path / "fifo").is_fifo()


def test_watch_reports_each_interval_on_its_own(dom0, pibooster, monkeypatch):
    def busy():
        dom0.flush(None, 50, "cause-type")
        dom0.write(ptcache.SYSFS, {"pte/hits": 102, "pgd/misses": 5, "cached_pages": 200})

    dom0.fake_clock(monkeypatch)
    dom0.events = [busy]
    first, second = map(json.loads, pibooster("watch", "--json", "--count", 2, "--interval", 2).splitlines())
    assert (first["flushes"], first["flushes_per_second"], first["hit_rate"]) == (50, 25, 0.75)
    assert (second["flushes"], second["hit_rate"], second["cached_pages"]) == (0, None, 200)


def test_watch_in_a_guest_shows_the_cache_alone(host, pibooster):
    host.under_xen("domu").with_cache()
    _heading, row = pibooster("watch", "--count", 1, "--interval", 0.01).splitlines()
    assert row.split()[1:] == ["-", "-", "on", "-", "0", "256", "10", "-"]


def test_watch_fails_when_its_domain_goes(dom0, pibooster, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: shutil.rmtree(dom0.root / "hypfs/iommu/domain/3"))
    assert "domain 3 is not running" in pibooster("watch", "--domain", 3, status=1)


def test_watch_with_no_source_fails(pibooster):
    assert "nothing to watch" in pibooster("watch", status=1)


@pytest.mark.parametrize("option", ["--interval=0", "--interval=nan", "--interval=1e99", "--count=-1"])
def test_watch_refuses_bad_numbers(option):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["watch", option])


def test_on_and_off(dom0, pibooster):
    pibooster("off")
    assert ptcache.read(dom0)["enabled"] == 0
    pibooster("on")
    assert ptcache.read(dom0)["enabled"] == 1


def test_a_user_who_cannot_take_the_lock_is_told_to_be_root(dom0, pibooster, monkeypatch):
    def refuse(*_arguments):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(os, "open", refuse)
    assert "run as root" in pibooster("off", status=1)


def test_on_says_why_there_is_no_cache(host, pibooster):
    assert "not a Xen PV domain" in pibooster("on", status=1)
    host.under_xen()
    assert "kernel is not patched" in pibooster("on", status=1)
