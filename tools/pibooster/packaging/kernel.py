# SPDX-License-Identifier: GPL-2.0-only
"""pibooster-linux and its headers, and the same for the unpatched baseline."""

import shlex

from pibooster.build import LinuxBuild, files, kconfig, kernel_make
from pibooster.build.builder import has_objects_of
from pibooster.console import note
from pibooster.errors import PiBoosterError
from pibooster.host import installation
from pibooster.packaging.deb import Package, SourcePackage, sha256, template
from pibooster.resources import locked

#: For each variant, the end of its packages' and its files' names.
SUFFIXES = {"patched": "", "stock": "-baseline"}


def add(source: SourcePackage, build: LinuxBuild, variant: str) -> Package:
    """Add the kernel's package, which is returned, and that of its headers."""
    suffix, release = SUFFIXES[variant], build.kernel_release
    what = "with PiBooster's patches" if variant == "patched" else "unpatched, as PiBooster's baseline"
    values = {"RELEASE": release, "SUFFIX": suffix, "WHAT": what, "BUILT": build.version}
    name, content = f"pibooster-linux{suffix}", build.image.read_bytes()
    image = source.package(name, "linux", PATCHES=build.patch_hash, SHA=sha256(content), **values)
    image.add(f"{installation.LINUX}{suffix}", content)
    # mkinitramfs and `pibooster deb` look for it here. GRUB's scripts don't, without a vmlinuz beside it.
    image.add(f"boot/config-{release}", build.config.read_bytes())
    image.link(f"usr/share/pibooster/linux{suffix}.config", f"/boot/config-{release}")
    image.add(installation.LINUX_RELEASE.format(suffix), f"{release}\n")
    for script in ("make-initrd", "follow-initramfs"):
        text = template(f"linux/shipped/{script}", {"PACKAGE": name, **values})
        text = text.replace("#FUNCTIONS#", template("functions.sh", {}))
        image.add(f"usr/lib/pibooster/{script}{suffix}", text, 0o755)
    # A link, so that it doesn't outlive removal.
    image.link(f"etc/initramfs/post-update.d/{name}", f"/usr/lib/pibooster/follow-initramfs{suffix}")
    if kconfig.read(build.config).get("CONFIG_MODULES") == "y":
        _stage_from_tree(build, image, source.package(f"{name}-headers", "headers", **values))
    else:
        image.add(f"usr/lib/modules/{release}/modules.order", "")
    return image


def _stage_from_tree(build: LinuxBuild, image: Package, headers: Package) -> None:
    release, tree = build.kernel_release, build.tree
    modules, source = f"usr/lib/modules/{release}", f"usr/src/linux-headers-{release}"
    note(f"Collecting the modules and headers of Linux {release}")
    with locked(tree.parent / "lock"):
        # A newly installed tool changes .config. A test's build beside this one changes only some objects.
        same_config = files.read_if_present(tree / ".config") == build.config.read_text()
        if not (same_config or has_objects_of(tree, build.config.parent)):
            raise PiBoosterError(f"another build has used {tree} since this kernel was made; run this again")
        kernel_make(
            tree, f"MODLIB={image.root / modules}", "INSTALL_MOD_STRIP=1", "DEPMOD=true", "modules_install"
        )
        script = ["scripts/package/install-extmod-build", str(headers.root / source)]
        kernel_make(tree, f"KBUILD_RUN_COMMAND={shlex.join(script)}", "run-command")
    (image.root / modules / "build").unlink(missing_ok=True)
    for ignored in list(headers.root.rglob(".gitignore")):
        ignored.unlink()
    headers.add(f"{source}/.config", build.config.read_bytes())
    headers.link(f"{modules}/build", f"/{source}")
