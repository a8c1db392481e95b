# SPDX-License-Identifier: GPL-2.0-only
"""Read Xen's and Linux's command lines as they do themselves.

This is for what the running system can't tell, and for stored command lines. The two grammars share
next to nothing. Xen's is in common/kernel.c, and is the same in 4.17 and 4.20; Linux's is in
lib/cmdline.c and kernel/params.c. In both, a value that is refused changes nothing.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_XEN_LONGEST_WORD = 127  # MAX_PARAM_SIZE, less the terminator
_XEN_BOOLEANS = {
    **dict.fromkeys(("1", "on", "yes", "true", "enable"), True),
    **dict.fromkeys(("0", "off", "no", "false", "disable"), False),
}
#: An item of spec-ctrl that the lab needs whatever its mitigations, and that no page table pays for.
EAGER_FPU = "eager-fpu"
#: The other items of spec-ctrl that bring back something that its "no" has switched off.
_SPEC_CTRL_ON = re.compile(
    r"((msr-sc|rsb|verw|md-clear|ibpb-entry|bhb-entry)(=pv|=hvm)?|pv|hvm|ibrs|stibp|ssbd|psfd|bhi-dis-s|ibpb"
    r"|l1d-flush|branch-harden|lock-harden|srb-lock|unpriv-mmio|gds-mit|div-scrub|bp-spec-reduce)"
    r"(=(1|on|yes|true|enable))?|bti-thunk=(retpoline|lfence)|bhb-seq=(tsx|short|long)"
)
#: Dom0's IOMMU modes, the stronger first, and what precedes them in each parameter that sets them.
_MODES = ("strict", "passthrough")
_MODE_PREFIXES = {"dom0-iommu": "", "iommu": "dom0-"}
_LINUX_WORD = re.compile(r'(?:"[^"]*"?|[^\s"])+', re.ASCII)


class Parameter(NamedTuple):
    name: str
    value: str | None  # None without an equals sign


def xen_parameters(command_line: str) -> list[Parameter]:
    """Split Xen's command line. It knows no quotes, and "_" is not "-". A name keeps its "no-"."""
    # What follows " -- " is for Dom0's kernel.
    words = filter(None, command_line.partition(" -- ")[0].split(" "))
    parts = (word[:_XEN_LONGEST_WORD].partition("=") for word in words)
    return [Parameter(name, value if equals else None) for name, equals, value in parts]


def linux_parameters(command_line: str) -> list[Parameter]:
    """Split Linux's command line. Quotes hold spaces, and a name's "-" comes back as "_"."""
    parameters = []
    for word in _LINUX_WORD.findall(command_line):
        name, equals, value = word.removeprefix('"').partition("=")
        if not equals:
            name = name.removesuffix('"') if word.startswith('"') else name
            if name == "--":  # the rest is for init
                break
        elif word.startswith('"') or value.startswith('"'):
            value = value.removeprefix('"').removesuffix('"')
        parameters.append(Parameter(name.replace("-", "_"), value if equals else None))
    return parameters


def dom0_iommu_mode(xen_command_line: str) -> str:
    """Return the mode asked for a PV Dom0: strict, passthrough or relaxed.

    `dom0-iommu=none` is no mode: it skips checks that are made of a PVH Dom0 only.
    """
    items = list(_xen_items(xen_command_line, *_MODE_PREFIXES))
    for mode in _MODES:
        settings = (_xen_item_boolean(_MODE_PREFIXES[name] + mode, item) for name, item in items)
        if _last(settings, default=False):
            return mode
    return "relaxed"


def xen_other_parameters(command_line: str) -> list[Parameter]:
    """Xen's parameters, but for Dom0's IOMMU mode, the fast paths and `EAGER_FPU`.

    Each item of `iommu`, `dom0-iommu` and `spec-ctrl` is a parameter of its own, and a bare
    boolean among them is spelt "yes" or "no".
    """
    lists = (*_MODE_PREFIXES, "spec-ctrl")
    parameters = [
        parameter
        for parameter in xen_parameters(command_line)
        if parameter.name.removeprefix("no-") not in (*lists, "pv-fastpath")
    ]
    for name, item in _xen_items(command_line, *lists):
        left_out = [EAGER_FPU] if name == "spec-ctrl" else [_MODE_PREFIXES[name] + mode for mode in _MODES]
        # Xen refuses "relaxed", which people write for the default.
        if item != "relaxed" and all(_xen_item_boolean(each, item) is None for each in left_out):
            boolean = _XEN_BOOLEANS.get(item)
            parameters.append(Parameter(name, item if boolean is None else "yes" if boolean else "no"))
    return parameters


def xen_fast_paths(xen_command_line: str) -> bool:
    """Whether a patched Xen's fast paths are left on."""
    settings = []
    for name, value in xen_parameters(xen_command_line):
        setting = _XEN_BOOLEANS.get(value) if value else True
        if name.removeprefix("no-") == "pv-fastpath" and setting is not None:
            settings.append(setting != name.startswith("no-"))
    return _last(settings, default=True)


def xen_mitigations(xen_command_line: str) -> bool:
    """False if spec-ctrl switches all its mitigations off, and none but `EAGER_FPU` on again.

    `xpti` and `pv-l1tf` are parameters of their own, for which it sets only the default.
    """
    mitigations = True
    for _, item in _xen_items(xen_command_line, "spec-ctrl"):
        if _XEN_BOOLEANS.get(item) is False:
            mitigations = False
        elif _SPEC_CTRL_ON.fullmatch(item):
            mitigations = True
    return mitigations


def linux_fast_paths(linux_command_line: str, kernel: str) -> bool:
    """Whether a patched Linux's fast paths are left on. `kernel` is as `uname -r` gives it."""
    return linux_boolean(linux_command_line, kernel, "xen_pv_fastpath", default=True)


def linux_boolean(linux_command_line: str, kernel: str, name: str, *, default: bool) -> bool:
    """Return a parameter that Linux reads with kstrtobool(), which looks at two letters at most."""
    yes, no = ["1", "y", "t", "on"], ["0", "n", "f", "of"]
    if not kernel.startswith("6.12."):  # which refuses "enable" and "disable"
        yes.append("e")
        no.append("d")
    setting = default
    for parameter in linux_parameters(linux_command_line):
        value = (parameter.value or "").lower()
        if parameter.name == name and value.startswith((*yes, *no)):
            setting = value.startswith(tuple(yes))
    return setting


def _xen_items(command_line: str, *names: str) -> Iterator[tuple[str, str]]:
    """Yield the items of the parameters that take lists, in order, each with its parameter's name."""
    for name, value in xen_parameters(command_line):
        if name.startswith("no-") and not value:
            name, value = name.removeprefix("no-"), "no"
        if name in names:
            yield from ((name, item) for item in (value or "").split(","))


def _xen_item_boolean(name: str, item: str) -> bool | None:
    """As Xen's parse_boolean(): `name`, `no-name` or `name=value`. Anything else is None."""
    if item in (name, f"no-{name}"):
        return item == name
    its_name, _, value = item.partition("=")
    return _XEN_BOOLEANS.get(value) if its_name == name else None


def _last(settings: Iterable[bool | None], *, default: bool) -> bool:
    return [default, *(setting for setting in settings if setting is not None)][-1]
