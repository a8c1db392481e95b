# SPDX-License-Identifier: GPL-2.0-only
"""Every suite, in the order in which those that share a boot run."""

from __future__ import annotations

from pibooster_bench.suite import Suite
from pibooster_bench.suites.macro import (
    appel_li,
    compile,
    debian_cpu,
    fio,
    lmbench,
    netperf,
    programs,
    spec,
    virtual_io,
    web,
)
from pibooster_bench.suites.micro import alloc, cache_scaling, flush_rate, forkcost, saturation
from pibooster_bench.suites.strict import back_ends, domains, guest_io

_MICRO = (*flush_rate.SUITES, *alloc.SUITES, *saturation.SUITES)
_MACRO = tuple(
    suite
    for module in (lmbench, appel_li, debian_cpu, spec, netperf, fio, web, compile, virtual_io)
    for suite in module.SUITES
)
_STRICT = (*guest_io.SUITES, *domains.SUITES)
_PROFILED = (*forkcost.SUITES, *programs.SUITES, *cache_scaling.SUITES)

CATALOG: dict[str, Suite] = {
    suite.name: suite for suite in (*_MICRO, *_MACRO, *_STRICT, *back_ends.SUITES, *_PROFILED)
}

#: Names that stand for several suites.
SETS: dict[str, tuple[str, ...]] = {
    "micro": tuple(suite.name for suite in _MICRO if not suite.platform.icount),
    "macro": tuple(suite.name for suite in _MACRO if not suite.platform.icount),
    "instructions": tuple(suite.name for suite in (*_MICRO, *_MACRO) if suite.platform.icount),
    "strict": tuple(suite.name for suite in _STRICT),
}
