# SPDX-License-Identifier: GPL-2.0-only
"""pibooster-linux and its headers, and the same for the unpatched baseline."""

import shlex
from pathlib import Path

from pibooster.build import LinuxBuild, files, kconfig, kernel_make
from pibooster.console import note
from pibooster.errors import PiBoosterError
from pibooster.host import installation
from pibooster.packaging.deb import Package
from pibooster.resources import locked

#: For each variant, the end of its packages' and its files' names.
SUFFIXES = {"patched": "", "stock": "-baseline"}


def packages(build: LinuxBuild, variant: str, version: str, stage: Path) -> list[Package]:
    suffix, release = SUFFIXES[variant], build.kernel_release
    what = "with PiBooster's patches" if variant == "patched" else "unpatched, as PiBooster's baseline"
    image = Package(f"pibooster-linux{suffix}", version, stage)
    image.describe(
        f"Linux {release}, {what}",
        f"A kernel for Dom0 and for PV guests, built from Linux {build.version}. It gets no security "
        "updates from Debian.",
        Depends="pibooster-grub, kmod, initramfs-tools | dracut",
        PiBooster_Source_Version=build.version,
        PiBooster_Patches=build.patch_hash,
    )
    image.add(f"{installation.LINUX}{suffix}", build.image.read_bytes())
    # mkinitramfs and `pibooster deb` look for it here. GRUB's scripts don't, without a vmlinuz beside it.
    image.add(f"boot/config-{release}", build.config.read_bytes())
    image.link(f"usr/share/pibooster/linux{suffix}.config", f"/boot/config-{release}")
    image.add_scripts("linux", RELEASE=release, SUFFIX=suffix)
    if kconfig.read(build.config).get("CONFIG_MODULES") != "y":
        image.add(f"lib/modules/{release}/modules.order", "")
        return [image]

    headers = Package(f"{image.name}-headers", version, stage)
    headers.describe(
        f"headers for Linux {release}, {what}",
        "For building modules: those of DKMS, and that of the alloc benchmark.",
        Depends=f"{image.name} (= {version})",
        Suggests="gcc, make, libelf1",
        Provides=f"linux-headers-{release}",
    )
    _stage_from_tree(build, image, headers)
    return [image, headers]


def _stage_from_tree(build: LinuxBuild, image: Package, headers: Package) -> None:
    release, tree = build.kernel_release, build.tree
    source = f"usr/src/linux-headers-{release}"
    note(f"Collecting the modules and headers of Linux {release}")
    with locked(tree.parent / "lock"):
        if files.read_if_present(tree / ".config") != build.config.read_text():
            raise PiBoosterError(f"another build has used {tree} since this kernel was made; run this again")
        kernel_make(
            tree, f"INSTALL_MOD_PATH={image.root}", "INSTALL_MOD_STRIP=1", "DEPMOD=true", "modules_install"
        )
        script = ["scripts/package/install-extmod-build", str(headers.root / source)]
        kernel_make(tree, f"KBUILD_RUN_COMMAND={shlex.join(script)}", "run-command")
    (image.root / f"lib/modules/{release}/build").unlink(missing_ok=True)
    headers.add(f"{source}/.config", build.config.read_bytes())
    headers.link(f"lib/modules/{release}/build", f"/{source}")
