# SPDX-License-Identifier: GPL-2.0-only
"""A host that runs the packages of an earlier release can upgrade, and can still boot what it ran before.

Each upgrade is made once. Each test that boots afterwards has its own copy of that disk.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from pibooster import build
from pibooster.target import Result

from tests.installing import disk_image, host_packages
from tests.installing.disk_image import boot
from tests.installing.host_packages import EARLIER, INVENTORY, doctor, earlier_kernel_release, install

pytestmark = pytest.mark.slow


@dataclass
class Upgrade:
    version: str
    folder: Path
    inventory: set[str]
    running_kernel: str
    kept_settings: bool
    modprobe: Result


def set_up(version: str, folder: Path, xen_release: str) -> Upgrade:
    disk_image.copy_to(folder, xen_release)
    host_packages.earlier(version, folder / "first", xen_release)
    host_packages.current(folder / "current", xen_release)
    with boot(folder, "install") as host:
        inventory = set(host.sh(INVENTORY).splitlines())
        install(host, folder / "first")
    with boot(folder, "first", then="pibooster-previous") as host:
        kernel, settings = host.sh("uname -r").strip(), host.get("/etc/default/pibooster")
        for deb in folder.glob("current/*.deb"):
            host.put(f"/var/tmp/current/{deb.name}", deb.read_bytes())
        (folder / "upgrade.log").write_text(host.sh("apt-get --yes install /var/tmp/current/*.deb"))
        kept = host.get("/etc/default/pibooster") == settings
        modprobe = host.run(["modprobe", "hello"], check=False)
        return Upgrade(version, folder, inventory, kernel, kept, modprobe)


@pytest.fixture(scope="module", params=EARLIER)
def upgrade(request, tmp_path_factory: pytest.TempPathFactory, xen_release: str) -> Iterator[Upgrade]:
    folder = tmp_path_factory.mktemp("upgrade")
    yield set_up(request.param, folder, xen_release)
    (folder / "disk.img").unlink()


@pytest.fixture
def folder(upgrade: Upgrade, tmp_path: Path) -> Iterator[Path]:
    with disk_image.clone(upgrade.folder, tmp_path):
        yield tmp_path


def test_the_upgrade_asks_nothing_and_the_running_kernel_keeps_its_modules(upgrade):
    assert upgrade.running_kernel == earlier_kernel_release()
    assert upgrade.kept_settings
    assert upgrade.modprobe.status == 0, upgrade.modprobe.tail()


def test_the_previous_kernel_and_xen_boot_and_only_that_of_0_1_0_loses_its_fast_paths(upgrade, folder):
    with boot(folder, "previous") as host:
        facts = doctor(host)["facts"]
        assert facts["platform"]["kernel"] == earlier_kernel_release()
        assert facts["linux_fast_paths"] == (upgrade.version != "0.1.0")
        assert (facts["xen"], host.sh("xl info cc_compile_by")) == ("stock", "pibooster\n")
        host.sh("modprobe hello")


def test_the_new_ones_boot_and_purging_leaves_nothing_of_either(upgrade, folder):
    with boot(folder, "choose", then="pibooster"):
        pass
    with boot(folder, "current") as host:
        report = doctor(host)
        assert (report["verdict"], report["facts"]["linux_fast_paths"]) == ("gaining", True)
        assert report["facts"]["platform"]["kernel"] == build.linux("patched").kernel_release
        host.sh("apt-get --yes purge 'pibooster*'")
        assert set(host.sh(INVENTORY).splitlines()) ^ upgrade.inventory == set()
