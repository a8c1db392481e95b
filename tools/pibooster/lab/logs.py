# SPDX-License-Identifier: GPL-2.0-only
"""Console logs, and what in them means trouble."""

import re
from collections.abc import Iterable
from pathlib import Path

#: What Xen and QEMU's trace say, on any of the machines, when the IOMMU stops a device.
DMA_FAULT = r"DMAR:|vtd_dmar_fault|IO_PAGE_FAULT|amdvi_page_fault"

_TAIL_LINES = 40

_PROBLEM = re.compile(
    "|".join(
        (
            # Linux
            r"\] WARNING: ",
            r"\bBUG\b",
            r"\bOops\b",
            r"Kernel panic",
            r"rcu: INFO: .* stall",
            r"multicall\(s\) failed",
            r"I/O error, dev ",
            r"EXT4-fs error",
            # Xen
            r"Xen WARN at",
            r"Assertion .* failed",
            r"Panic on CPU",
            r"domain_crash(_sync)? called",
            r"IOMMU .*(mapping|flush).* failed",
            r"DMAR:\[",
            r"AMD-Vi: (IO_PAGE_FAULT|ILLEGAL_|.*_ERROR)",
        )
    )
)
#: A debug Xen 4.20 warns at boot that QEMU gives a size for XSAVEC, which it doesn't emulate.
_EMULATOR_WARNING = re.compile(r"Xen WARN at .*\n.*\n.*\n.*RIP: .*#check_new_xstate\+")


def read_log(path: Path) -> str:
    """Return a console's text so far."""
    return path.read_bytes().decode(errors="replace").replace("\r", "") if path.exists() else ""


def log_tail(title: str, path: Path) -> str:
    """Return a log's last lines and its path, to end an error message with."""
    lines = read_log(path).splitlines()[-_TAIL_LINES:]
    return "\n".join([*(f"  | {line}" for line in lines), f"{title}: {path}"])


def problem_lines(text: str) -> list[str]:
    """Return the lines that report a warning, a bug or an IOMMU fault."""
    return [line for line in _EMULATOR_WARNING.sub("", text).splitlines() if _PROBLEM.search(line)]


def without(lines: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """Return the lines that match none of the regular expressions."""
    compiled = [re.compile(pattern) for pattern in patterns]
    return [line for line in lines if not any(pattern.search(line) for pattern in compiled)]
