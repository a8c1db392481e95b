# SPDX-License-Identifier: GPL-2.0-only
"""The host commands know whether back ends copy, in each kind of domain, and how much."""

import json
import shutil

import pytest

from pibooster import cli
from pibooster.host import backends

from tests.unit.host.fake_host import FakeHost, doctor_on, says

TRANSLATED = [("dom0", "PVH"), ("domu", "PVH"), ("domu", "HVM")]
TX_COPY = "/sys/module/xen_netback/parameters/tx_copy"


@pytest.fixture
def host(tmp_path):
    return FakeHost(tmp_path)


@pytest.fixture
def doctor(host, monkeypatch, capsys):
    return doctor_on(host, monkeypatch, capsys)


@pytest.fixture
def pibooster(host, monkeypatch, capsys):
    for command in ("status", "watch"):
        monkeypatch.setattr(f"pibooster.host.commands.{command}.Machine", lambda: host)
    host.fake_clock(monkeypatch)

    def run(command):
        assert cli.main(command.split()) == 0
        return capsys.readouterr().out

    return run


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.mark.parametrize(("role", "kind"), TRANSLATED)
def test_a_translated_domain_gains_from_the_kernel_alone(host, doctor, role, kind):
    host.under_xen(role, kind).with_vif(3, tx_zerocopy_sent=5)
    report = doctor(log="(XEN)  - Dom0 mode: Relaxed\n")
    assert (report["verdict"], report["facts"]["linux"]) == ("would-gain", "stock")
    assert "Back ends: network maps" in report["text"]
    assert says(report["next_steps"], "./build.sh deb")
    assert "dom0-iommu" not in report["text"]
    assert ("strict, as a PVH Dom0 always is" in report["text"]) == (role == "dom0")

    host.with_backends(costly=1)
    report = doctor()
    assert (report["verdict"], report["facts"]["linux"]) == ("gaining", "patched")
    assert "Back ends: network copies" in report["text"]
    assert report["next_steps"] == report["warnings"] == []


def test_a_pvh_dom0_is_judged_before_its_first_guest(host, doctor):
    host.under_xen("dom0", "PVH")
    assert doctor()["verdict"] == "would-gain"
    host.write("", {backends.UNMAP_IS_COSTLY: 1})  # the modules are not loaded yet
    assert doctor()["verdict"] == "gaining"


@pytest.mark.parametrize(("role", "kind"), TRANSLATED)
def test_only_the_switch_that_is_off_is_named(host, doctor, role, kind):
    host.under_xen(role, kind).with_backends(costly=1, tx_copy=0).with_vif(3)
    assert doctor()["verdict"] == "would-gain"
    host.with_vbd(3)
    report = doctor()
    assert report["verdict"] == "partly-gaining"
    assert "network maps, disk copies" in report["text"]
    [step] = report["next_steps"]
    assert f"`echo -1 | sudo tee {TX_COPY}`" in step


def test_a_strict_pv_dom0_on_stock_xen_has_to_set_the_switches(host, doctor):
    host.under_xen().with_cache(0, 0).with_backends(costly=0).with_vif(3)
    step = doctor("dom0-iommu=strict")["next_steps"][0]
    assert f"`echo 1 | sudo tee {TX_COPY}`" in step
    assert "add xen_netback.tx_copy=1 to" in step
    host.with_backends(costly=0, tx_copy=1)
    report = doctor("dom0-iommu=strict")
    assert "network copies" in report["text"]
    assert not says(report["next_steps"], "tx_copy")


@pytest.mark.parametrize("role", ["dom0", "domu"])
def test_a_pv_domain_whose_unmaps_are_cheap_is_left_to_map(host, doctor, role):
    host.under_xen(role).with_cache(0, 0).with_backends(costly=0).with_vif(3)
    report = doctor()
    assert report["verdict"] == "fast-paths-only"
    assert "need not copy" in report["reason"]
    assert "tx_copy" not in report["text"]


def test_a_pv_driver_domain_with_a_device(host, doctor):
    host.under_xen("domu").with_vif(3).write("sys/bus/pci/devices/0000:00:00.0", {"class": "0x020000"})
    assert "copying would save" in doctor()["reason"]
    host.with_cache(0, 0).with_backends(costly=1)
    assert "back ends copy" in doctor()["reason"]
    host.with_backends(costly=0)  # Xen says that it keeps no mappings in sync
    assert "need not copy" in doctor()["reason"]


def test_the_last_releases_kernel_copies_only_where_it_has_the_cache(host, doctor):
    host.under_xen("domu", "PVH").with_backends(costly=None).with_vif(3)
    report = doctor()
    assert report["verdict"] == "would-gain"
    assert says(report["next_steps"], "Install pibooster-linux")
    host.under_xen("domu").with_cache()
    assert "network copies" in doctor()["text"]


def test_dom0_names_the_driver_domain_that_flushes_and_offers_no_strict_mode(host, doctor):
    host.under_xen().with_counters(strict=False).with_cache(0, 0).names = {3: "sys-net"}
    report = doctor(busy=lambda: host.flush(3, 3000, "cause-grant"))
    assert report["verdict"] == "would-gain"
    assert "flush for their guests: sys-net." in report["reason"]
    assert says(report["next_steps"], "run `pibooster doctor` in sys-net")
    assert "strict" not in report["text"]


@pytest.mark.parametrize(
    "devices",
    [
        {"nics": [{"backend_domname": "sys-net"}]},
        {"nics": [{"backend_domname": "3"}]},
        {"disks": [{}, {"backend_domid": 3}]},
    ],
)
def test_dom0_finds_driver_domains_without_xens_counters(host, doctor, devices):
    host.under_xen()
    report = doctor(guests=[(3, "sys-net", "pvh", 0), (4, "work", "pvh", 0, devices)])
    assert report["reason"].endswith("driver domains: sys-net.")
    assert "strict" not in report["text"]
    assert "sys-net" not in doctor(guests=[(3, "sys-net", "pv", 0), (4, "work", "pvh", 0, devices)])["text"]


def test_a_pvh_dom0_that_flushes_is_not_told_to_relax(host, doctor):
    host.under_xen("dom0", "PVH").with_counters().with_backends(costly=1).with_vif(3)
    report = doctor(busy=lambda: host.flush(0, 3000, "cause-grant"))
    assert report["verdict"] == "partly-gaining"
    assert says(report["next_steps"], "tx_copy_pages")
    assert "dom0-iommu" not in report["text"]


def test_status_shows_each_connection(host, pibooster):
    host.under_xen("domu", "PVH").with_backends(costly=1, copy_data=0)
    host.with_vif(3, name="uplink", tx_copy_sent=1200, tx_zerocopy_sent=7)
    host.with_vbd(12, copied_req=4, mapped_req=9)
    host.write(f"{backends.DEVICES}/qdisk-3-768", {"devtype": "qdisk"})
    assert lines(pibooster("status"))[-2:] == [
        "vif-3-0 3 copy 1,200 7 packets",
        "vbd-12-768 12 map 4 9 requests",
    ]
    state = json.loads(pibooster("status --json"))["backends"]
    assert state["copying"] == {"network": True, "disk": False}
    assert [
        line for line in lines(pibooster("status --prometheus")) if line.startswith("pibooster_back")
    ] == [
        'pibooster_backend_copying{kind="network"} 1',
        'pibooster_backend_copying{kind="disk"} 0',
        'pibooster_backend_packets_total{device="vif-3-0",frontend="3",how="copied"} 1200',
        'pibooster_backend_packets_total{device="vif-3-0",frontend="3",how="mapped"} 7',
        'pibooster_backend_requests_total{device="vbd-12-768",frontend="12",how="copied"} 4',
        'pibooster_backend_requests_total{device="vbd-12-768",frontend="12",how="mapped"} 9',
    ]


def test_what_a_stock_kernel_does_not_count_is_not_zero(host, pibooster):
    host.under_xen().with_vif(3, tx_zerocopy_sent=7).with_vbd(3)
    assert lines(pibooster("status"))[-2:] == ["vbd-3-768 3 map - - requests", "vif-3-0 3 map - 7 packets"]
    assert 'copied"' not in pibooster("status --prometheus")
    assert lines(pibooster("watch --count 1"))[1].endswith(" - 0.0 -")


def test_dom0s_back_ends_are_not_shown_as_a_guests(host, pibooster):
    host.under_xen().with_counters().with_vif(3, tx_zerocopy_sent=7)
    assert json.loads(pibooster("status --json --domain 3"))["backends"] is None
    assert json.loads(pibooster("watch --json --count 1 --domain 3"))["backends"] is None


def test_an_interface_that_goes_while_it_is_read_costs_only_its_counts(host, pibooster):
    host.under_xen().with_vif(3).with_vif(4, tx_zerocopy_sent=7)
    del host.interfaces["vif3.0"]
    assert lines(pibooster("status"))[-2:] == ["vif-3-0 3 map - - packets", "vif-4-0 4 map - 7 packets"]


def test_rates_survive_guests_that_come_go_and_reconnect(host, pibooster):
    def leave(domid):
        shutil.rmtree(host.root / backends.DEVICES / f"vif-{domid}-0")

    host.under_xen("domu", "HVM")
    host.with_vif(3, tx_copy_sent=1000, tx_zerocopy_sent=2).with_vif(4, tx_copy_sent=500, tx_zerocopy_sent=0)
    host.events = [
        lambda: (leave(4), host.with_vif(3, tx_copy_sent=1010, tx_zerocopy_sent=3)),
        lambda: host.with_vif(3, tx_copy_sent=20, tx_zerocopy_sent=5),
        lambda: leave(3),
        lambda: host.with_vif(5, tx_copy_sent=30, tx_zerocopy_sent=0),
    ]
    seen = [json.loads(line)["backends"] for line in pibooster("watch --json --count 4").splitlines()]
    assert [each and tuple(each["network"].values()) for each in seen] == [(10, 1), (20, 5), None, (30, 0)]


def test_watch_gains_its_columns_with_the_first_guest(host, pibooster):
    host.under_xen("domu", "PVH").with_backends(costly=1)
    host.events = [
        lambda: None,
        lambda: host.with_vif(3, tx_copy_sent=10, tx_zerocopy_sent=1).with_vbd(3, copied_req=4, mapped_req=0),
    ]
    without, _, heading, row = lines(pibooster("watch --count 2 --interval 2"))
    assert heading == without.replace("in use", "in use copied/s mapped/s")
    assert row.endswith(" 7.0 0.5 -")
