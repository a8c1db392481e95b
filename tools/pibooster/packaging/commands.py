# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster deb`."""

import argparse
import dataclasses
import shlex
import tempfile
from pathlib import Path

from pibooster import build
from pibooster.build import releases, sources
from pibooster.build.apt import host_suite
from pibooster.build.commands import add_source_options, choose_xen_release, user_trees
from pibooster.console import note, warn
from pibooster.errors import UsageError
from pibooster.packaging import freshness, grub, hypervisor, kernel, kernel_config, tools
from pibooster.packaging.deb import SourcePackage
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
A distribution's kernel has thousands of modules, so its first build takes hours of processor time,
unless --local-modules leaves most of them out. An interrupted build resumes."""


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
    parser.add_argument(
        "--local-modules",
        nargs="?",
        type=Path,
        const=Path("/proc/modules"),
        metavar="FILE",
        help="build only Xen's modules and those that are loaded now, or that FILE lists as lsmod does",
    )
    parser.add_argument(
        "--btf", action="store_true", help="keep BTF, for BPF tools; the build needs more time and space"
    )
    parser.add_argument(
        freshness.OPTION,
        action="store_true",
        help="package a Xen or a Linux that is older than Debian's, and so lacks security fixes",
    )
    add_source_options(parser, "the one in this machine's Debian")
    parser.add_argument("--out", type=Path, metavar="DIR", help="where the packages go (default: build/deb)")
    parser.set_defaults(run=_run)


def _host_xen_release() -> str:
    """The toolstack must be of the hypervisor's release, and each Debian has one."""
    return next(release for release, suite in releases.XEN_SUITES.items() if suite == host_suite())


def _check(args: argparse.Namespace, parts: list[str]) -> None:
    if "linux" not in parts and (
        args.kernel_config or args.baseline_kernel or args.local_modules or args.btf
    ):
        raise UsageError(
            "--kernel-config, --baseline-kernel, --local-modules and --btf need the kernel; add --only linux"
        )
    if args.kernel_config == _LAB:
        if args.baseline_kernel:
            raise UsageError("the lab's two kernels have one name and can't both be installed; give a file")
        if args.local_modules or args.btf:
            raise UsageError("--local-modules and --btf can't change the lab's kernel; give a file")
    if args.btf:
        require_tools({"pahole": "pahole"})


def _add_xen(source: SourcePackage, release: str, tree: Path | None) -> None:
    patched, counters = (
        build.xen(variant, release, source=tree, for_lab=False) for variant in ("patched", "counters")
    )
    if tree:
        version = freshness.tree_version(tree)
        patched = dataclasses.replace(patched, version=version, newest_version=version)
    hypervisor.add(source, patched, counters, release)


def _config(args: argparse.Namespace, scratch: Path) -> tuple[Path | None, set[str] | None]:
    """The kernel's configuration, or None for the lab's, and the modules to keep. Nothing is fetched."""
    if args.kernel_config == _LAB:
        return None, None
    given = Path(args.kernel_config) if args.kernel_config else kernel_config.running(scratch)
    config = kernel_config.adapt(given, scratch, btf=args.btf)
    return config, kernel_config.loaded_modules(args.local_modules) if args.local_modules else None


def _add_linux(
    source: SourcePackage, variant: str, release: str, config: Path | None, tree: Path | None
) -> None:
    name = _LOCAL_VERSIONS[variant] if config else None
    # The previous kernel keeps its modules beside this one's, so each build needs a name of its own.
    linux = build.linux(
        variant, release=release, source=tree, config=config, localversion=name, unique=bool(config)
    )
    if tree:
        linux = dataclasses.replace(linux, version=freshness.tree_version(tree))
    kernel.add(source, linux, variant)


def _run(args: argparse.Namespace) -> int:
    parts = args.only or list(_PARTS)
    _check(args, parts)
    trees = user_trees(args)
    xen_release = choose_xen_release(args.xen_release, trees["xen"], _host_xen_release())
    linux_release = sources.linux_release(args.linux_release, trees["linux"])
    out = (args.out or output_dir("deb")).absolute()
    out.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory(prefix="deb-", dir=cache_dir()) as folder:
        scratch = Path(folder)
        source = SourcePackage(scratch)
        # What takes seconds comes first, so that it doesn't fail after hours.
        config, modules = _config(args, scratch) if "linux" in parts else (None, None)
        warnings = [
            freshness.check(project, release, trees[project], allow=args.allow_missing_fixes)
            for project, release in (("xen", xen_release), ("linux", linux_release))
            if project in parts
        ]
        if config and (modules or args.btf):
            tree = sources.get("linux", linux_release, trees["linux"]).path
            config = kernel_config.settle(config, tree, scratch, modules)
        if "tools" in parts:
            tools.add(source, args.whole_parser())
        if "xen" in parts:
            _add_xen(source, xen_release, trees["xen"])
        if "linux" in parts:
            for variant in ("patched", "stock") if args.baseline_kernel else ("patched",):
                _add_linux(source, variant, linux_release, config, trees["linux"])
        if "xen" in parts or "linux" in parts:
            grub.add(source)
        print(*source.build(out), sep="\n", flush=True)

    note(f"On the Xen host, install them with: sudo apt install {shlex.quote(str(out))}/*.deb")
    for message in filter(None, warnings):
        warn(message)
    return 0
