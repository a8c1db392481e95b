# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster deb` makes a kernel of the host's own configuration and modules, with BTF, and it boots."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from pibooster import build
from pibooster.build import kconfig

from tests.installing import disk_image
from tests.installing.host_packages import MODULE, doctor, install

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not build.may_build(), reason="it compiles a kernel")]

CONFIG_CHANGES = Path(__file__).with_name("disk-image.config")


def test_a_kernel_of_debians_configuration(tmp_path, xen_release):
    disk_image.copy_to(tmp_path, xen_release)
    with disk_image.boot(tmp_path, "install") as host:
        config, modules = tmp_path / "config", tmp_path / "lsmod"
        config.write_text(host.sh("cat /boot/config-$(uname -r)"))
        config.write_text(kconfig.render(kconfig.read(config, CONFIG_CHANGES)))
        modules.write_text(host.sh("lsmod"))
        options = [f"--kernel-config={config}", f"--local-modules={modules}", "--btf"]
        options += [f"--xen-release={xen_release}", f"--out={tmp_path / 'deb'}", "--allow-missing-fixes"]
        subprocess.run([sys.executable, "-m", "pibooster", "deb", *options], check=True)
        for name, text in MODULE.items():
            host.put(f"/usr/src/hello-1/{name}", text.encode())
        host.sh("dkms add hello/1")
        # To keep the image small, its dpkg leaves out whole folders of drivers, and netback with them.
        host.put("/etc/dpkg/dpkg.cfg.d/pibooster", b"path-include=*/modules/*-pibooster-*\n")
        install(host, tmp_path / "deb")

    with disk_image.boot(tmp_path, "pibooster") as host:
        report = doctor(host)
        assert report["verdict"] == "gaining"
        assert re.fullmatch(r"[\d.]+-pibooster-[0-9a-f]{8}", report["facts"]["platform"]["kernel"])
        assert re.search(r"^nvme ", host.sh("lsmod"), re.MULTILINE)
        host.sh("test -s /sys/kernel/btf/vmlinux; modprobe -a hello xen-pciback xen-blkback xen-netback")
        assert int(host.sh("find /lib/modules/$(uname -r)/ -name '*.ko*' | wc -l")) < 300
        host.sh("grep -x CONFIG_KERNEL_XZ=y /usr/share/pibooster/linux.config")
    (tmp_path / "disk.img").unlink()
