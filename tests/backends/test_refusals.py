# SPDX-License-Identifier: GPL-2.0-only
"""In copy mode, netback and blkback answer a hostile front end as stock does, and Dom0 is unharmed.

Each script must get its known answer, from a stock Dom0 kernel and from the patched one in every mode,
as a PV Dom0 and as a PVH one.
"""

from collections.abc import Iterator

import pytest

from pibooster.lab import Lab

from tests.backends import ringtest_disk, ringtest_vif
from tests.backends.ringtest import Front, Grant
from tests.backends.ringtest_disk import ERROR, READ, WRITE, Disk, Request, Segment
from tests.backends.ringtest_scripts import (
    FATAL_PACKETS,
    MOST_SLOTS,
    PACKETS,
    REQUESTS,
    WHOLE,
    bad_slot,
    indirect,
)
from tests.backends.ringtest_vif import Packet, Vif
from tests.backends.serving import tuned
from tests.support.frametest import free_mib
from tests.support.memory import driver_pages
from tests.support.tracefs import TRACING, prepare_tracing
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

DOM0S = {"pv-dom0": {}, "pvh-dom0": {"dom0_type": "pvh", "iommu": "amd"}}
VIF_MODES = {"copy": {}, "map": {"tx_copy": 0}}
DISK_MODES = {
    "copy": {},
    "map": {"copy_data": 0, "copy_descriptors": 0},
    "map data": {"copy_data": 0},
    "map descriptors": {"copy_descriptors": 0},
    "few buffers": {"max_copy_pages": 20},
}
LINUX_ARGS = (
    # Some tests keep I/O in flight for longer than NVMe would wait.
    "nvme_core.io_timeout=3600",
    # Or after a minute blkback unmaps the grants of the guest's root disk, and `flushes` counts that.
    "xen_blkback.persistent_grant_unused_seconds=0",
)
MAX_COPY_PAGES = 1024
#: How far `driver_pages` moves by itself.
NOISE = 200
#: Each takes a page of its own.
A_RING_OF_PAGES = [Packet([2200])] * Vif.ENTRIES
CREDIT = [bad_slot([1000, 2000], 1), *[Packet([1000, 2000])] * 4]


def start(boot, linux: str, **settings) -> Front:
    front = Front(boot(linux=linux, linux_args=LINUX_ARGS, **settings))
    Vif.install_sink(front)
    return front


def wait_for_pages(lab: Lab, before: int) -> None:
    wait_until("Dom0 has its pages back", lambda: driver_pages(lab.dom0) < before + NOISE)


def flushes(disk: Disk, script: list[Request]) -> int:
    """Unmapping flushes the IOTLB, and copying doesn't."""
    before = disk.front.lab.traced_flushes()
    assert disk.play(script) == ringtest_disk.known_outcome(script)
    return disk.front.lab.traced_flushes() - before


def play_fatal(front: Front, name: str) -> tuple[ringtest_vif.Outcome, dict[str, int]]:
    with Vif(front) as vif:
        return vif.play(FATAL_PACKETS[name]), vif.statistics()


def spend_credit(front: Front) -> list[tuple[str, list[str]]]:
    """Send five packets with an hour's credit for two, and then raise the rate."""
    with Vif(front, rate="8000,3600000000") as vif:
        vif.submit(CREDIT)
        vif.answer(4)
        frames = vif.frames()
        limited = vif.answer(4), frames
        front.lab.dom0.run(["xenstore-write", f"{vif.backend}/rate", "1000000,1000"])
        return [limited, (vif.answer(10), vif.frames())]


@pytest.fixture(scope="module")
def stock(module_boot, request: pytest.FixtureRequest) -> dict[str, object]:
    """What a stock Dom0 kernel makes of each script that a selected test plays."""
    items = [item for item in request.session.items if item.path == request.path]
    names = {item.callspec.params["name"] for item in items if "name" in item.fixturenames}
    front = start(module_boot, "stock")
    with Vif(front) as vif, Disk(front) as disk:
        assert "tx_copy_sent" not in vif.statistics()
        outcomes = {name: vif.play(script) for name, script in PACKETS.items() if name in names}
        outcomes |= {name: disk.play(script) for name, script in REQUESTS.items() if name in names}
    outcomes |= {name: play_fatal(front, name)[0] for name in FATAL_PACKETS if name in names}
    outcomes["credit"] = spend_credit(front)
    front.lab.close()
    return outcomes


@pytest.fixture(scope="module", params=DOM0S)
def front(module_boot, request: pytest.FixtureRequest) -> Iterator[Front]:
    front = start(module_boot, "patched", **DOM0S[request.param])
    yield front
    front.lab.close()


@pytest.fixture(scope="module")
def lab(front: Front) -> Lab:
    return front.lab


@pytest.fixture(scope="module")
def vif(front: Front) -> Iterator[Vif]:
    with Vif(front) as vif:
        yield vif


@pytest.fixture(scope="module")
def disk(front: Front) -> Iterator[Disk]:
    with Disk(front) as disk:
        yield disk


@pytest.mark.parametrize("name", PACKETS)
@pytest.mark.parametrize("mode", VIF_MODES)
def test_packets(stock, lab: Lab, vif: Vif, mode: str, name: str) -> None:
    script, before = PACKETS[name], vif.statistics()
    with tuned(lab.dom0, **VIF_MODES[mode]):
        assert vif.play(script) == stock[name] == ringtest_vif.known_outcome(script)

    after = vif.statistics()
    copied, mapped = (after[key] - before[key] for key in ("tx_copy_sent", "tx_zerocopy_sent"))
    if mode == "map":
        assert copied == 0 < mapped
    else:
        assert copied > 0
        # More slots than an skb has frags are mapped, as ever.
        assert mapped == 0 or any(len(packet.sizes) == MOST_SLOTS for packet in script)


@pytest.mark.parametrize("name", FATAL_PACKETS)
@pytest.mark.parametrize("mode", VIF_MODES)
def test_packets_that_disable_the_vif(stock, lab: Lab, front: Front, mode: str, name: str) -> None:
    with tuned(lab.dom0, **VIF_MODES[mode]):
        outcome, statistics = play_fatal(front, name)
    assert outcome == stock[name] == ringtest_vif.known_outcome(FATAL_PACKETS[name])
    assert statistics["tx_copy_sent"] == (mode == "copy")


@pytest.mark.parametrize("mode", VIF_MODES)
def test_credit_holds_packets_back_and_a_bad_one_pays_too(stock, lab: Lab, front: Front, mode: str) -> None:
    frames = ringtest_vif.known_outcome(CREDIT).frames
    known = [(".E..??????", frames[:1]), (".E........", frames[1:])]
    with tuned(lab.dom0, **VIF_MODES[mode]):
        assert spend_credit(front) == stock["credit"] == known


def test_refused_packets_give_their_buffers_back(lab: Lab, vif: Vif) -> None:
    """They take more pages in all than the queue may hold."""
    script = [bad_slot([3000] * 16, position) for position in range(16)]
    shrink(lab)
    before, pages = vif.statistics(), driver_pages(lab.dom0)
    for _ in range(10):
        assert vif.play(script) == ringtest_vif.known_outcome(script)
    after = vif.statistics()
    assert after["tx_copy_sent"] - before["tx_copy_sent"] == 10 * len(script)
    assert after["tx_copy_full"] == before["tx_copy_full"]
    shrink(lab)
    wait_for_pages(lab, pages)


def shrink(lab: Lab) -> None:
    lab.dom0.put("/proc/sys/vm/drop_caches", b"2")


def test_a_queue_keeps_a_ring_of_pages_and_gives_them_back_under_pressure(lab: Lab, front: Front) -> None:
    """The packets wait in the sink, which must get each as it was, however often the ring has turned."""
    known = ringtest_vif.known_outcome(A_RING_OF_PAGES)
    with Vif(front) as vif:
        shrink(lab)
        pages = driver_pages(lab.dom0)
        for _ in range(2):
            vif.submit(A_RING_OF_PAGES)
            assert vif.answer(Vif.ENTRIES) == known.answer
        vif.submit([Packet([2300])] * Vif.ENTRIES)
        vif.answer(Vif.ENTRIES)
        assert vif.frames()[: 2 * Vif.ENTRIES] == known.frames * 2
        assert vif.statistics()["tx_copy_sent"] == 3 * Vif.ENTRIES

        wait_until(
            "a ring is left", lambda: abs(driver_pages(lab.dom0) - pages - Vif.ENTRIES) < Vif.ENTRIES / 3
        )
        # Reclaim's mildest priority is enough for clean page cache, and asks the shrinkers for least.
        lab.dom0.run(
            "truncate -s 800M /root/holes && cat /root/holes >/dev/null && rm /root/holes", timeout=300
        )
        wait_until("they have gone", lambda: driver_pages(lab.dom0) - pages < Vif.ENTRIES / 3, 20)
        assert vif.play(A_RING_OF_PAGES) == known


@pytest.mark.parametrize(
    ("sizes", "packets"), [([2200], 256), ([200] * 16, 16)], ids=["one slot", "small slots"]
)
def test_a_packet_takes_one_page_and_not_from_the_reserves(
    lab: Lab, front: Front, sizes: list[int], packets: int
) -> None:
    event = f"{TRACING}/events/kmem/mm_page_alloc/enable"
    prepare_tracing(lab.dom0)
    with Vif(front) as vif:
        lab.dom0.put(f"{TRACING}/trace", b"")
        lab.dom0.put(event, b"1")
        vif.submit([Packet(sizes)] * packets)
        vif.answer(Vif.ENTRIES)
        lab.dom0.put(event, b"0")
    count = lab.dom0.run(f"grep -c 'gfp_flags=GFP_NOWAIT|__GFP_NOMEMALLOC$' {TRACING}/trace", check=False)
    assert packets <= int(count.stdout) < packets + 16


@pytest.mark.parametrize("mode", VIF_MODES)
def test_the_last_of_the_most_slots_may_be_empty(lab: Lab, front: Front, mode: str) -> None:
    """The series corrects this, so there is no answer of stock's to compare with."""
    script = [Packet([200] * (MOST_SLOTS - 1) + [0]), Packet([700])]
    with tuned(lab.dom0, **VIF_MODES[mode]), Vif(front) as vif:
        assert vif.play(script) == ringtest_vif.known_outcome(script)


@pytest.mark.parametrize("name", REQUESTS)
@pytest.mark.parametrize("mode", DISK_MODES)
def test_requests(stock, lab: Lab, disk: Disk, mode: str, name: str) -> None:
    with tuned(lab.dom0, **DISK_MODES[mode]):
        assert disk.play(REQUESTS[name]) == stock[name] == ringtest_disk.known_outcome(REQUESTS[name])


@pytest.mark.parametrize("operation", [READ, WRITE], ids=["read", "write"])
@pytest.mark.parametrize(
    ("mode", "unmaps"),
    [("copy", 0), ("map", 2), ("map data", 1), ("map descriptors", 1), ("few buffers", 1)],
)
def test_each_disk_mode_is_what_it_says(lab: Lab, disk: Disk, mode: str, unmaps: int, operation: int) -> None:
    script = [indirect(operation, [WHOLE] * 21)] * 8
    with tuned(lab.dom0, **DISK_MODES[mode]):
        flushed = flushes(disk, script)
    assert flushed >= unmaps * len(script) if unmaps else flushed < len(script) / 2


@pytest.mark.parametrize("operation", [READ, WRITE], ids=["read", "write"])
def test_refused_requests_give_their_buffers_back(lab: Lab, disk: Disk, operation: int) -> None:
    """They take more buffers in all than the ring may hold. Then the last one is still to be had."""
    refused = [indirect(operation, [Segment(Grant.NOT_GRANTED)] * count, ERROR) for count in (32, 33)] * 16
    pages = driver_pages(lab.dom0)
    for _ in range(2):
        assert disk.play(refused) == ringtest_disk.known_outcome(refused)
    with tuned(lab.dom0, max_copy_pages=11):
        assert sum(flushes(disk, [Request(operation, [WHOLE] * 11)]) for _ in range(6)) < 3
    wait_for_pages(lab, pages)


def test_destroying_a_guest_in_mid_transfer_returns_every_page(lab: Lab, vif: Vif, disk: Disk) -> None:
    xen_mib, pages = free_mib(lab), driver_pages(lab.dom0)
    doomed = Front(lab)
    parked, limited, busy = Vif(doomed), Vif(doomed, rate="100000,3600000000"), Disk(doomed)
    for _ in range(2):
        parked.submit(A_RING_OF_PAGES)
        parked.answer(Vif.ENTRIES)
    limited.submit(A_RING_OF_PAGES)
    assert "?" in limited.answer(1)

    # Half as much again as may be copied, in sizes that end in an interrupt and in a worker.
    requests = [indirect(operation, [WHOLE] * count) for operation in (READ, WRITE) for count in (32, 64)] * 8
    idle = driver_pages(lab.dom0)
    assert idle > pages + 2 * Vif.ENTRIES - NOISE
    with busy.stalled(requests):
        assert abs(driver_pages(lab.dom0) - idle - MAX_COPY_PAGES) < NOISE
        doomed.domu.destroy()
        wait_until("the vifs have gone", lambda: f"vif{doomed.domid}." not in lab.dom0.run("ip link").stdout)
    for device in (parked, limited, busy):
        device.remove()

    # It stays, as a zombie, while Dom0 has any page of it mapped.
    wait_until("the domain is gone", lambda: lab.dom0.run(f"xl list {doomed.domid}", check=False).status != 0)
    wait_until("Xen has its memory back", lambda: free_mib(lab) >= xen_mib - 1)
    wait_for_pages(lab, pages)

    packets, reads = PACKETS["several slots"], REQUESTS["read: whole pages"]
    assert vif.play(packets) == ringtest_vif.known_outcome(packets)
    assert disk.play(reads) == ringtest_disk.known_outcome(reads)
