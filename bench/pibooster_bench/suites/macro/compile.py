# SPDX-License-Identifier: GPL-2.0-only
"""A parallel build of a generated C library: many short compiler and assembler processes."""

from __future__ import annotations

from collections.abc import Iterator

from pibooster_bench.results import Sample
from pibooster_bench.suite import Context, Load, Setting, Suite
from pibooster_bench.suites.cases import ROUNDS, Case, run_cases, with_instruction_twin

_MAKEFILE = """\
CFLAGS = -O2 -fPIC
FILES = {files}
library.so: $(patsubst %,unit%.o,$(wordlist 1,$(FILES),{numbers}))
\t$(CC) -shared -o $@ $^
unit%.o: unit.c
\t$(CC) $(CFLAGS) -DUNIT=unit$* -DSEED=$* -c -o $@ $<
"""
_UNIT = """\
#include <string.h>

unsigned long UNIT(const char *text)
{
	unsigned long hash = SEED;

	for (size_t i = 0; i < strlen(text); i++)
		hash = hash * 31 + (text[i] ^ SEED);
	return hash;
}
"""


def put_library(context: Context) -> None:
    """Its sources and Makefile, for as many object files as the setting `files` or a smaller FILES says."""
    files = context.number("files")
    context.put("Makefile", _MAKEFILE.format(files=files, numbers=" ".join(map(str, range(files)))))
    context.put("unit.c", _UNIT)


def _compile(context: Context) -> Iterator[Sample]:
    make = context.require("make", "make")
    context.require("gcc", "gcc libc6-dev")
    put_library(context)
    jobs = 2 * max(1, context.system.setup.cpus)
    command = [make, "--always-make", "--silent", f"--jobs={jobs}", "-C", context.work_dir, "CC=gcc"]
    yield from run_cases(context, [Case("make", command)])


SUITES = with_instruction_twin(
    Suite(
        "compile",
        "a parallel build with make and gcc, two jobs a CPU",
        _compile,
        load=Load.BUSY,
        settings={"files": Setting(2, 1000, "object files"), **ROUNDS},
    )
)
