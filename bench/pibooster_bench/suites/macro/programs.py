# SPDX-License-Identifier: GPL-2.0-only
"""Three real programs, counted by the plugin: a parallel build, Redis saving under writes, a shell script."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pibooster.lab import LabConfig, packages
from pibooster_bench.profile import probe
from pibooster_bench.profile.command import CountedCommand
from pibooster_bench.results import Group, Kind, Sample
from pibooster_bench.suite import Context, Platform, Setting, Suite
from pibooster_bench.suites import profiled
from pibooster_bench.suites.cases import TIMEOUT
from pibooster_bench.suites.macro.compile import put_library

#: Each script runs in the work folder with its size as $1, and fails unless it has done its work.
_BUILD = """
rm -f library.so unit*.o
make --silent --jobs=4 CC=gcc FILES="$1"
test -s library.so
"""
_REDIS = """
cli() { redis-cli -s socket "$@"; }
write() { redis-benchmark -s socket -q -t set -c 1 -P 50 -d 1000 -r "$keys" -n "$1" >/dev/null; }
keys=$(($1 * 1000))
rm -f dump.rdb socket
redis-server --port 0 --unixsocket socket --save '' --rdbcompression no >redis.log &
until [ -S socket ]; do kill -0 $!; sleep 0.1; done
write "$keys"
for _ in 1 2 3; do
    cli bgsave | grep -q started
    write $((keys / 4))
    until cli info persistence | grep -q rdb_bgsave_in_progress:0; do sleep 0.2; done
done
cli shutdown nosave
wait $!
test "$(grep -c 'saving terminated with success' redis.log)" = 3
"""
_SHELL = """
: >summary
for n in $(seq "$1"); do
    seq "$n" $((n + 40)) | sed 's/$/ line/' >"part-$n.txt"
    lines=$(grep -c line "part-$n.txt")
    last=$(sort -rn "part-$n.txt" | head -n 1 | cut -d ' ' -f 1)
    echo "$(basename "part-$n.txt" .txt) $lines $((last - n))" >>summary
    rm "part-$n.txt"
done
test "$(grep -c ' 41 40$' summary)" = "$1"
"""
#: Each program's script, and the setting that is its size.
_PROGRAMS = {"build": (_BUILD, "files"), "redis": (_REDIS, "redis-mb"), "shell": (_SHELL, "loops")}
_EVENTS = (profiled.XEN_ENTRIES, profiled.TLB_FLUSHES, profiled.SHOOTDOWNS)


def _programs(context: Context) -> Iterator[Sample]:
    system, profiler = context.system, profiled.Profiler(context)
    counted = CountedCommand(context.target, context.work_dir)
    put_library(context)
    for name, (script, size) in _PROGRAMS.items():
        command = ["sh", "-e", context.put(f"{name}.sh", f'cd "${{0%/*}}"{script}')]
        # This reads the programs from the disk.
        context.target.run([*command, "1"], timeout=TIMEOUT)
        for _ in range(context.number("rounds")):
            context.target.run(["sync"], timeout=TIMEOUT)
            before = system.traced_flushes() or 0
            context.target.run(counted.argv([*command, str(context.number(size))]), timeout=TIMEOUT)
            flushes = (system.traced_flushes() or 0) - before
            counts = profiler.take()
            if system.setup.cpus == 1:  # with more, they would include the waiting for each other
                yield context.duration(f"{name}.instructions", counts.instructions.total())
            yield from profiler.events(counts, _EVENTS, f"{name}.")
            if counts.symbols.has_xen:
                yield Sample(f"{name}.flushes", flushes, "flushes", Kind.EVENTS)
            yield profiled.resident(counted.resident_kib(), f"{name}.")


def _with_redis(config: LabConfig, directory: Path) -> LabConfig:
    overlay = packages.installed(["redis-server"], config)
    return probe.with_probe(replace(config, root_overlay=overlay), directory)


_ONE_CPU = Suite(
    "programs",
    "instructions, entries into Xen, TLB flushes and resident size of a build, Redis and a shell script",
    _programs,
    groups=(Group.NATIVE, Group.PVH, Group.BASELINE, Group.PATCHED),
    platform=Platform(icount=True, profiled=True, adjust_lab=_with_redis),
    repeats=Setting(0, 1, "boots per group"),
    settings={
        "files": Setting(4, 8, "object files of the build"),
        "redis-mb": Setting(10, 20, "thousands of Redis's keys, of 1,000 bytes each"),
        "loops": Setting(10, 30, "turns of the script's loop, each of which starts eight programs"),
        "rounds": Setting(2, 3, "measurements of each program in one boot"),
    },
)

SUITES = (
    _ONE_CPU,
    replace(
        _ONE_CPU,
        name="programs-shootdowns",
        summary="the same programs on two CPUs, with their TLB shootdowns",
        platform=replace(_ONE_CPU.platform, cpus=2),
    ),
)
