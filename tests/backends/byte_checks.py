# SPDX-License-Identifier: GPL-2.0-only
"""Dom0's back ends lose and change no byte of a guest that has two vCPUs and the scratch disk."""

from pibooster.lab import BRIDGE, DOM0_ADDRESS, SCRATCH_DISK, Domain, Lab

from tests.backends.serving import netback_count, tuned
from tests.support import traffic

OFFLOADS = ("tx on sg on tso on", "tx on sg on tso off", "tx off sg off")


def send_through_several_queues(lab: Lab, guest: Domain, offloads: str, mtu: int) -> None:
    def configure(offloads: str, mtu: int) -> None:
        lab.dom0.run(f"ip link set vif{guest.domid}.0 mtu {mtu} && ip link set {BRIDGE} mtu {mtu}")
        guest.run(f"ethtool -K eth0 {offloads} && ip link set eth0 mtu {mtu}")

    if "sg off" in offloads and mtu > 1500:
        offloads = "tx off sg on"  # Without scatter-gather, netfront refuses jumbo frames.
    configure(offloads, mtu)
    copied, mapped = (netback_count(lab.dom0, guest, f"tx_{name}_sent") for name in ("copy", "zerocopy"))
    traffic.send(guest, DOM0_ADDRESS, 1, streams=8)
    traffic.round_trips(guest, DOM0_ADDRESS, 50)
    assert netback_count(lab.dom0, guest, "tx_copy_sent") > copied
    assert netback_count(lab.dom0, guest, "tx_zerocopy_sent") == mapped
    configure("tx on sg on tso on", 1500)

    assert guest.run("ls -d /sys/class/net/eth0/queues/tx-*").stdout.count("tx-") == 2
    # TCP would hide a wrong byte by sending it again.
    assert "TcpInCsumErrors 0" in " ".join(lab.dom0.run("nstat -asz TcpInCsumErrors").stdout.split())


def write_and_read_back(lab: Lab, guest: Domain, limit: int) -> None:
    """With few buffers, copied and mapped requests are in flight together."""
    digest = "dd if={} bs=1M count=4 iflag=direct status=none | md5sum".format
    with tuned(lab.dom0, max_copy_pages=limit):
        written = guest.run(
            """set -e
            head -c 4M /dev/urandom > /tmp/data
            dd if=/tmp/data of=/dev/xvdb bs=1M oflag=direct status=none
            dd if=/tmp/data of=/dev/xvdb bs=1536 skip=1 seek=1 count=20 oflag=direct status=none
            md5sum < /tmp/data"""
        ).stdout
        assert guest.run(digest("/dev/xvdb")).stdout == written
    assert lab.dom0.run(digest(SCRATCH_DISK)).stdout == written
