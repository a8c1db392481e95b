# SPDX-License-Identifier: GPL-2.0-only
"""Linux's own selftests, compiled from the kernel's source tree into the cache."""

from __future__ import annotations

import hashlib
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from pibooster.build import LinuxBuild
from pibooster.build.sources import linux_release
from pibooster.paths import cache_dir
from pibooster.target import Result


@dataclass(frozen=True)
class Selftest:
    """One program of tools/testing/selftests, with what its Makefile and runner add to it."""

    suite: str
    name: str
    args: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "-".join((self.suite, self.name, *self.args))

    def build(self, linux: LinuxBuild) -> Path:
        """Compile the program, unless that was done for this kernel version. The tree is only read."""
        folder = linux.tree / "tools/testing/selftests" / self.suite
        options = [*("-O2", "-w", "-s", "-pthread", "-no-pie", "-D_GNU_SOURCE="), *self.flags]
        key = hashlib.sha256(repr((linux.version, self.sources, options)).encode()).hexdigest()[:12]
        program = cache_dir() / "selftests" / f"{self.suite}-{self.name}-{key}"
        if not program.exists():
            program.parent.mkdir(parents=True, exist_ok=True)
            (program.parent / _LOCAL_CONFIG).touch()  # says that optional libraries are absent
            partial = program.with_suffix(".partial")
            includes = [f"-I{program.parent}", f"-I{linux.tree}", f"-isystem{linux.tree}/tools/include/uapi"]
            includes.append(f"-I{folder.parent}")
            sources = [f"{self.name}.c", *self.sources]
            subprocess.run(
                ["gcc", *includes, *sources, *options, "-lm", "-o", partial], cwd=folder, check=True
            )
            partial.rename(program)
        return program


_RELEASE = linux_release()
_HUGE_PAGE_HELPERS = {"6.12": "thp_settings.c", "7.3": "hugepage_settings.c"}[_RELEASE]
_LOCAL_CONFIG = {"6.12": "local_config.h", "7.3": "local_config.h_gen"}[_RELEASE]


def _mm(name: str, *args: str, sources: tuple[str, ...] = (), flags: tuple[str, ...] = ()) -> Selftest:
    return Selftest("mm", name, args, ("vm_util.c", _HUGE_PAGE_HELPERS, *sources), flags)


def _x86(name: str, *sources: str, flags: tuple[str, ...] = ()) -> Selftest:
    return Selftest("x86", name, (), sources, flags)


_OF_ONE_RELEASE = {
    "6.12": (_mm("seal_elf"),),
    "7.3": (_mm("guard-regions"), _mm("merge"), _mm("uffd-wp-mremap", sources=("uffd-common.c",))),
}
# Left out: what needs huge pages, protection keys, AMX, LAM, shadow stacks or several NUMA nodes, which a
# PV guest lacks. DISTRO_SELFTESTS has what needs more than the lab's usual kernel.
# Too large for the lab: virtual_address_range (1 GiB of tables) and syscall_numbering (many minutes).
SELFTESTS = (
    *_OF_ONE_RELEASE[_RELEASE],
    _mm("cow"),
    _mm("droppable"),
    _mm("madv_populate"),
    _mm("map_fixed_noreplace"),
    _mm("map_populate"),
    _mm("mdwe_test"),
    _mm("memfd_secret", flags=("-lcap",)),
    _mm("mkdirty"),
    _mm("mlock-random-test", flags=("-lcap",)),
    _mm("mlock2-tests"),
    _mm("mrelease_test"),
    _mm("mremap_dontunmap"),
    _mm("mremap_test"),
    _mm("mseal_test"),
    _mm("on-fault-limit"),
    _mm("pagemap_ioctl"),
    _mm("soft-dirty"),
    _mm("uffd-stress", "anon", "2", "4", sources=("uffd-common.c",)),
    _mm("uffd-stress", "shmem", "2", "4", sources=("uffd-common.c",)),
    _mm("uffd-unit-tests", sources=("uffd-common.c",)),
    _x86("check_initial_reg_state", flags=("-Wl,-ereal_start", "-static")),
    _x86("corrupt_xstate_header"),
    _x86("fsgsbase"),
    _x86("fsgsbase_restore", "clang_helpers_64.S"),
    _x86("ioperm"),
    _x86("iopl"),
    _x86("ldt_gdt"),
    _x86("mov_ss_trap"),
    _x86("nx_stack", flags=("-Wl,-z,noexecstack",)),
    _x86("sigaltstack"),
    _x86("sigreturn"),
    _x86("sigtrap_loop"),
    _x86("single_step_syscall"),
    _x86("syscall_arg_fault"),
    _x86("syscall_nt"),
    _x86("sysret_rip", "clang_helpers_64.S"),
    _x86("sysret_ss_attrs", "thunks.S"),
    _x86("test_mremap_vdso"),
    _x86("test_vsyscall"),
)
#: For the distro kernel, in a folder on XFS.
DISTRO_SELFTESTS = (
    _mm("cow"),
    _mm("gup_longterm"),
    _mm("ksm_functional_tests"),
    _mm("madv_populate"),
    _mm("map_populate"),
    _mm("mkdirty"),
    _mm("mremap_dontunmap"),
    _mm("soft-dirty"),
    _mm("uffd-unit-tests", sources=("uffd-common.c",)),
    _x86("sigaltstack", flags=("-m32", "-static")),
    _x86("test_mremap_vdso", flags=("-m32", "-static")),
)


def passed_cases(result: Result) -> set[str]:
    """Name what passed: the program as a whole, and each case, in the three forms that they print."""
    cases = {f"case {n}" for n in re.findall(r"^ok (\d+)\b(?!.*# SKIP)", result.stdout, re.M)}
    cases |= set(re.findall(r"^Testing (.*)\.\.\. done$", result.stdout, re.M))
    cases |= {f"[OK] number {n + 1}" for n in range(result.stdout.count("[OK]"))}
    return cases | {"exit status"} if result.status == 0 else cases
