# SPDX-License-Identifier: GPL-2.0-only
"""However blkback stops, a read that is in flight ends as it does with mapping.

Its data arrives, and until then the guest can't end its grants and use them for other pages.
"""

from collections.abc import Callable

import pytest

from pibooster.lab import SCRATCH_DISK, machine

from tests.backends.ringtest import CLOSING, CONNECTED, INITIALISING, PAGE, WAITING, Front
from tests.backends.ringtest_disk import OKAY, READ, SECTOR, Disk
from tests.backends.ringtest_scripts import WHOLE, indirect
from tests.backends.serving import start_guest
from tests.support.life import PATIENCE
from tests.support.waiting import wait_until

slow = pytest.mark.slow
DRIVER = "/sys/bus/xen-backend/drivers/vbd"
# Some tests keep I/O in flight for longer than NVMe would wait.
PATIENT_NVME = ("nvme_core.io_timeout=3600",)


def name(disk: Disk) -> str:
    return f"vbd-{disk.front.domid}-{disk.handle}"


def unbind(disk: Disk) -> None:
    disk.dom0.put(f"{DRIVER}/unbind", name(disk).encode())


def remove(disk: Disk) -> None:
    """As the toolstack does when it gives up waiting for a guest."""
    # The bus's link to this folder goes before the driver is told, and the folder itself afterwards.
    folder = disk.dom0.run(["realpath", "-e", f"/sys/bus/xen-backend/devices/{name(disk)}"]).stdout.strip()
    disk.remove()
    gone = ["test", "!", "-e", folder]
    wait_until("the device has gone", lambda: disk.dom0.run(gone, check=False).status == 0)


def connect_again(disk: Disk) -> None:
    """Blkback refuses while I/O is pending, and stops a second time in doing so."""
    disk.hang_up()
    for ours, theirs in ((INITIALISING, WAITING), (CONNECTED, CLOSING)):
        disk.dom0.run(["xenstore-write", f"{disk.frontend}/state", str(ours)])
        disk.await_state(theirs)


WAYS = {"unbound": unbind, "closed": Disk.hang_up, "removed": remove, "connected again": connect_again}


@pytest.fixture(scope="class", params=["patched", pytest.param("stock", marks=slow)])
def front(class_boot, request: pytest.FixtureRequest) -> Front:
    return Front(class_boot(linux=request.param, cpus=2, linux_args=PATIENT_NVME))


class TestScriptedReads:
    # The smaller is copied as its I/O completes, and the larger by a worker.
    @pytest.mark.parametrize("pages", [4, pytest.param(40, marks=slow)])
    @pytest.mark.parametrize("stop", WAYS.values(), ids=WAYS)
    def test_a_read_in_flight_keeps_its_grants_and_gets_its_data(
        self, front: Front, stop: Callable[[Disk], None], pages: int
    ) -> None:
        with Disk(front, pages=pages) as disk:
            with disk.stalled([indirect(READ, [WHOLE] * pages)]):
                stop(disk)
                assert disk.data.revoke() == pages
            assert disk.answers(1) == [(READ, OKAY)]
            with (front.lab.directory / machine.SCRATCH_IMAGE).open("rb") as image:
                image.seek(SECTOR)
                assert front.read(disk.data.first, pages) == image.read(pages * PAGE)


@slow
@pytest.mark.parametrize("reads_a_second", [4, 0], ids=["throttled", "racing"])
def test_rebinding_fails_none_of_a_guests_reads(boot, reads_a_second: int) -> None:
    lab = boot(cpus=2, linux_args=PATIENT_NVME)
    guest = start_guest(lab, disks=(SCRATCH_DISK,))
    device = f"vbd-{guest.domid}-51728"
    block = lab.dom0.run(["realpath", SCRATCH_DISK]).stdout.strip().removeprefix("/dev/")
    in_flight = f"/sys/block/{block}/inflight"
    written = guest.run("head -c 256k /dev/urandom | tee /dev/xvdb | md5sum && sync /dev/xvdb").stdout

    lab.monitor(f"block_set_io_throttle scratch 0 0 0 {reads_a_second} 0 0")
    read = "dd if=/dev/xvdb bs=256k count=1 iflag=direct status=none | md5sum"
    job = guest.start(f"for _ in 1 2 3 4; do until [ -e /tmp/stop ]; do {read}; done & done; wait")
    for _ in range(3 if reads_a_second else 12):
        done = job.output()
        wait_until("the guest reads", lambda done=done: job.output() != done)
        lab.dom0.put(f"{DRIVER}/unbind", device.encode())
        # Stock too would do a read twice if it were bound again before that had ended.
        wait_until("the reads have ended", lambda: not int(lab.dom0.get(in_flight).split()[0]))
        lab.dom0.put(f"{DRIVER}/bind", device.encode())
    lab.monitor("block_set_io_throttle scratch 0 0 0 0 0 0")
    guest.put("/tmp/stop", b"")
    result = job.wait(PATIENCE)
    assert (set(result.stdout.splitlines()), result.stderr) == ({written.strip()}, "")
