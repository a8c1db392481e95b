# SPDX-License-Identifier: GPL-2.0-only
"""Building the Xen hypervisor. Its toolstack always comes from Debian's binary packages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pibooster.build import files, kconfig, releases
from pibooster.build.builder import CCACHE, Builder, missing_fixes
from pibooster.build.series import Patch
from pibooster.build.sources import Source


@dataclass(frozen=True)
class XenBuild:
    image: Path  #: uncompressed, for multiboot
    symbols: Path
    version: str
    patch_hash: str
    efi: Path | None  #: None if the linker can't make EFI applications
    config: Path
    newest_version: str

    @property
    def security_warning(self) -> str | None:
        return missing_fixes("Xen", self.version, self.newest_version)


class XenBuilder(Builder):
    project = "xen"
    variants: ClassVar[Mapping[str, tuple[str, ...] | None]] = {
        "stock": (),
        "counters": ("counters",),
        "cache": ("cache",),
        "patched": None,
        "debug": None,
    }
    tools: ClassVar[Mapping[str, str]] = {"ccache": "ccache", "python3": "python3"}

    def options(self) -> dict[str, str]:
        options = kconfig.read(kconfig.CONFIGS / "xen.config")
        return options | {"CONFIG_DEBUG": "y" if self.variant == "debug" else "n"}

    def environment(self, source: Source) -> dict[str, str]:
        return {
            "XEN_BUILD_DATE": releases.BUILD_DATE,
            "XEN_BUILD_TIME": "00:00:00",
            "XEN_BUILD_HOST": "pibooster",
            "XEN_DOMAIN": "pibooster",
            "XEN_WHOAMI": "pibooster",
            # Debian's source prints these two at boot.
            "DEB_MAINTAINER": releases.AUTHOR,
            "DEB_VERSION": f"{source.version}+pibooster.{self.variant}",
        }

    def lab_patches(self, source: Source) -> list[Patch]:
        svm = files.read_if_present(source.path / "xen/arch/x86/hvm/svm/svm.c")
        wanted = {
            "xen-read-cr2.patch": "vmcb_get_cr2" not in svm,
            "xen-exit-after-injection.patch": "regs->rflags | X86_EFLAGS_MBS;\n}" in svm,
        }
        return [Patch.read(kconfig.CONFIGS / name) for name, applies in wanted.items() if svm and applies]

    def gib_needed(self) -> float:
        return 0.3

    def compile(self, tree: Path, options: dict[str, str], source: Source) -> dict[str, Path]:
        top = tree / "xen"
        (top / ".config").write_text(kconfig.render(options))
        self.make("Configuring", source, top, CCACHE, "olddefconfig")
        kconfig.check(top / ".config", options)
        self.make("Building", source, top, CCACHE, "build")
        efi = {"xen.efi": top / "xen.efi"} if (top / "xen.efi").is_file() else {}
        return {"xen": top / "xen", "xen-syms": top / "xen-syms", "config": top / ".config", **efi}


def xen(
    variant: str,
    release: str = releases.DEFAULT_XEN,
    extra_patches: Sequence[Path] = (),
    *,
    source: Path | None = None,
    for_lab: bool = True,
) -> XenBuild:
    """Xen, built if the cache has no build from the same inputs.

    The variants are stock, counters and cache (that part of the series, with what it needs), patched, and
    debug (patched, with assertions). `extra_patches` go on top, for tests. `source` is a tree to use instead
    of Debian's. Without `for_lab`, it lacks the patches that PVH and HVM domains need under QEMU.
    """
    releases.xen_suite(release)
    built = XenBuilder(variant, release, source).build(extra_patches, for_lab=for_lab)
    efi = built.folder / "xen.efi"
    return XenBuild(
        image=built.folder / "xen",
        symbols=built.folder / "xen-syms",
        version=built.version,
        patch_hash=built.patch_hash,
        efi=efi if efi.exists() else None,
        config=built.folder / "config",
        newest_version=built.newest_version,
    )
