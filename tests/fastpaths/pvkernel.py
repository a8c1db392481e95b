# SPDX-License-Identifier: GPL-2.0-only
"""Builds and boots the test kernels in guest/pvkernel, and a Xen that can run a 32-bit one."""

import itertools
from collections.abc import Sequence
from errno import EINVAL
from pathlib import Path

from pibooster.build.hypervisor import XenBuilder
from pibooster.lab import Lab, guest_program
from pibooster.lab.toolstack import CONSOLE_DIR, FILES_DIR

SOURCE = Path(__file__).with_name("guest") / "pvkernel" / "pvkernel.c"
#: Enough to run them.
MACHINE = {"linux": "stock", "cpus": 2, "devices": (), "dom0_memory_mb": 256}
XPTI = "xpti=dom0=no,domu"
UPPER_LEVELS = ("l2", "l3", "l4")
_FLAGS = (
    *("-std=gnu11", "-Werror", "-ffreestanding", "-mgeneral-regs-only", "-fno-pie", "-fno-stack-protector"),
    *("-nostdlib", "-static", "-no-pie", "-Wl,-Ttext-segment=0x100000"),
)
# With an IOMMU context, so that the guest's width is the only reason to refuse it the new calls.
_CONFIG = """\
name = "{name}"
type = "pv"
kernel = "{kernel}"
memory = 16
passthrough = "enabled"
"""
_PARALLEL_VCPUS = 'vcpus = 2\ncpus = ["0", "1"]\n'
_serial = itertools.count()

#: From each case's name to its answers.
Answers = dict[str, dict[str, str]]


class Pv32Builder(XenBuilder):
    """32-bit PV guests have no security support, so the Xen that goes into packages leaves them out."""

    def options(self) -> dict[str, str]:
        return super().options() | {"CONFIG_PV32": "y", "CONFIG_PV_LINEAR_PT": "y"}


def xen_with_pv32(variant: str, release: str, extra_patches: Sequence[Path] = ()) -> Path:
    return Pv32Builder(variant, release, None, "-pv32").build(extra_patches).folder / "xen"


def run(lab: Lab, bits: int) -> Answers:
    return _boot(lab, f"pvkernel{bits}", guest_program(SOURCE, f"-m{bits}", *_FLAGS))


def run_upper(lab: Lab) -> Answers:
    program = guest_program(SOURCE.with_name("upper.c"), "-Wno-unused-function", *_FLAGS)
    return _boot(lab, f"upper{next(_serial)}", program, _PARALLEL_VCPUS)


def wrong_upper_answers(answers: Answers) -> Answers:
    """The cases of upper.c whose answers no Xen may give, whatever its settings."""

    def none(what: str) -> dict:
        return {f"{what}0": 0, f"{what}1": 0}

    right = {"gs": none("wrong"), "end": {"leaked": 0, "unprepared": 0}}
    for level in UPPER_LEVELS:
        right |= {f"{case} {level}": none("stale") for case in ("replace", "relink", "overtake")}
        right |= {f"present {level}": none("kept"), f"add {level}": none("wrong")}
    right |= {f"shared {case}": {"after": "TT-"} for case in ("unpinned", "pinned")}
    right |= {
        f"refused {case}": {"pin": -EINVAL, "held": "T", "after": "-"}
        for case in ("writable", "other-level", "large")
    }
    for level in UPPER_LEVELS:
        assert int(answers[f"overtake {level}"]["overlaps"]), "the vCPUs never ran at the same time"
    return {
        case: answers.get(case, {})
        for case, words in right.items()
        if any(answers.get(case, {}).get(key) != str(value) for key, value in words.items())
    }


def unflushed_levels(answers: Answers) -> list[str]:
    """Where a TLB has kept its entries although an absent entry was set, once for each vCPU."""
    return [level for level in UPPER_LEVELS for kept in answers[f"absent {level}"].values() if int(kept)]


def _boot(lab: Lab, name: str, program: Path, more_config: str = "") -> Answers:
    """Boot a kernel as a DomU and wait for its end. Its console is kept with the lab's logs."""
    kernel = f"{FILES_DIR}/{name}"
    lab.toolstack.prepare()
    lab.dom0.put(kernel, program.read_bytes())
    lab.dom0.put(f"{kernel}.cfg", (_CONFIG.format(name=name, kernel=kernel) + more_config).encode())
    lab.dom0.run(["xl", "create", "-F", f"{kernel}.cfg"], timeout=1800)
    console = lab.dom0.get(f"{CONSOLE_DIR}/guest-{name}.log").decode()
    (lab.directory / f"console-{name}.log").write_text(console)

    answers: Answers = {}
    for line in console.splitlines():
        case, _, words = line.partition(": ")
        assert case not in answers, f"{case} came twice"
        answers[case] = {key: value for key, _, value in (word.partition("=") for word in words.split())}
    return answers
