# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster doctor` measures the flushes that remain, and names their remedy."""

import shutil

import pytest

from pibooster.host import flushes
from pibooster.host.doctor import measurement

from tests.unit.host.fake_host import FakeHost, doctor_on, says


@pytest.fixture
def host(tmp_path):
    host = FakeHost(tmp_path).under_xen().with_counters().with_cache()
    host.names = {0: "Domain-0", 3: "router"}
    return host


@pytest.fixture
def doctor(host, monkeypatch, capsys):
    return doctor_on(host, monkeypatch, capsys)


def sources(report):
    return [(s["name"], s["cause"], s["flushes_per_second"]) for s in report["measured"]["sources"]]


def test_a_host_that_flushes_for_its_guests_is_not_simply_gaining(host, doctor):
    def busy():
        host.flush(0, 42_000, "cause-grant")
        host.flush(0, 3, "cause-mark")
        host.count(0, {"maps-saved": 600})

    report = doctor(busy=busy)
    assert report["verdict"] == "partly-gaining"
    assert sources(report) == [("Domain-0", "grant", 14_000), ("Domain-0", "mark", 1)]
    assert (
        "14,001.0 IOTLB flushes a second, which take 2.80% of a CPU. The cache saves about 200.0"
        in report["text"]
    )
    [step] = report["next_steps"]
    assert "persistent grants" in step
    assert "without dom0-iommu=strict" in step


@pytest.mark.parametrize(("count", "verdict"), [(0, "gaining"), (49, "gaining"), (50, "partly-gaining")])
def test_ten_flushes_a_second_matter(host, doctor, count, verdict):
    report = doctor(busy=lambda: host.flush(0, count, "cause-other"), options=["--seconds", "5"])
    assert (report["verdict"], report["measured"]["flushes"]) == (verdict, count)
    assert ("If the machine was idle" in report["text"]) == (count == 0)


def test_small_sources_add_up(host, doctor):
    def busy():
        host.flush(0, 18, "cause-grant")
        host.flush(3, 15, "cause-type")

    assert doctor(busy=busy)["verdict"] == "partly-gaining"


@pytest.mark.parametrize(
    ("domid", "leaves", "words"),
    [
        (0, ["cause-type"], "did not come from the cache"),
        (3, ["cause-type"], 'of router, cause "type": its cache is off'),
        (3, ["cause-mark"], "max_pages"),
        (3, ["cause-grant"], "persistent grants"),
        (0, ["cause-other", "other-balloon"], 'cause "balloon": the cache does not remove these'),
        (None, ["cause-other"], "no running domain"),
    ],
)
def test_each_source_has_its_remedy(host, doctor, domid, leaves, words):
    report = doctor(busy=lambda: host.flush(domid, 300, *leaves))
    [step] = report["next_steps"]
    assert words in step
    assert "dom0-iommu=strict" not in step
    assert report["measured"]["flushes"] == 300


def test_a_cache_that_is_off_is_measured_too(host, doctor):
    host.with_cache(enabled=0)
    report = doctor(busy=lambda: host.flush(0, 900, "cause-type"))
    assert (report["verdict"], sources(report)) == ("would-gain", [("Domain-0", "type", 300)])
    assert "pibooster on" in report["next_steps"][0]


def test_domains_come_and_go_meanwhile(host, monkeypatch):
    def busy():
        host.flush(3, 30, "cause-other")
        shutil.rmtree(host.root / "hypfs/iommu/domain/3")
        host.count(4, {"flush-global": 0, "flush-domain": 0})
        host.flush(4, 50, "cause-other")

    host.fake_clock(monkeypatch)
    host.events = [busy]
    assert [(s.domid, s.flushes) for s in measurement.measure(host, 1).sources] == [(4, 50), (None, 30)]


def test_flushes_between_two_reads_are_not_taken_for_those_of_no_domain(host, monkeypatch):
    leaves, bursts = flushes._leaves, iter([500, 0, 0, 0])

    def slow_leaves(hypfs, path):
        values = leaves(hypfs, path)
        if path == "/iommu/total":
            host.flush(0, next(bursts), "cause-grant")
        return values

    host.fake_clock(monkeypatch)
    monkeypatch.setattr(flushes, "_leaves", slow_leaves)
    assert measurement.measure(host, 1).sources == []


@pytest.mark.parametrize("how", [{"root": False}, {"options": ["--seconds", "0"]}])
def test_what_was_not_measured_is_not_claimed(doctor, how):
    report = doctor(**how)
    assert report["measured"] is None
    assert "not measured" in report["reason"]
    assert "gains from PiBooster now" not in report["text"]


def test_emulated_time_is_called_so(host, doctor):
    host.write(
        "sys/bus/pci/devices/0000:00:00.0", {"subsystem_vendor": "0x1af4", "subsystem_device": "0x1100"}
    )
    assert "emulated time" in doctor(busy=lambda: host.flush(0, 1, "cause-type"))["text"]


def test_a_name_cannot_drive_the_terminal(host, doctor):
    host.names[3] = "\x1b[2J"
    report = doctor(busy=lambda: host.flush(3, 300, "cause-type"))
    assert says(report["next_steps"], "of domain 3")
    assert "\x1b" not in report["text"]
