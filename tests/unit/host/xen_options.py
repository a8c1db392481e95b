# SPDX-License-Identifier: GPL-2.0-only
"""Xen command lines for property tests. Each is written from its meaning, so no parser gives the answer."""

from hypothesis import strategies as st

_SPELLINGS = {
    True: ["{}", "{}=1", "{}=on", "{}=yes", "{}=true", "{}=enable"],
    False: ["no-{}", "{}=0", "{}=off", "{}=no", "{}=false", "{}=disable"],
    None: ["{}=", "{}=y", "{}=ON", "no-{}=1", "no-{}=0", "{}ly", "x{}", "verbose", ""],  # change nothing
}
_PREFIXES = {"dom0-iommu": "", "iommu": "dom0-"}
#: Xen doesn't know these, or refuses their values.
_IGNORED = [
    "dom0_iommu=strict",
    "iommu=strict",
    "no-iommu=dom0-strict",
    "dom0-iommu=dom0-strict",
    "console=com1",
]


@st.composite
def command_lines(draw):
    """A command line, and the mode that it gives a PV Dom0."""
    words, modes = ["placeholder"], {"strict": False, "passthrough": False}
    for name in draw(st.lists(st.sampled_from([*_PREFIXES, None]), min_size=1, max_size=5)):
        if name is None:
            words.append(draw(st.sampled_from(_IGNORED)))
            continue
        items = []
        for mode in draw(st.lists(st.sampled_from(list(modes)), min_size=1, max_size=3)):
            value = draw(st.sampled_from(list(_SPELLINGS)))
            items.append(draw(st.sampled_from(_SPELLINGS[value])).format(_PREFIXES[name] + mode))
            modes[mode] = modes[mode] if value is None else value
        words.append(f"{name}={','.join(items)}")
    gap = " " * draw(st.integers(1, 2))
    return gap.join(words), next((mode for mode, on in modes.items() if on), "relaxed")
