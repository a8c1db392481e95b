# SPDX-License-Identifier: GPL-2.0-only
"""A PREEMPT_RT kernel gets neither the cache nor the fast paths, and compiles without them."""

import pytest

from pibooster.build import kconfig, kernel_make, releases, series
from pibooster.paths import series_dir

from tests.series.trees import SMALL_LINUX, assert_silent_make, kept_tree, source_of

pytestmark = pytest.mark.slow
PV = SMALL_LINUX | {f"CONFIG_{name}": "y" for name in ("EXPERT", "64BIT", "XEN_PV")}


@pytest.mark.parametrize("release", releases.SERIES["linux"])
def test_only_a_real_time_kernel_goes_without(release):
    # Such a kernel has no huge pages.
    options = {name: value for name, value in PV.items() if "HUGEPAGE" not in name}
    patches = series.read(series_dir("linux", release))
    with kept_tree(f"linux-{release}-realtime-test", source_of("linux", release), patches) as tree:
        for realtime, wanted in (("n", "y"), ("y", "n")):
            asked = {"CONFIG_XEN_PV_PTCACHE": "y", "CONFIG_PREEMPT_RT": realtime}
            (tree / ".fragment").write_text(kconfig.render(options | asked))
            kernel_make(tree, "KCONFIG_ALLCONFIG=.fragment", "allnoconfig")
            got = kconfig.read(tree / ".config")
            assert (got["CONFIG_XEN_PV"], got.get("CONFIG_PREEMPT_RT", "n")) == ("y", realtime)
            for name in ("XEN_PV_PTCACHE", "ARCH_HAS_PTE_BATCHES"):
                assert got.get(f"CONFIG_{name}", "n") == wanted, name
        assert_silent_make(tree, "arch/x86/xen/", "mm/memory.o", "mm/mprotect.o", "mm/mremap.o")
