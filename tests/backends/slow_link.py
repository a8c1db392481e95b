# SPDX-License-Identifier: GPL-2.0-only
"""A slow link out of Dom0: a token bucket on one NIC, with the other NIC in a namespace."""

import json
from pathlib import Path
from typing import NamedTuple

from pibooster.lab import BRIDGE, DOM0_ADDRESS, NIC_INTERFACES, Domain, Lab, guest_program
from pibooster.target import Job

from tests.support import traffic
from tests.support.life import PATIENCE
from tests.support.waiting import wait_until

PROGRAM = "/run/slow_link"
NEAR, FAR = NIC_INTERFACES
IN_FAR = ("ip", "netns", "exec", "far")
#: The far end's address, by the way in which Dom0 forwards to it.
ADDRESSES = {"bridged": "10.77.0.200", "routed": "10.78.0.200"}


class Queue(NamedTuple):
    dropped: int
    #: Times that a packet had to wait.
    held: int
    packets: int
    bytes: int


def install(domain: Domain) -> Domain:
    program = guest_program(Path(__file__).with_name("guest") / "slow_link.c", "-static", "-s")
    domain.put(PROGRAM, program.read_bytes(), 0o755)
    return domain


def start(domain: Domain, *arguments: object, prefix: tuple[str, ...] = ()) -> Job:
    job = domain.start([*prefix, PROGRAM, *map(str, arguments)])
    wait_until("the program is ready", lambda: job.output() or not job.running())
    assert job.output().startswith("ready"), job.wait().tail()
    return job


def lost(sender: Job) -> int:
    result = sender.wait(PATIENCE)
    assert result.status == 0, result.tail()
    return int(result.stdout.split()[-1])


class Link:
    """Routed packets enter the bridge's own interface and leave through it again."""

    def __init__(self, lab: Lab) -> None:
        self.lab, self.dom0 = lab, traffic.install(install(lab.dom0))
        self.dom0.run(
            f"""set -e
            ip netns add far
            ip link set {FAR} netns far
            ip -n far address add {ADDRESSES["bridged"]}/24 dev {FAR}
            ip -n far address add {ADDRESSES["routed"]}/24 dev {FAR}
            ip -n far link set {FAR} up
            ip link set {NEAR} master {BRIDGE} up
            ip address add 10.78.0.1/24 dev {BRIDGE}
            cd /proc/sys/net/ipv4
            echo 1 > ip_forward; echo 0 | tee conf/all/send_redirects > conf/{BRIDGE}/send_redirects
            until bridge link show dev {NEAR} | grep -q forwarding; do sleep 0.2; done""",
            timeout=PATIENCE,
        )
        start(self.dom0, "count", prefix=IN_FAR)
        traffic.serve(self.dom0, *IN_FAR)

    @staticmethod
    def join(guest: Domain) -> Domain:
        # The bucket cuts up a packet that is larger than its burst, and stock too then answers early.
        guest.run(f"ip route add 10.78.0.0/24 via {DOM0_ADDRESS} && ip link set eth0 gso_max_size 8000")
        return install(guest)

    def shape(self, rate: str, limit: int, burst: int = 16 << 10) -> None:
        """This keeps the packets that are waiting."""
        bucket = f"rate {rate} burst {burst} limit {limit}"
        self.dom0.run(f"tc qdisc replace dev {NEAR} root handle 1: tbf {bucket}")

    def queue(self) -> Queue:
        (bucket,) = json.loads(self.dom0.run(["tc", "-s", "-j", "qdisc", "show", "dev", NEAR]).stdout)
        return Queue(bucket["drops"], bucket["overlimits"], bucket["qlen"], bucket["backlog"])
