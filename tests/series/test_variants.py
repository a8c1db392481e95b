# SPDX-License-Identifier: GPL-2.0-only
"""Kconfig accepts the options of the kernels that only the slow tests build."""

import pytest

from pibooster.build import kconfig, kernel_make, releases
from pibooster.build.builder import CCACHE
from pibooster.build.kernel import LinuxBuilder

from tests.series.trees import kept_tree, linux_series, source_of


@pytest.mark.parametrize("variant", ["debug", "distro"])
@pytest.mark.parametrize("release", releases.LINUX_SUITES)
def test_a_variant_can_be_configured(release: str, variant: str, tmp_path) -> None:
    options = LinuxBuilder(variant, None, None, "", release=release).options()
    source = source_of("linux", release)
    fragment, config = tmp_path / "fragment", tmp_path / "config"
    fragment.write_text(kconfig.render(options))
    with kept_tree(f"linux-{release}-warnings-test", source, linux_series(release)) as tree:
        kernel_make(tree, CCACHE, f"KCONFIG_ALLCONFIG={fragment}", f"KCONFIG_CONFIG={config}", "allnoconfig")
    kconfig.check(config, options)
