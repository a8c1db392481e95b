# SPDX-License-Identifier: GPL-2.0-only
"""A host that runs the packages of 0.1.0 can upgrade, and can still boot what it ran before.

The tests are the stages of one machine's life, and run in this order.
"""

from collections.abc import Iterator
from pathlib import Path

import pytest

from pibooster import build

from tests.installing import disk_image, host_packages
from tests.installing.disk_image import boot
from tests.installing.host_packages import INVENTORY, doctor, first_kernel_release, install

pytestmark = pytest.mark.slow


def set_up(folder: Path, xen_release: str) -> None:
    disk_image.copy_to(folder, xen_release)
    host_packages.first(folder / "first", xen_release)
    host_packages.current(folder / "current", xen_release)
    with boot(folder, "install") as host:
        (folder / "inventory").write_text(host.sh(INVENTORY))
        install(host, folder / "first")


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory, xen_release: str) -> Iterator[Path]:
    folder = tmp_path_factory.mktemp("upgrade")
    set_up(folder, xen_release)
    yield folder
    (folder / "disk.img").unlink()


def test_the_upgrade_asks_nothing_and_the_running_kernel_keeps_its_modules(folder):
    with boot(folder, "first", then="pibooster-previous") as host:
        assert host.sh("uname -r").strip() == first_kernel_release()
        settings = host.get("/etc/default/pibooster")
        for deb in folder.glob("current/*.deb"):
            host.put(f"/var/tmp/current/{deb.name}", deb.read_bytes())
        (folder / "upgrade.log").write_text(host.sh("apt-get --yes install /var/tmp/current/*.deb"))
        assert host.get("/etc/default/pibooster") == settings
        host.sh("modprobe hello")


def test_the_previous_kernel_and_xen_boot_without_the_fast_paths(folder):
    with boot(folder, "previous", then="pibooster") as host:
        facts = doctor(host)["facts"]
        assert (facts["platform"]["kernel"], facts["linux_fast_paths"]) == (first_kernel_release(), False)
        assert (facts["xen"], host.sh("xl info cc_compile_by")) == ("stock", "pibooster\n")
        host.sh("modprobe hello")


def test_the_new_ones_boot_and_purging_leaves_nothing_of_either(folder):
    with boot(folder, "current") as host:
        report = doctor(host)
        assert (report["verdict"], report["facts"]["linux_fast_paths"]) == ("gaining", True)
        assert report["facts"]["platform"]["kernel"] == build.linux("patched").kernel_release
        host.sh("apt-get --yes purge 'pibooster*'")
        before = (folder / "inventory").read_text()
        assert set(host.sh(INVENTORY).splitlines()) ^ set(before.splitlines()) == set()
