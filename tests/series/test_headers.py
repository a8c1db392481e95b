# SPDX-License-Identifier: GPL-2.0-only
"""The headers that the Linux series changes still serve other kernels and other people's modules."""

import shutil
from pathlib import Path

import pytest

from pibooster.build import kernel_make, linux, series, sources
from pibooster.resources import locked, require_tools

from tests.series.trees import (
    SMALL_LINUX,
    assert_silent_make,
    configure_linux,
    kept_tree,
    linux_series,
    source_of,
)

pytestmark = pytest.mark.slow

MODULE = Path(__file__).with_name("module")
#: Such a kernel can be an HVM guest, but no PV guest.
I386_PAE = {
    **SMALL_LINUX,
    **{f"CONFIG_{name}": "y" for name in ("MPENTIUM4", "X86_PAE", "JUMP_LABEL")},
    "CONFIG_64BIT": "n",
}
HIGH_MEMORY = {"6.12": {"CONFIG_HIGHMEM64G": "y"}, "7.3": {"CONFIG_HIGHMEM4G": "y"}}
#: These use the helpers, whether the series touches them or not.
USERS = ("mm/memory.c", "mm/mprotect.c", "mm/mremap.c", "mm/huge_memory.c", "arch/x86/mm/pgtable.c")
XEN_FOLDER = "arch/x86/xen/"
#: Debian 12 and 13 both have it. Linux 7.3 refuses 12's default, which is 14.
CLANG = "clang-19"


def test_clang_compiles_it_for_i386_with_pae():
    """Unlike gcc, clang checks the assembly in an inline function that is never called."""
    require_tools({CLANG: CLANG})
    release = sources.linux_release()
    patches = linux_series(release)
    objects = [
        Path(name).with_suffix(".o")
        for name in sorted({*series.touched(patches), *USERS})
        # The makefile knows which of Xen's files such a kernel has.
        if name.endswith(".c") and not name.endswith("_64.c") and not name.startswith(XEN_FOLDER)
    ]
    with kept_tree("linux-clang-test", source_of("linux", release), patches) as tree:
        configure_linux(tree, I386_PAE | HIGH_MEMORY[release], f"CC={CLANG}")
        for name in objects:
            (tree / name).unlink(missing_ok=True)  # An object that is up to date would say nothing.
        assert_silent_make(tree, f"CC={CLANG}", *objects, XEN_FOLDER)
        assert all((tree / name).exists() for name in objects)


@pytest.mark.parametrize("variant", ["stock", "patched"])
def test_a_module_that_uses_the_inline_helpers_links(variant, tmp_path):
    """modpost refuses a symbol that isn't exported. Stock shows that the module asks for nothing new."""
    folder = shutil.copytree(MODULE, tmp_path / "module")
    tree = linux(variant).tree
    with locked(tree.parent / "lock"):  # another worker may be building in that tree
        kernel_make(tree, f"M={folder}", "modules")
    assert (folder / "helpers.ko").exists()
