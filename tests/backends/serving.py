# SPDX-License-Identifier: GPL-2.0-only
"""A domain that serves stock guests, and its back ends' parameters and counts."""

import contextlib
import re
from collections.abc import Iterator

from pibooster.lab import Domain, DomuConfig, Lab

from tests.support import traffic


def parameter_file(name: str) -> str:
    return f"/sys/module/xen_{'netback' if name.startswith('tx_') else 'blkback'}/parameters/{name}"


@contextlib.contextmanager
def tuned(server: Domain, **values: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, value in values.items():
            stack.callback(server.put, parameter_file(name), server.get(parameter_file(name)))
            server.put(parameter_file(name), str(value).encode())
        yield


def start_guest(lab: Lab, **settings) -> Domain:
    """A stock guest with no IOMMU context, whose disks have no persistent grants."""
    lab.dom0.put(parameter_file("feature_persistent"), b"0")
    config = DomuConfig(
        linux="stock", pci=(), memory_mb=192, xl_config=('passthrough = "disabled"',), **settings
    )
    return traffic.install(lab.start_domu(config))


def netback_count(server: Domain, guest: Domain, name: str) -> int:
    statistics = server.run(["ethtool", "-S", f"vif{guest.domid}.0"]).stdout
    return int(re.findall(rf"{name}: (\d+)", statistics)[0])
