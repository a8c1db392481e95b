# SPDX-License-Identifier: GPL-2.0-only
"""The sections of pibooster(1) that no parser gives."""

from collections.abc import Iterator, Mapping

from pibooster.build import releases, sources
from pibooster.host import installation, lock, ptcache
from pibooster.host.commands.doctor import HEADLINES
from pibooster.paths import CHANGELOG

VERDICTS = {verdict.value: headline for verdict, headline in HEADLINES.items()}

ENVIRONMENT = {
    "PIBOOSTER_CACHE": "The folder for sources, builds, the lab's images and its logs. All of it can be "
    "made again.",
    "XDG_CACHE_HOME": "Without PIBOOSTER_CACHE, that folder is pibooster in this one. The default is "
    "~/.cache.",
    **{
        sources.tree_variable(project): f"An unpatched {name} tree to build in place of Debian's source."
        for project, name in sources.NAMES.items()
    },
    sources.LINUX_RELEASE_VARIABLE: f"The default of --linux-release: {' or '.join(releases.LINUX_SUITES)}.",
    "PIBOOSTER_NO_BUILD": "If it is 1, the last finished builds are used even if they are stale, and Xen "
    "and Linux are never compiled.",
    "SOURCE_DATE_EPOCH": "The time that pibooster deb puts in the packages' version, in seconds since 1970.",
    "XDG_RUNTIME_DIR": "Where a user other than root keeps the lock of a measurement.",
}

FILES = {
    f"/{installation.SETTINGS}": "The boot entries' settings: more options for Xen in "
    "PIBOOSTER_CMDLINE_XEN and for Linux in PIBOOSTER_CMDLINE_LINUX, and PIBOOSTER_DEFAULT=yes to boot "
    "PiBooster by default. Run update-grub after a change.",
    f"/{installation.XEN}": "The patched hypervisor.",
    f"/{installation.COUNTERS_XEN}": "Stock Xen with only the flush counters, for the baseline entry.",
    f"/{installation.LINUX}": "The patched kernel. Its initrd.img is beside it.",
    f"/{ptcache.SYSFS}": "The page-table cache's switch, limits and counters, in a patched PV domain.",
    f"/{lock.PATH}": "Held while this machine is being measured. A second measurement, on and off are "
    "refused meanwhile.",
    "~/.cache/pibooster": "Sources, builds, the lab's images, and in runs/ the logs of its boots.",
    "./bench-runs": "Where run, measure and bench run store their results, unless --output names a folder.",
    f"/{installation.DOCUMENTS}/guide": "The user's guide.",
    f"/{installation.DOCUMENTS}/{CHANGELOG}": "What each release brings, and what to do when you upgrade.",
}

EXAMPLES = {
    "sudo pibooster doctor": "Say whether this machine gains, and what to do next.",
    "sudo pibooster watch": "Follow the IOTLB flushes and the cache while your workload runs.",
    "pibooster run": "Boot stock and patched in the emulator, and compare them under Firefox.",
    "pibooster measure --on lab --copy job.sh -- ./job.sh": "Say what a script gains, in the emulator.",
    "pibooster lab run -- pibooster status": "Run a command in an emulated, patched Dom0.",
    "pibooster bench run --suite lmbench --repeats 3 -o lmbench": "Run one suite, and store its samples.",
    "pibooster bench report lmbench": "Write tables and plots of those samples.",
    "pibooster deb --local-modules": "Make packages whose kernel has the modules that are loaded now.",
}


def _escaped(text: str) -> str:
    """Text that roff takes literally, even at the start of a line."""
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("~", "\\(ti")


def _section(heading: str, entries: Mapping[str, str], introduction: str = "") -> Iterator[str]:
    yield f".SH {heading}"
    if introduction:
        yield _escaped(introduction)
    for term, meaning in entries.items():
        yield f".TP\n\\fB{_escaped(term)}\\fR\n{_escaped(meaning)}"


def roff() -> str:
    verdicts = "pibooster doctor prints one of these sentences, and with --json its name as the verdict."
    lines = (
        *_section("VERDICTS", VERDICTS, verdicts),
        *_section("ENVIRONMENT", ENVIRONMENT),
        *_section("FILES", FILES),
        *_section("EXAMPLES", EXAMPLES),
    )
    return "\n".join(lines) + "\n"
