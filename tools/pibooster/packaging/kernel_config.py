# SPDX-License-Identifier: GPL-2.0-only
"""A distribution's kernel configuration, made fit to build outside the distribution."""

import gzip
import platform
from pathlib import Path

from pibooster.build import kconfig
from pibooster.console import warn
from pibooster.errors import PiBoosterError

_OVERRIDES = Path(__file__).parent / "host.config"


def running(scratch: Path, root: Path = Path("/")) -> Path:
    """The running kernel's configuration. If it has to be unpacked, the file is in `scratch`."""
    installed, packed = root / f"boot/config-{platform.release()}", root / "proc/config.gz"
    if installed.is_file():
        return installed
    if not packed.is_file():
        raise PiBoosterError(
            f"the running kernel's configuration is neither in {installed} nor in {packed}; "
            "give the target machine's with --kernel-config"
        )
    unpacked = scratch / "running-kernel.config"
    unpacked.write_bytes(gzip.decompress(packed.read_bytes()))
    return unpacked


def adapt(config: Path, scratch: Path) -> Path:
    """Check that `config` can run under Xen, and write it to `scratch` with host.config on top."""
    options = kconfig.read(config, _OVERRIDES)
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
