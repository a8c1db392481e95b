# SPDX-License-Identifier: GPL-2.0-only
"""Building Linux.

Not through ccache: the series changes headers that nearly every file includes, so the variants share
few objects, and a miss costs a third more than compiling.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pibooster.build import files, kconfig, parts, releases, series, sources
from pibooster.build.builder import Builder, make_command, make_environment, missing_fixes, toolchain
from pibooster.build.series import Patch
from pibooster.build.sources import Source
from pibooster.build.steps import capture
from pibooster.paths import PACKAGE_DIR, series_dir

LAB_CONFIG = PACKAGE_DIR / "lab" / "configs" / "lab.config"
#: The options that the series adds: on in every patched kernel, and unknown to a stock one.
SERIES_OPTIONS = {"CONFIG_XEN_PV_PTCACHE": "y"}
#: Without this correction, a Linux 7.3 guest with a PCI device sometimes doesn't boot.
_STOCK_NEEDS = "xen/xenbus: don't take pcifront's probe for a state reset"
_ENVIRONMENT = {
    "KBUILD_BUILD_TIMESTAMP": releases.BUILD_DATE,
    "KBUILD_BUILD_USER": "pibooster",
    "KBUILD_BUILD_HOST": "pibooster",
    "KBUILD_BUILD_VERSION": "1",
}


@dataclass(frozen=True)
class LinuxBuild:
    image: Path
    vmlinux: Path
    tree: Path  #: for external modules and `modules_install`, through kernel_make()
    version: str
    patch_hash: str
    config: Path
    kernel_release: str  #: as `uname -r` prints it
    newest_version: str

    @property
    def security_warning(self) -> str | None:
        return missing_fixes("Linux", self.version, self.newest_version)


def lab_options(release: str, *fragments: Path) -> dict[str, str]:
    """The lab's configuration with these fragments, in the terms of a release."""
    names = ["linux.config", *(fragment.name for fragment in fragments)]
    own = [kconfig.CONFIGS / name.replace("linux", f"linux-{release}", 1) for name in names]
    return kconfig.read(LAB_CONFIG, *fragments, *filter(Path.exists, own))


class LinuxBuilder(Builder):
    project = "linux"
    variants: ClassVar[Mapping[str, tuple[str, ...] | None]] = {
        "stock": (),
        "patched": None,
        "debug": None,
        "distro": None,
    }
    tools: ClassVar[Mapping[str, str]] = {"bc": "bc", "lz4": "lz4", "perl": "perl"}

    def __init__(
        self,
        variant: str,
        tree: Path | None,
        config: Path | None,
        localversion: str,
        unique: bool = False,
        release: str | None = None,
    ) -> None:
        flavour = "-custom" * bool(config) + localversion
        super().__init__(variant, sources.linux_release(release, tree), tree, flavour)
        self._config = config
        self._localversion = localversion
        self._unique = unique

    def _required(self) -> dict[str, str]:
        """The options that must survive Kconfig."""
        extra = [kconfig.CONFIGS / f"linux-{self.variant}.config"] * (self.variant in ("debug", "distro"))
        options = kconfig.read(*extra) if self._config else lab_options(self.release, *extra)
        options |= SERIES_OPTIONS
        if self._localversion:
            options |= {"CONFIG_LOCALVERSION": f'"{self._localversion}"', "CONFIG_LOCALVERSION_AUTO": "n"}
        if self.variant == "stock":
            return {name: value for name, value in options.items() if name not in SERIES_OPTIONS}
        return options

    def options(self) -> dict[str, str]:
        return (kconfig.read(self._config) if self._config else {}) | self._required()

    def environment(self, source: Source) -> dict[str, str]:
        if not self._unique:
            return _ENVIRONMENT
        inputs = (source.key, toolchain(), series.patch_hash(self._patches()), kconfig.render(self.options()))
        return _ENVIRONMENT | {"LOCALVERSION": f"-{files.digest(*inputs)[:8]}"}

    def lab_patches(self, source: Source) -> list[Patch]:
        if self.variant != "stock":
            return []
        fixes = parts.patches_of(parts.read(series_dir(self.project, self.release), ("fixes",)))
        return [patch for patch in fixes if patch.subject == _STOCK_NEEDS]

    def gib_needed(self) -> float:
        # A distribution's configuration has thousands of modules.
        return 1.0 + list(self.options().values()).count("m") / 500

    def compile(self, tree: Path, options: dict[str, str], source: Source) -> dict[str, Path]:
        if self._config:
            files.write(tree / ".config", kconfig.render(options))
            self.make("Configuring", source, tree, "olddefconfig")
        else:
            files.write(tree / ".fragment", kconfig.render(options))
            self.make("Configuring", source, tree, "KCONFIG_ALLCONFIG=.fragment", "allnoconfig")
        kconfig.check(tree / ".config", self._required())
        modules = ["modules"] if kconfig.read(tree / ".config").get("CONFIG_MODULES") == "y" else []
        self.make("Building", source, tree, "bzImage", *modules)
        return {
            "bzImage": tree / "arch/x86/boot/bzImage",
            "vmlinux": tree / "vmlinux",
            "config": tree / ".config",
            "kernel.release": tree / "include/config/kernel.release",
        }


def linux(
    variant: str,
    extra_patches: Sequence[Path] = (),
    *,
    release: str | None = None,
    source: Path | None = None,
    config: Path | None = None,
    localversion: str | None = None,
    unique: bool = False,
) -> LinuxBuild:
    """Linux, built if the cache has no build from the same inputs.

    The variants are stock, patched, debug (patched, with lockdep and the mm checks) and distro (patched,
    with XFS, KSM, NUMA and more of what Debian's has). `extra_patches` go on top, for tests. `source` is a
    tree to use instead of Debian's. `config` is a whole .config to use instead of the lab's; `localversion`
    then defaults to "-pibooster". `unique` ends the kernel's release with a digest of its inputs.
    `release` defaults to $PIBOOSTER_LINUX_RELEASE, to that of `source`, or to 6.12.
    """
    if localversion is None:
        localversion = "-pibooster" if config else ""
    built = LinuxBuilder(variant, source, config, localversion, unique, release).build(extra_patches)
    return LinuxBuild(
        image=built.folder / "bzImage",
        vmlinux=built.folder / "vmlinux",
        tree=built.tree,
        version=built.version,
        patch_hash=built.patch_hash,
        config=built.folder / "config",
        kernel_release=(built.folder / "kernel.release").read_text().strip(),
        newest_version=built.newest_version,
    )


def kernel_make(tree: Path, *arguments: str | Path) -> str:
    """Run make in a kernel tree with the builder's environment, and return its output."""
    return capture(make_command(*arguments), cwd=tree, env=make_environment(_ENVIRONMENT))
