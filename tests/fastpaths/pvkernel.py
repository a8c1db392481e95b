# SPDX-License-Identifier: GPL-2.0-only
"""Builds and boots the test kernel in guest/pvkernel, and a Xen that can run its 32-bit form."""

from collections.abc import Sequence
from pathlib import Path

from pibooster.build.hypervisor import XenBuilder
from pibooster.lab import Lab, guest_program
from pibooster.lab.toolstack import CONSOLE_DIR, FILES_DIR

SOURCE = Path(__file__).with_name("guest") / "pvkernel" / "pvkernel.c"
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

#: From each case's name to its answers.
Answers = dict[str, dict[str, str]]


class Pv32Builder(XenBuilder):
    """32-bit PV guests have no security support, so the Xen that goes into packages leaves them out."""

    def options(self) -> dict[str, str]:
        return super().options() | {"CONFIG_PV32": "y", "CONFIG_PV_LINEAR_PT": "y"}


def xen_with_pv32(variant: str, release: str, extra_patches: Sequence[Path] = ()) -> Path:
    return Pv32Builder(variant, release, None, "-pv32").build(extra_patches).folder / "xen"


def run(lab: Lab, bits: int) -> Answers:
    """Boot the kernel as a DomU and wait for its end. Its console is kept with the lab's logs."""
    name = f"pvkernel{bits}"
    kernel = f"{FILES_DIR}/{name}"
    lab.toolstack.prepare()
    lab.dom0.put(kernel, guest_program(SOURCE, f"-m{bits}", *_FLAGS).read_bytes())
    lab.dom0.put(f"{kernel}.cfg", _CONFIG.format(name=name, kernel=kernel).encode())
    lab.dom0.run(["xl", "create", "-F", f"{kernel}.cfg"], timeout=1800)
    console = lab.dom0.get(f"{CONSOLE_DIR}/guest-{name}.log").decode()
    (lab.directory / f"console-{name}.log").write_text(console)

    answers: Answers = {}
    for line in console.splitlines():
        case, _, words = line.partition(": ")
        assert case not in answers, f"{case} came twice"
        answers[case] = {key: value for key, _, value in (word.partition("=") for word in words.split())}
    return answers
