# SPDX-License-Identifier: GPL-2.0-only
"""From the plugin's instruction counts to functions, entries into Xen and TLB flushes.

Everything follows from how often each instruction ran, so it holds for stock
binaries too. docs/guide/profiling.md defines each figure.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from pibooster.errors import PiBoosterError
from pibooster_bench.profile.symbols import Function, Symbols

USER = Function("user", "(all)")
HYPERCALL_ENTRY = Function("xen", "pv_hypercall")

#: The PV hypercalls, each handled by do_<name>() in Xen.
_HYPERCALLS = (
    "callback_op", "console_io", "event_channel_op", "fpu_taskswitch", "get_debugreg", "grant_table_op",
    "iret", "memory_op", "mmu_update", "mmuext_op", "multicall", "physdev_op", "platform_op", "sched_op",
    "set_debugreg", "set_gdt", "set_segment_base", "set_timer_op", "set_trap_table", "stack_switch",
    "update_descriptor", "update_va_mapping", "vcpu_op", "vm_assist", "xen_version", "xenpmu_op",
)  # fmt: skip

#: Instructions that drop TLB entries: any prefixes, the opcode, and ModRM's reg field.
_TLB_INSTRUCTIONS = {
    "cr3": re.compile(rb"[\x40-\x43]?\x0f\x22[\xd8-\xdf]"),
    "cr4": re.compile(rb"[\x40-\x43]?\x0f\x22[\xe0-\xe7]"),
    "invlpg": re.compile(rb"[\x40-\x4f]?\x0f\x01[\x38-\x3f\x78-\x7f\xb8-\xbf]"),
    # In flush_tlb_func(), the one increment of a per-CPU variable is that of /proc/interrupts' shootdowns.
    "tally": re.compile(rb"\x65\xff\x05"),
}
#: Where the CPU arrives in Xen for a system call or a hypercall. Releases differ in the names.
_CALL_GATES = ("lstar_enter", "cstar_enter", "sysenter_entry", "int80_direct_trap", "entry_int80")
#: Every workload calls one of these.
_WAYS_INTO_LINUX = ("copy_process", "do_syscall_64", "handle_mm_fault")
#: call and jmp with a 32-bit displacement.
_DIRECT_BRANCHES = (0xE8, 0xE9)


@dataclass
class Counts:
    """What ran while the guest was being measured, in totals."""

    symbols: Symbols
    #: The measured domain is PVH or HVM, so its kernel manages the TLB itself.
    translated: bool = False
    instructions: Counter[Function] = field(default_factory=Counter)
    calls: Counter[Function] = field(default_factory=Counter)
    callers: defaultdict[Function, Counter[Function]] = field(default_factory=lambda: defaultdict(Counter))
    _tlb_instructions: Counter[tuple[str, Function]] = field(default_factory=Counter)

    def add(self, address: int, count: int, code: bytes) -> None:
        """Account for `count` runs of the instruction `code` at `address`."""
        function, is_entry = self.symbols.resolve(address)
        self.instructions[function] += count
        if is_entry:
            self.calls[function] += count
        if code[0] in _DIRECT_BRANCHES and len(code) == 5:
            target = address + len(code) + int.from_bytes(code[1:], "little", signed=True)
            callee, to_entry = self.symbols.resolve(target)
            if to_entry:
                self.callers[callee][function] += count
        for kind, pattern in _TLB_INSTRUCTIONS.items():
            if pattern.match(code):
                self._tlb_instructions[kind, function] += count

    def layer(self, layer: str) -> int:
        """Instructions run in "xen", "linux" or "user"."""
        return sum(n for function, n in self.instructions.items() if function.layer == layer)

    def handlers(self) -> dict[str, int]:
        """Runs of each hypercall's handler, those inside a multicall included."""
        runs = Counter({name: self._xen_calls(f"do_{name}") for name in _HYPERCALLS})
        return dict((+runs).most_common())

    def entries(self) -> dict[str, int]:
        """Entries into Xen, by kind."""
        hypercalls, faults = self.calls[HYPERCALL_ENTRY], self._xen_calls("do_page_fault")
        return {
            "hypercalls": hypercalls,
            "system_calls": self._xen_calls(*_CALL_GATES) - hypercalls,
            "faults": faults,
            "traps": self._xen_calls("handle_exception", "handle_ist_exception") - faults,
            # One that finds a PVH domain running is a VM exit first.
            "interrupts": 0 if self.translated else self._xen_calls("common_interrupt"),
            "vm_exits": self._xen_calls("svm_vmexit_handler"),
        }

    def events(self) -> dict[str, float]:
        return {
            "xen_entries": sum(self.entries().values()),
            "hypercalls": self.calls[HYPERCALL_ENTRY],
            "page_faults": self.calls[Function("linux", "handle_mm_fault")],
            "xen_page_faults": self._xen_calls("do_page_fault"),
            "emulated_pt_writes": self._xen_calls("ptwr_emulated_write", "ptwr_emulated_cmpxchg"),
            "other_emulation": self._xen_calls("pv_emulate_privileged_op", "pv_emulate_invalid_op"),
            "tlb_flushes": self._full_flushes(),
            "tlb_shootdowns": self._xen_calls("invalidate_interrupt")
            + self._privileged("tally", "linux", "flush_tlb_func"),
            "tlb_page_flushes": self._privileged("invlpg", "xen") + self._privileged("invlpg", "linux"),
            "cr3_writes": self._privileged("cr3", "xen") + self._privileged("cr3", "linux"),
        }

    def _xen_calls(self, *names: str) -> int:
        return sum(self.calls[Function("xen", name)] for name in names)

    def _privileged(self, kind: str, layer: str, *within: str) -> int:
        """Runs of a TLB instruction in ring 0: a PV kernel's own attempts only trap."""
        if layer == "linux" and self.symbols.has_xen and not self.translated:
            return 0
        return sum(
            count
            for (other, function), count in self._tlb_instructions.items()
            if other == kind and function.layer == layer and (not within or function.name in within)
        )

    def _full_flushes(self) -> float:
        # A flush is one write to CR3, or two to CR4 that turn global pages off and on.
        places = (("xen", "flush_area_local", "do_tlb_flush"), ("linux",))
        asked_for = sum(self._privileged("cr3", *at) + self._privileged("cr4", *at) / 2 for at in places)
        return asked_for + self._xen_calls("switch_cr3_cr4")


def read_counts(lines: Iterable[str], symbols: Symbols, *, translated: bool = False) -> Counts:
    """The sum of some dumps of plugin.c."""
    counts = Counts(symbols, translated)
    for line in lines:
        address, count, *code = line.split()
        if address == "user":
            counts.instructions[USER] += int(count)
        else:
            counts.add(int(address, 16), int(count), bytes.fromhex(code[0]))
    _check_symbols_match(counts)
    return counts


def _check_symbols_match(counts: Counts) -> None:
    """Another build's symbols give plausible nonsense, but its calls miss the functions' starts."""
    expected = {"vmlinux": [Function("linux", name) for name in _WAYS_INTO_LINUX]}
    if counts.symbols.has_xen and not counts.translated:  # a PVH domain can go for long without Xen
        expected["xen-syms"] = [HYPERCALL_ENTRY]
    for file, functions in expected.items():
        if not any(counts.callers[function] for function in functions):
            raise PiBoosterError(
                f"the profile shows no call of {functions[0].name}(), so {file} does not belong "
                "to the image that ran: give both files from the same build"
            )
