# SPDX-License-Identifier: GPL-2.0-only
"""Boot options mean what they mean to Xen and Linux. tests/tools/test_boot_options.py asks the real ones."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from pibooster.host import boot_options

from tests.unit.host import xen_options


@pytest.mark.parametrize(
    ("command_line", "mode"),
    [
        ("placeholder", "relaxed"),
        ("dom0-iommu=map-reserved,strict=1", "strict"),
        ("iommu=verbose,dom0-strict", "strict"),
        ("dom0-iommu=strict dom0-iommu=no-strict", "relaxed"),
        ("dom0-iommu=strict iommu=no-dom0-strict", "relaxed"),
        ("dom0-iommu=strict=off", "relaxed"),
        ("dom0-iommu=strict,passthrough", "strict"),
        ("dom0-iommu=passthrough", "passthrough"),
        ("console=com1 -- dom0-iommu=strict", "relaxed"),
        ("dom0-iommu=none", "relaxed"),
        ("dom0-iommu=strict,none", "strict"),
        ("dom0-iommu=none dom0-iommu=strict", "strict"),
        # Xen refuses the rest, or their last word.
        ("dom0_iommu=strict", "relaxed"),
        ("iommu=dom0_strict", "relaxed"),
        ("iommu=strict dom0-iommu=dom0-strict", "relaxed"),
        ('dom0-iommu="strict"', "relaxed"),
        ("dom0-iommu=Strict", "relaxed"),
        ("dom0-iommu=strict=", "relaxed"),
        ("no-dom0-iommu=strict", "relaxed"),
        ("console=com1\tdom0-iommu=strict", "relaxed"),
        (f"dom0-iommu={'map-reserved,' * 9}strict", "relaxed"),
        ("dom0-iommu=strict dom0-iommu=relaxed", "strict"),
        ("dom0-iommu=strict dom0-iommu=no-strict=1", "strict"),
        ("dom0-iommu=strict no-dom0-iommu", "strict"),
    ],
)
def test_dom0_iommu_mode(command_line, mode):
    assert boot_options.dom0_iommu_mode(command_line) == mode


@pytest.mark.parametrize(
    ("command_line", "on"),
    [
        ("", True),
        ("pv-fastpath=disable", False),
        ("no-pv-fastpath", False),
        ("no-pv-fastpath=yes", False),
        ("no-pv-fastpath=no", True),
        ("pv-fastpath=0 pv-fastpath=", True),
        ("pv-fastpath=0 pv-fastpath=maybe", False),
        ("pv_fastpath=no pv-fastpath=OFF pv-fastpath=n", True),
    ],
)
def test_xen_fast_paths(command_line, on):
    assert boot_options.xen_fast_paths(command_line) is on


@pytest.mark.parametrize(
    ("command_line", "on"),
    [
        ("", True),
        *((f"spec-ctrl={no}", False) for no in ("0", "no", "off", "false", "disable")),
        ("no-spec-ctrl", False),
        ("spec-ctrl=ibrs,no", False),
        ("spec-ctrl=no spec-ctrl=yes", False),
        ("spec-ctrl=no,no-pv,rsb=no-hvm,ssbd=0,bti-thunk=jmp,nonsense", False),
        ("spec-ctrl=no xpti=no spec-ctrl=eager-fpu", False),
        ("spec-ctrl=eager-fpu", True),
        ("spec-ctrl=no,pv", True),
        ("spec-ctrl=no spec-ctrl=rsb=pv", True),
        ("spec-ctrl=no-xen", True),
        ("spec_ctrl=no no-spec-ctrl=no", True),
        ("console=com1 -- spec-ctrl=no", True),
    ],
)
def test_xen_mitigations(command_line, on):
    assert boot_options.xen_mitigations(command_line) is on


@pytest.mark.parametrize(
    ("command_line", "on"),
    [
        ("", True),
        *((f"xen_pv_fastpath={no}", False) for no in ("0", "n", "No", "OFF", "false", '"off"')),
        ("quiet\txen-pv_fastpath=0", False),
        ('"xen_pv_fastpath=0"', False),
        ("xen_pv_fastpath=0 xen_pv_fastpath=On", True),
        ("xen_pv_fastpath=0 xen_pv_fastpath=maybe xen_pv_fastpath", False),
        ('note="a xen_pv_fastpath=0 b"', True),
        ('note="a -- b" xen_pv_fastpath=0', False),
        ("-- xen_pv_fastpath=0", True),
    ],
)
@pytest.mark.parametrize("kernel", ["6.12.122-pibooster", "7.3.8-pibooster"])
def test_linux_fast_paths(command_line, on, kernel):
    assert boot_options.linux_fast_paths(command_line, kernel) is on


@pytest.mark.parametrize(("kernel", "takes_them"), [("6.12.122-pibooster", False), ("7.3.8-pibooster", True)])
def test_only_linux_7_takes_enable_and_disable(kernel, takes_them):
    assert boot_options.linux_fast_paths("xen_pv_fastpath=Disabled", kernel) is not takes_them
    assert boot_options.linux_fast_paths("xen_pv_fastpath=0 xen_pv_fastpath=enable", kernel) is takes_them


def test_parameters_keep_their_order_and_tell_no_value_from_an_empty_one():
    line = ' a-b="c d" e= f root=UUID=1 -- g'
    assert boot_options.linux_parameters(line) == [("a_b", "c d"), ("e", ""), ("f", None), ("root", "UUID=1")]
    assert boot_options.xen_parameters(line)[:3] == [("a-b", '"c'), ('d"', None), ("e", "")]


@given(xen_options.command_lines())
def test_the_last_setting_that_xen_accepts_decides_the_mode(drawn):
    line, mode = drawn
    assert boot_options.dom0_iommu_mode(line) == mode


@given(xen_options.command_lines(), st.text())
def test_what_follows_two_dashes_is_not_xens(drawn, rest):
    line, mode = drawn
    assert boot_options.dom0_iommu_mode(f"{line} -- {rest} dom0-iommu=strict") == mode


@given(
    st.lists(
        st.tuples(
            st.from_regex(r"[a-z][a-z_.-]{0,6}", fullmatch=True),
            st.none() | st.text("ab1=,-é\N{NO-BREAK SPACE} \t"),
            st.sampled_from(['{}="{}"', '"{}={}"']),
            st.text(" \t\n", min_size=1, max_size=2),
        )
    )
)
def test_linux_gets_back_the_parameters_that_were_written(written):
    line = "".join(
        (name if value is None else quoting.format(name, value)) + gap
        for name, value, quoting, gap in written
    )
    assert boot_options.linux_parameters(line) == [(name.replace("-", "_"), v) for name, v, _, _ in written]


PIECES = ["no-", "spec-ctrl", "iommu", "dom0-", "strict", "pv-fastpath", "xen_pv_fastpath", "off", "--"]


@given(st.lists(st.sampled_from([*PIECES, *'=," \t']) | st.text(max_size=3)).map("".join))
def test_a_last_setting_wins_after_any_text(text):
    assume(" -- " not in f"{text} ")
    assert boot_options.dom0_iommu_mode(f"{text} iommu=dom0-strict") == "strict"
    assert not boot_options.xen_fast_paths(f"{text} no-pv-fastpath")
    assert not boot_options.xen_mitigations(f"{text} spec-ctrl=no")
    others = boot_options.xen_other_parameters(f"x {text}")
    assert boot_options.xen_other_parameters(f"x dom0-iommu=strict pv-fastpath=0 {text}") == others
    assert boot_options.linux_fast_paths(text, "7.3.8") or "xen_pv_fastpath=" in text.replace("-", "_")
