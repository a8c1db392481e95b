# SPDX-License-Identifier: GPL-2.0-only
"""A domain that uses what the distro kernel has and the lab's usual one lacks."""

import contextlib
import re
from collections.abc import Iterator

from pibooster.lab import Domain

from tests.fastpaths.programs import WORK
from tests.support.tracefs import TRACING, prepare_tracing

LINUX_ARGS = ("preempt=full", "zswap.enabled=1")


def prepare(domain: Domain) -> Domain:
    """Put the programs' folder on XFS, and keep KSM's scanner running."""
    domain.run(
        f"""set -e
        truncate -s 400M /xfs.img
        mkfs.xfs -q /xfs.img
        # Not -o loop, which holds the device open for writing: this kernel then won't mount it.
        mount $(losetup --find --show /xfs.img) {WORK}
        echo 1 > /sys/kernel/mm/ksm/run
        grep -q Y /sys/module/zswap/parameters/enabled
        grep -qv 0x0000 /sys/kernel/mm/lru_gen/enabled"""
    )
    return domain


@contextlib.contextmanager
def using_large_folios(domain: Domain) -> Iterator[None]:
    """Fail unless the block puts some into the page cache."""
    event = f"{TRACING}/events/filemap/mm_filemap_add_to_page_cache"
    prepare_tracing(domain)
    domain.run(f": > {TRACING}/trace; echo 'order > 0' > {event}/filter; echo 1 > {event}/enable")
    yield
    domain.put(f"{event}/enable", b"0")
    assert re.search(r"order=[1-9]", domain.run(["tail", f"{TRACING}/trace"]).stdout)
