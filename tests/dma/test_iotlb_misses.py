# SPDX-License-Identifier: GPL-2.0-only
"""A disk misses the IOTLB no more often than on stock, and far less often beside a fork load.

On VT-d only: QEMU's AMD-Vi caches no superpages, and drops all of a domain's entries at each flush.
"""

from statistics import fmean

import pytest

from pibooster.lab import SCRATCH_DISK, Lab

from tests.support.frametest import SYSFS

pytestmark = pytest.mark.slow

BOOTS = 4
MIB = 128
READ = f"dd if={SCRATCH_DISK} of=/dev/null bs=1M count={MIB} status=none"
FORKS = "for _ in $(seq 300); do /bin/true; done"
#: So many processes at once that their tables come from most of the free memory's superpages.
BURST = "pibooster stress burst --width 400 --count 400"
PATIENCE = 900


def misses(lab: Lab, command: str) -> int:
    """The programs are brought into memory first. The disk's pages go when it is closed."""
    lab.dom0.run("dd --version; seq 1; /bin/true")
    before = lab.traced_misses(lab.dom0)
    lab.dom0.run(command, timeout=PATIENCE)
    return lab.traced_misses(lab.dom0) - before


def measure(boot, **settings) -> dict[str, int]:
    lab = boot(iommu="vtd", devices=("nvme",), **settings)
    found = {"quiet": misses(lab, READ), "beside-forks": misses(lab, f"{FORKS} & {READ}; wait")}
    lab.dom0.run(BURST, timeout=PATIENCE)
    found["after-a-burst"] = misses(lab, READ)
    if lab.config.linux != "stock":  # as it does after ten minutes
        lab.dom0.put(f"{SYSFS}/cached_pages", b"128")
    found["shrunk"] = misses(lab, READ)
    lab.close()
    print(settings, found)
    assert found["quiet"] >= MIB // 2, "each 2 MiB must miss at least once"
    return found


def mean_of_boots(boot, **settings) -> dict[str, float]:
    """A split superpage costs up to 512 misses, and which ones the reads meet is a matter of chance."""
    boots = [measure(boot, **settings) for _ in range(BOOTS)]
    return {load: fmean(found[load] for found in boots) for load in boots[0]}


@pytest.fixture(scope="module")
def stock(module_boot) -> dict[str, float]:
    return mean_of_boots(module_boot, xen="stock", linux="stock")


@pytest.fixture(scope="module")
def patched(module_boot) -> dict[str, float]:
    return mean_of_boots(module_boot)


@pytest.mark.parametrize(
    ("load", "share"), [("quiet", 1), ("beside-forks", 0.3), ("after-a-burst", 1), ("shrunk", 1)]
)
def test_misses_against_stock(stock, patched, load: str, share: float) -> None:
    assert patched[load] <= share * stock[load]


def test_control_without_superpages_a_disk_misses_more_than_on_stock(stock, boot) -> None:
    lab = boot(iommu="vtd", devices=("nvme",), xen_args=("iommu=no-superpages",))
    assert misses(lab, READ) > 5 * stock["quiet"]
