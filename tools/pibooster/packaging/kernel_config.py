# SPDX-License-Identifier: GPL-2.0-only
"""A distribution's kernel configuration, made fit to build outside the distribution."""

import gzip
import platform
import re
from collections.abc import Collection
from pathlib import Path

from pibooster.build import files, kconfig
from pibooster.build.builder import make_command, make_environment
from pibooster.build.steps import run_step
from pibooster.console import warn
from pibooster.errors import PiBoosterError

_OVERRIDES = Path(__file__).parent / "host.config"
_BTF = Path(__file__).parent / "btf.config"
#: What Dom0 loads only when a guest starts, and what a guest or the next boot needs.
_ALWAYS = (
    *("xenfs", "xen_privcmd", "xen_evtchn", "xen_gntdev", "xen_gntalloc", "xen_acpi_processor"),
    *("xen_blkback", "xen_netback", "xen_pciback", "xen_blkfront", "xen_netfront", "xen_pcifront"),
    *("bridge", "tun", "loop", "ext4", "crc32c_generic", "efivarfs", "autofs4"),
    *("vfat", "nls_cp437", "nls_ascii", "usbhid", "hid_generic"),
)


def running(scratch: Path, root: Path = Path("/")) -> Path:
    """The running kernel's configuration. If it has to be unpacked, the file is in `scratch`."""
    installed, packed = root / f"boot/config-{platform.release()}", root / "proc/config.gz"
    if installed.is_file():
        return installed
    previous = root / "boot/pibooster/previous"
    if files.read_if_present(previous / "linux.release").strip() == platform.release():
        return previous / "linux.config"
    if not packed.is_file():
        raise PiBoosterError(
            f"the running kernel's configuration is neither in {installed} nor in {packed}; "
            "give the target machine's with --kernel-config"
        )
    unpacked = scratch / "running-kernel.config"
    unpacked.write_bytes(gzip.decompress(packed.read_bytes()))
    return unpacked


def adapt(config: Path, scratch: Path, *, btf: bool = False) -> Path:
    """Check that `config` can run under Xen, and write it to `scratch` with host.config on top."""
    options = kconfig.read(config, _OVERRIDES, *[_BTF] * btf)
    if not options.get("CONFIG_X86_64") == options.get("CONFIG_XEN_PV") == "y":
        raise PiBoosterError(
            f"{config.name} is not for a 64-bit Xen PV kernel (CONFIG_X86_64, CONFIG_XEN_PV); "
            "give the /boot/config-* of the Xen host with --kernel-config"
        )
    if options.get("CONFIG_XEN_DOM0") != "y":
        warn(f"{config.name} lacks CONFIG_XEN_DOM0, so this kernel will run in guests only")
    adapted = scratch / "adapted.config"
    adapted.write_text(kconfig.render(options))
    return adapted


def loaded_modules(listing: Path) -> set[str]:
    """The modules in /proc/modules or in saved output of lsmod, which may be that of several machines."""
    advice = "give the saved output of `lsmod` on the Xen host with --local-modules FILE"
    try:
        text = listing.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise PiBoosterError(f"can't read {listing} as UTF-8 text ({error}); {advice}") from error
    names = set()
    for number, line in enumerate(text.splitlines(), 1):
        if row := re.match(r"\s*([\w-]+)(\s+\d+\s|\s*$)", line):
            names.add(row[1].replace("-", "_"))
        elif line.split()[:2] not in ([], ["Module", "Size"]):
            raise PiBoosterError(f"line {number} of {listing} names no module: {line!r}; {advice}")
    if not names:
        raise PiBoosterError(f"{listing} lists no module; {advice}")
    return names


def settle(config: Path, tree: Path, scratch: Path, modules: Collection[str] | None = None) -> Path:
    """Return what Kconfig makes of `config` in a pristine tree, with only these modules if any are given."""
    work = scratch / "kconfig"
    files.write(work / ".config", config.read_text())

    def make(title: str, *arguments: str) -> str:
        argv = make_command("-C", tree, f"O={work}", *arguments)
        run_step(title, argv, log=work / "log", env=make_environment({}))
        return (work / "log").read_text(errors="replace")

    make("Checking the kernel's configuration", "olddefconfig")
    if modules:
        files.write(work / "modules", "".join(f"{name}\n" for name in sorted({*modules, *_ALWAYS})))
        printed = make(
            "Dropping the modules that are not in use", f"LSMOD={work / 'modules'}", "localmodconfig"
        )
        if lost := sorted(set(re.findall(r"^(\w+) config not found", printed, re.MULTILINE)) & set(modules)):
            warn(f"this Linux has no module named {', '.join(lost)}: it is DKMS's, or has been renamed")
    # Kconfig drops it without a word, which would show only after the build.
    if kconfig.read(config).get("CONFIG_DEBUG_INFO_BTF") == "y":
        kconfig.check(work / ".config", {"CONFIG_DEBUG_INFO_BTF": "y"})
    return work / ".config"
