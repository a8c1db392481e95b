# SPDX-License-Identifier: GPL-2.0-only
"""CPU-bound programs from Debian's packages, on generated inputs. This is not SPEC CPU."""

from __future__ import annotations

import random
from collections.abc import Iterator

from pibooster_bench.results import Sample
from pibooster_bench.suite import Context, Load, Setting, Suite
from pibooster_bench.suites.cases import ROUNDS, Case, run_cases, with_instruction_twin

_AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
_WORD_COUNT = r"""
my %count;
while (<>) { $count{lc reverse $1}++ while /(\w+)/g }
print scalar(grep { $count{$_} > 1 } sort keys %count), "\n";
"""


def _text(size: int) -> str:
    """Words whose frequencies fall off as those of a language do."""
    generator = random.Random(1)
    words = ["".join(generator.choices("etaoinshrdlucmfwyp", k=2 + n % 9)) for n in range(20_000)]
    chosen = generator.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=size // 4)
    return "\n".join(" ".join(chosen[i : i + 12]) for i in range(0, len(chosen), 12))[:size]


def _proteins(count: int) -> list[str]:
    """FASTA records, of which every fiftieth is a relative of the first."""
    generator = random.Random(1)
    first = generator.choices(_AMINO_ACIDS, k=200)
    records = []
    for number in range(count):
        kept = 0.6 if number % 50 == 0 else 0
        residues = (r if generator.random() < kept else generator.choice(_AMINO_ACIDS) for r in first)
        records.append(f">protein{number}\n{''.join(residues)}\n")
    return records


def _debian_cpu(context: Context) -> Iterator[Sample]:
    scale = context.number("scale")
    text = context.put("text", _text(scale << 17))
    proteins = _proteins(50 * scale)
    query, database = context.put("query.fa", proteins[0]), context.put("database.fa", "".join(proteins))
    level, moves = str(min(scale, 10)), str(min(2 * scale, 100))
    commands = {
        ("bzip2", "bzip2"): ["-9", "--keep", "--force", text],
        ("xz", "xz-utils"): ["-3", "--threads=1", "--keep", "--force", text],
        ("perl", "perl"): ["-e", _WORD_COUNT, text],
        ("gnugo", "gnugo"): ["--quiet", "--seed", "1", "--level", level, "--benchmark", moves],
        ("phmmer", "hmmer"): ["--cpu", "0", "--seed", "1", "-o", "/dev/null", query, database],
    }
    cases = [
        Case(program, [context.require(program, package), *arguments])
        for (program, package), arguments in commands.items()
    ]
    yield from run_cases(context, cases)


SUITES = with_instruction_twin(
    Suite(
        "debian-cpu",
        "bzip2, xz, perl, gnugo and hmmer from Debian's packages (not SPEC)",
        _debian_cpu,
        load=Load.BUSY,
        settings={"scale": Setting(1, 256, "size of the inputs: 128 KiB of text each"), **ROUNDS},
    )
)
