# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster deb`."""

import argparse
import os
import tempfile
import time
from pathlib import Path

from pibooster import __version__, build
from pibooster.build import releases, sources
from pibooster.build.apt import host_suite
from pibooster.build.commands import add_source_options, choose_xen_release, source_warning, user_trees
from pibooster.console import note, warn
from pibooster.errors import UsageError
from pibooster.packaging import grub, hypervisor, kernel, kernel_config, tools
from pibooster.packaging.deb import Package
from pibooster.paths import cache_dir, output_dir
from pibooster.resources import require_tools

_PARTS = ("xen", "linux", "tools")
_LAB = "lab"
#: `pibooster bench` tells a patched kernel without Xen by the "pibooster" in its name.
_LOCAL_VERSIONS = {"patched": "-pibooster", "stock": "-baseline"}
_DESCRIPTION = """\
Make Debian packages of the patched and the counters-only Xen, the patched kernel, their GRUB entries
and this command. They install beside Debian's Xen and kernel, and leave GRUB's default entry alone.
Nothing is installed on this machine."""
_EPILOG = """\
A distribution's kernel has thousands of modules, so its first build takes hours of processor time.
An interrupted build resumes."""


def register(parser: argparse.ArgumentParser) -> None:
    parser.description, parser.epilog = _DESCRIPTION, _EPILOG
    parser.add_argument("--only", action="append", choices=_PARTS, help="make this part; may be repeated")
    parser.add_argument(
        "--kernel-config",
        metavar="FILE",
        help=f"the kernel's configuration (default: the running kernel's); `{_LAB}` is the lab's kernel, "
        "which has drivers for the emulator only",
    )
    parser.add_argument(
        "--baseline-kernel",
        action="store_true",
        help="also build the same kernel unpatched, for the baseline entry to boot instead of Debian's",
    )
    add_source_options(parser, "the one in this machine's Debian")
    parser.add_argument("--out", type=Path, metavar="DIR", help="where the packages go (default: build/deb)")
    parser.set_defaults(run=_run)


def _version() -> str:
    """Rises with every build, so that apt takes a new build for an upgrade whatever has changed."""
    epoch = os.environ.get("SOURCE_DATE_EPOCH", "")
    now = time.gmtime(int(epoch) if epoch.isdecimal() else None)
    return f"{__version__}+{time.strftime('%Y%m%d.%H%M%S', now)}"


def _host_xen_release() -> str:
    """The toolstack must be of the hypervisor's release, and each Debian has one."""
    return next(release for release, suite in releases.XEN_SUITES.items() if suite == host_suite())


def _check(args: argparse.Namespace, parts: list[str]) -> None:
    if "linux" not in parts and (args.kernel_config or args.baseline_kernel):
        raise UsageError("--kernel-config and --baseline-kernel need the kernel; add --only linux")
    if args.baseline_kernel and args.kernel_config == _LAB:
        raise UsageError("the lab's two kernels have one name and can't both be installed; give a file")
    require_tools({"dpkg-deb": "dpkg"})


def _config(chosen: str | None, scratch: Path) -> Path | None:
    if chosen == _LAB:
        return None
    return kernel_config.adapt(Path(chosen) if chosen else kernel_config.running(scratch), scratch)


def _run(args: argparse.Namespace) -> int:
    parts = args.only or list(_PARTS)
    _check(args, parts)
    trees = user_trees(args)
    xen_release = choose_xen_release(args.xen_release, trees["xen"], _host_xen_release())
    out = (args.out or output_dir("deb")).absolute()
    out.mkdir(parents=True, exist_ok=True)
    version = _version()
    packages: list[Package] = []
    warnings: list[str | None] = []

    with tempfile.TemporaryDirectory(prefix="deb-", dir=cache_dir()) as scratch:
        stage = Path(scratch)
        config = _config(args.kernel_config, stage) if "linux" in parts else None
        for project, release in (("xen", xen_release), ("linux", releases.LINUX)):
            if project in parts and not trees[project] and build.may_build():
                sources.refresh(project, release)
        if "xen" in parts:
            patched, counters = (
                build.xen(variant, xen_release, source=trees["xen"]) for variant in ("patched", "counters")
            )
            packages.append(hypervisor.package(patched, counters, xen_release, version, stage))
            warnings.append(source_warning(trees["xen"], patched))
        if "linux" in parts:
            for variant in ("patched", "stock") if args.baseline_kernel else ("patched",):
                name = _LOCAL_VERSIONS[variant] if config else None
                linux = build.linux(variant, source=trees["linux"], config=config, localversion=name)
                packages += kernel.packages(linux, variant, version, stage)
                warnings.append(source_warning(trees["linux"], linux))
        if packages:
            packages.append(grub.package(version, stage))
        if "tools" in parts:
            packages.append(tools.package(version, stage))
        for package in packages:
            print(package.write(out), flush=True)

    note(f"On the Xen host, install them with: sudo apt install {out}/*.deb")
    for message in dict.fromkeys(filter(None, warnings)):
        warn(message)
    return 0
