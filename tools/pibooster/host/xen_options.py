# SPDX-License-Identifier: GPL-2.0-only
"""Read options from Xen's command line the way Xen does: the last valid one wins."""

_BOOLEANS = {
    **dict.fromkeys(("1", "on", "yes", "true", "enable"), True),
    **dict.fromkeys(("0", "off", "no", "false", "disable"), False),
}


def _settings(words: list[str]) -> dict[str, bool]:
    """Parse booleans spelt `name`, `no-name` or `name=value`."""
    settings = {}
    for word in words:
        name, equals, value = word.replace("_", "-").partition("=")
        if not equals:
            settings[name.removeprefix("no-")] = not name.startswith("no-")
        elif value in _BOOLEANS:
            settings[name] = _BOOLEANS[value]
    return settings


def _xen_words(command_line: str) -> list[str]:
    # What follows " -- " is for Dom0's kernel.
    return command_line.partition(" -- ")[0].split()


def fast_paths(command_line: str) -> bool:
    """Whether the command line leaves a patched Xen's fast paths on."""
    return _settings(_xen_words(command_line)).get("pv-fastpath", True)


def dom0_iommu_mode(command_line: str) -> str:
    """Return a PV Dom0's mode, given an IOMMU: strict, relaxed, passthrough or none."""
    words = []
    for word in _xen_words(command_line):
        name, _, value = word.partition("=")
        if name.replace("_", "-") == "dom0-iommu":
            words += value.split(",")
        elif name == "iommu":  # the older spelling, iommu=dom0-strict
            words += [item.replace("dom0-", "", 1) for item in value.split(",") if "dom0-" in item]
    settings = _settings(words)
    return next((mode for mode in ("none", "strict", "passthrough") if settings.get(mode)), "relaxed")
